"""Writing result tables, and reading them back."""

from pathlib import Path

import polars as pl
import polars.selectors as select

from mcrun.files.cells import guarded, unguarded

KINDS = {"text": pl.String, "integer": pl.Int64, "number": pl.Float64}

Schema = dict[str, str]  # each column's kind


def without_nan(frame: pl.DataFrame) -> pl.DataFrame:
    """What is unknown is null, never NaN or infinity."""
    numbers = select.float()
    return frame.with_columns(pl.when(numbers.is_finite()).then(numbers))


class TableWriter:
    """Writes tables a piece at a time, so that memory doesn't grow with the seeds."""

    def __init__(self, folder: Path, extension: str) -> None:
        self.folder, self.extension = folder, extension
        self.schemas: dict[str, Schema] = {}  # by file name

    def append(self, table: str, frame: pl.DataFrame) -> None:
        name = f"{table}.{self.extension}"
        new = name not in self.schemas
        self.schemas[name] = {column: _kind(dtype) for column, dtype in frame.schema.items()}
        with (self.folder / name).open("ab") as file:
            if self.extension == "json":
                records = frame.write_ndjson().rstrip("\n").replace("\n", ",\n")
                lead = "[\n" if new else ",\n" if records and file.tell() > 2 else ""
                file.write((lead + records).encode())
                return
            if new:
                header = pl.DataFrame([frame.columns], orient="row")
                file.write(_csv(header))
            file.write(_csv(frame))

    def finish(self) -> None:
        for name in self.schemas if self.extension == "json" else ():
            with (self.folder / name).open("ab") as file:
                file.write(b"\n]\n")


def _csv(frame: pl.DataFrame) -> bytes:
    texts = [index for index, dtype in enumerate(frame.dtypes) if dtype == pl.String]
    safe = frame.with_columns(guarded(pl.nth(index)) for index in texts)
    return safe.write_csv(include_header=False).encode()


def _kind(dtype: pl.DataType) -> str:
    return "integer" if dtype.is_integer() else "number" if dtype.is_float() else "text"


def read_back(path: Path, schema: Schema) -> pl.DataFrame:
    types = {column: KINDS[kind] for column, kind in schema.items()}
    if path.suffix == ".json":
        return pl.read_json(path, schema=types)
    frame = pl.read_csv(path, has_header=False, skip_rows=1, schema=types, glob=False)
    texts = [index for index, kind in enumerate(schema.values()) if kind == "text"]
    return frame.with_columns(unguarded(pl.nth(index)) for index in texts)
