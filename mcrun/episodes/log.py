"""Episodes from a log: a table with one row for each step."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mcrun.arrays import Bools, Floats, Ints, offsets_of, totals
from mcrun.episodes import lookup
from mcrun.episodes.horizon import tail
from mcrun.episodes.log_order import in_order
from mcrun.episodes.steps import CUT, ENDED, FADED, STEP, Episodes
from mcrun.errors import InputError, shown
from mcrun.files.inputs import Inputs
from mcrun.files.sheets import ROW
from mcrun.files.table import Column, Progress, Table, read_table
from mcrun.mdp.model import Start
from mcrun.mdp.space import Space, check_size

SMALLEST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class Log:
    name: str
    space: Space
    episodes: Episodes
    rows: Ints  # [steps]: each one's row in the file
    has_probabilities: bool

    def error(self, step: int, problem: str) -> InputError:
        return InputError(f"{self.name}, row {self.rows[step]}: {problem}")

    def first(self, count: int) -> "Log":
        episodes = self.episodes.part(0, count)
        return replace(self, episodes=episodes, rows=self.rows[: len(episodes.steps)])

    @cached_property
    def counts(self) -> Floats:
        """How often each pair was taken."""
        pairs = self.space.pairs
        return np.bincount(self.episodes.steps["pair"], minlength=pairs + 1)[:pairs].astype(float)

    @cached_property
    def unseen(self) -> Bools:
        """The pairs that were never taken, although their state was visited."""
        visited = self.space.per_state(self.counts)[self.space.pair_state] > 0
        return np.asarray(visited & (self.counts == 0))

    @cached_property
    def start(self) -> Start:
        """How the logged episodes began."""
        first = self.episodes.offsets[:-1]
        state, reward = (self.episodes.steps[field][first] for field in ("state", "reward"))
        share = np.bincount(state, minlength=self.space.states + 1) / len(state)
        settled = reward[state == self.space.states]
        return Start(share[:-1], ((share[-1], settled.mean()),) if len(settled) else ())

    def mean_probabilities(self) -> Floats:
        """Each pair's logged probability; 0 if it was never taken."""
        steps, pairs = self.episodes.steps, self.space.pairs
        sums = totals(steps["pair"], steps["probability"], pairs + 1)[:pairs]
        return sums / np.maximum(self.counts, 1)


@dataclass(frozen=True)
class Rows:
    """A log's table. Its few distinct choices are looked up, in place of its many rows."""

    table: Table
    choice: NDArray[np.uint32]  # [rows]: the number of the row's state and action
    decisions: Table  # the first row of each choice that has a state or an action
    decides: Bools  # [choices]: whether it is one of those

    def per_row(self, by_decision: Any, otherwise: Any) -> Any:
        by_choice = np.full(len(self.decides), otherwise)
        by_choice[self.decides] = by_decision
        return by_choice[self.choice]


def read_rows(
    inputs: Inputs,
    path: Path,
    state_names: Sequence[str],
    own_names: Mapping[str, Any],
    progress: Progress,
) -> Rows:
    columns = [
        Column("episode", "id"),
        Column("action", "label"),
        Column("reward", "number"),
        Column("step", "order", optional=True),
        Column("probability", "number", optional=True),
        Column("truncated", "flag", optional=True),
        Column("counted", "flag", optional=True),
    ]
    # A column that the user names must be there, even one that logs may go without.
    columns = [
        c._replace(headers=(own_names[c.name],), optional=False) if c.name in own_names else c
        for c in columns
    ]
    columns[1:1] = lookup.state_columns(state_names, own_names)
    table = read_table(inputs, path, columns, progress=progress)
    table.require("reward")
    choice, firsts = table.distinct([*state_names, "action"])
    choices = table.take(firsts)
    decides = np.any([choices.frame[n].is_not_null() for n in (*state_names, "action")], axis=0)
    return Rows(table, choice.astype(np.uint32), choices.where(decides), decides)


def space_of(rows: Rows, names: Sequence[str], policies: Sequence[Table], fill: bool) -> Space:
    """The states that a log shows, with the actions that it or the policies give them.

    With `fill`, a state also gets all other actions, unless the logged probabilities show that
    it has no more.
    """
    table = rows.decisions
    if not table.frame.height:
        raise InputError(f"{table.sheet.name} has no row with an action. Add some.")
    table.require(*names, "action")
    state, firsts = table.distinct(names)
    labels = table.frame.select(names)[firsts].cast(pl.String)
    columns = {name: np.array(labels[name].to_list(), object) for name in names}
    states = Space.full(columns, ["any"])

    action, logged = table.labels("action")
    named_actions = [policy.labels("action")[1].drop_nulls() for policy in policies]
    actions = pl.concat([logged, *named_actions]).unique(maintain_order=True)
    # An action that no policy names just gets no weight, so a misspelled one would go unnoticed.
    known = {name for names in named_actions for name in names}
    spellings = {_spelling(name): name for name in sorted(known)}
    for number, name in enumerate(logged):
        if name not in known and (twin := spellings.get(_spelling(name))):
            table.refuse(
                action == number, f"The policy has {shown(twin)}. Spell both alike.", "action"
            )
    width = len(actions)
    codes = [state * width + action]
    for policy in policies:
        found = lookup.find_states(states, policy)
        chosen = policy.frame["action"].cast(pl.String).replace_strict(actions, np.arange(width))
        codes.append((found * width + chosen.to_numpy())[found != lookup.MISSING])
    if fill:
        covered = np.zeros(states.states)
        if "probability" in table:
            sums = np.bincount(rows.choice, rows.table.array("probability"))
            covered = totals(state, (sums / np.bincount(rows.choice))[rows.decides], states.states)
        open_states = np.flatnonzero(covered < 1 - 1e-3)
        check_size(len(open_states) * width)
        codes.append((open_states[:, None] * width + np.arange(width)).ravel())
    pairs = np.unique(np.concatenate(codes))
    check_size(len(pairs))
    return Space(columns, tuple(actions), offsets_of(pairs // width, states.states), pairs % width)


def _spelling(action: str) -> str:
    return re.sub(r"\.0*$", "", unicodedata.normalize("NFKC", action).casefold())


def look_alikes(actions: Sequence[str]) -> list[str]:
    counts = Counter(map(_spelling, actions))
    return [action for action in actions if counts[_spelling(action)] > 1]


def to_log(rows: Rows, space: Space, gamma: float) -> Log:
    table = rows.table
    order, opens = in_order(table)
    last = np.append(opens[1:], True)

    def in_file_order(flags: Bools) -> Bools:
        result = np.empty_like(flags)
        result[order] = flags
        return result

    decides = rows.per_row(True, False)
    table.refuse(
        ~decides & ~in_file_order(opens & last),
        "Only an episode's one and only row may have no state and no action.",
        *space.columns,
        "action",
    )
    states = lookup.known_states(space, rows.decisions)
    pairs = lookup.known_pairs(space, rows.decisions, states)
    steps = np.zeros(len(order), STEP)
    steps["state"] = rows.per_row(states, np.uint32(space.states))[order]
    steps["pair"] = rows.per_row(pairs, np.uint32(space.pairs))[order]
    steps["probability"] = _probabilities(table, decides)[order] if "probability" in table else 1
    steps["reward"] = table.array("reward")[order]
    steps["opens"], steps["continues"], steps["after"] = opens, ~last, last * np.uint8(ENDED)
    steps["counted"] = _flags(table, "counted", True)[order]

    truncated = _flags(table, "truncated", False)
    table.refuse(
        truncated & ~in_file_order(last),
        "The episode goes on after it. Mark only an episode's last step.",
        *(["truncated"] if "truncated" in table else []),
    )
    if len(stops := np.flatnonzero(truncated[order])):
        # Steps that don't count may have completed the returns of all that do.
        bounds = np.concatenate(([-1], np.flatnonzero(steps["counted"] | opens)))
        uncounted = stops - bounds[np.searchsorted(bounds, stops, side="right") - 1]
        steps["after"][stops] = np.where(uncounted >= tail(gamma), FADED, CUT)
    numbers = table.array(ROW)[order]
    return Log(table.sheet.name, space, Episodes.of(steps), numbers, "probability" in table)


def _probabilities(table: Table, decides: Bools) -> Floats:
    probability = np.where(decides, table.array("probability"), 1.0)
    table.refuse(
        ~((probability >= SMALLEST_PROBABILITY) & (probability <= 1)),
        "An action that was taken has a probability above 0 and at most 1.",
        "probability",
    )
    return probability


def _flags(table: Table, column: str, default: bool) -> Bools:
    if column not in table:
        return np.full(table.frame.height, default)
    return table.frame[column].fill_null(default).to_numpy()
