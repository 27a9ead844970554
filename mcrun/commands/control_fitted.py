"""This is `control` by a method that takes a whole log at once, as a fitted model."""

from typing import Any

import numpy as np

from mcrun.arrays import Bools, Floats, Ints
from mcrun.commands.control import Control
from mcrun.episodes.steps import Episodes
from mcrun.errors import UserCodeError
from mcrun.learning.learner import Conclusion, Learner, Recipe
from mcrun.learning.snapshots import NO_SNAPSHOTS, Snapshots
from mcrun.logs.fitted_model import Fit, all_but
from mcrun.logs.log import Sample
from mcrun.logs.source import LogSource
from mcrun.progress import Progress, Stop
from mcrun.results.tables import Run
from mcrun.user_code.function import afresh
from mcrun.user_code.running import running


class FittedControl(Control):
    """Runs control with a learner that fits a model to the log."""

    source: LogSource

    def run(self, seed: int, progress: Progress, jobs: int) -> Run | None:
        return self.learn(
            FittedLearner(self.learners.recipe, self.source, self.policy_in), seed, progress
        )

    def policy_without(self, fold: int, sample: Sample) -> Floats:
        return self.policy_in(Fit(sample, all_but(fold)))

    def policy_in(self, fit: Fit) -> Floats:
        """Returns the policy that the method's rule finds in a fitted model."""
        if not (origin := self.method.origin):
            return np.asarray(self.method.rule(fit))
        assert self.config.algo
        with running(origin.name, UserCodeError, origin.scope, self.config.seed):
            policy = np.asarray(
                afresh([origin])[0].plain(fit, **self.config.algo.parameters), float
            )
        space = self.space
        if policy.shape != (space.pairs,) or not (
            policy.min() >= 0 and np.allclose(space.per_state(policy), 1)
        ):
            self.config.refuse("algo", "it must return a probability for each state and action.")
        return policy


class FittedLearner(Learner):
    """It only counts the episodes that it is given, and fits them when it is asked."""

    def __init__(self, recipe: Recipe, source: LogSource, rule: Any) -> None:
        super().__init__(recipe, seed=0)
        self.source = source
        self.rule = rule
        self._latest: tuple[int, Conclusion] | None = None

    def replay(
        self, episodes: Episodes, stop: Stop | None = None, snapshots: Snapshots = NO_SNAPSHOTS
    ) -> None:
        counts = self.counts
        counts.episodes += episodes.count
        counts.steps += (episodes.steps["pair"] < self.space.pairs).sum()
        counts.cut += episodes.cut
        counts.return_sum += episodes.returns(self.recipe.settings.gamma).sum()

    def conclude(self, mended: bool = True) -> Conclusion:
        if not self._latest or self._latest[0] != self.episodes:
            fit = Fit(self.source.sample(self.episodes))
            policy = self.rule(fit)
            solution = fit.solve(policy)
            seen = fit.weights > 0
            values = np.where(self.space.per_state(seen) > 0, solution.values, np.nan)
            action_values = np.where(seen, solution.action_values, np.nan)
            self._latest = self.episodes, Conclusion(policy, values, action_values)
        return self._latest[1]

    def action_values(self) -> Floats:
        return self.conclude().action_values

    def visits(self) -> Ints:
        return self.source.sample(self.episodes).log.counts.astype(np.int64)

    def seen_states(self) -> Bools:
        return self.state_visits() > 0

    def diverged(self) -> int:
        """Returns 0. A value may well be unknown here, if the log doesn't say what followed."""
        return 0
