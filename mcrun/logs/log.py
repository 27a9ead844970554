"""A `Log` has the episodes of a table with one row for each step, and `to_log` makes one.

A `Sample` is a log as estimators see it: with a discount, divided into folds, and with the sums
that several of them need.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mcrun.arrays import Bools, Floats, Ints, by_first_appearance, totals
from mcrun.episodes.steps import CUT, DISCOUNTED_AWAY, ENDED, Episodes, Step
from mcrun.episodes.stopping import tail
from mcrun.errors import InputError
from mcrun.files.probabilities import within_one
from mcrun.files.sheet import ROW
from mcrun.files.table import Table
from mcrun.logs.rows import CANDIDATE, Rows
from mcrun.mdp import lookup
from mcrun.mdp.model import Start
from mcrun.mdp.space import Space
from mcrun.statistics.moments import Transitions

SMALLEST_PROBABILITY = 1e-30
FOLDS = 5  # the parts into which cross-fitting divides a log


@dataclass(frozen=True)
class Log:
    """Logged episodes in playing order, with what is needed to point back to their file."""

    name: str  # of the file, for messages
    space: Space
    episodes: Episodes
    rows: Ints  # [steps]: each one's row in the file
    has_probabilities: bool  # whether the file has the column `probability`
    warnings: tuple[str, ...]
    clusters: Ints | None  # [episodes], numbered from 0 as they first appear
    chances: dict[str, Floats]  # [steps], by column: a candidate's probability of the action

    def error(self, step: int, problem: str) -> InputError:
        """Returns an error that names the row of this step."""
        return InputError(f"{self.name}, row {self.rows[step]}: {problem}")

    def first(self, count: int) -> "Log":
        """Returns the log of the first `count` episodes."""
        episodes = self.episodes.part(0, count)
        size = len(episodes.steps)
        clusters = None if self.clusters is None else self.clusters[:count]
        chances = {name: column[:size] for name, column in self.chances.items()}
        return replace(
            self, episodes=episodes, rows=self.rows[:size], clusters=clusters, chances=chances
        )

    def without_cut(self) -> "Log":
        """Returns the log without its cut episodes."""
        if not self.episodes.cut:
            return self
        return self.only(np.flatnonzero(~self.episodes.is_cut))

    def only(self, numbers: Ints) -> "Log":
        """Returns the log of only these episodes, in this order."""
        lengths = np.diff(self.episodes.offsets)[numbers]
        steps = np.repeat(self.episodes.offsets[numbers] - (np.cumsum(lengths) - lengths), lengths)
        steps += np.arange(len(steps))
        clusters = None
        if self.clusters is not None:
            clusters = by_first_appearance(self.clusters[numbers])[0]
        return replace(
            self,
            episodes=Episodes.of(self.episodes.steps[steps]),
            rows=self.rows[steps],
            clusters=clusters,
            chances={name: column[steps] for name, column in self.chances.items()},
        )

    def extended(self, space: Space, state_at: Callable[[Any, Any], Any], horizon: int) -> "Log":
        """Returns the log in a space whose states also depend on the step.

        `state_at` gives the new state for an old one and a step. Episodes end at any `horizon`.
        """
        episodes = self.episodes
        base = self.space
        time = np.arange(len(self.rows)) - np.repeat(episodes.offsets[:-1], episodes.lengths)
        kept = time < (horizon or np.inf)
        steps = episodes.steps[kept]
        time = time[kept]
        steps["status"][time + 1 == horizon] = ENDED
        decides = steps["state"] < base.states
        leads = (steps["next_state"] < base.states) & (steps["status"] != ENDED)
        before = np.where(decides, steps["state"], 0).astype(np.int64)
        state = state_at(before, time)
        pair = space.first_pair[state] + steps["pair"] - base.first_pair[before]
        following = state_at(np.where(leads, steps["next_state"], 0).astype(np.int64), time + 1)
        steps["state"] = np.where(decides, state, space.states)
        steps["pair"] = np.where(decides, pair, space.pairs)
        steps["next_state"] = np.where(leads, following, space.states)
        chances = {name: column[kept] for name, column in self.chances.items()}
        return replace(
            self, space=space, episodes=Episodes.of(steps), rows=self.rows[kept], chances=chances
        )

    def digest(self) -> str:
        """Returns a hash of what happened, whatever the file's form and its labels."""
        steps = self.episodes.steps
        parts = steps["opens"], steps["reward"].astype("<f4"), np.sort(self.counts[self.counts > 0])
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16]

    @cached_property
    def counts(self) -> Floats:
        """How often each pair was taken."""
        pairs = self.space.pairs
        return np.bincount(self.episodes.steps["pair"], minlength=pairs + 1)[:pairs].astype(float)

    @cached_property
    def frequencies(self) -> Floats:
        """Each action's share of its state's visits."""
        return self.counts / np.maximum(self.space.per_state(self.counts), 1)[self.space.pair_state]

    @cached_property
    def unseen(self) -> Bools:
        """The pairs that were never taken, although their state was visited."""
        visited = self.space.per_state(self.counts)[self.space.pair_state] > 0
        return np.asarray(visited & (self.counts == 0))

    @cached_property
    def start(self) -> Start:
        """How the logged episodes began."""
        first = self.episodes.offsets[:-1]
        state = self.episodes.steps["state"][first]
        reward = self.episodes.steps["reward"][first]
        share = np.bincount(state, minlength=self.space.states + 1) / len(state)
        settled = reward[state == self.space.states]
        return Start(share[:-1], ((share[-1], settled.mean()),) if len(settled) else ())

    def mean_probabilities(self) -> Floats:
        """Returns each pair's mean logged probability, or 0 if it was never taken."""
        steps = self.episodes.steps
        pairs = self.space.pairs
        sums = totals(steps["pair"], steps["probability"], pairs + 1)[:pairs]
        return sums / np.maximum(self.counts, 1)


def to_log(rows: Rows, space: Space, gamma: float) -> Log:
    """Returns the episodes of a log's rows, with their states and pairs looked up in `space`."""
    table = rows.table
    order, opens, stopped, warnings = rows.order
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
    steps = Step.array(len(order))
    steps["state"] = rows.per_row(states, np.uint32(space.states))[order]
    steps["pair"] = rows.per_row(pairs, np.uint32(space.pairs))[order]
    steps["probability"] = _probabilities(table, decides)[order] if "probability" in table else 1
    steps["reward"] = table.array("reward")[order]
    steps["opens"] = opens
    steps["status"] = last * np.uint8(ENDED)  # the others get 0, which is GOES_ON
    steps["next_state"][:-1] = steps["state"][1:]
    steps["next_state"][last] = space.states
    steps["counted"] = table.flags("counted", True)[order]
    if len(stops := np.flatnonzero(stopped)):
        # Steps that don't count may have completed the returns of all that do.
        bounds = np.concatenate(([-1], np.flatnonzero(steps["counted"] | opens)))
        uncounted = stops - bounds[np.searchsorted(bounds, stops, side="right") - 1]
        steps["status"][stops] = np.where(uncounted >= tail(gamma), DISCOUNTED_AWAY, CUT)
        steps["next_state"][stops] = _next_states(table.take(order[stops]), space)
    chances = {
        name.removeprefix(CANDIDATE): _chances(table, name, decides)[order]
        for name in table.positions
        if name.startswith(CANDIDATE)
    }
    return Log(
        name=table.sheet.name,
        space=space,
        episodes=Episodes.of(steps),
        rows=table.array(ROW)[order],
        has_probabilities="probability" in table,
        warnings=warnings,
        clusters=_clusters(table, order, opens) if "#cluster" in table else None,
        chances=chances,
    )


def _clusters(table: Table, order: Ints, opens: Bools) -> Ints:
    table.require("#cluster")
    ids = table.array("#cluster")[order]
    if len(changes := np.flatnonzero((ids[1:] != ids[:-1]) & ~opens[1:])):
        advice = "The episode began in another. Give all of an episode's rows one cluster."
        raise table.error(order[changes[0] + 1], advice, "#cluster")
    return by_first_appearance(np.unique(ids[opens], return_inverse=True)[1])[0]


def _chances(table: Table, column: str, decides: Bools) -> Floats:
    chances = np.where(decides, within_one(table.array(column)), 1.0)
    advice = "Give the candidate's probability of the action in that row, from 0 to 1."
    table.refuse(~((chances >= 0) & (chances <= 1)), advice, column)
    return chances


def _next_states(table: Table, space: Space) -> Ints | int:
    """Returns where the last steps of unfinished episodes led, as far as the log says."""
    columns = [f"#next {index}" for index in range(len(space.columns))]
    if not all(column in table for column in columns):
        return space.states
    found = lookup.find_states(space, table, columns)
    return np.where(found == lookup.MISSING, space.states, found)


def _probabilities(table: Table, decides: Bools) -> Floats:
    probability = np.where(decides, within_one(table.array("probability")), 1.0)
    table.refuse(
        ~((probability >= SMALLEST_PROBABILITY) & (probability <= 1)),
        "An action that was taken has a probability above 0 and at most 1.",
        "probability",
    )
    return probability


class Outcomes(NamedTuple):
    """The distinct steps of a log, by what was done and where it led."""

    number: Any  # [steps]: each step's outcome
    pair: Ints  # [outcomes]: one past the last pair for an episode with no decision
    next_state: Ints  # [outcomes]: one past the last at an ending, two where the log doesn't say


@dataclass(frozen=True)
class Sample:
    """A log with its discount, as estimators see it."""

    log: Log
    gamma: float
    estimated: bool  # the logging policy is only the log's own frequencies
    is_markov: bool = False  # the state is known to hold all that matters for what comes next
    is_declared: bool = False  # it is known only by the user's word

    @property
    def count(self) -> int:
        """The number of episodes."""
        return self.log.episodes.count

    def column(self, field: str) -> Any:
        """Returns one field of all steps."""
        return self.log.episodes.steps[field]

    def by_step(self, by_episode: Any) -> Any:
        """Returns each episode's entry once for each of its steps."""
        return np.repeat(by_episode, np.diff(self.log.episodes.offsets))

    def by_episode(self, by_step: Floats) -> Floats:
        """Returns the sum over each episode's steps."""
        return np.asarray(np.add.reduceat(by_step, self.log.episodes.offsets[:-1]))

    def by_unit(self, by_episode: Floats) -> Floats:
        """Returns the sum over each unit of sampling: an episode, or else its cluster."""
        clusters = self.log.clusters
        return by_episode if clusters is None else totals(clusters, by_episode, 0)

    @cached_property
    def returns(self) -> Floats:
        return self.log.episodes.returns(self.gamma)

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The lowest and the highest mean return of a unit."""
        means = self.by_unit(self.returns) / self.by_unit(np.ones(self.count))
        return float(means.min()), float(means.max())

    @cached_property
    def folds(self) -> Any:
        """Each episode's fold. A cluster lies in one, and no fold follows a pattern of the log."""
        units = np.arange(self.count) if self.log.clusters is None else self.log.clusters
        dealt = np.arange(units.max() + 1) % FOLDS
        return np.random.default_rng(0).permutation(dealt.astype(np.int8))[units]

    @cached_property
    def step_folds(self) -> Any:
        """Each step's fold."""
        return self.by_step(self.folds)

    @cached_property
    def outcomes(self) -> Outcomes:
        states = self.log.space.states
        following = self.column("next_state")
        codes = self.column("pair") * np.int64(states + 2) + following
        codes += (following == states) & (self.column("status") != ENDED)
        distinct = pl.Series(codes).unique().sort().to_numpy()
        number = np.searchsorted(distinct, codes).astype(np.uint32)
        return Outcomes(number, *np.divmod(distinct, states + 2))

    @cached_property
    def balance(self) -> Floats | None:
        """The steps' weights in a fitted model, or None if all are 1.

        Where an action's probability varies within a state, the logger saw more than the state.
        These weights undo that.
        """
        balance = np.append(self.log.mean_probabilities(), 1.0)[self.column("pair")]
        balance /= self.column("probability")
        return None if np.ptp(balance) < 1e-6 else balance

    def transitions(self, first: Floats, second: Floats) -> Transitions:
        """Returns the log's transitions, with the sums of two numbers for each step.

        They take the places of 1 / behavior and 1 / behavior².
        """
        outcomes = self.outcomes
        space = self.log.space
        real = outcomes.pair < space.pairs
        sums = [
            np.bincount(outcomes.number, part)[real].astype(float) for part in (None, first, second)
        ]
        following = np.minimum(outcomes.next_state[real], space.states)
        longest = int(np.diff(self.log.episodes.offsets).max())
        return Transitions.of_sums(space, outcomes.pair[real], following, sums, longest)

    @cached_property
    def logged_transitions(self) -> Transitions:
        """The log's transitions, by the probabilities with which their actions were taken."""
        inverse = 1 / self.column("probability")
        return self.transitions(inverse, inverse**2)
