"""The decorators that compile Python with Numba.

They only take note of a function, and Numba loads when the first kernel is called. So any module
may use them, and `mcrun list` still answers at once.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Generic, ParamSpec, TypeVar

from mcrun.compiling.helpers import address_of, as_pair, inline, lowest_bit, watch

__all__ = ["Kernel", "address_of", "as_pair", "by_name", "inline", "kernel", "lowest_bit", "watch"]

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


class Kernel(Generic[Arguments, Returned]):
    """A compiled function that Python calls. It releases the GIL and is cached on disk.

    It allocates nothing, which spares it reference counting. Closures of one function each need
    their own `variant` name.
    """

    def __init__(self, function: Callable[Arguments, Returned], variant: str = "") -> None:
        function.__qualname__ += variant
        self.function = function
        self._entry: Any = None

    @functools.cached_property
    def compiled(self) -> Any:
        from mcrun.compiling.fallback import Compiled

        return Compiled(self.function)

    def __call__(self, *arguments: Arguments.args, **none: Arguments.kwargs) -> Returned:
        result: Returned = self.compiled(*arguments)
        return result

    def quickly(self, *arguments: Arguments.args, **none: Arguments.kwargs) -> Returned:
        """A call whose types aren't looked up again. All such calls must have the very same."""
        self._entry = self._entry or self.compiled.entry_point(arguments)
        result: Returned = self._entry(*arguments)
        return result


kernel = Kernel
_compile = functools.cache(compile)  # each seed asks for the same


def by_name(
    function: Callable[..., Any],
    takes: str,
    spelled: Mapping[str, str] = {},
    names: Mapping[str, Any] = {},
    result: str = "{}",
) -> Any:
    """A function that `takes` some arguments, and gives `function` those that it names.

    Numba has no `**arguments`, so the call is written out. `spelled` has the expressions for
    any other arguments, and `result` one around the call. They may use further `names`.
    """
    plain = getattr(function, "py_func", function)
    passed = [
        f"{name}=" * (wanted.kind is wanted.KEYWORD_ONLY) + spelled.get(name, name)
        for name, wanted in inspect.signature(plain).parameters.items()
    ]
    body = result.format(f"_function({', '.join(passed)})")
    source = _compile(f"lambda {takes}: {body}", "<mcrun>", "eval")
    call = eval(source, {"_function": function, "__name__": __name__, **names})
    call.__qualname__ = f"call_{function.__module__}_{getattr(function, '__qualname__', '')}"
    return call
