"""Section 5.3: exploring starts. An episode begins with a random state and action."""

from typing import Any

from mcrun.episodes.acting import random_pair
from mcrun.episodes.rng import random_bits, uniform
from mcrun.episodes.steps import GOES_ON, NONE
from mcrun.exploration.epsilon import epsilon_greedy
from mcrun.exploration.way import Exploration
from mcrun.jit import inline
from mcrun.learning.tables import Tables


@inline
def anywhere(source: Any, tables: Tables) -> tuple[int, int, int]:
    state, pair, after = source.reset_anywhere(tables.rng)
    if pair == NONE and after == GOES_ON:  # the source has left the action to us
        pair = random_pair(tables.behavior, state, uniform(random_bits(tables.rng)))
    return state, pair, after


WAY = Exploration("starts", begin=anywhere, choose=epsilon_greedy, places=True)
