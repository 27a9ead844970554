"""The decorators that compile Python with Numba.

A kernel allocates nothing, which spares it reference counting.
"""

import functools
import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from mcrun.kernel_cache import KernelCache, cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Function, variant: str = "") -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    Closures of one function over different constants each need their own `variant` name.
    """
    function.__qualname__ += variant
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    compiled._cache = KernelCache(f"{function.__module__}.{function.__qualname__}")
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it."""
    compiled = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    return cast(Function, compiled)


@functools.cache
def _announce() -> None:
    again = "Later runs start at once." if cache_folder() else "Set NUMBA_CACHE_DIR to keep them."
    logging.getLogger("mcrun").info("Compiling the kernels that this run needs. %s", again)


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, compilation: Any) -> None:
        if str(compilation.data["dispatcher"].py_func.__module__).startswith("mcrun."):
            _announce()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
