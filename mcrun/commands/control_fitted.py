"""`control` by a method that takes a whole log at once, as a fitted model."""

from typing import Any

import numpy as np

from mcrun.arrays import Floats, Ints, Records
from mcrun.commands.control import Control
from mcrun.episodes.model_sampler import ModelSampler
from mcrun.episodes.stepper import Stepper
from mcrun.episodes.steps import Episodes
from mcrun.estimators.fit import Fit, all_but
from mcrun.estimators.sample import Sample
from mcrun.learning.learner import Conclusion, Learner, Setup
from mcrun.progress import Progress
from mcrun.results.tables import Tables
from mcrun.sources.log import LogSource


class FittedControl(Control):
    source: LogSource

    def run(self, seed: int, progress: Progress, jobs: int) -> Tables | None:
        return self.learn(FittedLearner(self.setup, self.source, self.method.rule), seed, progress)

    def policy_without(self, fold: int, sample: Sample) -> Floats:
        policy: Floats = self.method.rule(Fit(sample, all_but(fold)))
        return policy


class FittedLearner(Learner):
    """It only counts the episodes that it is given, and fits them when it is asked."""

    def __init__(self, setup: Setup, source: LogSource, rule: Any) -> None:
        super().__init__(setup, 0)
        self.source, self.rule = source, rule
        self._latest: tuple[int, Conclusion] | None = None

    def learn(self, steps: Records) -> None:
        episodes, now = Episodes.of(steps), self.now
        now["episodes"] += episodes.count
        now["steps"] += (steps["pair"] < self.space.pairs).sum()
        now["cut"] += episodes.cut
        now["return_sum"] += episodes.returns(self.setup.gamma).sum()

    def conclude(self) -> Conclusion:
        if not self._latest or self._latest[0] != self.episodes:
            fit = Fit(self.source.sample(self.episodes))
            solution, seen = fit.solve(policy := self.rule(fit)), fit.weights > 0
            values = np.where(self.space.per_state(seen) > 0, solution.values, np.nan)
            self._latest = (
                self.episodes,
                Conclusion(policy, values, np.where(seen, solution.action_values, np.nan)),
            )
        return self._latest[1]

    def action_values(self) -> Floats:
        return self.conclude().action_values

    def visits(self) -> Ints:
        return self.source.sample(self.episodes).log.counts.astype(np.int64)

    def play(self, sampler: ModelSampler, until: int) -> None:
        raise TypeError("it needs a log")

    def step_through(self, stepper: Stepper) -> None:
        raise TypeError("it needs a log")
