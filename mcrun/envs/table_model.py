"""A user's model, from a table with one row for each outcome."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Ints, offsets_of, totals
from mcrun.envs.problem import Problem
from mcrun.errors import InputError, shown, suggest
from mcrun.files.inputs import Inputs
from mcrun.files.table import Column, Table, named, read_table, records_table
from mcrun.mdp.model import END, Start, from_rows
from mcrun.mdp.space import Space, check_size

MAX_ROWS = 10_000_000
MAX_BYTES = 500_000_000
SUM_TOLERANCE = 1.000001e-5

COLUMNS = (
    Column("state", "label"),
    Column("action", "label"),
    Column("next_state", "label"),
    Column("probability", "number"),
    Column("reward", "number", optional=True),
    Column("cost", "number", optional=True),
)


def read_model(env: Mapping[str, Any], inputs: Inputs, own_names: Mapping[str, Any]) -> Problem:
    if "file" in env:
        inputs.read(env["file"], MAX_BYTES)
        table = read_table(inputs, env["file"], named(COLUMNS, own_names), MAX_ROWS)
    else:
        table = records_table("transitions", env["transitions"], COLUMNS)
    if ("reward" in table) == ("cost" in table):
        raise InputError(
            f"{table.sheet.name} needs either a `reward` or a `cost` column, not both."
        )
    payment = "reward" if "reward" in table else "cost"
    table.require("state", "action", "probability", payment)
    table = _without_terminal_rows(table, env.get("terminal", []), payment)
    probability = table.array("probability")
    table.refuse((probability < 0) | (probability > 1), "Use one from 0 to 1.", "probability")

    state, names = table.labels("state")
    action, actions = table.labels("action")
    pairs, pair = np.unique(state * len(actions) + action, return_inverse=True)
    check_size(len(pairs))
    space = Space(
        {"state": np.array(names.to_list(), object)},
        tuple(actions),
        offsets_of(pairs // len(actions), len(names)),
        pairs % len(actions),
    )
    sums = totals(pair, probability, space.pairs)
    if len(wrong := np.flatnonzero(np.abs(sums[pair] - 1) > SUM_TOLERANCE)):
        raise table.error(
            wrong[0],
            f"the probabilities of {space.name_pair(pair[wrong[0]])} sum to "
            f"{sums[pair[wrong[0]]]:.10g}. Make them sum to 1.",
        )
    reward = table.array(payment) if payment == "reward" else 0.0 - table.array(payment)
    next_state = _next_states(table, names, env.get("terminal", []))
    start = Start(np.full(space.states, 1 / space.states))
    return Problem(space, from_rows(space, pair, probability, next_state, reward, start))


def _without_terminal_rows(table: Table, terminal: list[str], payment: str) -> Table:
    """Textbooks write an ending as a state that loops and pays 0. Those rows say nothing."""
    state, following = (table.frame[name].cast(pl.String) for name in ("state", "next_state"))
    for name in terminal:
        if not ((following == name).any() or (state == name).any()):
            advice = suggest(name, following.drop_nulls().unique(maintain_order=True))
            raise InputError(f"terminal: {table.sheet.name} has no state {shown(name)}. {advice}")
    ended = state.is_in(terminal)
    table.refuse(
        ended & ((table.frame[payment] != 0) | ~following.is_in(terminal).fill_null(True)),
        "It is listed in `terminal`, but this row goes on or pays. Remove one of the two.",
        "state",
    )
    if ended.all():
        raise InputError(f"terminal: every state of {table.sheet.name} is listed. Leave one out.")
    return table.where(~ended.to_numpy())


def _next_states(table: Table, names: pl.Series, terminal: list[str]) -> Ints:
    following = table.frame["next_state"].cast(pl.String)
    numbers = following.replace_strict(names, np.arange(len(names)), default=END).fill_null(END)
    unknown = (numbers == END) & following.is_not_null() & ~following.is_in(terminal)
    if unknown.any():
        row = int(np.argmax(unknown.to_numpy()))
        raise table.error(
            row,
            f"No row has that state. {suggest(following[row], names)} If it ends the episode, "
            "leave the cell empty or list it in `terminal`.",
            "next_state",
        )
    return numbers.to_numpy().astype(np.int64)
