"""Kernels lean on Numba's internals, which a new version may change. That must only cost speed."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numba

from mcrun.compiling.interpreted import interpreted

DISABLED = bool(numba.config.DISABLE_JIT)
CACHED, UNCACHED, INTERPRETED = range(3)


class Compiled:
    """A kernel in the best form that works. Kernels raise nothing, so errors are the compiler's."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.form = function, INTERPRETED if DISABLED else CACHED
        self._made: dict[int, Any] = {INTERPRETED: interpreted(function)}

    def __call__(self, *arguments: Any) -> Any:
        return self._attempt(lambda made: made(*arguments))

    def entry_point(self, arguments: tuple[Any, ...]) -> Any:
        """Finding the types of nested tuples takes longer than a simulator's step, so skip it."""

        def entry(made: Any) -> Any:
            if self.form == INTERPRETED:
                return made
            return made.compile(tuple(map(numba.typeof, arguments)))

        return self._attempt(entry)

    def _attempt(self, use: Callable[[Any], Any]) -> Any:
        while (form := self.form) != INTERPRETED:
            try:
                if form not in self._made:
                    from mcrun.compiling.kernels import compile_kernel

                    self._made[form] = compile_kernel(self.function, form == CACHED)
                return use(self._made[form])
            except (SystemError, MemoryError):  # Ctrl-C inside Numba comes out as the first
                raise
            except Exception as error:
                self.form = form + 1
                if self.form == INTERPRETED:
                    _warn(self.function.__name__, f"{type(error).__name__}: {error}")
        return use(self._made[INTERPRETED])


@functools.cache
def _warn(name: str, error: str) -> None:
    error = "\n".join(line[:200] for line in error.splitlines())  # it spells out every type
    warnings.warn(
        f"mcrun's kernel `{name}` runs as plain Python, about a thousand times slower. Compiling "
        f"it with Numba {numba.__version__} gave this:\n{error}",
        RuntimeWarning,
        stacklevel=1,
    )
