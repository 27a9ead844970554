"""Matching the labels in a user's table to the states and actions of a problem."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Ints
from mcrun.errors import InputError, suggest
from mcrun.files import cells
from mcrun.files.table import Column, Table
from mcrun.mdp.space import Space

MISSING = -1


def state_columns(names: Sequence[str], own_names: Mapping[str, Any]) -> list[Column]:
    """The state columns, looked for under the user's own names first."""
    own = own_names.get("state", names)
    own = [own] if isinstance(own, str) else own
    if len(own) != len(names):
        raise InputError(
            f"columns: `state` needs one name for each of the environment's: {', '.join(names)}."
        )
    also = ("state",) if len(names) == 1 else ()
    return [
        Column(name, "label", headers=(theirs, name, *also))
        for name, theirs in zip(names, own, strict=True)
    ]


def label_frame(space: Space) -> pl.DataFrame:
    """One row for each state."""
    return pl.DataFrame(
        pl.Series(name, column.tolist(), pl.String)
        if column.dtype == object
        else pl.Series(name, column)
        for name, column in space.columns.items()
    )


def find_states(space: Space, table: Table) -> Ints:
    """Each row's state, or MISSING."""
    known, names = label_frame(space), list(space.columns)
    number, rows = table.distinct(names)
    typed = table.frame.select(names)[rows].cast(pl.String)
    typed = typed.with_columns(_whole(name) for name in names if known[name].dtype != pl.String)
    found = typed.join(known.with_row_index("#state"), names, "left", maintain_order="left")
    return found["#state"].cast(pl.Int64).fill_null(MISSING).to_numpy()[number]


def known_states(space: Space, table: Table) -> Ints:
    """Each row's state, which must exist."""
    table.require(*space.columns)
    states = find_states(space, table)
    if len(unknown := np.flatnonzero(states == MISSING)):
        name, labels = next(iter(space.columns.items()))
        advice = f"One that it has is {space.name_state(0)}."
        if labels.dtype == object and len(space.columns) == 1:
            advice = suggest(table.frame[name][int(unknown[0])], labels)
        raise table.error(unknown[0], f"The problem has no such state. {advice}", *space.columns)
    return states


def known_pairs(space: Space, table: Table, states: Ints) -> Ints:
    """Each row's pair, which must exist."""
    table.require("action")
    number, typed = table.labels("action")
    index = {action: position for position, action in enumerate(space.actions)}
    wholes = typed.to_frame().select(_whole("action").cast(pl.String)).to_series()
    actions = [index.get(a, index.get(b, MISSING)) for a, b in zip(typed, wholes, strict=True)]
    action = np.array(actions, np.int64)[number]
    codes = space.pair_state * len(index) + space.pair_action
    wanted = np.where(action == MISSING, MISSING, states * len(index) + action)
    pairs = np.minimum(np.searchsorted(codes, wanted), space.pairs - 1)
    if len(unknown := np.flatnonzero(codes[pairs] != wanted)):
        row, state = int(unknown[0]), states[unknown[0]]
        allowed = space.pair_action[space.first_pair[state] : space.first_pair[state + 1]]
        advice = suggest(typed[int(number[row])], [space.actions[a] for a in allowed])
        raise table.error(
            row, f"There is none such in {space.name_state(state)}. {advice}", "action"
        )
    return pairs


def _whole(column: str) -> pl.Expr:
    """A whole number as programs write it: 13, 13.0 or True."""
    number = cells.as_plain_number(pl.col(column))
    whole = pl.when(number == number.floor()).then(number.cast(pl.Int64, strict=False))
    return pl.coalesce(whole, cells.as_flag(pl.col(column)).cast(pl.Int64)).alias(column)
