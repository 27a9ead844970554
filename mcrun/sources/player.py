"""A fixed policy's episodes from a simulator. The loop plays them, with a rule that keeps them."""

import numpy as np

from mcrun.arrays import Floats
from mcrun.episodes.rng import stream
from mcrun.episodes.stepper import Stepper
from mcrun.episodes.steps import NONE, STEP, Episodes, Limits
from mcrun.exploration import EXPLORATIONS
from mcrun.learning.learner import Learner
from mcrun.learning.noting import Form, keep
from mcrun.learning.setup import Setup


class Player:
    def __init__(self, stepper: Stepper, policy: Floats, limits: Limits, exploring: bool) -> None:
        self.stepper = stepper
        way = EXPLORATIONS["starts" if exploring else "epsilon"]
        setup = Setup(stepper.simulator.space, policy, limits)
        self.learner = Learner(setup, 0, Form(keep), (way.begin, way.choose))
        stepper.masks.listeners.append(self.learner.restrict)

    def seed(self, seed: int) -> None:
        """For the policy's own draws."""
        self.learner.tables.rng.counter = stream(seed)

    def play(self, episodes: int, steps: int) -> Episodes:
        """Whole episodes, until there are so many `episodes` or `steps`, or a stop."""
        learner, now, stop = self.learner, self.learner.now, self.stepper.progress.stop
        now.episodes = now.steps = now.length = 0
        now.first, now.state = 1, NONE
        while now.episodes < episodes and now.steps < steps and not stop.requested:
            learner.play(self.stepper.source, stop, episodes, steps)
        kept, played = learner.tables.steps[1 : now.first], np.zeros(now.first - 1, STEP)
        for name in STEP.names or ():
            played[name] = kept[name]
        return Episodes.of(played)
