"""Parquet, and through it any frame of typed columns."""

import io
import os
from pathlib import Path
from typing import Any

import polars as pl

from mcrun.errors import InputError
from mcrun.files.inputs import Inputs, name_of
from mcrun.files.sheet import ROW, Score, Sheet


def read(inputs: Inputs, path: Path, score: Score) -> Sheet:
    # Otherwise Polars panics at a zone such as +05:30, even in a column that it doesn't read.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    try:
        return from_frame(name_of(path), pl.scan_parquet(io.BytesIO(inputs.read(path))), score)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{name_of(path)} isn't a Parquet file ({cause}).") from None


def from_frame(name: str, frame: pl.LazyFrame, score: Score) -> Sheet:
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
    return Sheet(name, schema.names(), cells, typed.height)


def _as_text(cell: pl.Expr, dtype: Any) -> pl.Expr:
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
