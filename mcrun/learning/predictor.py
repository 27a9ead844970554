"""The tables of a prediction method that averages."""

import copy
from typing import Any, Self

import numpy as np

from mcrun.arrays import Floats, Ints
from mcrun.episodes.acting import Actor
from mcrun.episodes.steps import Episodes
from mcrun.learning import averages, block_driver
from mcrun.learning.block_driver import BlockTables
from mcrun.learning.value_averages import FIRST_STATE, START


class Predictor:
    """One average for whole episodes, one for each state and one for each pair."""

    def __init__(
        self,
        rule: Any,
        average: str,
        target: Actor,
        gamma: float,
        every_visit: bool,
        watches_returns: bool = False,
    ) -> None:
        self.states = slice(FIRST_STATE, FIRST_STATE + len(target.rows) - 1)
        self.pairs = slice(self.states.stop + 1, self.states.stop + len(target.probability))
        self.target, self.gamma, self.every_visit = target, float(gamma), every_visit
        self._rule, self._average = rule, average
        self.watches_returns = watches_returns
        self._clear()

    def _clear(self) -> None:
        self.values = self.weights = np.zeros(self.pairs.stop + 1, averages.AVERAGE)
        if self._average in ("ordinary", "any"):
            self.weights = np.zeros_like(self.values)
        self.episodes = self._steps = 0
        self.return_sum = 0.0
        self.extremes = np.tile(
            [np.inf, -np.inf], ((len(self.values) + 1) * self.watches_returns, 1)
        )

    @property
    def settled_episodes(self) -> int:
        """Those with no decision."""
        return int(self.values["visits"][self.states.stop])

    def blank(self) -> Self:
        """The same method, with nothing learned."""
        twin = copy.copy(self)
        twin._clear()
        return twin

    def learn(self, episodes: Episodes, clusters: Ints | None = None) -> Self:
        """Episodes with one number in `clusters` are one unit of sampling, and are adjacent."""
        steps, marked = episodes.steps, self.watch(episodes)
        revisits = self.every_visit or clusters is not None
        driver = block_driver.driver(self._rule, revisits, self._average, marked)
        by_step = (
            np.empty(0, np.int64)
            if clusters is None
            else np.repeat(clusters + 1, np.diff(episodes.offsets))
        )
        tables = BlockTables(
            self.values,
            self.weights,
            self.target.probability,
            self.pairs.start,
            self.gamma,
            self._steps,
            by_step,
        )
        self.return_sum += driver.quickly(np.ascontiguousarray(steps), tables)
        self._steps += len(steps)
        self.episodes += episodes.count
        if self._average != "weighted" and not revisits:
            averages.complete(self.values)
        return self

    def watch(self, episodes: Episodes) -> bool:
        """Note the extreme returns. Returns whether the visits that count had to be marked."""
        steps, first_pair, marked = episodes.steps, self.pairs.start, not episodes.all_count
        if marked:
            seen = np.zeros(len(self.values), np.int64)
            block_driver.mark_visits(steps, seen, first_pair, self.every_visit)
        if self.watches_returns:
            block_driver.note_extremes(steps, self.gamma, first_pair, marked, self.extremes)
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
