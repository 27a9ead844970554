"""Sections 5.5 and 5.9, for the value of a whole episode."""

import math

import numpy as np

from mcrun.arrays import Floats, Ints, Records
from mcrun.estimators.candidate import Candidate, Weights
from mcrun.estimators.estimate import Estimate, effective_size, shifts
from mcrun.estimators.sample import Sample
from mcrun.jit import kernel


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
