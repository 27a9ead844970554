"""The decorators that compile Python with Numba.

A kernel allocates nothing and is always called with the same argument types: the first spares it
reference counting, and the second keeps processes that fill the cache at once from mixing it up.
"""

import functools
import hashlib
import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

KERNEL_PACKAGES = ("mdp", "episodes", "algorithms")
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Function, variant: str = "") -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    Closures of one function over different constants each need their own `variant` name.
    """
    function.__qualname__ += variant
    folder = _cache_folder()
    # Numba reads the folder while decorating; the user's own functions must keep theirs.
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder
    try:
        return cast(Function, numba.njit(cache=bool(folder), nogil=True, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = theirs


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it."""
    compiled = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    return cast(Function, compiled)


@functools.cache
def _cache_folder() -> str:
    """A writable folder named after all kernel source, or "" where there is none.

    Numba only notices changes in a kernel's own file, not in the helpers that it calls.
    """
    here = Path(__file__)
    sources = [path for name in KERNEL_PACKAGES for path in (here.parent / name).glob("*.py")]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted([here, *sources])))
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or home, "mcrun", digest.hexdigest()[:16])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return ""
    return str(folder)


@functools.cache
def _announce() -> None:
    again = "Later runs start at once." if _cache_folder() else "Set NUMBA_CACHE_DIR to keep them."
    logging.getLogger("mcrun").info("Compiling the kernels that this run needs. %s", again)


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, compilation: Any) -> None:
        if str(compilation.data["dispatcher"].py_func.__module__).startswith("mcrun."):
            _announce()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
