"""Kernels as plain Python, under NUMBA_DISABLE_JIT=1, so that a debugger can step through them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcrun.arrays import Fields


def interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):  # the random counter overflows on purpose
            return function(*map(with_attributes, arguments))

    return call


def with_attributes(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.names:
        return value.view((Fields, value.dtype))
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(with_attributes, value))
    return value
