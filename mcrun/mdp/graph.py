"""What can follow what: the questions about a model that need no arithmetic."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csgraph, csr_array

from mcrun.arrays import Bools, Floats, Ints, offsets_of
from mcrun.mdp.model import END, Model


class Graph:
    """The moves that some pairs allow. The end of the episode is one more node, the last."""

    def __init__(self, model: Model, taken: Bools | None = None) -> None:
        self.model, self.end = model, model.space.states
        used = slice(None) if taken is None else taken[model.outcome_pair]
        self.sources, self.rewards = model.outcome_state[used], model.reward[used]
        self.targets = np.where(model.next_state[used] == END, self.end, model.next_state[used])
        cells = np.array([self.sources, self.targets], np.int32)  # SciPy 1.13 searches no others
        self.edges = csr_array((np.ones(len(self.sources)), cells), shape=(self.end + 1,) * 2)

    def steps_from(self, states: Ints) -> Floats:
        """The fewest steps from any of `states` to each state, or infinity."""
        return _distances(self.edges, states)[:-1]

    def steps_to(self, nodes: Ints) -> Floats:
        return _distances(self.edges.T, nodes)[:-1]

    def nearest_of(self, states: Ints) -> tuple[Floats, Ints]:
        """The fewest steps from each state to any of `states`, and which one that is, or 0."""
        steps, _, nearest = csgraph.dijkstra(
            self.edges.T, indices=states, unweighted=True, min_only=True, return_predecessors=True
        )
        return steps[:-1], nearest[:-1].clip(min=0)

    def leads_to(self, states: Bools) -> Bools:
        return np.isfinite(self.steps_to(np.flatnonzero(states)))

    @cached_property
    def component(self) -> Ints:
        """Nodes that can all reach one another share a number."""
        labels: Ints = csgraph.connected_components(self.edges, connection="strong")[1]
        return labels

    @cached_property
    def acyclic(self) -> bool:
        """Whether every move leads to a lower `component`, so that no state can come twice."""
        moves = self.targets != self.end
        return bool(
            (self.component[self.sources[moves]] > self.component[self.targets[moves]]).all()
        )

    @cached_property
    def trapped(self) -> Bools:
        """The states of loops with no way out."""
        leaves = self.component[self.sources] != self.component[self.targets]
        moves = np.isin(np.arange(self.end), self.sources)
        return moves & ~self._shares_component(self.sources[leaves])

    @cached_property
    def idle(self) -> Bools:
        """The trapped states whose loop never pays. They are worth 0."""
        return self.trapped & ~self._shares_component(self.sources[self.rewards != 0])

    @cached_property
    def endless(self) -> Bools:
        """The trapped states whose loop keeps paying. Without a discount they have no value."""
        return self.trapped & ~self.idle

    def _shares_component(self, states: Ints) -> Bools:
        marked = np.zeros(self.end + 1, np.bool_)
        marked[self.component[states]] = True
        return marked[self.component[:-1]]


def _distances(edges: Any, sources: Ints) -> Floats:
    if not len(sources):
        return np.full(edges.shape[0], np.inf)
    found: Floats = csgraph.dijkstra(edges, indices=sources, unweighted=True, min_only=True)
    return found


def lasting_pairs(model: Model, allowed: Bools) -> Bools:
    """The allowed pairs with which some policy can go on for ever, using only such pairs."""
    space = model.space
    lasting = allowed & (model.per_pair(model.next_state == END) == 0)
    arrivals = np.flatnonzero(lasting[model.outcome_pair])
    arrivals = arrivals[np.argsort(model.next_state[arrivals], kind="stable")]
    first = offsets_of(model.next_state[arrivals], space.states).tolist()
    arriving, owner = model.outcome_pair[arrivals].tolist(), space.pair_state.tolist()
    left, alive = space.per_state(lasting).tolist(), lasting.tolist()
    # A state with no such pair spoils every pair that may lead to it.
    spoiled = [state for state, count in enumerate(left) if not count]
    while spoiled:
        state = spoiled.pop()
        for pair in arriving[first[state] : first[state + 1]]:
            if alive[pair]:
                alive[pair] = False
                left[owner[pair]] -= 1
                if not left[owner[pair]]:
                    spoiled.append(owner[pair])
    return np.array(alive, np.bool_)
