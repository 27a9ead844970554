"""Names for the array types, and the one array idiom that every layer uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
# Kernels read a structured array's fields as attributes, which NumPy's own types don't allow.
Records = Any
Record = Any


def offsets_of(groups: Ints, count: int) -> Ints:
    """Where each of `count` groups begins in the sorted `groups`, and where the last one ends."""
    return np.concatenate(([0], np.cumsum(np.bincount(groups, minlength=count))))


def groups_of(offsets: Ints) -> Ints:
    """The inverse of `offsets_of`."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def totals(groups: Ints, weights: Floats | Bools, count: int) -> Floats:
    """The sum of `weights` in each of `count` groups."""
    return np.bincount(groups, weights, count).astype(np.float64, copy=False)
