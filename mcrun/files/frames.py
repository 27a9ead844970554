"""A table that is given as a Polars or pandas DataFrame, in place of a file."""

import hashlib
from pathlib import Path
from typing import Any, Protocol


class Given(Protocol):
    """An object that stands where a file could."""

    @property
    def name(self) -> str: ...

    @property
    def value(self) -> Any: ...


File = Path | Given


def is_frame(value: Any) -> bool:
    """Says whether this is a Polars or pandas frame, without importing either library."""
    library = type(value).__module__.partition(".")[0]
    return library in ("polars", "pandas") and type(value).__name__ in ("DataFrame", "LazyFrame")


def is_pandas(value: Any) -> bool:
    return type(value).__module__.startswith("pandas")


def polars_frame(value: Any) -> tuple[Any, str]:
    """Returns a Polars frame collected in memory, and a hash of its content."""
    import polars as pl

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
