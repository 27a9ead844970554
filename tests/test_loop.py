"""The loop takes any source that has `reset` and `step`, also one that finds states as it goes."""

from typing import Any, NamedTuple

import numpy as np
import pytest

from mcrun.episodes.found import Entry, FoundStates, even_row
from mcrun.episodes.rng import random_bits, uniform
from mcrun.episodes.steps import CUT, ENDED, GOES_ON, NO_STATE, PAUSED, Limits
from mcrun.exploration import EXPLORATIONS
from mcrun.jit import inline
from mcrun.learning.learner import Learner, form_of
from mcrun.learning.schedule import epsilon_schedule
from mcrun.learning.setup import Setup
from mcrun.mdp.space import Space
from mcrun.methods import find_method
from mcrun.progress import Stop

ACTIONS = ("cash", "climb")


@inline
class Ladder(NamedTuple):
    """Action 0 cashes in the height. Action 1 climbs, and falls off one time in twenty."""

    known: Any

    def reset(self, rng):
        return 0.0, 0, GOES_ON

    def step(self, pair, rng):
        height = pair // 2
        if height + 1 == self.known[0]:
            return 0.0, height, PAUSED
        if pair % 2 and uniform(random_bits(rng)) > 0.05:
            return 0.0, height + 1, GOES_ON
        return height * (1.0 - pair % 2), NO_STATE, ENDED


def learned(known):
    method, way = find_method("control", "onpolicy"), EXPLORATIONS["epsilon"]
    space = Space.full({"height": np.arange(known)}, ACTIONS)
    setup = Setup(
        space,
        space.uniform(),
        Limits(1000, 1000, CUT),
        signature=method.signature,
        control=True,
        epsilon=epsilon_schedule(0.1, 1),
        initial_value=40,
        recency=3,
    )
    learner = Learner(setup, 0, form_of(setup, method.rule), (way.begin, way.choose))
    source, found = Ladder(np.array([known])), FoundStates(["height"])
    for height in range(known):
        found.add(Entry((height,), ACTIONS, even_row(2), even_row(2)))
    found.on_state = learner.add_state
    while learner.episodes < 20_000:
        learner.play(source, Stop(), 20_000)
        if learner.now.state + 1 == source.known[0]:
            source.known[0] = 1 + found.add(found.entries[0]._replace(cells=(source.known[0],)))
    learner.space = found.space()
    return learner


def test_tables_that_grow_in_mid_episode_learn_what_large_ones_do():
    grown, large = learned(2), learned(1024)
    assert 2 < grown.space.states < 1024
    found, expected = grown.conclude(), large.conclude()
    np.testing.assert_array_equal(found.action_values, expected.action_values[: grown.space.pairs])
    assert grown.now.steps == large.now.steps
    assert found.action_values[6] == pytest.approx(3)
