"""Parquet files, and any other frame of typed columns."""

import io
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from mcrun.errors import InputError
from mcrun.files.inputs import Inputs, name_of
from mcrun.files.sheet import ROW, Score, Sheet, as_text


def read(inputs: Inputs, path: Path, score: Score) -> Sheet:
    # Otherwise Polars panics at a zone such as +05:30, even in a column that it doesn't read.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    try:
        return from_frame(name_of(path), _scan(inputs.read(path)), score)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{name_of(path)} isn't a Parquet file ({cause}).") from None


def _scan(content: bytes) -> pl.LazyFrame:
    """Opens the file, and restores a counting index that pandas has stored as a mere note."""
    frame = pl.scan_parquet(io.BytesIO(content))
    notes = json.loads(pl.read_parquet_metadata(io.BytesIO(content)).get("pandas", "{}"))
    for index in notes.get("index_columns", ()):
        if (
            isinstance(index, dict)
            and index["name"]
            and str(index["name"]) not in frame.collect_schema()
        ):
            numbers = index["start"] + index["step"] * pl.int_range(pl.len())
            frame = frame.with_columns(numbers.alias(str(index["name"])))
    return frame


def from_pandas(name: str, frame: Any, score: Score) -> Sheet:
    """Returns the sheet of a pandas frame.

    Polars' own conversion needs PyArrow, and refuses a column that mixes numbers and text.
    """
    if levels := [n for n in frame.index.names if n is not None and n not in frame.columns]:
        frame = frame.reset_index(levels)
    if frame.columns.map(str).has_duplicates:
        raise InputError(f"two columns of {name} have one name. Rename one.")
    columns = {}
    for title, column in frame.items():
        if not score([str(title)]):
            cells = pl.Series([None]).new_from_index(0, len(frame))
        elif (array := column.to_numpy()).dtype.kind in "biuf":
            cells = pl.Series(array, nan_to_null=True)
        elif array.dtype.kind == "m":
            cells = pl.Series(array.astype("m8[ns]"))
        else:
            pairs = zip(column.tolist(), column.isna(), strict=True)
            cells = pl.Series([None if gap else as_text(c) for c, gap in pairs], dtype=pl.String)
        columns[str(title)] = cells
    return replace(
        from_frame(name, pl.LazyFrame(columns), score),
        values=lambda position, rows: frame.iloc[[row - 1 for row in rows], position].tolist(),
    )


def from_frame(name: str, frame: pl.LazyFrame, score: Score) -> Sheet:
    """Returns the sheet of a Polars frame. It has cells only for the wanted columns."""
    schema = frame.collect_schema()
    wanted = {index: column for index, column in enumerate(schema) if score([column])}
    typed = frame.select(pl.nth(index).alias(str(index)) for index in wanted).collect()
    texts = []
    for index, column in wanted.items():
        try:
            texts.append(_as_text(pl.col(str(index)), schema[column]).alias(str(index)))
        except TypeError:
            raise InputError(
                f"{name}: the column {column!r} holds {schema[column]}. "
                "Use columns of text, numbers, dates or lists."
            ) from None
    cells = typed.lazy().select(texts).with_row_index(ROW, 1)
    return Sheet(
        name,
        schema.names(),
        cells,
        typed.height,
        values=lambda position, rows: (
            typed[str(position)].gather([row - 1 for row in rows]).to_list()
        ),
    )


def _as_text(cell: pl.Expr, dtype: Any) -> pl.Expr:
    if hasattr(dtype, "ext_storage"):  # such as pandas' periods
        return _as_text(cell.ext.storage(), dtype.ext_storage())
    match dtype:
        case pl.List() | pl.Array():
            items = cell.cast(pl.List(dtype.inner)).list.eval(_as_text(pl.element(), dtype.inner))
            return "[" + items.list.eval(pl.element().fill_null("None")).list.join(", ") + "]"
        case pl.Datetime() if dtype.time_zone:
            return cell.dt.convert_time_zone("UTC").cast(pl.String)
        case pl.Duration():  # a time since the beginning
            return (pl.datetime(2000, 1, 1) + cell).cast(pl.String)
        case pl.Binary():  # such as a UUID
            return cell.bin.encode("hex")
        case pl.Struct() | pl.Object():
            raise TypeError
    return cell.cast(pl.String)
