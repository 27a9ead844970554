"""Kernels as plain Python, under NUMBA_DISABLE_JIT=1, so that a debugger can step through them."""

from collections.abc import Callable
from typing import Any

import numpy as np


def interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):  # the random counter overflows on purpose
            return function(*map(_with_attributes, arguments))

    return call


class _Record(np.void):  # type: ignore[misc]
    """Fields as attributes, with small integers widened as Numba widens them."""

    def __getattr__(self, name: str) -> Any:
        if name not in (self.dtype.names or ()):
            raise AttributeError(name)
        value = self[name]
        return int(value) if isinstance(value, np.integer) and value.dtype != np.uint64 else value

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


def _with_attributes(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.names:
        return value.view((_Record, value.dtype))
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_with_attributes, value))
    return value
