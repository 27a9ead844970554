"""A log, as estimators see it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mcrun.arrays import Floats, Ints, totals
from mcrun.assessment.moments import Transitions
from mcrun.episodes.log import Log
from mcrun.episodes.steps import ENDED

FOLDS = 5


class Outcomes(NamedTuple):
    """The distinct steps of a log, by what was done and where it led."""

    number: Any  # [steps]
    pair: Ints  # [outcomes], as is the next. An episode with no decision has one past the last
    next_state: Ints  # one past the last at an ending, and two where the log doesn't say


@dataclass(frozen=True)
class Sample:
    log: Log
    gamma: float
    estimated: bool  # the logging policy is only the log's own frequencies

    @property
    def count(self) -> int:
        return self.log.episodes.count

    def column(self, field: str) -> Any:
        return self.log.episodes.steps[field]

    def by_step(self, by_episode: Any) -> Any:
        return np.repeat(by_episode, np.diff(self.log.episodes.offsets))

    def by_episode(self, by_step: Floats) -> Floats:
        return np.asarray(np.add.reduceat(by_step, self.log.episodes.offsets[:-1]))

    def by_unit(self, by_episode: Floats) -> Floats:
        """The sums over the units of sampling, which are the clusters if the log has them."""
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
        """For each episode. A cluster lies in one, and no fold follows a pattern of the log."""
        units = np.arange(self.count) if self.log.clusters is None else self.log.clusters
        dealt = np.arange(units.max() + 1) % FOLDS
        return np.random.default_rng(0).permutation(dealt.astype(np.int8))[units]

    @cached_property
    def step_folds(self) -> Any:
        return self.by_step(self.folds)

    @cached_property
    def outcomes(self) -> Outcomes:
        states, following = self.log.space.states, self.column("next_state")
        codes = self.column("pair") * np.int64(states + 2) + following
        codes += (following == states) & (self.column("after") != ENDED)
        distinct = pl.Series(codes).unique().sort().to_numpy()
        number = np.searchsorted(distinct, codes).astype(np.uint32)
        return Outcomes(number, *np.divmod(distinct, states + 2))

    @cached_property
    def balance(self) -> Floats | None:
        """Where an action's probability varies within a state, the logger saw more than the state.

        These weights of the steps undo that. None stands for all 1.
        """
        balance = np.append(self.log.mean_probabilities(), 1.0)[self.column("pair")]
        balance /= self.column("probability")
        return None if np.ptp(balance) < 1e-6 else balance

    def transitions(self, first: Floats, second: Floats) -> Transitions:
        """With these two sums over the steps, beside their count."""
        outcomes, space = self.outcomes, self.log.space
        real = outcomes.pair < space.pairs
        sums = [
            np.bincount(outcomes.number, part)[real].astype(float) for part in (None, first, second)
        ]
        following = np.minimum(outcomes.next_state[real], space.states)
        longest = int(np.diff(self.log.episodes.offsets).max())
        return Transitions.of_sums(space, outcomes.pair[real], following, sums, longest)

    @cached_property
    def logged_transitions(self) -> Transitions:
        inverse = 1 / self.column("probability")
        return self.transitions(inverse, inverse**2)
