"""Q as averages, and the greedy policy, as a control rule sees them."""

from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Record
from mcrun.episodes.acting import Actor, pairs_of
from mcrun.episodes.steps import NONE, PAIR_COUNTS
from mcrun.jit import as_pair, inline
from mcrun.learning.tables import Tables
from mcrun.learning.weights import Weight, rescaled

HUGE = 1e300  # subtracting it takes a number out of a maximum, with no branch
# Estimates tie if they differ by this share of their size. Otherwise the way in which a rule
# rounds its averages would decide between equal ones.
ROUNDING = 1e-12


@inline
class ActionValues(NamedTuple):
    pairs: Any
    step_size: float  # 0 for an average
    weight: float  # of this episode, by its recency
    all_count: bool

    def add(self, step: Record, G: float) -> None:
        if self.all_count or step.visit & PAIR_COUNTS:
            _move(self, self.pairs[step.pair], G, self.weight, self.step_size)

    def add_weighted(self, step: Record, G: float, W: Weight) -> None:
        pair, (size, scale) = self.pairs[step.pair], as_pair(W)
        if not (size and (self.all_count or step.visit & PAIR_COUNTS)):
            return
        if scale > pair.scale or (scale < pair.scale and pair.C == 0):
            factor = rescaled(1.0, pair.scale - scale) if pair.C else 0.0
            pair.C, pair.episode_C = factor * pair.C, factor * pair.episode_C
            pair.CC, pair.scale = factor * factor * pair.CC, scale
        # A weight of W counts as W constant steps, so no weight can carry Q past G.
        share = 1 - (1 - self.step_size) ** rescaled(size, scale) if self.step_size else 0.0
        _move(self, pair, G, rescaled(self.weight * size, scale - pair.scale), share)

    def add_ordinary(self, step: Record, G: float, W: Weight) -> None:
        pair, (size, scale) = self.pairs[step.pair], as_pair(W)
        if self.all_count or step.visit & PAIR_COUNTS:
            _add_weight(self, pair, self.weight)
            if size:
                share = self.step_size or self.weight / pair.C
                _step(self, pair, G, min(rescaled(size * share, scale), 1.0))

    def fade(self, factor: float) -> None:
        for pair in self.pairs:
            pair.C *= factor
            pair.CC *= factor * factor


@inline
def _move(Q: ActionValues, pair: Record, G: float, w: float, share: float) -> None:
    """C = C + w, then Q = Q + (w / C)(G - Q). With a constant step, Q moves by the `share`."""
    if not Q.step_size:
        _add_weight(Q, pair, w)
        share = w / pair.C
    _step(Q, pair, G, share)


@inline
def _step(Q: ActionValues, pair: Record, G: float, share: float) -> None:
    pair.visits += 1
    if pair.visits == 1 and (not Q.step_size or -np.inf == pair.Q):
        pair.Q = G
    pair.Q += share * (G - pair.Q)


@inline
def _add_weight(Q: ActionValues, pair: Record, w: float) -> None:
    pair.C += w
    if Q.all_count:
        pair.CC += w * w
    else:
        pair.CC += w * (w + 2 * pair.episode_C)
        pair.episode_C += w


@inline
class GreedyPolicy(NamedTuple):
    actor: Actor
    states: Any
    pairs: Any

    def improve(self, step: Record) -> None:
        """Most updates leave the greedy action in the lead, which takes no search to see."""
        state, Q = self.states[step.row], self.pairs[step.pair].Q
        state.runner_up = max(state.runner_up, Q - HUGE * np.uint8(step.pair == state.leader))
        if not state.runner_up + state.margin < self.pairs[state.leader].Q:
            make_greedy(self.actor, step.row, state, self.pairs["Q"])

    def improve_everywhere(self) -> None:
        for number in range(len(self.states) - 1):
            make_greedy(self.actor, np.uint32(number), self.states[number], self.pairs["Q"])

    def probability_of(self, step: Record) -> float:
        """The book breaks its ties "consistently". This takes the first, as `argmax` does."""
        Q, own = self.pairs[step.pair].Q, step.pair
        for pair in pairs_of(self.actor, step.row):
            if self.pairs[pair].Q > Q or (self.pairs[pair].Q == Q and pair < own):
                return 0.0
        return 1.0


@inline
def follow_Q(tables: Tables, state: int, array: bool) -> None:
    """A rule may have changed any estimate, so this is done afresh at each visit."""
    if array:
        row = tables.target.rows[state]
        for action in range(row.actions):
            tables.pairs[row.first_pair + action].Q = tables.by_pair[0, state, action]
    make_greedy(tables.target, np.uint32(state), tables.states[state], tables.pairs["Q"])


@inline
def make_greedy(policy: Actor, number: Any, state: Record, Q: Floats) -> None:
    """Tied actions share the probability. NaN ties with the best, so that some action does."""
    row = policy.rows[number]
    first, stop = np.int64(row.first_pair), row.first_pair + row.actions
    best, second, size, ties = -np.inf, -np.inf, state.size, 0
    for pair in range(first, stop):
        value = Q[pair] if policy.allowed[pair] & (Q[pair] > -np.inf) else -np.inf
        best, second = max(best, value), max(second, min(best, value))
        size = max(size, abs(value) if value > -np.inf else 0.0)
    state.size = min(size, 1.0)
    lowest = best - ROUNDING * max(abs(best), state.size)
    for pair in range(first, stop):
        policy.probability[pair] = tied = policy.allowed[pair] & (not Q[pair] < lowest)
        ties, state.leader = ties + tied, pair if tied else np.int64(state.leader)
    for pair in range(first, stop if ties > 1 else first):
        policy.probability[pair] /= ties
    row.only_pair = np.int64(state.leader) if ties == 1 else NONE
    state.runner_up = second if ties == 1 else np.inf
    state.margin = 10 * ROUNDING * (abs(best) + 1)
