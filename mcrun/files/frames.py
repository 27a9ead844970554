"""A table that is given as a Polars or pandas DataFrame, in place of a file."""

import hashlib
from pathlib import Path
from typing import Any, Protocol

from mcrun.errors import InputError


class Given(Protocol):
    """An object that stands where a file could."""

    @property
    def name(self) -> str: ...

    @property
    def value(self) -> Any: ...


File = Path | Given


def is_frame(value: Any) -> bool:
    library = type(value).__module__.partition(".")[0]
    return library in ("polars", "pandas") and type(value).__name__ in ("DataFrame", "LazyFrame")


def polars_frame(value: Any) -> tuple[Any, str]:
    """With a hash of its content."""
    import polars as pl

    if type(value).__module__.startswith("pandas"):
        value = _from_pandas(value)
    frame = value.lazy().collect()
    # Their bytes differ from one process to the next, or can't be written at all.
    frame = frame.with_columns(
        pl.Series(name, [None if cell is None else str(cell) for cell in frame[name]], pl.String)
        if kind == pl.Object
        else frame[name].cast(pl.String)
        for name, kind in frame.schema.items()
        if kind in (pl.Object, pl.Categorical, pl.Enum)
    ).rechunk()
    content = (
        str(frame.schema).encode() + frame.hash_rows().to_numpy().tobytes() if frame.width else b""
    )
    return frame, hashlib.sha256(content).hexdigest()


def _from_pandas(frame: Any) -> Any:
    """Polars' own conversion needs PyArrow, and refuses a column that mixes numbers and text."""
    import polars as pl

    from mcrun.files.sheet import as_text

    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    if frame.columns.map(str).has_duplicates:
        raise InputError("two columns of the DataFrame have one name. Rename one.")
    columns = {}
    for name, column in frame.items():
        if (cells := column.to_numpy()).dtype.kind in "biuf":
            columns[str(name)] = pl.Series(cells, nan_to_null=True)
        else:
            pairs = zip(column.tolist(), column.isna(), strict=True)
            columns[str(name)] = pl.Series(
                [None if gap else as_text(c) for c, gap in pairs], dtype=pl.String
            )
    return pl.DataFrame(columns)
