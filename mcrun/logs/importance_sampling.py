"""Weighted doubly robust (Thomas and Brunskill, 2016): a fitted model's value, corrected by
importance sampling of its errors. So a wrong model costs precision, and never makes it wrong.

Each fold's episodes get a model fitted to the other folds, since a model fits its own too well.
"""

import math
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Records
from mcrun.jit import inline, kernel
from mcrun.logs.candidate import (
    Candidate,
    Estimate,
    Weights,
    effective_size,
    shifts,
    standard_error,
)
from mcrun.logs.fitted_model import Fit, all_but
from mcrun.logs.log import FOLDS, Sample
from mcrun.mdp.solver import TooCostly


def logged(sample: Sample) -> Estimate:
    """The logging policy needs no weights: its value is the mean return."""
    value = float(sample.returns.mean())
    ess = effective_size(sample.by_unit(np.ones(sample.count)))
    influence = sample.by_unit((sample.returns - value) / sample.count)
    return Estimate(value, influence, ess, *shifts(value, sample.extremes, ess)).checked()


@np.errstate(all="ignore")
def ordinary(candidate: Candidate) -> Estimate:
    sample, weights = candidate.sample, candidate.whole_weights
    if sample.log.episodes.discounted_away:
        return Estimate(ess=weights.ess, doubt="never_ends")
    return _mean(candidate, weights.scaled * sample.returns * np.exp(weights.log_scale), weights)


@np.errstate(all="ignore")
def weighted(candidate: Candidate) -> Estimate:
    sample, weights = candidate.sample, candidate.whole_weights
    if sample.log.episodes.discounted_away:
        return Estimate(ess=weights.ess, doubt="never_ends")
    shares = weights.scaled / weights.scaled.sum()
    value = float((shares * sample.returns).sum())
    return weighed(candidate, value, shares * (sample.returns - value), weights)


def per_decision(candidate: Candidate) -> Estimate:
    sample, episodes = candidate.sample, candidate.sample.log.episodes
    returns = np.empty(sample.count)
    _per_decision(episodes.steps, episodes.offsets, candidate.ratios, sample.gamma, returns)
    return _mean(candidate, returns, candidate.discounted_weights)


def weighed(candidate: Candidate, value: float, influence: Floats, weights: Weights) -> Estimate:
    """An estimate that rests on these weights, and so shares their doubts."""
    sample = candidate.sample
    down, up = shifts(value, sample.extremes, weights.ess, candidate.unsupported)
    estimate = Estimate(value, sample.by_unit(influence), weights.ess, down, up)
    return estimate.doubted(weights.doubt, weights.shortfall).checked()


@np.errstate(all="ignore")
def _mean(candidate: Candidate, weighted_returns: Floats, weights: Weights) -> Estimate:
    if not math.isfinite(value := float(weighted_returns.mean())):
        return Estimate(ess=weights.ess, doubt="overflow")
    return weighed(candidate, value, (weighted_returns - value) / candidate.sample.count, weights)


@kernel
def _per_decision(
    steps: Records, offsets: Ints, ratios: Floats, gamma: float, returns: Floats
) -> None:
    for episode in range(len(returns)):
        P = 0.0
        for t in range(offsets[episode + 1] - 1, offsets[episode] - 1, -1):
            P = ratios[t] * (steps[t].reward + gamma * P)
        returns[episode] = P


NEGLIGIBLE = 0.5  # of a standard error: a bias that costs a 95% interval under 3% of its coverage


class _Sums(NamedTuple):
    """Sums of weights, and of weights times rewards, in units of exp(`scale`)."""

    scale: Floats
    weight: Floats
    reward: Floats


def weighted_per_decision(candidate: Candidate) -> Estimate:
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


def doubly_robust(candidate: Candidate) -> Estimate | None:
    if not candidate.tables:
        return None
    sample, space = candidate.sample, candidate.sample.log.space
    Q, V = np.zeros((FOLDS, space.pairs + 1)), np.zeros((FOLDS, space.states + 1))
    for fold in range(FOLDS):
        policy = candidate.tables[fold % len(candidate.tables)]
        try:
            Q[fold, :-1] = np.nan_to_num(Fit(sample, all_but(fold)).solve(policy).action_values)
        except TooCostly:
            return Estimate(doubt="no_value")
        V[fold, :-1] = space.per_state(policy * Q[fold, :-1])

    folds, first = sample.step_folds, sample.log.episodes.offsets[:-1]
    errors = V[folds, sample.column("state")]
    predicted = errors[first]
    errors[:-1] = sample.gamma * errors[1:]  # the next state's value, within an episode
    errors[first - 1] = 0
    errors += sample.column("reward")
    errors -= Q[folds, sample.column("pair")]
    correction, influence = weighted_sum(candidate, errors)
    influence += (predicted - predicted.mean()) / sample.count
    return weighed(
        candidate, predicted.mean() + correction, influence, candidate.discounted_weights
    )
