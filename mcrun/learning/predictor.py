"""The tables of a prediction method that averages."""

import copy
from typing import Any, Self

import numpy as np

from mcrun.arrays import Bools, Floats, Ints, Records, as_bytes, copied
from mcrun.episodes.acting import Actor, actor_for, grown_actor, room_for, write_row
from mcrun.episodes.found import Entry
from mcrun.episodes.masks import restrict
from mcrun.episodes.steps import STATE_COUNTS, Episodes
from mcrun.learning import averages, block_driver
from mcrun.learning.block_driver import BlockTables
from mcrun.learning.setup import Setup
from mcrun.learning.value_averages import FIRST_STATE, START

MOST_PAIRS_IN_A_CURVE = 100_000


class Predictor:
    """One average for whole episodes, one for each state and one for each pair."""

    merges = True  # whether it may learn blocks apart, in any order

    def __init__(self, setup: Setup, rule: Any, average: str, watches_returns: bool) -> None:
        self.setup, self.space = setup, setup.space  # the tables may have room for more
        self.target = actor_for(setup.space, setup.target)
        self._rule, self._average, self.watches_returns = rule, average, watches_returns
        self._clear()

    def _clear(self) -> None:
        self._first_pair = FIRST_STATE + len(self.target.rows)
        size = self._first_pair + len(self.target.allowed)
        self._values = self._weights = np.zeros(size, averages.AVERAGE)
        if self._average in ("ordinary", "any"):
            self._weights = np.zeros(size, averages.AVERAGE)
        self.episodes = self._steps = self._watched = 0
        self.return_sum, self._incomplete, self._seen = 0.0, False, np.zeros(size, np.int64)
        self.extremes = np.tile([np.inf, -np.inf], ((size + 1) * self.watches_returns, 1))

    @property
    def values(self) -> Records:
        if self._incomplete:  # it takes a pass over the table, so it waits until that is read
            averages.complete(self._values)
            self._incomplete = False
        return self._values

    @property
    def of_states(self) -> Records:
        """Those before the pairs'."""
        if self._incomplete:
            averages.complete(self._values[: self._first_pair])
        return self._values[: self._first_pair]

    @property
    def weights(self) -> Records:
        return self.values if self._weights is self._values else self._weights

    @property
    def states(self) -> slice:
        return slice(FIRST_STATE, FIRST_STATE + self.space.states)

    @property
    def pairs(self) -> slice:
        return slice(self._first_pair, self._first_pair + self.space.pairs)

    @property
    def decisions(self) -> int:
        """The steps that it has itself learned from, without episodes that are settled at once."""
        return self._steps - int(self._values["visits"][self._first_pair - 1])

    def restrict(self, state: int, allowed: Bools) -> None:
        restrict(self.space, self.target, state, allowed)

    def add_state(self, state: int, first: int, entry: Entry) -> bool:
        if room := room_for(self.target, state, first + len(entry.actions)):
            self._move_to(grown_actor(self.target, *room))
        write_row(self.target, state, first, entry.target)
        return bool(room)

    def _move_to(self, target: Actor) -> None:
        """The pairs' averages come after the states', so they move up."""
        old, self.target = copy.copy(self), target
        self._clear()
        for name in ("episodes", "_steps", "_watched", "return_sum", "_incomplete"):
            setattr(self, name, getattr(old, name))
        for name in ("_values", "_weights", "extremes")[: 2 + self.watches_returns]:
            was, now = getattr(old, name)[: len(old._values)], getattr(self, name)
            states, pairs = was[: old._first_pair], was[old._first_pair :]
            as_bytes(now)[: states.nbytes] = as_bytes(states)
            as_bytes(now[self._first_pair :])[: pairs.nbytes] = as_bytes(pairs)
        self.extremes[-1:] = old.extremes[-1:]

    def state_values(self) -> tuple[Floats, Ints, int]:
        """With their visits, and how many estimates aren't finite."""
        kept = self.of_states[self.states]
        values = averages.means(kept)
        return values, kept["visits"], int((np.isnan(values) & (kept["w"] != 0)).sum())

    def action_values(self) -> Floats | None:
        """None where it keeps none."""
        kept = self.values[self.pairs]
        return averages.means(kept) if len(kept) else None

    def start_index(self, only_state: int | None, exploring: bool) -> int | None:
        """The average that holds the start value, unless that must be weighted together."""
        if only_state is not None:
            return int(self.states.start + only_state)
        return None if exploring else START

    def blank(self) -> Self:
        """The same method, with nothing learned."""
        twin = copy.copy(self)
        twin._clear()
        return twin

    def for_curve(self) -> Self:
        """A copy that goes on alone, and without the pairs' averages if they are very many."""
        twin = copy.copy(self)
        kept = None if self.space.pairs <= MOST_PAIRS_IN_A_CURVE else self._first_pair
        twin._values, twin._weights = copied(self._values, kept), copied(self._weights, kept)
        twin._seen, twin.watches_returns = np.zeros(len(self._seen), np.int64), False
        return twin

    def learn(self, episodes: Episodes, clusters: Ints | None = None) -> Self:
        """Episodes with one number in `clusters` are one unit of sampling, and are adjacent."""
        steps, marked = episodes.steps, self.watch(episodes)
        revisits = self.setup.every_visit or clusters is not None
        driver = block_driver.driver(self._rule, revisits, self._average, marked)
        by_step = (
            np.empty(0, np.int64)
            if clusters is None
            else np.repeat(clusters + 1, np.diff(episodes.offsets))
        )
        tables = BlockTables(
            self._values,
            self._weights,
            self.target.probability,
            self.pairs.start,
            float(self.setup.gamma),
            self._steps,
            by_step,
        )
        self.return_sum += driver.quickly(np.ascontiguousarray(steps), tables)
        self._steps += len(steps)
        self.episodes += episodes.count
        self._incomplete = self._average != "weighted" and not revisits
        return self

    def watch(self, episodes: Episodes) -> bool:
        """Note the extreme returns. Returns whether the visits that count had to be marked."""
        steps, first_pair = episodes.steps, self.pairs.start
        has_pairs = len(self._values) > first_pair
        marked = not (episodes.all_count and has_pairs)
        if marked:
            every = self.setup.every_visit
            block_driver.mark_visits(steps, self._seen, self._watched, first_pair, every)
            self._watched += episodes.count
        if not has_pairs:
            steps["visit"] &= STATE_COUNTS
        if self.watches_returns:
            block_driver.note_extremes(
                steps, float(self.setup.gamma), first_pair, marked, self.extremes
            )
        return marked

    def merge(self, other: Self) -> Self:
        averages.merge(self.values, other.values, self._average != "plain" or None)
        if self._average == "ordinary":
            averages.merge(self.weights, other.weights, True)
        self.episodes += other.episodes
        self.return_sum += other.return_sum
        np.minimum(self.extremes[:, 0], other.extremes[:, 0], out=self.extremes[:, 0])
        np.maximum(self.extremes[:, 1], other.extremes[:, 1], out=self.extremes[:, 1])
        return self

    def reach(self) -> Floats:
        """How far below and above each estimate one more return may lie, by the episodes alone.

        It may be as extreme as that estimate's own were. Or it may hold a reward that was seen
        elsewhere, as far as that stays within all the returns.
        """
        sides, means = np.array([[-1], [1]]), averages.means(self.values)
        returns, rewards = self.extremes[:-1].T, np.ptp(np.append(self.extremes[-1], 0))
        counted = returns[:, START:]
        anywhere = np.array([[counted[0].min()], [counted[1].max()]])
        elsewhere = np.fmin(sides * (anywhere - means), rewards)
        return np.asarray(np.fmax(np.fmax(sides * (returns - means), elsewhere), 0))
