"""Names for the array types, and the array idioms that every layer uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
# Kernels read a structured array's fields as attributes, which NumPy's own types don't allow.
Records = Any
Record = Any


class Fields(np.void):  # type: ignore[misc]
    """A record as a kernel sees it: fields are attributes, and small integers are widened."""

    def __getattr__(self, name: str) -> Any:
        names = self.dtype.names or ()
        if name not in names:
            raise AttributeError(name)
        if f"read_{name}" in names:  # see `jit.watch`
            self[f"read_{name}"] = True
        value = self[name]
        return int(value) if isinstance(value, np.integer) and value.dtype != np.uint64 else value

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


def record(dtype: np.dtype[Any], **values: Any) -> Record:
    """Numbers that Python and a kernel can both change. Those that aren't given are 0."""
    made = np.zeros(1, (Fields, dtype))[0]
    for name, value in values.items():
        made[name] = value
    return made


def as_bytes(table: Records) -> Any:
    """A flat view. NumPy would copy records field by field, which is slow."""
    return np.frombuffer(table, np.uint8)


def copied(table: Records, rows: int | None = None) -> Records:
    """Its first `rows`, with zeros for any that it lacks. Those take no memory yet."""
    new = np.zeros((len(table) if rows is None else rows, *table.shape[1:]), table.dtype)
    as_bytes(new)[: table.nbytes] = as_bytes(table)[: new.nbytes]
    return new


def with_room(table: Records, size: int, filler: Any = 0) -> Records:
    """A table whose last row stands for an ending, with `size` rows before that one.

    An empty table isn't in use, and stays so.
    """
    if not len(table):
        return table
    grown = copied(table[:-1], size + 1)
    if filler:
        grown[len(table) - 1 :] = filler
    grown[-1] = table[-1]
    return grown


def offsets_of(groups: Ints, count: int) -> Ints:
    """Where each of `count` groups begins in the sorted `groups`, and where the last one ends."""
    return np.concatenate(([0], np.cumsum(np.bincount(groups, minlength=count))))


def groups_of(offsets: Ints) -> Ints:
    """The inverse of `offsets_of`."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def totals(groups: Ints, weights: Floats | Bools, count: int) -> Floats:
    """The sum of `weights` in each of `count` groups."""
    return np.bincount(groups, weights, count).astype(np.float64, copy=False)


def by_first_appearance(codes: NDArray[Any]) -> tuple[Ints, Ints]:
    """Renumber small codes in the order they first appear: the new codes, and those places."""
    first = np.full(codes.max(initial=0) + 1, len(codes), np.uint32)
    np.minimum.at(first, codes, np.arange(len(codes), dtype=np.uint32))
    order = np.argsort(first, kind="stable")[: (first < len(codes)).sum()]
    number = np.empty(len(first), np.int64)
    number[order] = np.arange(len(order))
    return number[codes], first[order].astype(np.int64)
