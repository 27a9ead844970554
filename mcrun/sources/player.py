"""A fixed policy's episodes from a simulator. The loop plays them, with a rule that keeps them."""

from contextlib import suppress

import numpy as np

from mcrun.arrays import Floats, Records
from mcrun.episodes.acting import policy_pair
from mcrun.episodes.found import Full
from mcrun.episodes.gym_stepper import GymStepper
from mcrun.episodes.rng import counter_at, random_bits, stream, uniform
from mcrun.episodes.stepper import Stepper
from mcrun.episodes.steps import EVEN, NONE, STEP, Episodes, Limits
from mcrun.exploration import EXPLORATIONS
from mcrun.jit import inline
from mcrun.learning.learner import Learner
from mcrun.learning.noting import Form, keep
from mcrun.learning.setup import Setup
from mcrun.learning.tables import Tables
from mcrun.mdp.space import Space

SPARE_STEPS = 4096  # for the episode that passes a block's end


@inline
def by_policy(tables: Tables, state: int) -> tuple[int, float]:
    """The pair, and its probability."""
    policy, word = tables.behavior, random_bits(tables.rng)
    row = policy.rows[np.uint64(state)]
    if row.only_pair >= 0:
        return row.only_pair, 1.0
    pair = policy_pair(policy, state, uniform(word))
    # To look it up in a large table would take a tenth of the time.
    return pair, 1 / row.choices if row.only_pair == EVEN else policy.probability[pair]


class Player:
    def __init__(
        self, stepper: Stepper, space: Space, policy: Floats, limits: Limits, exploring: bool
    ) -> None:
        """In states that are still to be found, the stepper's behavior acts."""
        self.stepper, self.starts = stepper, np.zeros(0, np.int64)
        way = EXPLORATIONS["starts" if exploring else "epsilon"]
        setup = Setup(space, policy, limits, keeps=True)
        form = Form(keep, complete=False, keeps=True)
        self.learner = Learner(setup, 0, form, (way.begin, by_policy))
        if stepper.found:
            stepper.found.on_state = self.learner.add_state
        elif isinstance(stepper, GymStepper):
            stepper.masks.listeners.append(self.learner.restrict)

    def seed(self, seed: int, block: int) -> None:
        """For the policy's own draws."""
        self.learner.tables.rng.counter = counter_at(stream(seed), block)

    def play(self, episodes: int, steps: int, spare: Records = ()) -> Episodes:
        """Whole episodes, up to so many `episodes` or `steps`, a stop, or too many states.

        They are written into the `spare` array, if that is large enough.
        """
        learner, now, stepper = self.learner, self.learner.now, self.stepper
        room = spare if len(spare) >= steps + SPARE_STEPS else np.empty(steps + SPARE_STEPS, STEP)
        learner.tables = learner.tables._replace(steps=room)
        now.episodes = now.steps = now.length = now.cut = now.discounted_away = 0
        now.first, now.state, stop = 1, NONE, stepper.progress.stop
        stepper.forget_episode()
        starts = []
        with suppress(Full):
            while now["episodes"] < episodes and now["steps"] < steps and not stop.requested:
                learner.play(stepper.source, stop, episodes, steps)
                starts.append(stepper.take_starts())
        self.starts = np.concatenate([*starts, stepper.take_starts()])[: now.episodes]
        kept = learner.tables.steps[1 : now.first]
        return Episodes(kept, now.episodes, now.discounted_away, now.cut)
