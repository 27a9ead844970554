"""This module makes a user's model from a table with one row for each outcome."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Bools, Floats, Ints, offsets_of, totals
from mcrun.errors import InputError, shown, suggest
from mcrun.files.columns import DONE, Column, OwnNames, named, next_state_columns, state_columns
from mcrun.files.inputs import Inputs
from mcrun.files.originals import original_states
from mcrun.files.probabilities import check_sums, read_probabilities
from mcrun.files.table import Table, read_table, records_table
from mcrun.mdp import lookup
from mcrun.mdp.model import END, Start, from_rows
from mcrun.mdp.space import Space, check_size
from mcrun.problems.problem import Problem

ONLY_ACTION = "step"  # of a chain, which has no column `action`
MAX_ROWS = 10_000_000
MAX_BYTES = 500_000_000


def read_model(env: Mapping[str, Any], inputs: Inputs, own_names: OwnNames) -> Problem:
    """Returns the problem in the table that `env` gives as a `file` or as `transitions`."""
    own_names = own_names if "file" in env else {}
    own_state = own_names.get("state")
    names = lookup.state_names(own_state if isinstance(own_state, list) else None)
    state = state_columns(names, own_state)
    following = next_state_columns(state, own_names.get("next_state"))
    payments = [name for name in ("reward", "cost") if name in own_names] or ["reward", "cost"]
    others = [
        Column("action", "label", constant=ONLY_ACTION),
        Column("probability", "number"),
        DONE,
    ]
    others += [
        Column(f"#{name}", "limit", name not in own_names, (own_names.get(name, name), name))
        for name in payments
    ]
    columns = [*state, *following, *named(others, own_names)]
    if "file" in env:
        if isinstance(env["file"], Path):
            inputs.read(env["file"], MAX_BYTES)
        table = read_table(inputs, env["file"], columns, MAX_ROWS)
    else:
        table = records_table("transitions", env["transitions"], columns)
    return _problem(table, names, [column.name for column in following], env.get("terminal", []))


def _problem(table: Table, names: list[str], following: list[str], terminal: list[str]) -> Problem:
    """Builds the model. `names` and `following` are the columns of a state and of the next one."""
    table.require(*names, "action")
    table = table.having(pl.Series("#reward", _rewards(table)))
    table = table.where(_available(table, names))
    ends = table.flags("done", False) | _is_terminal(table, following, terminal)
    table, ends = _without_terminal_rows(table, names, following, terminal, ends)

    state, firsts = table.distinct(names)
    action, actions = table.labels("action")
    pairs, pair = np.unique(state * len(actions) + action, return_inverse=True)
    check_size(len(pairs))
    labels = table.frame.select(names)[firsts].cast(pl.String)
    space = Space(
        {name: np.array(labels[name].to_list(), object) for name in names},
        tuple(actions),
        offsets_of(pairs // len(actions), len(firsts)),
        pairs % len(actions),
    )
    chain = "" if "action" in table else " (there is no column 'action')"
    notes = check_sums(table, pair, lambda p: f"the probabilities of {space.name_pair(p)}{chain}")
    model = from_rows(
        space,
        pair,
        read_probabilities(table),
        _next_states(table, space, following, ends),
        table.array("#reward"),
        Start(np.full(space.states, 1 / space.states)),
    )
    states = partial(original_states, table.take(firsts), names)
    return Problem(space, model, notes=tuple(notes), states=states)


def _rewards(table: Table) -> Floats:
    """Returns each row's reward, from the column of rewards or that of costs."""
    if ("#reward" in table) == ("#cost" in table):
        has = "both a `reward` and" if "#reward" in table else "neither a `reward` nor"
        raise InputError(
            f"{table.sheet.name} has {has} a `cost` column. Name the one that counts with the key "
            "`columns`, as in {reward: NAME} or {cost: NAME}."
        )
    payment = "#reward" if "#reward" in table else "#cost"
    table.require(payment)
    reward: Floats = table.array(payment) if payment == "#reward" else 0.0 - table.array(payment)
    table.refuse(reward == np.inf, "No policy has a value beside an infinite gain.", payment)
    return reward


def _available(table: Table, names: list[str]) -> Bools:
    """Returns the rows to keep. A reward of -inf marks an action that its state doesn't have."""
    barred: Bools = table.array("#reward") == -np.inf
    if not barred.any():
        return ~barred
    (state, states) = table.distinct(names)
    (pair, pairs) = table.distinct([*names, "action"])
    possible = table.frame["probability"].fill_null(0).to_numpy() > 0
    # An outcome that can't happen bars nothing, unless the action has no others.
    unavailable = totals(pair, barred & possible, len(pairs)) > 0
    unavailable |= (totals(pair, possible, len(pairs)) == 0) & (
        totals(pair, barred, len(pairs)) > 0
    )
    keep = ~unavailable[pair] & ~barred
    table.refuse(
        (totals(state, keep, len(states)) == 0)[state],
        "All of its actions have a reward of -inf. Give it one that is available, or remove it.",
        *names,
    )
    return np.asarray(keep)


def _is_terminal(table: Table, columns: list[str], terminal: list[str]) -> Bools:
    """Returns for each row whether the state in these columns is listed in `terminal`."""
    if not terminal:
        return np.zeros(table.frame.height, np.bool_)
    if len(columns) > 1:
        raise InputError("terminal: with several state columns, mark endings in a column `done`.")
    numbers, labels = table.labels(columns[0])
    return lookup.match(pl.DataFrame([terminal]), labels.to_frame())[numbers] > lookup.MISSING


def _without_terminal_rows(
    table: Table, names: list[str], following: list[str], terminal: list[str], ends: Bools
) -> tuple[Table, Bools]:
    """Returns the table and `ends` without the rows of terminal states.

    Textbooks write an ending as a state that loops and pays 0. Those rows say nothing.
    """
    if not terminal:
        return table, ends
    labels = pl.concat([table.labels(column)[1] for column in (following[0], names[0])])
    found = lookup.match(labels.to_frame(), pl.DataFrame([terminal]))
    if len(unknown := np.flatnonzero(found == lookup.MISSING)):
        name = terminal[unknown[0]]
        advice = suggest(name, labels.drop_nulls())
        raise InputError(f"terminal: {table.sheet.name} has no state {shown(name)}. {advice}")
    ended = _is_terminal(table, names, terminal)
    table.refuse(
        ended & ((table.array("#reward") != 0) | ~(ends | table.missing(following[0]))),
        "It is listed in `terminal`, but this row goes on or pays. Remove one of the two.",
        *names,
    )
    if ended.all():
        raise InputError(f"terminal: every state of {table.sheet.name} is listed. Leave one out.")
    return table.where(~ended), ends[~ended]


def _next_states(table: Table, space: Space, columns: list[str], ends: Bools) -> Ints:
    """Returns the number of each row's next state, or END.

    An empty cell ends the episode, and so does a mark such as NA that is no state's name.
    """
    states = lookup.find_states(space, table, columns)
    blank = (states == lookup.MISSING) & np.all([table.missing(name) for name in columns], axis=0)
    table.refuse(
        blank & ~table.flags("done", True),
        "The episode isn't done, so name the state that follows.",
        *columns,
        "done",
    )
    unknown = (states == lookup.MISSING) & ~blank & ~ends & (table.array("probability") > 0)
    if unknown.any():
        row = int(unknown.argmax())
        terminal = " or list it in `env.terminal`" if len(columns) == 1 else ""
        raise table.error(
            row,
            f"No row has that state. {lookup.advise(space, table, row, columns)} If it ends the "
            f"episode, leave the cell empty{terminal}.",
            *columns,
        )
    return np.where(blank | ends, END, states)
