"""This module writes result tables, and reads them back."""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import polars as pl
import polars.selectors as select

from mcrun.files.cells import guarded, unguarded

ROWS_PER_WRITE = 100_000
JSON_OPENING = b"[\n"
KINDS = {"integer": pl.Int64, "number": pl.Float64, "text": pl.String}  # each holds those before it

Schema = dict[str, str]  # each column's kind


def without_nan(frame: pl.DataFrame) -> pl.DataFrame:
    """Returns a table in which all that is unknown is null, and never NaN or infinity."""
    numbers = select.float()
    return frame.with_columns(pl.when(numbers.is_finite()).then(numbers))


class TableWriter:
    """Writes tables a piece at a time, so that memory doesn't grow with the seeds."""

    def __init__(self, folder: Path, extension: str, state_columns: Collection[str] = ()) -> None:
        self.folder = folder
        self.extension = extension
        self.schemas: dict[str, Schema] = {}  # by file name
        self._state_columns = state_columns

    def append(self, table: str, frame: pl.DataFrame) -> None:
        """Adds rows to a table's file, and begins that file if they are its first."""
        name = f"{table}.{self.extension}"
        is_new = name not in self.schemas
        earlier = self.schemas.get(name, {})
        self.schemas[name] = {
            column: max(_kind(dtype), earlier.get(column, "integer"), key=list(KINDS).index)
            for column, dtype in frame.schema.items()
        }
        with (self.folder / name).open("ab") as file:
            if self.extension == "csv":
                self._append_csv(file, frame, is_new)
            else:
                self._append_json(file, frame, is_new)

    def _append_csv(self, file: BinaryIO, frame: pl.DataFrame, is_new: bool) -> None:
        if is_new:
            file.write(_header(tuple(frame.columns)))
        for rows in frame.iter_slices(ROWS_PER_WRITE):
            file.write(_csv(rows, self._state_columns))

    def _append_json(self, file: BinaryIO, frame: pl.DataFrame, is_new: bool) -> None:
        if is_new:
            file.write(JSON_OPENING)
        for rows in frame.iter_slices(ROWS_PER_WRITE):
            if file.tell() > len(JSON_OPENING):
                file.write(b",\n")
            file.write(rows.write_ndjson().rstrip("\n").replace("\n", ",\n").encode())

    def finish(self) -> None:
        """Completes the files, once all rows have been added."""
        if self.extension == "json":
            for name in self.schemas:
                with (self.folder / name).open("ab") as file:
                    file.write(b"\n]\n")


@lru_cache(64)  # it takes longer than a small table, and a sweep has many with the same columns
def _header(columns: tuple[str, ...]) -> bytes:
    return _csv(pl.DataFrame([columns], orient="row"), ())


def _csv(frame: pl.DataFrame, state_columns: Collection[str]) -> bytes:
    changed = []
    for index, (name, dtype) in enumerate(frame.schema.items()):
        if dtype == pl.String:
            changed.append(guarded(pl.nth(index)))
        elif dtype.is_float() and name in state_columns:
            # The state 2 is spelled alike, whether or not this run has also found the state 2.5.
            changed.append(pl.nth(index).cast(pl.String).str.strip_suffix(".0"))
    return frame.with_columns(changed).write_csv(include_header=False).encode()


def _kind(dtype: pl.DataType) -> str:
    if dtype.is_integer():
        return "integer"
    if dtype.is_float():
        return "number"
    return "text"


def read_back(name: str, content: bytes, schema: Schema) -> pl.DataFrame:
    """Reads a file that `TableWriter` has written, with the kinds of columns that it noted."""
    types = {column: KINDS[kind] for column, kind in schema.items()}
    if name.endswith(".json"):
        return pl.read_json(content, schema=types)
    is_empty = not content  # Polars 1 would also refuse a header with no rows
    frame = pl.read_csv(
        content, has_header=False, skip_rows=1, schema=types, raise_if_empty=is_empty
    )
    texts = [index for index, kind in enumerate(schema.values()) if kind == "text"]
    return frame.with_columns(unguarded(pl.nth(index)) for index in texts)
