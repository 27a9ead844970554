"""This module divides a log's rows into episodes, and puts each one's steps in order.

The columns `episode`, `done` and `truncated` tell the episodes apart. The column `step` orders the
rows, and may hold numbers, dates or times. Rows that can't be one episode's steps are refused.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from mcrun.arrays import Bools, Floats, Ints, by_first_appearance
from mcrun.errors import InputError, counted
from mcrun.files import cells
from mcrun.files.columns import TERMINATED
from mcrun.files.table import Table
from mcrun.mdp import lookup
from mcrun.parsers import normalise_name

EARLIEST_TIMESTAMP = 1e9  # whole numbers from here on are Unix times, as pandas writes in JSON

_TIMES = ("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")
_DAYS = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
)
_ZONED = ("%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M%#z")
TIME_FORMATS = (*(day + time for day in _DAYS for time in _TIMES), *_ZONED)


def read_steps(table: Table, episode: Ints) -> tuple[Floats | Ints | None, bool]:
    """Returns each row's place in time, and whether those are counts that must have no gaps."""
    if "step" not in table:
        return None, False
    number = table.frame["step"]
    if number.null_count():
        text = table.text("step")
        table.refuse(text.is_null(), "Fill it in, or remove the row.", "step")
        plain = text.head(1).str.contains(r"^[-+\d,.]*\d$").all()
        if plain:
            number = text.to_frame().select(cells.as_number(pl.first(), ",")).to_series()
    if number.null_count() or not number.is_finite().all():
        return _times(table, episode), False
    step = number.to_numpy()
    return step, bool((step == np.floor(step)).all() and step.min() < EARLIEST_TIMESTAMP)


def sorted_rows(episode: Ints, step: Floats | Ints) -> Ints:
    """Returns the rows in the order of their episodes, and then of their steps."""
    onward = np.diff(episode)
    if ((onward > 0) | ((onward == 0) & (np.diff(step) > 0))).all():
        return np.arange(len(episode))
    return np.lexsort((step, episode))


def _times(table: Table, episode: Ints) -> Ints:
    """Returns dates or times as nanoseconds. Day first and month first must give the same order."""
    text = table.text("step").str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" ?(UTC|GMT)$", "Z")
    text = text.str.replace(r"^(\d?\d:\d\d)", "2000-01-01 $1")
    readings = []
    fewest_unread = text.is_not_null()  # the rows that the best format fails on
    for days in _DAYS:
        formats = [form for form in TIME_FORMATS if form.startswith(days)]
        if not _parsed(text.head(1), formats).null_count():
            times = _parsed(text, formats)
            fewest_unread = min(fewest_unread, times.is_null(), key=lambda unread: unread.sum())
            if not times.null_count():
                readings.append(times.to_numpy())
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
    """Returns each text's time by the first format that fits it, or null."""
    times = pl.Series([None], dtype=pl.Int64).new_from_index(0, len(text))
    for form in formats:
        if times.null_count():
            parsed = text.str.to_datetime(form, strict=False, time_unit="ns")
            times = times.fill_null(parsed.to_physical())
    return times


class Order(NamedTuple):
    """The order in which a log's steps were played, with episodes as they first appear.

    All three arrays have one entry for each step, in that order.
    """

    rows: Ints  # the step's row in the table
    opens: Bools  # true at the first step of an episode
    stopped: Bools  # true at the last step of an episode that hadn't ended
    warnings: tuple[str, ...] = ()


def one_step_each(table: Table) -> Order:
    """Returns the order of a bandit log, where each row is a whole episode."""
    size = table.frame.height
    return Order(np.arange(size), np.ones(size, np.bool_), np.zeros(size, np.bool_))


def in_order(table: Table, state: list[str], final: Bools) -> Order:
    """Returns the playing order of a table whose state is in the columns `state`.

    The `final` rows only name an episode's last state, and are left out.
    """
    episode = _episodes(table)
    step, consecutive = read_steps(table, episode)
    rows = _sorted(table, episode, step)
    new_id = np.diff(episode[rows], prepend=-1) > 0
    del episode

    done, truncated = (flags[rows] for flags in _endings(table, final))
    final = final[rows]
    opens = _openings(table, rows, new_id, final, done, truncated)
    if step is not None:
        _check_steps(table, rows, np.diff(step[rows]), ~opens[1:], consecutive)
    warnings = []
    if "done" in table:
        _check_continuity(table, state, rows, ~opens[1:])
        _check_resets(table, state, rows, opens, new_id, done | truncated)
        warnings += _doubts(table, rows, opens & ~new_id, done)

    if final.any():
        rows = rows[~final]
        opens = opens[~final]
        done = done[~final]
        truncated = truncated[~final]
    stopped = np.append(opens[1:], True) & (~done if "done" in table else truncated)
    if "episode" in table and (np.diff(rows[opens]) < 0).any() and opens.sum() > new_id.sum():
        # Some ids have several episodes, which must take their places among those of other ids.
        first_rows = np.minimum.reduceat(rows, np.flatnonzero(opens))
        order = np.argsort(first_rows[np.cumsum(opens) - 1], kind="stable")
        rows = rows[order]
        opens = opens[order]
        stopped = stopped[order]
    return Order(rows, opens, stopped, tuple(warnings))


def _endings(table: Table, final: Bools) -> tuple[Bools, Bools]:
    """Returns the rows that end an episode, and those that cut one."""
    done, truncated, over = (
        table.flags(name, False, final) for name in ("done", "truncated", "#over")
    )
    header = normalise_name(table.sheet.header[table.positions["done"]]) if "done" in table else ""
    # Only a time limit that isn't `done` shows that this word means `terminated` here.
    if header not in map(normalise_name, TERMINATED) and done[truncated].all():
        done = done & ~truncated
    return done, truncated | (over & ~done)


def _episodes(table: Table) -> Ints:
    """Numbers the rows' episode ids as they first appear. With no such column, all get 0."""
    if "episode" not in table:
        if "done" not in table:
            raise InputError(
                f"{table.sheet.name} has no column 'episode' or 'done' to tell its episodes apart. "
                "Add one, or name yours with the key `columns`. If each row is a whole episode, "
                "set `bandit: true`."
            )
        return np.zeros(table.frame.height, np.int64)
    table.require("episode")
    ids = table.array("episode")
    new = np.append(True, ids[1:] != ids[:-1])
    heads = np.sort(ids[new])
    if (heads[1:] != heads[:-1]).all():  # usually each episode's rows stand together
        return np.asarray(np.cumsum(new) - 1)
    del heads
    order = np.argsort(ids)
    ids = ids[order]
    rank = np.empty(len(ids), np.uint32)
    rank[order] = np.cumsum(np.append(False, ids[1:] != ids[:-1]), dtype=np.uint32)
    del ids, order
    return by_first_appearance(rank)[0]


def _sorted(table: Table, episode: Ints, step: Floats | Ints | None) -> Ints:
    if step is not None:
        rows = sorted_rows(episode, step)
        # Steps that begin again after `done` can't order the episodes, so the file's order does.
        if "done" not in table or (np.diff(episode[rows]) | (np.diff(step[rows]) != 0)).all():
            return rows
    return np.argsort(episode, kind="stable")


def _openings(
    table: Table, rows: Ints, new_id: Bools, final: Bools, done: Bools, truncated: Bools
) -> Bools:
    """Returns where episodes begin.

    A final row and the step before it share their flags, so this changes `done` and `truncated`.
    """
    if final.any():
        for flags in (done, truncated):
            flags[:-1] |= flags[1:] & final[1:]
            flags[1:] |= flags[:-1] & final[1:]
    closes = np.append(new_id[1:], True)
    if "done" in table:
        closes |= done | truncated | (final & ("episode" not in table))
    closes[:-1] &= new_id[1:] | ~final[1:] | final[:-1]
    opens = np.append(True, closes[:-1])
    unfinished = "Only an episode's last row may lack it, after a row with an action."
    _refuse(table, rows, final & (opens | ~closes), unfinished, "action")
    goes_on = truncated & ~closes & ~np.append(final[1:], False)
    _refuse(table, rows, goes_on, "The episode goes on. Mark only its last step.", "truncated")
    return opens


def _check_steps(
    table: Table, rows: Ints, advance: Floats | Ints, within: Bools, consecutive: bool
) -> None:
    """Refuses a step that is repeated, out of order or, where steps are counts, missing."""
    repeated = "The episode has that step twice, or out of order. Remove or renumber one"
    repeated += ", or mark the row before it as done or truncated." if "done" in table else "."
    _refuse(table, rows[1:], within & (advance <= 0), repeated, "episode", "step")
    _refuse(
        table,
        rows[1:],
        within & (advance > 1) & consecutive,
        "The step before it is missing. Add the missing rows; or, if these numbers only give an "
        "order, sort the file by them and rename the column.",
        "episode",
        "step",
    )


def _check_continuity(table: Table, state: list[str], rows: Ints, within: Bools) -> None:
    """Refuses a row whose next state isn't the state of the next step.

    A replay buffer may be shuffled, mix several environments, or hide a reset.
    """
    for index, name in enumerate(state):
        if (following := f"#next {index}") in table:
            ours, labels = table.labels(name)
            theirs, named = table.labels(following)
            expected = lookup.match(labels.to_frame(), named.to_frame())[theirs[rows[:-1]]]
            _refuse(
                table,
                rows,
                within & (expected != ours[rows[1:]]) & ~table.missing(following)[rows[:-1]],
                "But the next step begins in another state. Keep each episode's rows in order, "
                "and mark its last one as done or truncated. If several environments wrote the "
                "log, name the column that tells them apart as `episode` in `columns`.",
                following,
            )


def _check_resets(
    table: Table, state: list[str], rows: Ints, opens: Bools, new_id: Bools, over: Bools
) -> None:
    """Refuses the rows in which a vector environment only reset itself.

    After an ending, such an environment's next `step` resets it, and pays 0. A real step looks the
    same where the last episode's `next_state` is the new start. Each environment's first row is
    real, so those show which it is.
    """
    following = [f"#next {index}" for index in range(len(state))]
    if not over.any() or not all(column in table for column in following):
        return
    # An id is that of an environment, or else of an episode.
    first = new_id if (opens & ~new_id).any() else opens & (rows <= rows[over].min())
    later = opens & ~first
    idle = ~over & (table.array("reward")[rows] == 0)
    if not later.any() or not idle[later].all():
        return
    states, firsts = table.distinct(state)
    nexts, others = table.distinct(following)
    found = lookup.match(table.frame.select(state)[firsts], table.frame.select(following)[others])
    began = states[rows]
    ended = found[nexts[rows[over]]]
    beginnings, endings = (
        np.bincount(x[x >= 0], minlength=len(firsts)) for x in (began[later], ended)
    )
    like_the_first = idle[first].all() and np.isin(began[later], began[first]).all()
    if (beginnings <= endings).all() and not like_the_first:
        problem = (
            "Like every row after an ending, it begins where that ended and pays 0, as when a "
            "vector environment resets itself. Remove those rows. If they are real steps, clear "
            "`next_state` in the rows that end an episode."
        )
        _refuse(table, rows, later, problem, *state)


def _doubts(table: Table, rows: Ints, reopens: Bools, done: Bools) -> list[str]:
    """Returns a warning if episodes begin under a used id, and refuses rows that are padding."""
    if "episode" not in table or not reopens.any():
        return []
    padding = done & ~(np.abs(table.array("reward")[rows]) > 0)
    if padding[reopens].all():
        advice = "The episode was done before this row. Remove the rows that only pad it."
        _refuse(table, rows, reopens, advice, "episode")
    return [
        f"In {table.sheet.name}, {counted(int(reopens.sum()), 'episode')} began under the id "
        "of one that was done or truncated. Each counts as an episode of its own."
    ]


def _refuse(table: Table, rows: Ints, bad: Bools, problem: str, *columns: str) -> None:
    if bad.any():
        raise table.error(rows[bad.argmax()], problem, *columns)
