"""Putting a log's rows in order: episode by episode, and step by step."""

import numpy as np
import polars as pl

from mcrun.arrays import Floats, Ints
from mcrun.files import cells
from mcrun.files.table import Table

_TIMES = ("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")
_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y")
_ZONED = ("%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M%#z")
TIME_FORMATS = (*(day + time for day in _DAYS for time in _TIMES), *_ZONED)


def in_order(table: Table) -> tuple[Ints, Ints]:
    """The rows in playing order, and the episode of each. Episodes count as they first appear."""
    table.require("episode")
    episode = _episodes(table)
    if "step" not in table:
        order = np.argsort(episode, kind="stable")
        return order, episode[order]
    table.require("step")
    text = pl.col("step")
    number = table.frame.select(cells.as_plain_number(text)).to_series()
    if number.null_count():
        number = table.frame.select(cells.as_number(text, ",")).to_series()
    numeric = not number.null_count() and number.is_finite().all()
    step = number.to_numpy() if numeric else _times(table, episode)

    order = _sorted(episode, step)
    episode, advance = episode[order], np.diff(step[order])
    within = episode[1:] == episode[:-1]
    for bad, problem in (
        (advance == 0, "The episode has that step twice. Remove or renumber one."),
        (
            (advance > 1) & (numeric and (step == np.floor(step)).all()),
            "The step before it is missing. Add the missing rows; or, if these numbers only "
            "give an order, sort the file by them and rename the column.",
        ),
    ):
        if len(places := np.flatnonzero(bad & within)):
            raise table.error(order[places[0] + 1], problem, "episode", "step")
    return order, episode


def _episodes(table: Table) -> Ints:
    ids = table.frame["episode"]
    runs = ids.rle_id().to_numpy().astype(np.int64)
    # Usually each episode's rows stand together, and distinct hashes prove it at little cost.
    hashes = np.sort(ids.hash().to_numpy()[np.diff(runs, prepend=-1) > 0])
    return runs if (hashes[1:] != hashes[:-1]).all() else table.distinct(["episode"])[0]


def _sorted(episode: Ints, step: Floats | Ints) -> Ints:
    onward = np.diff(episode)
    if ((onward > 0) | ((onward == 0) & (np.diff(step) > 0))).all():
        return np.arange(len(episode))
    return np.lexsort((step, episode))


def _times(table: Table, episode: Ints) -> Ints:
    """Dates or times as nanoseconds. Day first and month first must give the same order."""
    text = table.frame["step"].str.replace(r"(\d)T(\d)", "$1 $2")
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
    orders = [_sorted(episode, reading) for reading in readings]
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
