"""The control methods of Sutton and Barto's chapter 5: what each learns from one episode.

G is the return, W the product of the ratios target / behavior after a step, and Q an action's
estimate. The target is the greedy policy, which shares its probability evenly among ties.
"""

from typing import NamedTuple

import numpy as np

from mcrun.algorithms.weights import ONE, Weight, rescaled, times
from mcrun.arrays import Floats, Record, Records
from mcrun.episodes.acting import Actor
from mcrun.jit import inline

LOWEST_CAP = 4.0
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
        ("stretch", np.uint32),  # these two are for `loops.notice`
        ("laps", np.uint32),
    ]
)


class Agent(NamedTuple):
    estimates: Records  # [pairs + 1]
    greedy: Actor
    rival: Floats  # [states + 1]: no action but the sure one has a higher estimate
    gamma: float
    step_size: float  # 0 for an average
    every_visit: bool
    caps_weights: bool


@inline
def on_policy(agent: Agent, steps: Records, length: int, recency: float, improving: bool) -> None:
    """Sections 5.3 and 5.4. Exploring starts and epsilon-greedy differ only in how they act."""
    G = 0.0
    for t in range(length - 1, -1, -1):
        step = steps[np.uint64(t)]
        G = step.reward + agent.gamma * G
        if step.counted:
            update(agent, agent.estimates[step.pair], G, ONE, recency)
            if improving:
                _stay_greedy(agent, step)


@inline
def off_policy_weighted(agent: Agent, steps: Records, length: int, recency: float) -> int:
    """Section 5.7. Steps before an action that isn't greedy have no weight: returns how many."""
    G, W = 0.0, ONE
    for t in range(length - 1, -1, -1):
        step = steps[np.uint64(t)]
        G = step.reward + agent.gamma * G
        if step.counted:
            estimate = agent.estimates[step.pair]
            update(agent, estimate, G, _capped(W, estimate) if agent.caps_weights else W, recency)
            estimate.laps = 0
            _stay_greedy(agent, step)
        if agent.greedy.share[step.pair] == 0:
            return t
        W = times(W, agent.greedy.share[step.pair] / step.probability)
    return 0


@inline
def off_policy_ordinary(agent: Agent, steps: Records, length: int, recency: float) -> None:
    """The plain average of WG. A weight of 0 is a sample like any other."""
    G, W = 0.0, ONE
    for t in range(length - 1, -1, -1):
        step = steps[np.uint64(t)]
        G = step.reward + agent.gamma * G
        if step.counted:
            update(agent, agent.estimates[step.pair], rescaled(W.size * G, W.scale), ONE, recency)
            _stay_greedy(agent, step)
        W = times(W, agent.greedy.share[step.pair] / step.probability)


@inline
def _capped(W: Weight, estimate: Record) -> Weight:
    """Not in the book: one huge weight could fix a wrong action for the rest of the run.

    The cap is the cube root of the visits, so its bias vanishes as they grow.
    """
    size = rescaled(W.size, W.scale)
    if size <= LOWEST_CAP or size * size * size <= estimate.visits:
        return W
    return Weight(max(LOWEST_CAP, estimate.visits ** (1 / 3)), 0)


@inline
def update(agent: Agent, estimate: Record, G: float, W: Weight, recency: float) -> None:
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
    estimate.C += w
    estimate.Q += w / estimate.C * (G - estimate.Q)
    estimate.CC += w * (w + 2 * estimate.episode_C)
    estimate.episode_C += w


@inline
def _stay_greedy(agent: Agent, step: Record) -> None:
    """Most updates leave the greedy action in the lead, which takes no search to see."""
    sure, Q = agent.greedy.sure[step.state], agent.estimates[step.pair].Q
    rival = max(agent.rival[step.state], Q - HUGE * np.uint8(step.pair == sure))
    agent.rival[step.state] = rival
    if not rival < agent.estimates[np.uint64(sure)].Q:
        improve(agent, step.state)


@inline
def improve(agent: Agent, state: int) -> None:
    """Make the policy greedy in one state."""
    greedy, estimates = agent.greedy, agent.estimates
    pairs = range(greedy.first_pair[state], greedy.first_pair[state + 1])
    best, second, ties = -np.inf, -np.inf, 0
    for pair in pairs:
        Q = estimates[pair].Q
        best, second = max(best, Q), max(second, min(best, Q))
    for pair in pairs:
        ties += greedy.allowed[pair] & (best == estimates[pair].Q)
    for pair in pairs:
        greedy.share[pair] = 0.0
        if greedy.allowed[pair] and best == estimates[pair].Q:
            greedy.share[pair] = 1 / ties
            greedy.sure[state] = pair if ties == 1 else greedy.undecided
    agent.rival[state] = second if ties == 1 else np.inf
