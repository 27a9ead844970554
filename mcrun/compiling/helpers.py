"""What kernels can do beyond plain arithmetic.

Each function here is plain Python, as it runs under NUMBA_DISABLE_JIT=1. `kernels.py` tells Numba
how to compile it.
"""

import functools
import threading
from collections.abc import Callable, Generator
from ctypes import CFUNCTYPE, c_int64, c_void_p
from typing import Any, TypeVar

Helper = TypeVar("Helper", bound=Callable[..., Any])
Record = TypeVar("Record")

FAILURE = -1  # what a called function returns in place of raising an exception
_C_FUNCTION = CFUNCTYPE(c_int64, c_int64)

unregistered: list[Any] = []  # functions and classes that Numba hasn't been told of yet
_pending = threading.local()


def inline(helper: Helper, variant: str = "") -> Helper:
    """Lets kernels call a function, or the methods of a NamedTuple. It stays plain Python too.

    A `Struct` needs this only if it has fields that are watched.
    """
    helper.__qualname__ += variant
    unregistered.append(helper)
    return helper


def on_stack(record: Record) -> Record:
    """Returns a copy of a `Struct` that lives until the kernel returns.

    The compiler can keep the fields of such a copy in registers, since nothing else can see them.
    """
    return record


def write_back(original: Record, copy: Record) -> None:
    """Overwrites a `Struct` with the copy that `on_stack` made of it."""


def address_of(value: Any) -> int:
    """Returns where the calling kernel keeps a tuple, for a function that is called by `call`."""
    return 0


def word_at(address: int, place: Any) -> int:
    """Returns one of the whole numbers in an array that begins at an address."""
    return c_int64.from_address(int(address) + 8 * int(place)).value


def call(function: int, argument: int, address: int) -> int:
    """Calls the C function at an address. It is machine code, or else a `Callback`.

    Machine code finds its data at `address`. A `Callback` has its own, and gets only `argument`.
    """
    return int(_c_function_at(function)(argument))


@functools.lru_cache(64)
def _c_function_at(address: int) -> Any:
    return _C_FUNCTION(address)


class Callback:
    """A Python function that a kernel can `call` at `address`, for as long as this object lives.

    The function takes a whole number and returns one. No exception can pass through a kernel, so
    the kernel gets FAILURE, and the exception waits for `raise_pending`.
    """

    def __init__(self, function: Callable[[int], int]) -> None:
        server = _serve(function)
        next(server)
        self._c_function = _C_FUNCTION(server.send)
        self.address = c_void_p.from_buffer(self._c_function).value or 0  # `cast` makes a cycle


def _serve(function: Callable[[int], int]) -> Generator[int, int, None]:
    # A function could meet Ctrl-C before its `try` has begun. A generator resumes inside it.
    result = 0
    while True:
        try:
            while True:
                result = function((yield result))
        except GeneratorExit:
            return
        except BaseException as error:
            _pending.error = error
            result = FAILURE


def raise_pending() -> None:
    """Raises any exception that a `Callback` has met in this thread."""
    if error := vars(_pending).pop("error", None):
        raise error


def as_pair(value: Any) -> Any:
    """Returns a tuple as it is, and a number as (number, 0)."""
    return value if isinstance(value, tuple) else (float(value), 0)


def lowest_bit(word: Any) -> int:
    """Returns the place of a word's lowest 1. Compiled, it is one instruction."""
    return (int(word) & -int(word)).bit_length() - 1
