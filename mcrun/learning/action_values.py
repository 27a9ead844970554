"""Q as averages, and the greedy policy, as a rule of control sees them."""

from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Records, Struct, UInt64
from mcrun.compiling.helpers import as_pair
from mcrun.episodes.policy_table import MIXED, PolicyTable
from mcrun.episodes.steps import FOR_PAIR
from mcrun.jit import inline
from mcrun.learning.weights import Weight, rescaled

HUGE = 1e300  # subtracting it takes a number out of a maximum, with no branch
# Estimates tie if they differ by this share of their size. Otherwise the way in which a rule
# rounds its averages would decide between equal ones.
ROUNDING = 1e-12


class StateRecord(Struct):
    """What a learner keeps for each state. The last four let most updates skip a search."""

    visits: int  # it stays 0 unless it is asked for: see `Exploration.reads_visits`
    episode: int  # the latest one to visit it
    leader: UInt64  # the greedy pair, unless some tie
    runner_up: float  # no other pair's estimate is higher than this. It is infinite if some tie
    margin: float  # a lead of this much is surely no tie
    magnitude: float  # the largest that its estimates have had, up to 1


class PairRecord(Struct):
    """What a learner keeps for each pair."""

    Q: float  # the estimate. Until the first visit, it is what an untried action counts as
    C: float  # the sum of the weights, as in the book
    CC: float  # the sum of each episode's squared weight, which gives the effective sample size
    scale: int  # of those weights, as in a `Weight`
    visits: int  # that counted
    taken: int  # all visits. It stays 0 unless it is asked for, as a state's visits do
    episode: int  # the latest one to visit it
    episode_C: float  # that episode's part of C


@inline
class ActionValues(NamedTuple):
    """Keeps to `methods.arguments.Averages`, for control."""

    pairs: Records
    step_size: float  # 0 for an average
    weight: float  # of this episode, by its recency
    every_visit_counts: bool  # a constant, which says that no visit needs to be skipped

    def add(self, step: Any, G: float) -> None:
        if self.every_visit_counts or step.counts_for & FOR_PAIR:
            add_return(self, self.pairs[step.pair], G, self.weight, self.step_size)

    def add_weighted(self, step: Any, G: float, W: Weight) -> None:
        pair = self.pairs[step.pair]
        size, scale = as_pair(W)
        if not (size and (self.every_visit_counts or step.counts_for & FOR_PAIR)):
            return
        if scale > pair.scale or (scale < pair.scale and pair.C == 0):
            _change_scale(pair, scale)
        # A weight of W counts as W constant steps, so no weight can carry Q past G.
        share = 1 - (1 - self.step_size) ** rescaled(size, scale) if self.step_size else 0.0
        add_return(self, pair, G, rescaled(self.weight * size, scale - pair.scale), share)

    def add_ordinary(self, step: Any, G: float, W: Weight) -> None:
        pair = self.pairs[step.pair]
        size, scale = as_pair(W)
        if self.every_visit_counts or step.counts_for & FOR_PAIR:
            _add_weight(self, pair, self.weight)
            if size:
                share = self.step_size or self.weight / pair.C
                _move(self, pair, G, min(rescaled(size * share, scale), 1.0))

    def fade(self, factor: float) -> None:
        for pair in self.pairs:
            pair.C *= factor
            pair.CC *= factor * factor


@inline
def add_return(Q: ActionValues, pair: PairRecord, G: float, w: float, share: float) -> None:
    """Sets C to C + w, and Q to Q + (w / C)(G - Q). With a constant step, Q moves by `share`."""
    if not Q.step_size:
        _add_weight(Q, pair, w)
        share = w / pair.C
    _move(Q, pair, G, share)


@inline
def _move(Q: ActionValues, pair: PairRecord, G: float, share: float) -> None:
    pair.visits += 1
    old = pair.Q
    if pair.visits == 1 and (not Q.step_size or old == -np.inf):
        old = G
    pair.Q = old + share * (G - old)


@inline
def _add_weight(Q: ActionValues, pair: PairRecord, w: float) -> None:
    pair.C += w
    if Q.every_visit_counts:
        pair.CC += w * w
    else:
        pair.CC += w * (w + 2 * pair.episode_C)
        pair.episode_C += w


@inline
def _change_scale(pair: PairRecord, scale: int) -> None:
    factor = rescaled(1.0, pair.scale - scale) if pair.C else 0.0
    pair.C *= factor
    pair.episode_C *= factor
    pair.CC *= factor * factor
    pair.scale = scale


@inline
class GreedyPolicy(NamedTuple):
    """Keeps to `methods.arguments.GreedyPolicy`, by rewriting the table that the loop acts by."""

    table: PolicyTable
    states: Records
    pairs: Records

    def improve(self, step: Any) -> None:
        """Most updates leave the greedy action in the lead, which takes no search to see."""
        state = self.states[step.row]
        is_leader = np.uint8(step.pair == state.leader)
        state.runner_up = max(state.runner_up, self.pairs[step.pair].Q - HUGE * is_leader)
        if not state.runner_up + state.margin < self.pairs[state.leader].Q:
            make_greedy(self.table, step.row, state, self.pairs["Q"])

    def improve_everywhere(self) -> None:
        for number in range(len(self.states) - 1):
            make_greedy(self.table, np.uint32(number), self.states[number], self.pairs["Q"])

    def probability_of(self, step: Any) -> float:
        """The book breaks its ties "consistently". This takes the first, as `argmax` does."""
        Q = self.pairs[step.pair].Q
        for pair in self.table.pairs_of(step.row):
            if self.pairs[pair].Q > Q or (self.pairs[pair].Q == Q and pair < step.pair):
                return 0.0
        return 1.0


@inline
def make_greedy(policy: PolicyTable, number: Any, state: StateRecord, Q: Floats) -> None:
    """Gives a state's probability to its best actions. NaN ties with the best, so there is one."""
    row = policy.rows[number]
    best = second = -np.inf
    magnitude = state.magnitude
    for pair in policy.pairs_of(number):
        value = Q[pair] if policy.legal[pair] & (Q[pair] > -np.inf) else -np.inf
        second = max(second, min(best, value))
        best = max(best, value)
        magnitude = max(magnitude, abs(value) if value > -np.inf else 0.0)
    state.magnitude = min(magnitude, 1.0)

    lowest = best - ROUNDING * max(abs(best), state.magnitude)
    leader: Any = np.int64(state.leader)
    ties = 0
    for pair in policy.pairs_of(number):
        is_best = policy.legal[pair] & (not Q[pair] < lowest)
        policy.probability[pair] = is_best
        ties += is_best
        leader = pair if is_best else leader
    if ties > 1:
        for pair in policy.pairs_of(number):
            policy.probability[pair] /= ties

    row.only_pair = leader if ties == 1 else MIXED
    state.leader = leader
    state.runner_up = second if ties == 1 else np.inf
    state.margin = 10 * ROUNDING * (abs(best) + 1)


class Node(Struct):
    """A match in a `Tournament`."""

    best: float  # the highest estimate below it
    ties: int  # how many actions have that estimate


@inline
class Tournament(NamedTuple):
    """The greedy policy of a log, whose states may have very many actions, such as items to offer.

    To search them all after each update would take time in proportion to rows × actions. So each
    state has a tree. With n actions its nodes are 1 to 2n - 1, and k's children are 2k and 2k + 1.
    """

    table: PolicyTable  # the policy that it began with
    pairs: Records
    nodes: Records

    def probability_of(self, step: Any) -> float:
        """A log's actions have no order, so tied ones share the probability."""
        root = self.nodes[2 * self.table.rows[step.row].first_pair + 1]
        if root.ties == 0:
            return float(self.table.probability[step.pair])
        return float(1 / root.ties) if root.best == self.pairs[step.pair].Q else 0.0

    def improve(self, step: Any) -> None:
        row = self.table.rows[step.row]
        first = row.first_pair
        actions = row.actions
        if self.nodes[2 * first + 1].ties == 0:
            for node in range(2 * actions - 1, 0, -1):
                _play_off(self, first, actions, node)
        node = actions + step.pair - first
        while node:
            _play_off(self, first, actions, node)
            node //= 2


@inline
def _play_off(tournament: Tournament, first: int, actions: int, number: int) -> None:
    nodes = tournament.nodes
    node = nodes[2 * first + number]
    if number >= actions:
        node.best = tournament.pairs[first + number - actions].Q
        node.ties = 1
        return
    left = nodes[2 * (first + number)]
    right = nodes[2 * (first + number) + 1]
    node.best = max(left.best, right.best)
    node.ties = 0 if left.best < node.best else left.ties
    node.ties += 0 if right.best < node.best else right.ties
