"""Q and the greedy policy, as a Monte Carlo control rule sees them."""

from typing import NamedTuple

import numpy as np

from mcrun.arrays import Floats, Record, Records
from mcrun.episodes.acting import Actor
from mcrun.jit import inline
from mcrun.learning.weights import ONE, Weight, rescaled

HUGE = 1e300  # subtracting it takes a number out of a maximum, with no branch

ESTIMATE = np.dtype(
    [
        ("Q", np.float64),  # until its first visit, what an untried action counts as
        ("C", np.float64),  # the sum of the weights
        ("scale", np.int64),  # of the weights
        ("visits", np.int64),
        ("CC", np.float64),  # the sum of each episode's squared weight, for the effective size
        ("episode", np.int64),  # the latest to visit, with its weight
        ("episode_C", np.float64),
        ("chance", np.float64),  # under the greedy policy, when that episode began
    ]
)


class Agent(NamedTuple):
    estimates: Records  # [pairs + 1]
    greedy: Actor
    runner_up_bound: Floats  # [states + 1]: no estimate but the greedy action's is higher
    gamma: float
    recency: float
    step_size: float  # 0 for an average
    rounds: int
    every_visit: bool
    successors: Records
    tournaments: Records  # for `wide_policy`


@inline
class ActionValues(NamedTuple):
    agent: Agent
    recency: float  # the weight of this episode
    revisits: bool

    def add(self, step: Record, G: float) -> None:
        _update(self.agent, self.agent.estimates[step.pair], G, ONE, self.recency, self.revisits)

    def add_weighted(self, step: Record, G: float, W: Weight) -> None:
        _update(self.agent, self.agent.estimates[step.pair], G, W, self.recency, self.revisits)

    def add_ordinary(self, step: Record, G: float, W: Weight) -> None:
        estimate, w = self.agent.estimates[step.pair], self.recency
        _count(estimate, w, self.revisits)
        if W.size > 0:
            share = self.agent.step_size or w / estimate.C
            if estimate.visits == 0 and (self.agent.step_size == 0 or -np.inf == estimate.Q):
                estimate.Q = G
            estimate.visits += 1
            estimate.Q += min(W.times(share), 1.0) * (G - estimate.Q)

    def fade(self, factor: float) -> None:
        for estimate in self.agent.estimates:
            estimate.C *= factor
            estimate.CC *= factor * factor


@inline
class GreedyPolicy(NamedTuple):
    agent: Agent

    def chance(self, step: Record) -> float:
        chance: float = self.agent.greedy.probability[step.pair]
        return chance

    def improve(self, step: Record) -> None:
        """Most updates leave the greedy action in the lead, which takes no search to see."""
        agent = self.agent
        leader, Q = agent.greedy.only_action[step.state], agent.estimates[step.pair].Q
        bound = max(agent.runner_up_bound[step.state], Q - HUGE * np.uint8(step.pair == leader))
        agent.runner_up_bound[step.state] = bound
        if not bound < agent.estimates[np.uint64(leader)].Q:
            make_greedy(agent, step.state)

    def improve_everywhere(self) -> None:
        for state in range(len(self.agent.greedy.first_pair) - 1):
            make_greedy(self.agent, state)


@inline
def _update(
    agent: Agent, estimate: Record, G: float, W: Weight, recency: float, revisits: bool
) -> None:
    """C = C + w, then Q = Q + (w / C)(G - Q), where w is W times the episode's recency."""
    estimate.visits += 1
    if estimate.visits == 1 and (agent.step_size == 0 or -np.inf == estimate.Q):
        estimate.Q = G
    if agent.step_size > 0:
        # A weight of W counts as W steps, so no weight can carry Q past G.
        estimate.Q += (1 - (1 - agent.step_size) ** rescaled(W.size, W.scale)) * (G - estimate.Q)
        return
    w = recency * W.size
    if W.scale != estimate.scale:
        if W.scale > estimate.scale or estimate.C == 0:
            factor = rescaled(1.0, min(estimate.scale - W.scale, 0))
            estimate.C *= factor
            estimate.CC *= factor * factor
            estimate.episode_C *= factor
            estimate.scale = W.scale
        w = rescaled(w, W.scale - estimate.scale)
    _count(estimate, w, revisits)
    estimate.Q += w / estimate.C * (G - estimate.Q)


@inline
def _count(estimate: Record, w: float, revisits: bool) -> None:
    estimate.C += w
    if revisits:
        estimate.CC += w * (w + 2 * estimate.episode_C)
        estimate.episode_C += w
    else:
        estimate.CC += w * w


@inline
def make_greedy(agent: Agent, state: int) -> None:
    greedy, estimates = agent.greedy, agent.estimates
    pairs = range(greedy.first_pair[state], greedy.first_pair[state + 1])
    best, second, ties = -np.inf, -np.inf, 0
    for pair in pairs:
        Q = estimates[pair].Q
        best, second = max(best, Q), max(second, min(best, Q))
    for pair in pairs:
        ties += greedy.allowed[pair] & (best == estimates[pair].Q)
    for pair in pairs:
        greedy.probability[pair] = 0.0
        if greedy.allowed[pair] and best == estimates[pair].Q:
            greedy.probability[pair] = 1 / ties
            greedy.only_action[state] = pair if ties == 1 else greedy.undecided
    agent.runner_up_bound[state] = second if ties == 1 else np.inf
