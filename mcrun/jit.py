"""The decorators that compile Python with Numba.

They only take note of a function, and Numba loads when the first kernel is called. So any module
may use them, and `mcrun list` still answers at once.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Helper = TypeVar("Helper", bound=Callable[..., Any])

unregistered: list[Any] = []  # helpers that the compiler hasn't been told of yet


def inline(helper: Helper, variant: str = "") -> Helper:
    """Let kernels call a function, or the methods of a NamedTuple. It stays plain Python too."""
    helper.__qualname__ += variant
    unregistered.append(helper)
    return helper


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


def by_name(
    rule: Callable[..., Any],
    offered: Sequence[str],
    spelled: Mapping[str, str] = {},
    names: Mapping[str, Any] = {},
) -> Any:
    """A function that takes all that is `offered`, in order, and gives `rule` what it names.

    Numba has no `**arguments`, so the call is written out. `spelled` has the expressions for
    any other arguments, which may use further `names`.
    """
    passed = [
        f"{name}=" * (wanted.kind is wanted.KEYWORD_ONLY) + spelled.get(name, name)
        for name, wanted in inspect.signature(getattr(rule, "py_func", rule)).parameters.items()
    ]
    source = f"lambda {', '.join(offered)}: _rule({', '.join(passed)})"
    call = eval(compile(source, "<mcrun>", "eval"), {"_rule": rule, "__name__": __name__, **names})
    call.__qualname__ = f"call_{rule.__module__}_{getattr(rule, '__qualname__', '')}"
    return call


def stretch(array: Any, first: int, length: int) -> Any:
    """`array[first : first + length]`, at least one long. Compiled, it checks no bounds."""
    return array[first : first + length]


def lowest_bit(word: Any) -> int:
    """The place of the lowest 1. Compiled, it is one instruction."""
    return (int(word) & -int(word)).bit_length() - 1
