"""These estimators value a candidate by importance sampling of a log's episodes.

They are those of Sutton and Barto's Sections 5.5 and 5.9, applied to the value of a whole episode,
and the weighted per-decision and doubly robust estimators. Each gives its value with every unit's
*influence*, or share of the error, so that two estimates from one log can be compared closely.
"""

import math
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Records
from mcrun.jit import inline, kernel
from mcrun.logs.candidate import (
    Candidate,
    LogEstimate,
    Weights,
    effective_size,
    shifts,
    standard_error,
)
from mcrun.logs.fitted_model import Fit, all_but
from mcrun.logs.log import FOLDS, Sample
from mcrun.mdp.solver import TooCostly

NEGLIGIBLE = 0.5  # of a standard error: a bias that costs a 95% interval under 3% of its coverage


def logged(sample: Sample) -> LogEstimate:
    """Returns the logging policy's value, which needs no weights: it is the mean return."""
    value = float(sample.returns.mean())
    ess = effective_size(sample.by_unit(np.ones(sample.count)))
    influence = sample.by_unit((sample.returns - value) / sample.count)
    return LogEstimate(value, influence, ess, *shifts(value, sample.extremes, ess)).checked()


@np.errstate(all="ignore")
def ordinary(candidate: Candidate) -> LogEstimate:
    """Returns the mean of the weighted returns: Σ_i w_i G_i / n."""
    sample = candidate.sample
    weights = candidate.whole_weights
    if sample.log.episodes.discounted_away:
        return LogEstimate(ess=weights.ess, doubt="never_ends")
    return _mean(candidate, weights.scaled * sample.returns * np.exp(weights.log_scale), weights)


@np.errstate(all="ignore")
def weighted(candidate: Candidate) -> LogEstimate:
    """Returns the weighted mean of the returns: Σ_i w_i G_i / Σ_i w_i."""
    sample = candidate.sample
    weights = candidate.whole_weights
    if sample.log.episodes.discounted_away:
        return LogEstimate(ess=weights.ess, doubt="never_ends")
    shares = weights.scaled / weights.scaled.sum()
    value = float((shares * sample.returns).sum())
    return weighed(candidate, value, shares * (sample.returns - value), weights)


def per_decision(candidate: Candidate) -> LogEstimate:
    """Returns the mean return, where each reward is weighted by the ratios up to its own step."""
    sample = candidate.sample
    episodes = sample.log.episodes
    returns = np.empty(sample.count)
    _per_decision(episodes.steps, episodes.offsets, candidate.ratios, sample.gamma, returns)
    return _mean(candidate, returns, candidate.discounted_weights)


def weighed(candidate: Candidate, value: float, influence: Floats, weights: Weights) -> LogEstimate:
    """Returns an estimate that rests on these weights, and so shares their doubts."""
    sample = candidate.sample
    down, up = shifts(value, sample.extremes, weights.ess, candidate.unsupported)
    estimate = LogEstimate(value, sample.by_unit(influence), weights.ess, down, up)
    return estimate.doubted(weights.doubt, weights.shortfall).checked()


@np.errstate(all="ignore")
def _mean(candidate: Candidate, weighted_returns: Floats, weights: Weights) -> LogEstimate:
    if not math.isfinite(value := float(weighted_returns.mean())):
        return LogEstimate(ess=weights.ess, doubt="overflow")
    return weighed(candidate, value, (weighted_returns - value) / candidate.sample.count, weights)


@kernel
def _per_decision(
    steps: Records, offsets: Ints, ratios: Floats, gamma: float, returns: Floats
) -> None:
    for episode in range(len(returns)):
        G = 0.0
        for t in range(offsets[episode + 1] - 1, offsets[episode] - 1, -1):
            G = ratios[t] * (steps[t].reward + gamma * G)
        returns[episode] = G


class _Sums(NamedTuple):
    """Sums of weights, and of weights times rewards, in units of exp(`scale`)."""

    scale: Floats
    weight: Floats
    reward: Floats


def weighted_per_decision(candidate: Candidate) -> LogEstimate:
    """Returns the discounted sum of each step's weighted mean reward.

        estimate = Σ_t gamma^t · (Σ_i w_it r_it) / (Σ_i w_it)

    Here w_it is the product of episode i's ratios up to step t. An episode that has ended keeps its
    last weight and pays 0. Dividing by the weights at each step needs the whole log at once, which
    is why no method of `predict` does it.
    """
    value, influence = weighted_sum(candidate, candidate.sample.column("reward").copy())
    return weighed(candidate, value, influence, candidate.discounted_weights)


@np.errstate(all="ignore")
def weighted_sum(candidate: Candidate, rewards: Floats) -> tuple[float, Floats]:
    """Returns the weighted per-decision sum of some `rewards`, and each episode's influence.

    The sum is NaN if steps that have no weight could matter. The weights are kept as logarithms,
    since a long product of ratios may not fit in a float.
    """
    sample = candidate.sample
    ratios = candidate.ratios
    offsets = sample.log.episodes.offsets
    size = int(np.diff(offsets).max()) + 1
    playing, ending = (_Sums(np.full(size, -np.inf), *np.zeros((2, size))) for _ in range(2))
    _add_up(rewards, offsets, ratios, playing, ending)

    ended = np.logaddexp.accumulate(ending.scale + np.log(ending.weight))
    total = np.logaddexp(playing.scale + np.log(playing.weight), ended)
    weightless = total == -np.inf
    total[weightless] = 0
    mean = playing.reward * np.exp(playing.scale - total)
    discount = sample.gamma ** np.arange(size)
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
    """Sums the weights by step into `playing`, and by their episode's length into `ending`."""
    for episode in range(len(offsets) - 1):
        first = offsets[episode]
        length = offsets[episode + 1] - first
        log_weight = 0.0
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
    """Fills in each episode's influence: that of its own steps, and its pull on later ones."""
    total = by_step[0]
    mean = by_step[1]
    discount = by_step[2]
    down = by_step[3]
    up = by_step[4]
    for episode in range(len(influence)):
        length = offsets[episode + 1] - offsets[episode]
        log_weight = own = 0.0
        for t in range(length):
            step = offsets[episode] + t
            log_weight += np.log(ratios[step])
            own += discount[t] * np.exp(log_weight - total[t]) * (rewards[step] - mean[t])
        later = np.exp(log_weight + up[length]) - np.exp(log_weight + down[length])
        influence[episode] = own + later


def doubly_robust(candidate: Candidate) -> LogEstimate | None:
    """Returns a fitted model's value, corrected by importance sampling of the model's errors.

    This is the weighted doubly robust estimator (Thomas and Brunskill, 2016), in which a wrong
    model only costs precision. Each fold's episodes get a model fitted to the other folds, since a
    model fits its own too well. A candidate that is only a column gets None.
    """
    if not candidate.tables:
        return None
    sample = candidate.sample
    space = sample.log.space
    Q = np.zeros((FOLDS, space.pairs + 1))
    V = np.zeros((FOLDS, space.states + 1))
    for fold in range(FOLDS):
        policy = candidate.tables[fold % len(candidate.tables)]
        try:
            Q[fold, :-1] = np.nan_to_num(Fit(sample, all_but(fold)).solve(policy).action_values)
        except TooCostly:
            return LogEstimate(doubt="no_value")
        V[fold, :-1] = space.per_state(policy * Q[fold, :-1])

    folds = sample.step_folds
    first = sample.log.episodes.offsets[:-1]
    # Each step's error is r + gamma V(s') - Q(s, a). It is built in place, since a log may be long.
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
