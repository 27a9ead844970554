"""Exploring starts for a learner that can't be placed in a state: it walks there.

Single random actions never lead far from the greedy path, so a near, poor ending can hide a far,
good one. Off-policy methods may act as they like, so some episodes begin with a walk. It goes on
while an action has lately led to a state where fewer walks have stopped. Nothing is learned from
the walk itself.
"""

from typing import NamedTuple

import numpy as np

from mcrun.arrays import Ints, Record
from mcrun.episodes.acting import Actor
from mcrun.jit import inline
from mcrun.mdp.space import Space

PERIOD = 4  # one episode in so many is a detour
STOP = -1


class Detours(NamedTuple):
    stops: Ints  # [states]: how many walks have stopped there. Empty where there are none
    beyond: Ints  # [pairs]: the `stops` of the state that it last led to
    endings: Ints  # [pairs]: how much more often it ended a walk than not


def detours_in(space: Space, wanted: bool) -> Detours:
    sizes = space.states, space.pairs, space.pairs
    return Detours(*(np.zeros(size * wanted, np.int64) for size in sizes))


@inline
def is_due(detours: Detours, now: Record) -> bool:
    """Under a time limit, a walk would shorten the returns after it."""
    return bool(len(detours.stops) and now.episodes % PERIOD == PERIOD - 1 and not now.truncated)


@inline
def walk_on(detours: Detours, actor: Actor, state: int) -> int:
    """The pair to take, or STOP."""
    chosen, fewest = STOP, detours.stops[state]
    for pair in range(actor.first_pair[state], actor.first_pair[state + 1]):
        if actor.allowed[pair] and detours.beyond[pair] < fewest:
            chosen, fewest = pair, detours.beyond[pair]
    detours.stops[state] += chosen == STOP
    return chosen


@inline
def note_step(detours: Detours, state: int, pair: int, next_state: int, ended: bool) -> None:
    """An ending wastes the episode, so an action that mostly ends is tried ever more rarely."""
    detours.endings[pair] += 1 if ended else -1
    if not ended:
        detours.beyond[pair] = detours.stops[next_state]
    elif detours.endings[pair] > 0:
        detours.beyond[pair] = 2 * detours.stops[state]


@inline
def count_walk(now: Record, steps: int, G: float, discount: float) -> None:
    """Put the walk before the episode that was just counted."""
    whole = G + discount * now.latest_return
    now.return_sum += whole - now.latest_return
    now.latest_return = whole
    now.steps += steps
