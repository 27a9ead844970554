"""A Gymnasium-style environment, which Python steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from mcrun.arrays import Bools
from mcrun.episodes.gym_stepper import GymStepper
from mcrun.episodes.masks import refuse_barred
from mcrun.episodes.simulator import GymSimulator
from mcrun.episodes.stepper import Stepper
from mcrun.episodes.steps import CUT, TRUNCATED
from mcrun.learning.learner import Learner
from mcrun.progress import Progress
from mcrun.sources.simulator import SimulatorSource

BLOCK_STEPS, GROWING_BLOCKS = 16384, 512


class GymSource(SimulatorSource):
    simulator: GymSimulator
    how_to_seed = "Seed each of its generators from the `seed` that reset() is given"

    @cached_property
    def _chosen(self) -> Bools:
        chosen = np.zeros(self.problem.space.pairs, np.bool_)
        for spec in filter(None, (self.config.policy, self.config.behavior)):
            chosen |= self.policies.chosen(spec, self.problem)
        return chosen

    @contextmanager
    def stepper(
        self, seed: int, progress: Progress, learner: Learner | None = None
    ) -> Iterator[Stepper]:
        def on_mask(state: int, allowed: Bools) -> None:
            refuse_barred(self.problem.space, self._chosen, state, allowed)
            if learner:
                learner.restrict(state, allowed)

        truncation = TRUNCATED if learner else CUT
        with self.simulator.opened(seed) as env:
            yield GymStepper(self.simulator, self.rows, progress, env, seed, truncation, on_mask)

    def steps_in(self, block: int) -> int:
        return BLOCK_STEPS * min(block + 1, GROWING_BLOCKS) // GROWING_BLOCKS

    def depends_on_earlier_play(self, stepper: Stepper) -> bool:
        """Exploring starts do, where they wait for the states' masks."""
        assert isinstance(stepper, GymStepper)
        return self.exploring and bool(stepper.found or stepper.masks.known)
