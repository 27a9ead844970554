"""A log's `step` column: numbers, dates or times."""

import numpy as np
import polars as pl

from mcrun.arrays import Floats, Ints
from mcrun.files import cells
from mcrun.files.table import Table

EARLIEST_TIMESTAMP = 1e9  # whole numbers from here on are Unix times, as pandas writes in JSON

_TIMES = ("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")
_DAYS: tuple[str, ...] = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d/%m/%y",
    "%m/%d/%y",
)
_DAYS += ("%d %b %Y", "%d-%b-%Y", "%b %d, %Y")
_ZONED = ("%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M%#z")
TIME_FORMATS = (*(day + time for day in _DAYS for time in _TIMES), *_ZONED)


def read_steps(table: Table, episode: Ints) -> tuple[Floats | Ints | None, bool]:
    """Each row's place in time, and whether those are counts that must have no gaps."""
    if "step" not in table:
        return None, False
    number = table.frame["step"]
    if number.null_count():
        text = table.text("step")
        table.refuse(text.is_null(), "Fill it in, or remove the row.", "step")
        plain = text.head(1).str.contains(r"^[-+\d,.]*\d$").all()
        number = (
            text.to_frame().select(cells.as_number(pl.first(), ",")).to_series()
            if plain
            else number
        )
    if number.null_count() or not number.is_finite().all():
        return _times(table, episode), False
    step = number.to_numpy()
    return step, bool((step == np.floor(step)).all() and step.min() < EARLIEST_TIMESTAMP)


def sorted_rows(episode: Ints, step: Floats | Ints) -> Ints:
    onward = np.diff(episode)
    if ((onward > 0) | ((onward == 0) & (np.diff(step) > 0))).all():
        return np.arange(len(episode))
    return np.lexsort((step, episode))


def _times(table: Table, episode: Ints) -> Ints:
    """Dates or times as nanoseconds. Day first and month first must give the same order."""
    text = table.text("step").str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" ?(UTC|GMT)$", "Z")
    text = text.str.replace(r"^(\d?\d:\d\d)", "2000-01-01 $1")
    readings, fewest_unread = [], text.is_not_null()
    for days in _DAYS:
        formats = [form for form in TIME_FORMATS if form.startswith(days)]
        if not _parsed(text.head(1), formats).null_count():
            times = _parsed(text, formats)
            fewest_unread = min(fewest_unread, times.is_null(), key=lambda unread: unread.sum())
            readings += [] if times.null_count() else [times.to_numpy()]
    if not readings:
        numbers = text.cast(pl.Float64, strict=False).is_finite().fill_null(False)
        table.refuse(
            ~numbers if numbers[0] else fewest_unread,
            "Use numbers throughout, or dates and times such as 2025-03-31 14:05.",
            "step",
        )
    orders = [sorted_rows(episode, reading) for reading in readings]
    for order in orders[1:]:
        if len(places := np.flatnonzero(order != orders[0])):
            raise table.error(
                order[places[0]],
                "The order depends on whether the day or the month comes first. Write dates "
                "as 2025-03-31.",
                "step",
            )
    first: Ints = readings[0]
    return first


def _parsed(text: pl.Series, formats: list[str]) -> pl.Series:
    times = pl.Series([None], dtype=pl.Int64).new_from_index(0, len(text))
    for form in formats:
        if times.null_count():
            parsed = text.str.to_datetime(form, strict=False, time_unit="ns")
            times = times.fill_null(parsed.to_physical())
    return times
