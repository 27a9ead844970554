"""What kernels may call, as plain Python. `kernels.py` tells Numba of it when it is needed."""

from collections.abc import Callable
from typing import Any, TypeVar

Helper = TypeVar("Helper", bound=Callable[..., Any])

unregistered: list[Any] = []  # helpers and record types that Numba hasn't been told of yet


def inline(helper: Helper, variant: str = "") -> Helper:
    """Let kernels call a function, or the methods of a NamedTuple. It stays plain Python too."""
    helper.__qualname__ += variant
    unregistered.append(helper)
    return helper


def watch(dtype: Any) -> Any:
    """In records of this type, reading a field `x` sets the field `read_x`, if there is one."""
    unregistered.append(dtype)
    return dtype


def address_of(value: Any) -> int:
    """Where the calling kernel keeps a copy of a tuple. In plain Python there is none, so 0."""
    return 0


def as_pair(value: Any) -> Any:
    """A tuple as it is, and a number as (number, 0)."""
    return value if isinstance(value, tuple) else (float(value), 0)


def lowest_bit(word: Any) -> int:
    """The place of the lowest 1. Compiled, it is one instruction."""
    return (int(word) & -int(word)).bit_length() - 1
