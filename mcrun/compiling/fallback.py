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
    """A kernel in the best form that works. Kernels raise nothing, so any error is Numba's."""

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
                    _warn(type(error).__name__)
        return use(self._made[INTERPRETED])


@functools.cache
def _warn(error: str) -> None:
    warnings.warn(
        f"Numba {numba.__version__} can't compile mcrun's kernels ({error}), so they run as plain "
        "Python, about a thousand times slower. Upgrade mcrun, or install an earlier Numba.",
        RuntimeWarning,
        stacklevel=1,
    )
