"""Not in the book: a way out for weighted control once its greedy policy never ends.

Every episode then ends through an action that isn't greedy. So the loop's actions get no weight,
and whatever lucky estimate made them greedy would stand for ever. The steps with no weight still
show the loop, though: stretches of greedy play keep coming round to the same pair. LAPS such
stretches, with no update between them, count as LAPS returns of going round for ever.
"""

import numpy as np

from mcrun.arrays import Records
from mcrun.jit import inline
from mcrun.learning.action_values import Agent, make_greedy, update
from mcrun.learning.weights import ONE

LAPS = 1000


@inline
def notice(agent: Agent, steps: Records, weightless: int, recency: float, clock: int) -> None:
    """Look through an episode's first steps. `clock` is the number of steps before them."""
    began = 0
    for t in range(weightless):
        step = steps[np.uint64(t)]
        estimate = agent.estimates[step.pair]
        # Each stretch has two marks: for a pair that it passed, and for one that it came round to.
        passed, lapped = np.uint32(2 * (clock + began) + 1), np.uint32(2 * (clock + began) + 2)
        if agent.greedy.probability[step.pair] == 0:
            began = t + 1
        elif estimate.stretch == passed:
            estimate.stretch = lapped
            estimate.laps += 1
            if estimate.laps == LAPS:
                estimate.laps = 0
                update(agent, estimate, _for_ever(steps, t, agent.gamma), ONE, LAPS * recency)
                make_greedy(agent, step.state)
        elif estimate.stretch != lapped:
            estimate.stretch = passed


@inline
def _for_ever(steps: Records, end: int, gamma: float) -> float:
    """The return of repeating the lap that led to step `end`; without a discount, LAPS times."""
    G, discount = 0.0, 1.0
    for t in range(end - 1, -1, -1):
        G, discount = steps[t].reward + gamma * G, gamma * discount
        if steps[t].pair == steps[end].pair:
            break
    return G / (1 - discount) if discount < 1 else LAPS * min(G, 0.0)
