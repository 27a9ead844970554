"""The tables of a prediction method, and which visits count in them."""

import copy
import threading
from typing import Self

import numpy as np

from mcrun.algorithms import averages, prediction
from mcrun.algorithms.registry import Algorithm
from mcrun.arrays import Floats, Ints, Records
from mcrun.episodes.acting import actor_for
from mcrun.episodes.steps import Episodes
from mcrun.jit import kernel
from mcrun.mdp.space import Space

# For each step, the average that it adds to for its state, its action and its whole episode.
VISIT = np.dtype([("state", np.uint32), ("action", np.uint32), ("start", np.uint32)])
# What doesn't count goes to a spare average, so no branch is needed. Sharing one would queue them.
SPARE_STATE, SPARE_ACTION, SPARE_START, START, FIRST_STATE = range(5)

_buffers = threading.local()


class Predictor:
    """One average for whole episodes, one for each state and one for each pair."""

    def __init__(
        self, algorithm: Algorithm, space: Space, target: Floats, gamma: float, every_visit: bool
    ) -> None:
        self.states = slice(FIRST_STATE, FIRST_STATE + space.states)
        self.pairs = slice(self.states.stop + 1, self.states.stop + 1 + space.pairs)
        self._kernel = getattr(prediction, algorithm.kernel)
        self._separate_weights = algorithm.off_policy and not algorithm.weighted
        self.target = actor_for(space, target)
        self._rules = self.target.share, float(gamma), every_visit, algorithm.weighted
        self._plain = not (algorithm.weighted or every_visit)
        self._clear()

    def _clear(self) -> None:
        self.values = self.weights = np.zeros(self.pairs.stop + 1, averages.AVERAGE)
        if self._separate_weights:
            self.weights = np.zeros_like(self.values)
        self.episodes = 0
        self.return_sum = 0.0

    @property
    def undecided_episodes(self) -> int:
        return int(self.values["visits"][self.states.stop])

    def blank(self) -> Self:
        """The same method, with nothing learned."""
        twin = copy.copy(self)
        twin._clear()
        return twin

    def learn(self, episodes: Episodes) -> Self:
        steps = episodes.steps
        if len(getattr(_buffers, "visits", ())) <= len(steps):
            _buffers.visits = np.empty(2 * len(steps) + 1, VISIT)
        learner = prediction.Learner(self.values, self.weights, *self._rules)
        seen = np.zeros(len(self.values), np.int64)
        _find_visits(steps, _buffers.visits, seen, self.pairs.start, learner.every_visit)
        self.return_sum += self._kernel(steps, _buffers.visits, learner, self.episodes + 1)
        self.episodes += episodes.count
        if self._plain:
            averages.complete(self.values)
        return self

    def merge(self, other: Self) -> Self:
        averages.merge(self.values, other.values)
        if self._separate_weights:
            averages.merge(self.weights, other.weights)
        self.episodes += other.episodes
        self.return_sum += other.return_sum
        return self


@kernel
def _find_visits(steps: Records, visits: Records, seen: Ints, first_pair: int, every: bool) -> None:
    episode = 0
    for t in range(len(steps)):
        step, visit = steps[t], visits[t]
        episode += step.opens
        state, action = np.uint32(FIRST_STATE + step.state), np.uint32(first_pair + step.pair)
        new_state = step.counted & (every | (seen[state] != episode))
        new_action = step.counted & (every | (seen[action] != episode))
        visit.state = SPARE_STATE + new_state * (state - SPARE_STATE)
        visit.action = SPARE_ACTION + new_action * (action - SPARE_ACTION)
        visit.start = SPARE_START + step.opens
        seen[state] = seen[action] = episode
