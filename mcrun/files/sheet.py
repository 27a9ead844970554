"""The form that every format of table is read into: a header, and cells of text."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from mcrun.errors import InputError

ROW = "#row"
OVERFLOW = "#overflow"
HEADER_ROWS = 50  # how far down the header is looked for

Score = Callable[[Sequence[str]], int]  # how many of the wanted columns a row names


@dataclass(frozen=True)
class Sheet:
    """A table before its cells have a meaning. The column `ROW` has their rows' numbers."""

    name: str
    header: list[str]
    cells: pl.LazyFrame  # ROW, then text columns "0", "1", ...; a text file adds OVERFLOW
    size: int  # about how many rows
    separator: str = ""
    # Where the format has types: by a column's position, its values in the rows of these numbers.
    values: Callable[[int, list[int]], list[Any]] | None = None


def from_records(name: str, records: Iterable[tuple[int, Any]], score: Score) -> Sheet:
    """Returns a sheet of numbered mappings. It has cells only for the wanted columns."""
    records = list(records)
    for number, record in records:
        if not isinstance(record, Mapping):
            raise InputError(f"{name}, row {number}: use a mapping of column names to values.")
    header = list({key: None for _, record in records for key in record})
    columns = {
        str(index): [as_text(record.get(key)) for _, record in records]
        for index, key in enumerate(header)
        if score([key])
    }
    schema = {ROW: pl.UInt32, **dict.fromkeys(columns, pl.String)}
    cells = pl.LazyFrame({ROW: [number for number, _ in records], **columns}, schema=schema)
    return Sheet(name, header_of(header), cells, len(records))


def header_of(row: Sequence[Any]) -> list[str]:
    """Returns a row's cells as the names of columns."""
    return [(as_text(cell) or "").strip() for cell in row]


def as_text(value: Any) -> str | None:
    """Returns a value as it would stand in a cell."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(str(as_text(item)) for item in value)}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {as_text(value[key])}' for key in sorted(value, key=str))}}}"
    return None if value is None else str(value)
