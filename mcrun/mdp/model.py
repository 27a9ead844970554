"""A `Model` is the one table that every problem with known dynamics becomes.

A model's `Graph` says what can follow what. It answers the questions that need no arithmetic, such
as which states can be reached and which loops have no way out.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csgraph, csr_array

from mcrun.arrays import Bools, Floats, Ints, groups_of, offsets_of, totals
from mcrun.mdp.space import Space

END = -1  # the next state of an outcome that ends the episode

State = tuple[int, ...]
Outcome = tuple[float, State | None, float]  # probability, next state (None ends), reward


@dataclass(frozen=True)
class Start:
    """How episodes begin. Some may be settled before any decision, as a natural in blackjack."""

    probability: Floats  # [states]
    settled: tuple[tuple[float, float], ...] = ()  # probability and reward

    @cached_property
    def states(self) -> Ints:
        """The states in which an episode may begin."""
        return np.flatnonzero(self.probability)

    @cached_property
    def only_state(self) -> int | None:
        """The state in which every episode begins, or None if there is no such state."""
        return int(self.states[0]) if len(self.states) == 1 and not self.settled else None

    def value(self, values: Floats) -> float:
        """Returns what an episode is worth, given what each state is worth."""
        return float(self.values(values))

    def values(self, rows: Floats) -> Floats:
        """Does the same for each row of the states' values."""
        if self.only_state is None:
            shares = self.probability[self.states] * rows.take(self.states, axis=-1)
            played = shares.sum(axis=-1)
        else:  # the same, but quicker
            played = self.probability[self.only_state] * rows[..., self.only_state]
        return np.asarray(played + sum(chance * reward for chance, reward in self.settled))


@dataclass(frozen=True)
class Model:
    """States, their actions, and each pair's outcomes."""

    space: Space
    first_outcome: Ints  # [pairs + 1]: where each pair's outcomes begin
    probability: Floats  # [outcomes], all above 0
    next_state: Ints  # [outcomes], or END
    reward: Floats  # [outcomes]
    start: Start

    @cached_property
    def outcome_pair(self) -> Ints:
        """The pair that each outcome belongs to."""
        return groups_of(self.first_outcome)

    @cached_property
    def outcome_state(self) -> Ints:
        """The state that each outcome leaves."""
        return self.space.pair_state[self.outcome_pair]

    @cached_property
    def is_acyclic(self) -> bool:
        """Whether no state can come twice in an episode, whatever the policy."""
        return Graph(self).acyclic

    @cached_property
    def reachable(self) -> Bools:
        """The states that some policy can come to."""
        return self.reached_by(None)

    def reached_by(self, taken: Bools | None) -> Bools:
        """Returns the states that episodes can come to by the pairs that are `taken`, or by any."""
        return np.asarray(np.isfinite(Graph(self, taken).steps_from(self.start.states)))

    def per_pair(self, by_outcome: Floats | Bools) -> Floats:
        """Returns the sum over each pair's outcomes."""
        return totals(self.outcome_pair, by_outcome, self.space.pairs)

    def action_values(self, values: Floats, gamma: float) -> Floats:
        """Returns each pair's expected reward, plus the discounted value of what follows."""
        following = np.append(values, 0.0)[self.next_state]
        return self.per_pair(self.probability * (self.reward + gamma * following))

    def digest(self) -> str:
        """Returns a hash of the table, which is the same on every machine."""
        arrays = (self.first_outcome, self.probability, self.next_state, self.reward)
        numbers = np.concatenate((*arrays, self.start.probability, np.ravel(self.start.settled)))
        return hashlib.sha256(numbers.astype("<f8").tobytes()).hexdigest()

    def ending_after(self, pairs: Bools) -> "Model":
        """Returns the same model, except that these pairs end the episode."""
        return replace(self, next_state=np.where(pairs[self.outcome_pair], END, self.next_state))


def from_rows(
    space: Space, pair: Ints, probability: Floats, next_state: Ints, reward: Floats, start: Start
) -> Model:
    """Returns the model that has one outcome for each row. The rows may come in any order.

    Each pair's probabilities are scaled to sum to 1, which removes any rounding.
    """
    rows = np.flatnonzero(probability > 0)
    rows = rows[np.argsort(pair[rows], kind="stable")]
    pair, probability = pair[rows], probability[rows]
    probability = probability / totals(pair, probability, space.pairs)[pair]
    first_outcome = offsets_of(pair, space.pairs)
    return Model(space, first_outcome, probability, next_state[rows], reward[rows], start)


def tabulate(
    columns: Sequence[str],
    states: Sequence[State],
    actions: Sequence[str],
    outcomes: Callable[[State, str], Iterable[Outcome]],
    starts: Iterable[Outcome],
) -> Model:
    """Returns the model of a function that lists the outcomes of a state and an action."""
    labels = np.array(states, dtype=np.int64).T
    space = Space.full(dict(zip(columns, labels, strict=True)), actions)
    number: dict[State | None, int] = {state: index for index, state in enumerate(states)}
    number[None] = END

    rows: dict[tuple[int, int, float], float] = {}
    for pair, (state, action) in enumerate((s, a) for s in states for a in actions):
        for chance, following, reward in outcomes(state, action):
            key = (pair, number[following], reward)
            rows[key] = rows.get(key, 0.0) + chance

    opening = np.zeros(len(states))
    settled = []
    for chance, first, reward in starts:
        if first is None:
            settled.append((chance, reward))
        else:
            opening[number[first]] += chance

    pairs, next_states, rewards = np.array(list(rows), dtype=np.float64).T
    return from_rows(
        space,
        pairs.astype(np.int64),
        np.array(list(rows.values())),
        next_states.astype(np.int64),
        rewards,
        Start(opening, tuple(settled)),
    )


class Graph:
    """The moves that some pairs allow. The end of the episode is one more node, the last."""

    def __init__(self, model: Model, taken: Bools | None = None) -> None:
        self.model = model
        self.end = model.space.states
        used = slice(None) if taken is None else taken[model.outcome_pair]
        self.sources = model.outcome_state[used]
        self.rewards = model.reward[used]
        self.targets = np.where(model.next_state[used] == END, self.end, model.next_state[used])
        cells = np.array([self.sources, self.targets], np.int32)  # SciPy 1.13 searches no others
        self.edges = csr_array((np.ones(len(self.sources)), cells), shape=(self.end + 1,) * 2)

    def steps_from(self, states: Ints) -> Floats:
        """Returns the fewest steps from any of `states` to each state, or infinity."""
        return _distances(self.edges, states)[:-1]

    def steps_to(self, nodes: Ints) -> Floats:
        """Returns the fewest steps from each state to any of `nodes`, or infinity."""
        return _distances(self.edges.T, nodes)[:-1]

    def nearest_of(self, states: Ints) -> tuple[Floats, Ints]:
        """Returns the fewest steps from each state to any of `states`, and which one that is.

        The latter is 0 where none of them can be reached.
        """
        steps, _, nearest = csgraph.dijkstra(
            self.edges.T, indices=states, unweighted=True, min_only=True, return_predecessors=True
        )
        return steps[:-1], nearest[:-1].clip(min=0)

    def leads_to(self, states: Bools) -> Bools:
        """Says for each state whether it can reach any of the marked `states`."""
        return np.isfinite(self.steps_to(np.flatnonzero(states)))

    @cached_property
    def component(self) -> Ints:
        """Each node's strongly connected component: nodes that reach one another share one."""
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
    def leads_downward(self) -> bool:
        """Whether no move leads to a higher `component`. SciPy numbers them so, but needn't."""
        moves = self.targets != self.end
        return bool(
            (self.component[self.sources[moves]] >= self.component[self.targets[moves]]).all()
        )

    @cached_property
    def trapped(self) -> Bools:
        """The states of loops with no way out."""
        leaves = self.component[self.sources] != self.component[self.targets]
        moves = np.bincount(self.sources, minlength=self.end) > 0
        return moves & ~self.shares_component(self.sources[leaves])

    @cached_property
    def idle(self) -> Bools:
        """The trapped states whose loop never pays. They are worth 0."""
        return self.trapped & ~self.shares_component(self.sources[self.rewards != 0])

    @cached_property
    def endless(self) -> Bools:
        """The trapped states whose loop keeps paying. Without a discount they have no value."""
        return self.trapped & ~self.idle

    def shares_component(self, states: Ints) -> Bools:
        """Says for each state whether it lies in one component with any of `states`."""
        marked = np.zeros(self.end + 1, np.bool_)
        marked[self.component[states]] = True
        return marked[self.component[:-1]]


def _distances(edges: Any, sources: Ints) -> Floats:
    if not len(sources):
        return np.full(edges.shape[0], np.inf)
    found: Floats = csgraph.dijkstra(edges, indices=sources, unweighted=True, min_only=True)
    return found


def lasting_pairs(model: Model, allowed: Bools) -> Bools:
    """Returns the allowed pairs with which some policy can go on for ever, using no others."""
    space = model.space
    lasting = allowed & (model.per_pair(model.next_state == END) == 0)
    arrivals = np.flatnonzero(lasting[model.outcome_pair])
    arrivals = arrivals[np.argsort(model.next_state[arrivals], kind="stable")]
    first = offsets_of(model.next_state[arrivals], space.states).tolist()
    arriving = model.outcome_pair[arrivals].tolist()
    owner = space.pair_state.tolist()
    left = space.per_state(lasting).tolist()  # how many of each state's pairs are still alive
    alive = lasting.tolist()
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
