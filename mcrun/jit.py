"""The decorators that compile Python with Numba.

A *kernel* is a compiled function that Python calls. An *inline* function is one that kernels call.
The decorators only take note of a function, and Numba loads when the first kernel is called. So any
module may use them, and `mcrun list` still answers at once.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Generic, ParamSpec, TypeVar

from mcrun.compiling.helpers import inline

__all__ = ["Kernel", "by_name", "inline", "kernel"]

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


class Kernel(Generic[Arguments, Returned]):
    """A compiled function that Python calls. It releases the GIL, and is cached on disk.

    A kernel can't allocate memory or raise an exception. Where one function makes several kernels
    as closures, each needs a `variant` name of its own.
    """

    def __init__(self, function: Callable[Arguments, Returned], variant: str = "") -> None:
        function.__qualname__ += variant
        self.function = function
        self._entry_point: Any = None

    @functools.cached_property
    def _compiled(self) -> Any:
        from mcrun.compiling.kernels import compile_kernel

        return compile_kernel(self.function)

    def __call__(self, *arguments: Arguments.args, **none: Arguments.kwargs) -> Returned:
        result: Returned = self._compiled(*arguments)
        return result

    def quickly(self, *arguments: Arguments.args, **none: Arguments.kwargs) -> Returned:
        """Calls it without looking up the arguments' types, which is slow for nested tuples.

        All calls that are made in this way must have the very same types.
        """
        if self._entry_point is None:
            from mcrun.compiling.kernels import entry_point

            self._entry_point = entry_point(self._compiled, arguments)
        result: Returned = self._entry_point(*arguments)
        return result


kernel = Kernel
_compile = functools.cache(compile)  # each seed asks for the same source


def by_name(
    function: Callable[..., Any],
    takes: str,
    expressions: Mapping[str, str] = {},
    names: Mapping[str, Any] = {},
    result: str = "{}",
) -> Any:
    """Returns a function that calls `function` with just the arguments that it names.

    Numba has no `**arguments`, so the call is written out as source. For example, this passes
    `gamma` to a function that asks for it:

        by_name(function, "agent", {"gamma": "agent.settings.gamma"})

    Args:
        takes: The parameters of the new function, as source.
        expressions: The source of each argument that isn't simply one of those.
        names: Any further names that the expressions use.
        result: The source of what is returned, with `{}` for the call.
    """
    plain = getattr(function, "py_func", function)
    passed = []
    for name, parameter in inspect.signature(plain).parameters.items():
        expression = expressions.get(name, name)
        if parameter.kind is parameter.KEYWORD_ONLY:
            expression = f"{name}={expression}"
        passed.append(expression)
    body = result.format(f"_function({', '.join(passed)})")
    code = _compile(f"lambda {takes}: {body}", "<mcrun>", "eval")
    call = eval(code, {"_function": function, "__name__": __name__, **names})
    call.__qualname__ = f"call_{function.__module__}_{getattr(function, '__qualname__', '')}"
    return call
