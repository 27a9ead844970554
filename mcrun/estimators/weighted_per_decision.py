"""Weighted per-decision importance sampling of a whole episode's value.

    estimate = Σ_t gamma^t · (Σ_i w_it r_it) / (Σ_i w_it)

where w_it is the product of episode i's ratios up to step t. An episode that has ended keeps its
last weight and pays 0. Dividing by the weights at each step needs the whole log at once, which is
why this estimator is `evaluate`'s alone. Weights are kept as logarithms.
"""

import math
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints
from mcrun.estimators.candidate import Candidate
from mcrun.estimators.estimate import Estimate, standard_error
from mcrun.estimators.importance_sampling import weighed
from mcrun.jit import inline, kernel

NEGLIGIBLE = 0.5  # of a standard error: a bias that costs a 95% interval under 3% of its coverage


class _Sums(NamedTuple):
    """Sums of weights, and of weights times rewards, in units of exp(`scale`)."""

    scale: Floats
    weight: Floats
    reward: Floats


def estimate(candidate: Candidate) -> Estimate:
    value, influence = weighted_sum(candidate, candidate.sample.column("reward").copy())
    return weighed(candidate, value, influence, candidate.discounted_weights)


@np.errstate(all="ignore")
def weighted_sum(candidate: Candidate, rewards: Floats) -> tuple[float, Floats]:
    """With each episode's influence. It is unknown if steps that have no weight could matter."""
    sample, ratios = candidate.sample, candidate.ratios
    offsets, gamma = sample.log.episodes.offsets, sample.gamma
    size = int(np.diff(offsets).max()) + 1
    playing, ending = (_Sums(np.full(size, -np.inf), *np.zeros((2, size))) for _ in range(2))
    _add_up(rewards, offsets, ratios, playing, ending)

    ended = np.logaddexp.accumulate(ending.scale + np.log(ending.weight))
    total = np.logaddexp(playing.scale + np.log(playing.weight), ended)
    weightless = total == -np.inf
    total[weightless] = 0
    mean, discount = playing.reward * np.exp(playing.scale - total), gamma ** np.arange(size)
    # An ended episode goes on pulling each later step's mean toward 0.
    pulls = (np.log(np.maximum(sign * discount * mean, 0)) - total for sign in (1, -1))
    down, up = (np.logaddexp.accumulate(pull[::-1])[::-1] for pull in pulls)
    influence = np.empty(sample.count)
    _influences(rewards, offsets, ratios, np.array([total, mean, discount, down, up]), influence)

    omitted = discount[:-1][weightless[:-1]].sum() * np.abs(rewards).max()
    unknown = weightless[0] or omitted > NEGLIGIBLE * np.nan_to_num(standard_error(influence))
    return math.nan if unknown else float((discount * mean).sum()), influence


@kernel
def _add_up(rewards: Floats, offsets: Ints, ratios: Floats, playing: _Sums, ending: _Sums) -> None:
    """Sum the weights by step, and by the length of their episode."""
    for episode in range(len(offsets) - 1):
        first, length, log_weight = offsets[episode], offsets[episode + 1] - offsets[episode], 0.0
        for t in range(length):
            log_weight += np.log(ratios[first + t])
            _add(playing, t, log_weight, rewards[first + t])
        _add(ending, length, log_weight, 0.0)


@inline
def _add(sums: _Sums, t: int, log_weight: float, reward: float) -> None:
    if log_weight > sums.scale[t]:
        factor = np.exp(sums.scale[t] - log_weight)
        sums.scale[t] = log_weight
        sums.weight[t] *= factor
        sums.reward[t] *= factor
    if log_weight > -np.inf:
        weight = np.exp(log_weight - sums.scale[t])
        sums.weight[t] += weight
        sums.reward[t] += weight * reward


@kernel
def _influences(
    rewards: Floats, offsets: Ints, ratios: Floats, by_step: Floats, influence: Floats
) -> None:
    total, mean, discount, down, up = by_step[0], by_step[1], by_step[2], by_step[3], by_step[4]
    for episode in range(len(influence)):
        length = offsets[episode + 1] - offsets[episode]
        log_weight = own = 0.0
        for t in range(length):
            step = offsets[episode] + t
            log_weight += np.log(ratios[step])
            own += discount[t] * np.exp(log_weight - total[t]) * (rewards[step] - mean[t])
        later = np.exp(log_weight + up[length]) - np.exp(log_weight + down[length])
        influence[episode] = own + later
