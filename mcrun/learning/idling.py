"""Keeping the written policy from waiting for ever.

Without a discount, waiting ties with the best action: whoever waits can still act later. Only
waiting for ever loses, and no single estimate shows that. The observed steps do: the greedy actions
of some states never paid, never ended, and only ever led to one another.
"""

from typing import Annotated, Any

import numpy as np
from scipy.sparse import csgraph, csr_array

from mcrun.arrays import Bools, Floats, Records, Struct, UInt32
from mcrun.episodes.steps import ENDED
from mcrun.jit import inline
from mcrun.mdp.space import Space

MOST_SUCCESSORS = 7
EVENTFUL = MOST_SUCCESSORS + 1  # as a count: the pair has paid or ended, or leads to many states


class Successors(Struct):
    """The states that a pair has led to, as long as it has never paid or ended."""

    count: UInt32
    states: Annotated[Any, (np.uint32, MOST_SUCCESSORS)]


@inline
def note_successor(
    successors: Successors, reward: float, next_state: int, status: int, is_known: bool
) -> None:
    """Notes what a step of some pair has done. `is_known` says that `next_state` is a state."""
    if reward != 0 or status == ENDED:
        successors.count = EVENTFUL
    elif is_known and successors.count != EVENTFUL:
        for index in range(successors.count):
            if successors.states[index] == next_state:
                return
        if successors.count < MOST_SUCCESSORS:
            successors.states[successors.count] = next_state
        successors.count += 1


def without_idling(
    space: Space, policy: Floats, action_values: Floats, successors: Records
) -> Floats:
    """Takes the cheapest way out wherever a policy idles and an action promises more than 0."""
    greedy = policy > 0
    idle = np.isinf(_ways_out(space, successors, greedy, np.ones(space.pairs))[0])
    if not idle.any():
        return policy
    best = np.fmax.reduceat(action_values, space.first_pair[:-1])[space.pair_state]
    loss = np.nan_to_num(best - action_values) + 1e-12 * np.fmax(np.abs(best), 1e-100)
    distance, first_step = _ways_out(space, successors, greedy | (action_values > 0), loss)
    leaving = idle & np.isfinite(distance)
    return np.where(leaving[space.pair_state], space.deterministic(first_step[leaving]), policy)


def _ways_out(
    space: Space, successors: Records, taken: Bools, cost: Floats
) -> tuple[Floats, Records]:
    """Returns each state's least cost of coming to an eventful pair, and the pair to begin with."""
    count = successors["count"]
    pairs = np.flatnonzero(taken)
    size = space.states + space.pairs
    # Nothing speaks against a pair that was never tried.
    eventful = (count == EVENTFUL) | (count == 0)
    pair, slot = np.nonzero(
        (np.arange(MOST_SUCCESSORS) < count[:, None]) & (taken & ~eventful)[:, None]
    )
    # The nodes are the pairs and then the states, and the edges run backward.
    later = np.concatenate((pairs, space.pairs + successors["states"][pair, slot]))
    earlier = np.concatenate((space.pairs + space.pair_state[pairs], pair))
    cells = np.array([later, earlier], np.int32)  # SciPy 1.13 searches no others
    edges = csr_array((np.concatenate((cost[pairs], np.zeros(len(pair)))), cells), (size, size))
    ends = np.flatnonzero(eventful & taken)
    if not len(ends):
        return np.full(space.states, np.inf), np.zeros(space.states, np.int64)
    distance, previous, _ = csgraph.dijkstra(
        edges, indices=ends, return_predecessors=True, min_only=True
    )
    return distance[space.pairs :], previous[space.pairs :]
