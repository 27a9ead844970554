"""Weighted per-decision importance sampling of a whole episode's value.

    estimate = Σ_t gamma^t · (Σ_i w_it r_it) / (Σ_i w_it)

where w_it is the product of episode i's ratios up to step t. An episode that has ended keeps its
last weight and pays 0. Dividing by the weights at each step needs the whole log at once, which is
why this estimator is `evaluate`'s alone. Weights are kept as logarithms.
"""

import math
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Floats, Records
from mcrun.episodes.steps import GOES_ON, Episodes
from mcrun.jit import kernel


class PerDecision(NamedTuple):
    value: float  # NaN if a step that matters has no weight at all
    influence: Floats  # each episode's share of the error: their squares sum to its variance
    largest_share: float  # of one episode in the sum of the discounting-aware weights


def weighted_per_decision(
    episodes: Episodes, target: Floats | None, gamma: float, matters: float
) -> PerDecision:
    """With no `target` all ratios are 1. After `matters` steps the discount leaves nothing."""
    steps, last = episodes.steps, episodes.offsets[1:] - 1
    log_weight, time = np.empty(len(steps)), np.empty(len(steps), np.uint32)
    overall = np.empty(episodes.count)
    ratios = np.empty(0) if target is None else np.append(target, 1.0)
    _accumulate(steps, ratios, gamma, log_weight, time, overall)
    final, lengths, longest = log_weight[last], time[last] + 1, int(time.max()) + 1

    with np.errstate(all="ignore"):
        ended = np.logaddexp.accumulate(_log_sums(lengths, final, longest + 1))
        total = np.logaddexp(_log_sums(time, log_weight, longest), ended[:-1])
        weightless = total == -np.inf
        total[weightless] = 0
        share = np.exp(np.subtract(log_weight, total[time], out=log_weight), out=log_weight)
        discount = gamma ** np.arange(longest)
        mean = np.bincount(time, share * steps["reward"], longest)
        share *= discount[time]
        share *= steps["reward"] - mean[time]
        influence = np.add.reduceat(share, episodes.offsets[:-1])
        # An ended episode goes on pulling each later step's mean toward 0.
        for sign in (1, -1):
            pull = np.append(np.log(np.maximum(sign * discount * mean, 0)) - total, -np.inf)
            influence -= sign * np.exp(final + np.logaddexp.accumulate(pull[::-1])[::-1][lengths])
        largest_share = float(1 / np.exp(overall - overall.max()).sum())
    unknown = (weightless & (np.arange(longest) < max(matters, 1))).any()
    value = math.nan if unknown else float((discount * mean).sum())
    return PerDecision(value, influence, largest_share)


def _log_sums(groups: Records, logs: Floats, count: int) -> Floats:
    """The logarithm of each group's sum."""
    largest = np.full(count, -np.inf)
    np.maximum.at(largest, groups, logs)
    largest[largest == -np.inf] = 0
    sums: Floats = np.log(np.bincount(groups, np.exp(logs - largest[groups]), count)) + largest
    return sums


@kernel
def _accumulate(
    steps: Records, target: Floats, gamma: float, log_weight: Floats, time: Records, overall: Floats
) -> None:
    """Each step's weight and time, and each episode's weights averaged by the discount."""
    episode, t, running, stopped = 0, 0, 0.0, -np.inf
    for index in range(len(steps)):
        step = steps[index]
        if len(target):
            running += np.log(target[step.pair] / step.probability)
        log_weight[index], time[index] = running, t
        reached = running + t * np.log(gamma) if t else running
        if step.after == GOES_ON:
            stopped, t = np.logaddexp(stopped, reached + np.log(1 - gamma)), t + 1
        else:
            overall[episode] = np.logaddexp(stopped, reached)
            episode, t, running, stopped = episode + 1, 0, 0.0, -np.inf
