"""This module reads a log's rows, and finds the states and actions that they show.

A column whose name begins with `#` is one that mcrun has named for itself, such as `#next 0` for
the first column of the next state.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mcrun.arrays import Bools, Ints, offsets_of, totals
from mcrun.errors import InputError, shown
from mcrun.files import columns as wanted
from mcrun.files.columns import Column, OwnNames
from mcrun.files.frames import File
from mcrun.files.inputs import Inputs
from mcrun.files.originals import original_states
from mcrun.files.probabilities import rounding_allowance
from mcrun.files.table import OnRows, Table, categories, read_table
from mcrun.logs.order import Order, in_order, one_step_each
from mcrun.mdp import lookup
from mcrun.mdp.space import Space, check_size
from mcrun.parsers import normalise_name
from mcrun.problems.gym.simulator import Borders

RARE = 5  # an action with fewer rows in a state is rare there
CANDIDATE = "#candidate "  # begins the name of a column with a candidate's probabilities
IN_POLICIES = ("action", "probability")  # so the user's name for one may be another file's
BLANK = "(empty)"  # in a bandit log, the label of an empty cell of the state
ANY_STATE = "any"  # the one state of a bandit log that has no state column


@dataclass(frozen=True)
class Rows:
    """A log's table. A *choice* is a state with an action, as the file spells them.

    The few distinct choices are looked up in place of the many rows.
    """

    table: Table
    order: Order
    choice: NDArray[np.uint32]  # [rows]: the number of the row's state and action
    decisions: Table  # the first row of each choice that has a state or an action
    decides: Bools  # [choices]: whether it is one of those

    def per_row(self, by_decision: Any, otherwise: Any) -> Any:
        """Returns for each row the entry of its decision, or `otherwise` if it has none."""
        by_choice = np.full(len(self.decides), otherwise)
        by_choice[self.decides] = by_decision
        return by_choice[self.choice]


def read_rows(
    inputs: Inputs,
    path: File,
    space: Space | None,
    own_names: OwnNames,
    bandit: bool,
    on_rows: OnRows,
    candidates: Sequence[str],
    borders: Sequence[Borders],
) -> Rows:
    """Reads a log's table, and puts its rows in playing order.

    Args:
        space: The environment's states and actions, if there is an environment.
        own_names: What the user's file calls mcrun's columns.
        candidates: The columns that hold a candidate's probabilities.
        borders: For each of the state's columns, the borders of its bins, if it has any.
    """
    names = list(space.columns) if space else lookup.state_names(own_names.get("state"))
    state = wanted.state_columns(names, own_names.get("state"))
    if bandit and not space and "state" not in own_names:
        state = [state[0]._replace(constant=ANY_STATE)]
    columns = _columns(state, own_names, bandit)
    columns += [Column(CANDIDATE + name, "number", headers=(name,)) for name in candidates]
    table = read_table(inputs, path, columns, on_rows=on_rows)
    headers = list(map(normalise_name, table.sheet.header))
    ours, later = (headers[table.positions[c]] if c in table else "" for c in (names[0], "#next 0"))
    # `next_state` may belong to another column than the one that the user calls the state.
    if (
        later == "nextstate"
        and ours != "state"
        and "state" in headers
        and "next_state" not in own_names
    ):
        table = replace(
            table, positions={c: p for c, p in table.positions.items() if c != "#next 0"}
        )
    if "cost" in own_names:
        table = table.having((0.0 - pl.col("reward")).alias("reward"))

    final = np.zeros(table.frame.height, np.bool_) if bandit else _final_rows(table, names)
    table.refuse(
        table.frame["reward"].is_null().to_numpy() & ~final,
        "Fill it in, or remove the row.",
        "reward",
    )
    order = one_step_each(table) if bandit else in_order(table, names, final)
    if final.any():
        table = table.take(order.rows)
        order = order._replace(rows=np.arange(len(order.rows)))

    if borders:
        table = _binned(table, names, borders)
    choice, firsts = table.distinct([*names, "action"])
    choices = table.take(firsts)
    blank = np.all([choices.frame[name].is_null() for name in (*names, "action")], axis=0)
    if space:  # only an environment can tell R's NA from a label
        marked = np.all([choices.missing(name) for name in (*names, "action")], axis=0)
        blank |= marked & (lookup.find_states(space, choices) == lookup.MISSING)
    return Rows(table, order, choice.astype(np.uint32), choices.where(~blank), ~blank)


def _columns(state: list[Column], own_names: OwnNames, bandit: bool) -> list[Column]:
    """Returns the columns to look for in a log, after those of the `state`."""
    payment = "cost" if "cost" in own_names else "reward"
    columns = [
        Column("action", "label"),
        Column("reward", "number", headers=(own_names.get(payment, payment),)),
        Column("probability", "number", optional=True),
    ]
    if all(column.name != "cluster" for column in state):
        columns.append(Column("#cluster", "id", optional=True, headers=("cluster",)))
    if not bandit:
        columns += [
            Column("episode", "id", optional=True),
            Column("step", "order", optional=True),
            wanted.DONE,
            wanted.TRUNCATED,
            wanted.OVER,
            Column("counted", "label", optional=True),
        ]
    columns = [_as_named(column, own_names) for column in columns]
    if not bandit:
        following = wanted.next_state_columns(state, own_names.get("next_state"))
        columns += [column._replace(optional=True) for column in following]
    return [*state, *columns]


def _as_named(column: Column, own_names: OwnNames) -> Column:
    """Returns a column under the user's name for it, if any. Then it is no longer optional."""
    own = own_names.get(column.name.lstrip("#"))
    if not own:
        return column
    usual = column.names if column.name in IN_POLICIES else ()
    return column._replace(headers=(own, *usual), optional=False)


def _binned(table: Table, names: list[str], borders: Sequence[Borders]) -> Table:
    """Returns the table with the number of a bin in place of each observation.

    `sample` writes the bins' own numbers, so a table with only those is left as it is.
    """
    binned = [
        (index, name, own)
        for index, (name, own) in enumerate(zip(names, borders, strict=True))
        if own is not None
    ]
    if all(
        table.labels(name)[1].drop_nulls().is_in([str(k) for k in range(len(own) + 1)]).all()
        for _, name, own in binned
    ):
        return table
    for index, name, own in binned:
        for column in (name, f"#next {index}"):
            if column not in table:
                continue
            text = table.frame[column].cast(pl.String)
            numbers = text.cast(pl.Float64, strict=False).fill_nan(None)
            if column == name:
                table.refuse(numbers.is_null() & text.is_not_null(), "`bins` need a number.", name)
            part = pl.Series(column, np.searchsorted(own, numbers.to_numpy(), side="right"))
            table = table.having(
                part.set(numbers.is_null(), None).cast(pl.String).cast(categories())
            )
    return replace(table, sheet=replace(table.sheet, values=None))  # those aren't the states


def _final_rows(table: Table, names: list[str]) -> Bools:
    """Returns the rows that only name the state which an episode came to."""
    unpaid = table.frame["reward"].is_null()
    empty = table.frame["action"].is_null()
    if not (unpaid.any() or empty.any()):
        return unpaid.to_numpy()
    stated = np.any([table.frame[name].is_not_null() for name in names], axis=0)
    idle = (empty & (table.frame["reward"] == 0).fill_null(False)).to_numpy()
    return np.asarray(stated & (idle | (unpaid.to_numpy() & table.missing("action"))))


def shown_by(rows: Rows, names: list[str], blank: bool) -> tuple[Space, Callable[[], list[Any]]]:
    """Returns the states that a log shows, and a function that gives them as its data holds them.

    Each state has only one pair, which is a stand-in. If `blank`, an empty cell is a label too.
    """
    table = rows.decisions
    if not table.frame.height:
        raise InputError(f"{table.sheet.name} has no row with an action. Add some.")
    filled = table.filled(names, BLANK) if blank else table
    filled.require(*names, "action")
    firsts = filled.distinct(names)[1]
    labels = filled.frame.select(names)[firsts].cast(pl.String)
    space = Space.full({name: np.array(labels[name].to_list(), object) for name in names}, ["any"])
    space = replace(space, actions=tuple(table.labels("action")[1]))
    return space, partial(original_states, table.take(firsts), names)


def space_of(
    rows: Rows, states: Space, policies: Sequence[Table], always: Sequence[str], fill: bool
) -> Space:
    """Returns the space of these states, with the actions that the log or the policies give them.

    All get the actions `always`. With `fill`, a state also gets all other actions, unless the
    logged probabilities show that it has no more.
    """
    table = rows.decisions
    columns = states.columns
    state = table.distinct(list(columns))[0]
    action, logged = table.labels("action")
    actions = logged.to_list()
    known: set[str] = set()  # the actions that a policy names
    for policy in policies:
        named = policy.labels("action")[1]
        actions += named.filter(lookup.find_actions(actions, named) == lookup.MISSING).to_list()
        known.update(actions[index] for index in lookup.find_actions(actions, named))
    # An action that no policy names just gets no weight, so a misspelled one would go unnoticed.
    spellings = {_folded(name): name for name in sorted(known)}
    for number, name in enumerate(logged):
        if name not in known and (twin := spellings.get(_folded(name))):
            table.refuse(
                action == number, f"The policy has {shown(twin)}. Spell both alike.", "action"
            )
    width = len(actions)
    codes = [state * width + action]
    for policy in policies:
        policy, found = lookup.for_each_state(states, policy, strict=False)
        numbers, named = policy.labels("action")
        codes.append(found * width + lookup.find_actions(actions, named)[numbers])
    for chosen in lookup.find_actions(actions, pl.Series(always, dtype=pl.String)):
        if chosen != lookup.MISSING:
            codes.append(np.arange(states.states) * width + chosen)
    if fill:
        lacking = _may_have_more_actions(rows, state, states.states)
        check_size(int(lacking.sum()) * width)
        codes.append((np.flatnonzero(lacking)[:, None] * width + np.arange(width)).ravel())
    pairs = np.unique(np.concatenate(codes))
    check_size(len(pairs))
    return Space(columns, tuple(actions), offsets_of(pairs // width, states.states), pairs % width)


def _may_have_more_actions(rows: Rows, state: Ints, states: int) -> Bools:
    """Says for each state whether the logged probabilities leave room for another action.

    `state` is that of each of the log's decisions.
    """
    if "probability" not in rows.decisions:
        return np.ones(states, np.bool_)
    chance = rows.table.array("probability")
    counts = np.bincount(rows.choice)
    mean, square = ((np.bincount(rows.choice, chance**k) / counts)[rows.decides] for k in (1, 2))
    allowance = np.maximum(rounding_allowance(state, mean, states), 1e-3)
    lacking: Bools = totals(state, mean, states) < 1 - allowance
    # Probabilities that vary needn't sum to 1. Beside rare actions, some may be missing.
    varies = square > mean**2 * (1 + 1e-6)
    rare = counts[rows.decides] < RARE
    lacking |= (totals(state, varies, states) > 0) & (totals(state, rare, states) > 0)
    return lacking


def _folded(label: str) -> str:
    return re.sub(r"\s+", " ", unicodedata.normalize("NFKC", label).casefold())


def look_alikes(labels: Iterable[str]) -> list[str]:
    """Returns the labels that differ from another only in letter case or spacing."""
    folded = {label: _folded(label) for label in labels}
    counts = Counter(folded.values())
    return [label for label, form in folded.items() if counts[form] > 1]
