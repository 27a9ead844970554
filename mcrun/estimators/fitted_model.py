"""The candidate's exact value in the model that the log's counts give.

Its error doesn't grow with the product of the ratios, so it can judge a policy that no logged
episode follows to its end. But it is wrong if the state hides something, or the counts are small.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Records, totals
from mcrun.episodes.steps import ENDED
from mcrun.estimators.candidate import Candidate
from mcrun.estimators.estimate import Estimate, effective_size, shifts
from mcrun.estimators.fit import Fit, all_but
from mcrun.jit import inline, kernel
from mcrun.mdp.linear import TooCostly

FEW = 10  # steps of a pair
MOST_THIN = 0.02  # of the candidate's visits may fall on pairs with few steps
CLEARLY = 2.7  # standard errors. One of the three checks then fails in 2% of sound logs
ROUNDING = 1e-11


class _Solved(NamedTuple):
    """Each array has one more entry, for an ending or an episode with no decision."""

    V: Floats
    Q: Floats
    leverage: Floats  # how far a step's surprise moves the estimate
    ending: Floats  # each pair's chance of that
    gamma: float


def estimate(candidate: Candidate) -> Estimate | None:
    sample, tables = candidate.sample, candidate.tables
    if not tables:
        return None
    # A learned policy is valued in the model of the one fold that it wasn't learned from.
    fits = (
        [Fit(sample, ~all_but(fold)) for fold in range(len(tables))]
        if len(tables) > 1
        else [Fit(sample)]
    )
    sums = np.zeros((5, sample.count))
    try:
        parts = [_add(candidate, *both, sums) for both in zip(fits, tables, strict=True)]
        value, down, up, thin = np.sum(parts, axis=0).tolist()
    except TooCostly:
        return Estimate(doubt="no_value")
    if math.isnan(value):
        return Estimate(doubt="thin_data" if thin else "no_value")
    influence, weights, *checks = map(sample.by_unit, sums)
    ess = effective_size(weights)
    least = shifts(value, sample.extremes, ess, candidate.unsupported)
    found = Estimate(value, influence.copy(), ess, max(down, least[0]), max(up, least[1]))
    if sample.log.episodes.cut:
        return replace(found, doubt="cut_episodes")
    if any(check.sum() ** 2 > CLEARLY**2 * (check**2).sum() for check in checks):
        return replace(found, doubt="hidden_state")
    if thin > MOST_THIN:
        return found.doubted("thin_data")
    # The checks are far noisier than the value, so a bias that decides a verdict would pass them.
    # But the first one estimates that bias.
    bias = checks[0]
    return replace(
        found, value=value + bias.sum(), influence=influence + bias - bias.mean()
    ).checked()


@np.errstate(all="ignore")
def _add(candidate: Candidate, fit: Fit, policy: Floats, sums: Floats) -> Floats:
    """Add to the episodes' `sums`. Returns the fit's part of the value, shifts and thin share."""
    sample, space, model = fit.sample, fit.space, fit.solver.model
    solution, share = fit.solve(policy), fit.episodes.mean()
    value = model.start.value(solution.values)
    if not share or math.isnan(value):  # a few steps of an action may all have come back
        looping = (policy > 0) & np.isnan(solution.values)[space.pair_state]
        return np.array([np.nan, np.nan, np.nan, (fit.counts[looping] < FEW).any()])
    visits = fit.solver.visits(solution.policy, fit.budget)[space.pair_state]
    leverage = np.where(fit.weights > 0, share * visits * solution.policy / fit.weights, 0)
    ending = model.per_pair(model.probability * (model.next_state < 0))
    arrays = (
        np.nan_to_num(solution.values),
        np.nan_to_num(solution.action_values),
        leverage,
        ending,
    )
    V, Q, leverage, ending = (np.append(array, 0.0) for array in arrays)

    episodes = sample.log.episodes
    balance = np.empty(0) if sample.balance is None else sample.balance
    numbers, solved = np.flatnonzero(fit.episodes), _Solved(V, Q, leverage, ending, sample.gamma)
    histories = np.zeros((space.pairs + 1, 2))
    arguments = episodes.steps, episodes.offsets, numbers, candidate.ratios, balance
    _sum_histories(*arguments, histories)
    histories[:-1] /= np.maximum(fit.weights, 1e-300)[:, None]
    lowest, highest = _sum_surprises(*arguments, histories, solved, sums)
    sums[0, numbers] -= value / sample.count
    sums[1, numbers] += 1 / sample.count  # for its start

    # One more step where it counts most, and each untried action, may surprise as much as any did.
    wanted = visits * policy
    doubt = (leverage[:-1] * fit.weights / np.maximum(fit.counts, 1)).max()
    doubt += share * wanted[fit.weights == 0].sum()
    thin = totals((fit.counts < FEW).astype(np.int64), wanted, 2)
    return np.array(
        [share * value, -lowest * doubt, highest * doubt, share * thin[1] / max(thin.sum(), 1e-300)]
    )


@inline
def _weight(step: Records, balance: Floats, index: int, states: int) -> float:
    """0 for a step that the fit leaves out, since the log doesn't say where it led."""
    known = step.after == ENDED or step.next_state < states
    return float(known * (balance[index] if len(balance) else 1.0))


@kernel
def _sum_histories(
    steps: Records, offsets: Ints, numbers: Ints, ratios: Floats, balance: Floats, histories: Floats
) -> None:
    """A step's history is its time, and how far the earlier actions leaned toward the candidate."""
    for episode in numbers:
        lean = 0.0
        for index in range(offsets[episode], offsets[episode + 1]):
            step, weight = steps[index], balance[index] if len(balance) else 1.0
            histories[step.pair, 0] += weight * lean
            histories[step.pair, 1] += weight * (index - offsets[episode])
            lean += ratios[index] - 1


@kernel
def _sum_surprises(
    steps: Records,
    offsets: Ints,
    numbers: Ints,
    ratios: Floats,
    balance: Floats,
    usual: Floats,
    solved: _Solved,
    sums: Floats,
) -> tuple[float, float]:
    """Fill each episode's influence, weight and three checks. Returns the extreme surprises.

    If the state hides nothing, a history says nothing of what comes next. So each check sums
    an unusual history times a surprise, and has a mean of 0.
    """
    lowest, highest, states = 0.0, 0.0, len(solved.V) - 1
    for episode in numbers:
        lean, first = 0.0, steps[offsets[episode]]
        opening = first.reward if first.state == states else solved.V[first.state]
        sums[0, episode] = opening / sums.shape[1]
        for index in range(offsets[episode], offsets[episode + 1]):
            step, time = steps[index], index - offsets[episode]
            weight = solved.leverage[step.pair] * _weight(step, balance, index, states)
            outcome = step.reward + solved.gamma * solved.V[step.next_state]
            surprise = outcome - solved.Q[step.pair]
            surprise *= abs(surprise) > ROUNDING * (abs(outcome) + abs(step.reward))
            odd_lean, odd_time = lean - usual[step.pair, 0], time - usual[step.pair, 1]
            odd_lean = odd_lean * (abs(odd_lean) > 1e-6)
            odd_time = odd_time * (abs(odd_time) > 1e-6)
            sums[0, episode] += weight * surprise
            sums[1, episode] += weight
            sums[2, episode] += weight * odd_lean * surprise
            sums[3, episode] += weight * odd_time * surprise
            sums[4, episode] += (
                weight * odd_time * round((step.after == ENDED) - solved.ending[step.pair], 9)
            )
            if step.state < states and _weight(step, balance, index, states):
                gain = outcome - solved.V[step.state]
                lowest, highest = min(lowest, gain), max(highest, gain)
            lean += ratios[index] - 1
    return lowest, highest
