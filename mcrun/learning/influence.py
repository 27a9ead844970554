"""Weighted per-decision importance sampling of a whole episode's value.

    estimate = Σ_t gamma^t · (Σ_i w_it r_it) / (Σ_i w_it)

where w_it is the product of episode i's ratios up to step t. An episode that has ended keeps its
last weight and pays 0. Dividing by the weights at each step needs the whole log at once, which is
why this estimator is `evaluate`'s alone. Weights are kept as logarithms.
"""

import math
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Records
from mcrun.episodes.steps import Episodes
from mcrun.jit import inline, kernel


class PerDecision(NamedTuple):
    value: float
    omitted: float  # at most so much of the value lies in steps that have no weight at all
    influence: Floats  # each episode's share of the error: their squares sum to its variance
    largest_share: float  # of one episode in the sum of the discounting-aware weights


class _Sums(NamedTuple):
    """Sums of weights, and of weights times rewards, in units of exp(`scale`)."""

    scale: Floats
    weight: Floats
    reward: Floats


@np.errstate(all="ignore")
def weighted_per_decision(episodes: Episodes, target: Floats | None, gamma: float) -> PerDecision:
    """With no `target` all ratios are 1."""
    steps, offsets = episodes.steps, episodes.offsets
    size = int(np.diff(offsets).max()) + 1
    ratios = np.empty(0) if target is None else np.append(target, 1.0)
    playing, ending = (_Sums(np.full(size, -np.inf), *np.zeros((2, size))) for _ in range(2))
    overall = np.empty(episodes.count)
    _add_up(steps, offsets, ratios, gamma, playing, ending, overall)
    largest_share = float(1 / np.exp(overall - overall.max(), out=overall).sum())

    ended = np.logaddexp.accumulate(ending.scale + np.log(ending.weight))
    total = np.logaddexp(playing.scale + np.log(playing.weight), ended)
    weightless = total == -np.inf
    total[weightless] = 0
    mean, discount = playing.reward * np.exp(playing.scale - total), gamma ** np.arange(size)
    # An ended episode goes on pulling each later step's mean toward 0.
    pulls = (np.log(np.maximum(sign * discount * mean, 0)) - total for sign in (1, -1))
    down, up = (np.logaddexp.accumulate(pull[::-1])[::-1] for pull in pulls)
    influence = overall
    _influences(steps, offsets, ratios, np.array([total, mean, discount, down, up]), influence)

    lost = discount[:-1][weightless[:-1]].sum()
    omitted = float(lost and lost * np.abs(steps["reward"]).max())
    value = math.nan if weightless[0] else float((discount * mean).sum())
    return PerDecision(value, omitted, influence, largest_share)


@kernel
def _add_up(
    steps: Records,
    offsets: Ints,
    target: Floats,
    gamma: float,
    playing: _Sums,
    ending: _Sums,
    overall: Floats,
) -> None:
    """Sum the weights by step and by length, and average each episode's by the discount."""
    log_gamma, log_stop = np.log(gamma), np.log(1 - gamma)
    for episode in range(len(overall)):
        length = offsets[episode + 1] - offsets[episode]
        log_weight, stopped, reached = 0.0, -np.inf, 0.0
        for t in range(length):
            if t and gamma < 1:
                stopped = np.logaddexp(stopped, reached + log_stop)
            step = steps[offsets[episode] + t]
            log_weight += np.log(target[step.pair] / step.probability) if len(target) else 0.0
            reached = log_weight + t * log_gamma if t else log_weight
            _add(playing, t, log_weight, step.reward)
        _add(ending, length, log_weight, 0.0)
        overall[episode] = np.logaddexp(stopped, reached) if gamma < 1 else reached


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
    steps: Records, offsets: Ints, target: Floats, by_step: Floats, influence: Floats
) -> None:
    total, mean, discount, down, up = by_step[0], by_step[1], by_step[2], by_step[3], by_step[4]
    for episode in range(len(influence)):
        length = offsets[episode + 1] - offsets[episode]
        log_weight = own = 0.0
        for t in range(length):
            step = steps[offsets[episode] + t]
            log_weight += np.log(target[step.pair] / step.probability) if len(target) else 0.0
            own += discount[t] * np.exp(log_weight - total[t]) * (step.reward - mean[t])
        later = np.exp(log_weight + up[length]) - np.exp(log_weight + down[length])
        influence[episode] = own + later
