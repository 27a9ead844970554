"""Prediction by a rule that takes its episodes in order: a user's, or one of ours with arrays."""

from itertools import pairwise
from typing import Self

import numpy as np

from mcrun.arrays import Bools, Floats, Ints
from mcrun.episodes.found import Entry
from mcrun.episodes.steps import Episodes
from mcrun.learning import averages
from mcrun.learning.learner import Learner, known
from mcrun.learning.predictor import Predictor
from mcrun.learning.value_averages import START
from mcrun.progress import Stop


class OrderedPredictor(Predictor):
    merges = False

    def __init__(self, learner: Learner, watches_returns: bool, stop: Stop) -> None:
        super().__init__(learner.setup, None, "any", watches_returns)
        self.learner, self.target, self._stop = learner, learner.tables.target, stop
        self._share_averages()

    def _share_averages(self) -> None:
        learner = self.learner
        learner.tables = learner.tables._replace(averages=self.values, weights=self.weights)
        learner.now["first_average_pair"] = self.pairs.start

    def add_state(self, state: int, first: int, entry: Entry) -> bool:
        if moved := self.learner.add_state(state, first, entry):
            self._move_to(self.learner.tables.target)
            self._share_averages()
        return moved

    @property
    def decisions(self) -> int:
        return int(self.learner.now["steps"])

    def restrict(self, state: int, allowed: Bools) -> None:
        self.learner.restrict(state, allowed)

    def learn(self, episodes: Episodes, clusters: Ints | None = None) -> Self:
        learner, now = self.learner, self.learner.now
        learner.space = self.space
        if self.watches_returns:
            self.watch(episodes)
        if clusters is None:
            learner.replay(episodes, self._stop)
        else:
            bounds = np.flatnonzero(np.diff(clusters, prepend=-1, append=-1))
            for first, stop in pairwise(bounds.tolist()):
                now["cluster"] = clusters[first] + 1
                learner.replay(episodes.part(first, stop))
        self.episodes, self.return_sum = learner.episodes, float(now["return_sum"])
        return self

    def state_values(self) -> tuple[Floats, Ints, int]:
        """V, or else the target's mean of Q."""
        learner, signature, space = self.learner, self.setup.signature, self.space
        visits = space.per_state(learner.visits()).astype(np.int64)
        if "V" in signature.averages:
            values, visits, diverged = super().state_values()
        elif "V" in signature.names:
            values = known(learner.arrays()["V"][: space.states], visits)
            diverged = int((np.isnan(values) & (visits > 0)).sum())
        else:
            Q = self._Q()
            policy, diverged = self.target.probability[: space.pairs], 0
            values = known(space.per_state(np.where(policy > 0, policy * Q, 0)), visits)
        return values, visits, diverged + learner.diverged()

    def _Q(self) -> Floats:
        if "Q" in self.setup.signature.averages:
            return averages.means(self.values[self.pairs])
        return self.learner.action_values()

    def action_values(self) -> Floats | None:
        return self._Q() if "Q" in self.setup.signature.names else None

    def start_index(self, only_state: int | None, exploring: bool) -> int | None:
        if "V" not in self.setup.signature.averages:
            return None
        index = super().start_index(only_state, exploring)
        # The rule may not have added each episode's first step.
        return None if index == START and self.values["visits"][START] != self.episodes else index
