"""Python functions that a kernel calls: a simulator's step, or a rule that doesn't compile."""

import ctypes
import threading
from collections.abc import Callable, Generator
from typing import Any

Pointer = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)  # it returns 0 for a failure

_pending = threading.local()


def callback(work: Callable[[int], object]) -> Any:
    """No exception can pass through a kernel, so one waits for `raise_pending`."""

    # A function would meet Ctrl-C before its `try` has begun. A generator resumes inside it.
    def serve() -> Generator[int, int, None]:
        succeeded = 1
        while True:
            try:
                while True:
                    work((yield succeeded))
                    succeeded = 1
            except GeneratorExit:
                return
            except BaseException as error:
                _pending.error, succeeded = error, 0

    next(server := serve())
    return Pointer(server.send)


def raise_pending() -> None:
    if error := vars(_pending).pop("error", None):
        raise error
