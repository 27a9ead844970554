"""Writing result tables, and reading them back."""

from pathlib import Path

import polars as pl
import polars.selectors as select

from mcrun.files.cells import guarded, unguarded

ROWS_PER_WRITE = 100_000
KINDS = {"integer": pl.Int64, "number": pl.Float64, "text": pl.String}  # each holds those before it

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
        new, earlier = name not in self.schemas, self.schemas.get(name, {})
        self.schemas[name] = {
            column: max(_kind(dtype), earlier.get(column, "integer"), key=list(KINDS).index)
            for column, dtype in frame.schema.items()
        }
        with (self.folder / name).open("ab") as file:
            if new and self.extension == "csv":
                file.write(_csv(pl.DataFrame([frame.columns], orient="row")))
            elif new:
                file.write(b"[\n")
            for rows in frame.iter_slices(ROWS_PER_WRITE):
                if self.extension == "csv":
                    file.write(_csv(rows))
                else:
                    records = rows.write_ndjson().rstrip("\n").replace("\n", ",\n")
                    file.write(b",\n" * (file.tell() > len(b"[\n")) + records.encode())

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
    empty = not path.stat().st_size  # Polars 1 would also refuse a header with no rows
    frame = pl.read_csv(
        path, has_header=False, skip_rows=1, schema=types, glob=False, raise_if_empty=empty
    )
    texts = [index for index, kind in enumerate(schema.values()) if kind == "text"]
    return frame.with_columns(unguarded(pl.nth(index)) for index in texts)
