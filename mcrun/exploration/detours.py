"""Exploring starts for a learner that can't be placed in a state: it walks there.

Single random actions never lead far from the greedy path, so a near, poor ending can hide a far,
good one. So some episodes begin with a walk, and then a random action. The walk goes on while an
action has lately led to a state where fewer walks have stopped. Nothing is learned from it.
"""

from typing import Any

from mcrun.episodes.acting import pairs_of, random_pair
from mcrun.episodes.rng import random_bits, uniform
from mcrun.episodes.steps import GOES_ON, NONE
from mcrun.exploration.epsilon import epsilon_greedy
from mcrun.exploration.way import Exploration
from mcrun.jit import inline
from mcrun.learning.loop import from_the_start
from mcrun.learning.tables import Tables

PERIOD = 4  # one episode in so many is a detour
# The columns of `tables.counters`.
STOPS = 0  # by state: how many walks have stopped there
BEYOND = 1  # by pair: the stops of the state that it last led to
ENDINGS = 2  # by pair: how much more often it ended a walk than not


@inline
def with_detours(source: Any, tables: Tables) -> tuple[int, int, int]:
    now, counters, walked = tables.now, tables.counters, 0
    state, _, after = from_the_start(source, tables)
    # Under a time limit a walk would shorten the returns after it. A bandit has nowhere to walk.
    if now.episodes % PERIOD < PERIOD - 1 or now.truncated or now.steps <= now.episodes:
        return state, NONE, after
    while after == GOES_ON and walked < now.limit:
        pair, fewest = NONE, counters[state, STOPS]
        for other in pairs_of(tables.behavior, state):
            if tables.behavior.allowed[other] and counters[other, BEYOND] < fewest:
                pair, fewest = other, counters[other, BEYOND]
        if pair == NONE:
            counters[state, STOPS] += 1
            break
        reward, next_state, after = source.step(pair, tables.rng)
        now.G, now.discount = now.G + now.discount * reward, now.discount * now.gamma
        # An ending wastes the episode, so an action that mostly ends is tried ever more rarely.
        counters[pair, ENDINGS] += -1 if after == GOES_ON else 1
        if after == GOES_ON:
            counters[pair, BEYOND] = counters[next_state, STOPS]
        elif counters[pair, ENDINGS] > 0:
            counters[pair, BEYOND] = 2 * counters[state, STOPS]
        state, walked = next_state, walked + 1
    now.steps += walked
    if after != GOES_ON:
        return state, NONE, after
    return state, random_pair(tables.behavior, state, uniform(random_bits(tables.rng))), after


WAY = Exploration("detours", begin=with_detours, choose=epsilon_greedy)
