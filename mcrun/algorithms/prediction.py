"""The prediction methods of Sutton and Barto's chapter 5.

Each goes backward through a block of episodes. G is the return, W the product of the ratios
rho = target / behavior, and gamma the discount. An action's value takes the ratios from the next
step on, and a state's value takes them from its own step on.

Where episodes are short, a branch at each ending would cost more than all the arithmetic. So the
running quantities start afresh through the factor `step.continues`, which is 0 at an ending.
Each method returns the sum of its episodes' returns.
"""

import math
from typing import NamedTuple

from mcrun.algorithms.averages import add, add_plain
from mcrun.algorithms.weights import ONE, Weight, rescaled, times
from mcrun.arrays import Floats, Record, Records
from mcrun.episodes.steps import GOES_ON
from mcrun.jit import inline, kernel


class Learner(NamedTuple):
    values: Records  # the averages, numbered as `visits` refers to them
    weights: Records  # the ordinary forms divide by the visits, so keep their weights apart
    target: Floats  # [pairs + 1]
    gamma: float
    every_visit: bool
    weighted: bool


@kernel
def on_policy(steps: Records, visits: Records, learner: Learner, episode: int) -> float:
    """Section 5.1: average the returns that follow each visit."""
    G = total = 0.0
    for t in range(len(steps) - 1, -1, -1):
        step, visit = steps[t], visits[t]
        G = step.reward + learner.gamma * step.continues * G
        add_plain(learner.values[visit.action], G, episode, learner.every_visit)
        add_plain(learner.values[visit.state], G, episode, learner.every_visit)
        add_plain(learner.values[visit.start], G, episode, learner.every_visit)
        total += step.opens * G
        episode += step.opens
    return total


@kernel
def exploring_starts(steps: Records, visits: Records, learner: Learner, episode: int) -> float:
    """Section 5.2: the first action is random, so that every pair gets visits.

    Its return says something of the state only as far as the target would have taken it.
    """
    G = total = 0.0
    for t in range(len(steps) - 1, -1, -1):
        step, visit = steps[t], visits[t]
        G = step.reward + learner.gamma * step.continues * G
        share = learner.target[step.pair] if step.opens else 1.0
        add(learner.values[visit.action], G, ONE, episode, learner.every_visit)
        add(learner.values[visit.state], G, Weight(share, 0), episode, learner.every_visit)
        total += step.opens * G
        episode += step.opens
    return total


@kernel
def importance_sampling(steps: Records, visits: Records, learner: Learner, episode: int) -> float:
    """Sections 5.5 and 5.6: Σ WG / visits (ordinary), or Σ WG / Σ W (weighted)."""
    G, W, total = 0.0, ONE, 0.0
    for t in range(len(steps) - 1, -1, -1):
        step, visit = steps[t], visits[t]
        G = step.reward + learner.gamma * step.continues * G
        W = _or_one(W, step)
        _record(learner, visit.action, G, W, episode)
        W = times(W, learner.target[step.pair] / step.probability)
        _record(learner, visit.state, G, W, episode)
        _record(learner, visit.start, G, W, episode)
        total += step.opens * G
        episode += step.opens
    return total


@kernel
def per_decision(steps: Records, visits: Records, learner: Learner, episode: int) -> float:
    """Section 5.9: a reward takes only the ratios before it, P = rho (R + gamma P).

    The weights D of the next method are kept beside it, to judge the effective sample size.
    """
    G, P, D, total = 0.0, 0.0, ONE, 0.0
    for t in range(len(steps) - 1, -1, -1):
        step, visit = steps[t], visits[t]
        rho = learner.target[step.pair] / step.probability
        G = step.reward + learner.gamma * step.continues * G
        if not math.isfinite(P) and step.after != GOES_ON:
            P = 0.0  # an overflow must not spill into the next episode
        P = step.reward + learner.gamma * step.continues * P
        D, _ = _discounted(_or_one(D, step), learner.gamma)
        _record_product(learner, visit.action, P, D, episode)
        P, D = rho * P, times(D, rho)
        _record_product(learner, visit.state, P, D, episode)
        _record_product(learner, visit.start, P, D, episode)
        total += step.opens * G
        episode += step.opens
    return total


@kernel
def discounting_aware(steps: Records, visits: Records, learner: Learner, episode: int) -> float:
    """Section 5.8: the discount is a chance of stopping, and ratios after the stop don't apply.

    D = rho (1 - gamma + gamma D) and N = D R + gamma rho N give Σ N / visits (ordinary) or
    Σ N / Σ D (weighted). The code keeps V = N / D, which can't overflow.
    """
    G, V, D, total = 0.0, 0.0, ONE, 0.0
    for t in range(len(steps) - 1, -1, -1):
        step, visit = steps[t], visits[t]
        G = step.reward + learner.gamma * step.continues * G
        D, going_on = _discounted(_or_one(D, step), learner.gamma)
        V = step.reward + going_on * step.continues * V
        _record(learner, visit.action, V, D, episode)
        D = times(D, learner.target[step.pair] / step.probability)
        _record(learner, visit.state, V, D, episode)
        _record(learner, visit.start, V, D, episode)
        total += step.opens * G
        episode += step.opens
    return total


@inline
def _discounted(D: Weight, gamma: float) -> tuple[Weight, float]:
    """1 - gamma + gamma D, and the fraction of that which the last term makes up."""
    if gamma == 1 or (D.scale > 0 and D.size > 0):
        return Weight(gamma * D.size, D.scale), 1.0
    going_on = gamma * rescaled(D.size, D.scale)
    return Weight(1 - gamma + going_on, 0), going_on / (1 - gamma + going_on)


@inline
def _or_one(weight: Weight, step: Record) -> Weight:
    """The weight of what follows a step: 1 at the end of an episode."""
    size = weight.size * step.continues + (1 - step.continues)
    return Weight(size, weight.scale * (step.after == GOES_ON))


@inline
def _record(learner: Learner, index: int, value: float, weight: Weight, episode: int) -> None:
    if learner.weighted:
        add(learner.values[index], value, weight, episode, learner.every_visit)
    else:
        _record_product(
            learner, index, rescaled(value * weight.size, weight.scale), weight, episode
        )


@inline
def _record_product(
    learner: Learner, index: int, product: float, weight: Weight, episode: int
) -> None:
    add_plain(learner.values[index], product, episode, learner.every_visit)
    add(learner.weights[index], 0.0, weight, episode, learner.every_visit)
