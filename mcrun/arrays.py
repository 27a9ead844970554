"""Names for the array types, records that kernels can change, and a few array idioms."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, get_args

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Records = Any  # an array of one `Struct`, whose fields NumPy's own types can't describe

# Narrower whole numbers, for the fields of records that are kept by the million.
Byte = Annotated[int, np.uint8]
Int32 = Annotated[int, np.int32]
UInt32 = Annotated[Any, np.uint32]
UInt64 = Annotated[Any, np.uint64]

_Void = object if TYPE_CHECKING else np.void


class Struct(_Void):  # type: ignore[misc, valid-type]
    """A record of numbers that Python and a kernel can both read and change.

    A subclass lists its fields as a dataclass does. A field may be another `Struct`. If there is a
    field `read_x` beside a field `x`, then reading `x` sets it to true.
    """

    layout: ClassVar[np.dtype[Any]]

    def __init_subclass__(cls) -> None:
        kinds = {name: _field_type(kind) for name, kind in cls.__annotations__.items()}
        cls.layout = np.dtype((cls, np.dtype(list(kinds.items()), align=True)))
        for name, kind in kinds.items():
            setattr(cls, name, _field(name, kind, is_watched=f"read_{name}" in kinds))

    @classmethod
    def new(cls, **values: Any) -> Self:
        """Returns one record. The fields that aren't given are 0."""
        record = cls.array(1)[0]
        for name, value in values.items():
            record[name] = value
        made: Self = record
        return made

    @classmethod
    def array(cls, length: int) -> Records:
        """Returns an array of records that are all 0. It takes no memory until it is written."""
        return np.zeros(length, cls.layout)

    def clone(self) -> Self:
        """Returns a copy that can be changed without changing this record."""
        twin: Self = np.frombuffer(bytearray(self.tobytes()), self.layout)[0]
        return twin


def _field_type(annotation: Any) -> np.dtype[Any]:
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        return annotation.layout
    plain = {int: np.int64, float: np.float64, bool: np.bool_}
    return np.dtype(plain.get(annotation) or get_args(annotation)[1])


def _field(name: str, kind: np.dtype[Any], is_watched: bool) -> property:
    """Returns the attribute through which Python reads and writes a field."""
    # Compiled code widens narrow numbers too. Only the random counters must wrap around.
    widened = None
    if kind.kind in "biu" and kind != np.uint64:
        widened = bool if kind.kind == "b" else int

    def read(record: Any) -> Any:
        if is_watched:
            record[f"read_{name}"] = True
        return widened(record[name]) if widened else record[name]

    def write(record: Any, value: Any) -> None:
        record[name] = value

    return property(read, write)


def as_bytes(table: Records) -> Any:
    """Returns a flat view of an array or a record, since NumPy would copy field by field."""
    return np.frombuffer(np.asarray(table), np.uint8)


def copied(table: Records, rows: int | None = None) -> Records:
    """Returns a copy of a table's first `rows`, with zeros for any rows that it lacks."""
    length = len(table) if rows is None else rows
    new = np.zeros((length, *table.shape[1:]), table.dtype)
    as_bytes(new)[: table.nbytes] = as_bytes(table)[: new.nbytes]
    return new


def with_room(table: Records, rows: int, filler: Any = 0) -> Records:
    """Returns a longer copy of a table whose last row stands for an ending.

    The copy has so many `rows` before that last one. An empty table isn't in use, and stays empty.
    """
    if not len(table):
        return table
    grown = copied(table[:-1], rows + 1)
    if filler:
        grown[len(table) - 1 :] = filler
    grown[-1] = table[-1]
    return grown


def offsets_of(groups: Ints, count: int) -> Ints:
    """Returns where each of `count` groups begins in sorted `groups`, and where the last ends."""
    return np.concatenate(([0], np.cumsum(np.bincount(groups, minlength=count))))


def groups_of(offsets: Ints) -> Ints:
    """Returns each item's group, which is the inverse of `offsets_of`."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def totals(groups: Ints, weights: Floats | Bools, count: int) -> Floats:
    """Returns the sum of `weights` in each of `count` groups."""
    return np.bincount(groups, weights, count).astype(np.float64, copy=False)


def by_first_appearance(codes: NDArray[Any]) -> tuple[Ints, Ints]:
    """Renumbers small codes in the order in which they first appear.

    Returns the new codes, and the place at which each of them first appears.
    """
    first = np.full(codes.max(initial=0) + 1, len(codes), np.uint32)
    np.minimum.at(first, codes, np.arange(len(codes), dtype=np.uint32))
    order = np.argsort(first, kind="stable")[: (first < len(codes)).sum()]
    number = np.empty(len(first), np.int64)
    number[order] = np.arange(len(order))
    return number[codes], first[order].astype(np.int64)
