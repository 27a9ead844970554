"""Value iteration, one group of states after another, for models that soon leave each group.

In many games no move can go back far: a score never falls. States that reach one another then form
many small groups, and a few sweeps of each are far quicker than solving all states together.
"""

import numpy as np

from mcrun.arrays import Bools, Floats, Ints, offsets_of
from mcrun.jit import inline, kernel
from mcrun.mdp.model import Graph, Model
from mcrun.mdp.solver import Arrays, Budget, Solution, TooCostly, action_value, arrays_of

PRECISION = 1e-7  # sweeps end once the first guess has no more than this share in any value
MOST_SWEEPS = 1000  # of one group
LARGEST_GROUP = 0.01  # as a share of the states


class SweepSolver:
    """Solves a model for deterministic policies. It raises `TooCostly` where that would be slow."""

    def __init__(self, model: Model, gamma: float) -> None:
        self.model = model
        self._arrays = arrays_of(model, gamma)
        graph = Graph(model)
        groups = graph.component[:-1].astype(np.int64)
        if np.bincount(groups).max() > LARGEST_GROUP * len(groups) or not graph.leads_downward:
            raise TooCostly("the states don't fall into small groups.")
        # States are numbered as they were found, so the later ones tend to be nearer to an end.
        self._order = np.lexsort((-np.arange(len(groups)), groups))
        self._first = offsets_of(groups, groups.max() + 1)

    def optimise(self, budget: Budget, guess: Bools | None = None) -> Solution:
        """Returns the best policy. It has no use for a `guess`."""
        space = self.model.space
        values = self._values(np.ones(space.pairs, np.bool_))
        action_values = self.model.action_values(values, self._arrays.gamma)
        policy = space.best(action_values).astype(np.float64)
        return Solution(values, action_values, policy, self.model.start.value(values))

    def worth(self, policy: Floats, budget: Budget) -> float:
        """Returns a policy's value from the start."""
        return self.model.start.value(self._values(policy > 0))

    def _values(self, allowed: Bools) -> Floats:
        values, doubts = np.zeros((2, self.model.space.states + 1))  # END picks the last
        if not _sweep(self._arrays, self._order, self._first, allowed, values, doubts):
            raise TooCostly("episodes stay too long in one group of states.")
        return np.asarray(values[:-1])


@kernel
def _sweep(
    model: Arrays, order: Ints, first: Ints, allowed: Bools, values: Floats, doubts: Floats
) -> bool:
    """Fills in the best values that the allowed pairs give. Returns false if it gives up.

    A state's *doubt* is the largest share that the first guess can still have in its value.
    """
    for group in range(len(first) - 1):
        states = order[first[group] : first[group + 1]]
        for state in states:
            doubts[state] = 1.0
        sweeps = 0
        largest = 1.0
        while largest > PRECISION:
            if sweeps == MOST_SWEEPS:
                return False
            largest = 0.0
            for state in states:
                _update(model, state, allowed, values, doubts)
                largest = max(largest, doubts[state])
            sweeps += 1
        for state in states:
            doubts[state] = 0.0
    return True


@inline
def _update(model: Arrays, state: int, allowed: Bools, values: Floats, doubts: Floats) -> None:
    best = -np.inf
    largest = 0.0
    for pair in range(model.first_pair[state], model.first_pair[state + 1]):
        if not allowed[pair]:
            continue
        best = max(best, action_value(model, pair, values))
        doubt = 0.0
        for outcome in range(model.first_outcome[pair], model.first_outcome[pair + 1]):
            doubt += model.probability[outcome] * doubts[model.next_state[outcome]]
        largest = max(largest, model.gamma * doubt)
    values[state] = best
    doubts[state] = largest
