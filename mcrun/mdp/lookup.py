"""This module matches the labels in a user's table to the states and actions of a problem."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Ints
from mcrun.errors import InputError, shown, suggest
from mcrun.files import cells
from mcrun.files.table import Table
from mcrun.mdp.space import Space

MISSING = -1
# A state's column stands beside these in logs and results.
RESERVED = (
    *("seed", "episode", "step", "action", "probability", "reward", "done", "truncated"),
    *("counted", "candidate", "value", "stderr", "ci_low", "ci_high", "visits", "ess", "exact"),
)


def state_names(own: str | Sequence[str] | None) -> list[str]:
    """Returns the names of the state's columns, for a problem that a file defines."""
    names = [own] if isinstance(own, str) else list(own or ["state"])
    for name in names:
        if name in RESERVED:
            raise InputError(f"mcrun has its own column {shown(name)}. Rename the state's.")
    return names


def label_frame(space: Space) -> pl.DataFrame:
    """Returns a frame with one row of labels for each state."""
    return pl.DataFrame(
        pl.Series(name, column.tolist(), pl.String)
        if column.dtype == object
        else pl.Series(name, column)
        for name, column in space.columns.items()
    )


def match(known: pl.DataFrame, typed: pl.DataFrame) -> Ints:
    """Returns for each row of `typed` the row of `known` that it spells, or MISSING."""
    ours, theirs = {}, {}
    for index, (column, given) in enumerate(zip(known, typed, strict=True)):
        numbered = column.dtype.is_integer()
        ours[str(index)] = column if numbered else cells.spellings(column)
        theirs[str(index)] = _whole(given) if numbered else cells.spellings(given)
    rows = pl.DataFrame(ours).with_row_index("#row").unique(list(ours), keep="first")
    found = pl.DataFrame(theirs).join(rows, list(ours), "left", maintain_order="left")
    return found["#row"].cast(pl.Int64).fill_null(MISSING).to_numpy()


def find_states(space: Space, table: Table, columns: Sequence[str] = ()) -> Ints:
    """Returns each row's state, or MISSING. By default the space names the `columns` to read."""
    columns = list(columns or space.columns)
    number, rows = table.distinct(columns)
    return match(label_frame(space), table.frame.select(columns)[rows])[number]


def find_actions(actions: Sequence[str], labels: pl.Series) -> Ints:
    """Returns each label's place among the actions, or MISSING.

    The action `1 0` may also be written as (1, 0).
    """
    known = pl.Series([*actions, *(f"[{action}]" for action in actions)], dtype=pl.String)
    found = match(known.to_frame(), labels.to_frame())
    return np.where(found == MISSING, MISSING, found % len(actions))


def known_states(space: Space, table: Table) -> Ints:
    """Returns each row's state, and refuses a row that names none of the space's states."""
    table.require(*space.columns)
    states = find_states(space, table)
    _refuse_unknown(space, table, states, list(space.columns))
    return states


def for_each_state(space: Space, table: Table, strict: bool) -> tuple[Table, Ints]:
    """Returns a table with a row for each state that a row stands for, and those states.

    A row that lacks some of the state's columns stands for each state that has the rest. A row that
    matches no state is refused if `strict`, and otherwise left out.
    """
    columns = [name for name in space.columns if name in table.frame]
    ours = label_frame(space).select(columns)
    number, firsts = table.distinct(columns)
    found = match(ours, table.frame.select(columns)[firsts])[number]
    if strict:
        _refuse_unknown(space, table, found, columns)
    alike = ours.with_row_index("#state").select(
        "#state", pl.col("#state").first().over(columns).cast(pl.Int64).alias("first")
    )
    rows = pl.DataFrame({"first": found}).with_row_index("#row")
    both = rows.join(alike, "first", maintain_order="left_right")
    return table.take(both["#row"].to_numpy()), both["#state"].to_numpy().astype(np.int64)


def _refuse_unknown(space: Space, table: Table, states: Ints, columns: list[str]) -> None:
    if len(unknown := np.flatnonzero(states == MISSING)):
        advice = advise(space, table, unknown[0], columns)
        raise table.error(unknown[0], f"The problem has no such state. {advice}", *columns)


def advise(space: Space, table: Table, row: int, columns: Sequence[str]) -> str:
    """Returns a hint at what a row that names no state may have meant."""
    labels, *others = space.columns.values()
    if labels.dtype == object and not others:
        return suggest(table.frame[columns[0]][int(row)], labels)
    return f"One that it has is {space.name_state(0)}."


def known_pairs(space: Space, table: Table, states: Ints) -> Ints:
    """Returns each row's pair, and refuses a row whose state doesn't have its action."""
    table.require("action")
    number, typed = table.labels("action")
    action = find_actions(space.actions, typed)[number]
    width = len(space.actions)
    codes = space.pair_state * width + space.pair_action
    wanted = np.where(action == MISSING, MISSING, states * width + action)
    pairs = np.minimum(np.searchsorted(codes, wanted), space.pairs - 1)
    if len(unknown := np.flatnonzero(codes[pairs] != wanted)):
        row, state = int(unknown[0]), states[unknown[0]]
        allowed = space.pair_action[space.first_pair[state] : space.first_pair[state + 1]]
        advice = suggest(typed[int(number[row])], [space.actions[a] for a in allowed])
        raise table.error(
            row, f"There is none such in {space.name_state(state)}. {advice}", "action"
        )
    return pairs


def typed_cells(table: Table, column: str) -> list[Any]:
    """Returns a column's cells, each as the number that it spells if it spells one."""
    texts = table.frame[column].cast(pl.String)
    spelled = cells.spellings(texts)
    whole = spelled.cast(pl.Int64, strict=False).to_list()
    fractional = spelled.cast(pl.Float64, strict=False).to_list()
    readings = zip(whole, fractional, texts, strict=True)
    return [next(cell for cell in reading if cell is not None) for reading in readings]


def _whole(labels: pl.Series) -> pl.Series:
    """Reads whole numbers in any way that programs write them, such as 13, 13.0 or True."""
    labels = labels.cast(pl.String)
    number = cells.spellings(labels).cast(pl.Float64, strict=False)
    whole = number.set(number != number.floor(), None).cast(pl.Int64, strict=False)
    return whole.fill_null(cells.as_flags(labels).cast(pl.Int64)) if whole.null_count() else whole
