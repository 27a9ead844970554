"""The candidate's exact value in the model that the log's counts give.

Its error doesn't grow with the product of the ratios, so it can judge a policy that no logged
episode follows to its end. But it is wrong if the state hides something, or the counts are small.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Ints, Records, totals
from mcrun.episodes.steps import ENDED
from mcrun.jit import inline, kernel
from mcrun.logs.candidate import Candidate, Estimate, effective_size, shifts
from mcrun.logs.log import FOLDS, Sample
from mcrun.mdp.model import END, Start, from_rows
from mcrun.mdp.solver import Solution, Solver, TooCostly
from mcrun.statistics.grading import budget_for

ALL_FOLDS = np.ones(FOLDS, np.bool_)


def all_but(fold: int) -> Bools:
    return np.asarray(np.arange(FOLDS) != fold)


class Fit:
    """Fitted to the episodes of some folds."""

    def __init__(self, sample: Sample, folds: Bools = ALL_FOLDS) -> None:
        self.sample, self.folds = sample, folds
        space = self.space = sample.log.space
        self.budget, outcomes = budget_for(sample.count), sample.outcomes
        used = slice(None) if folds.all() else np.flatnonzero(folds[sample.step_folds])
        number = outcomes.number[used]
        reward = sample.column("reward")[used]
        size = len(outcomes.pair)
        balance = None if sample.balance is None else sample.balance[used]
        weight = np.bincount(number, balance, size).astype(float)
        kept = (weight > 0) & (outcomes.pair < space.pairs) & (outcomes.next_state <= space.states)
        self._pair = outcomes.pair[kept]
        self._next = outcomes.next_state[kept]
        self._weight = weight[kept]

        def mean(by_step: Floats) -> Floats:
            sums = totals(number, by_step if balance is None else balance * by_step, size)
            return np.asarray(sums[kept] / self._weight)

        self._reward = mean(reward)
        by_outcome = np.zeros(size)
        by_outcome[kept] = self._reward
        self._reward_variance = mean((reward - by_outcome[number]) ** 2)
        self.weights = self._per_pair(np.ones(len(self._pair)))
        squares = self.weights if balance is None else self._per_pair(mean(balance))
        # How many evenly weighted steps each pair's are worth.
        self.counts = self.weights**2 / np.maximum(squares, 1e-300)
        taken = totals(
            outcomes.pair, 1.0 * np.bincount(number, None, size) * kept, space.pairs + 1
        )[:-1]
        visits = space.per_state(taken)[space.pair_state]
        self.frequencies = np.where(visits > 0, taken / np.maximum(visits, 1), space.uniform())

    def _per_pair(self, by_outcome: Floats) -> Floats:
        return totals(self._pair, self._weight * by_outcome, self.space.pairs)

    @cached_property
    def episodes(self) -> Bools:
        return np.asarray(self.folds[self.sample.folds])

    @cached_property
    def solver(self) -> Solver:
        """In a state that was never left, any action ends the episode with a typical return."""
        sample, space, unseen = self.sample, self.space, np.flatnonzero(self.weights == 0)
        returns = sample.returns[self.episodes]
        first = sample.log.episodes.offsets[:-1][self.episodes]
        state = sample.column("state")[first]
        share = np.bincount(state, minlength=space.states + 1) / max(len(state), 1)
        settled = ((share[-1], returns[state == space.states].mean()),) if share[-1] else ()
        model = from_rows(
            space,
            np.append(self._pair, unseen),
            np.append(self._weight, np.ones(len(unseen))),
            np.append(
                np.where(self._next == space.states, END, self._next), np.full(len(unseen), END)
            ),
            np.append(self._reward, np.full(len(unseen), returns.mean() if len(returns) else 0.0)),
            Start(share[:-1], settled),
        )
        return Solver(model, sample.gamma)

    def solve(self, policy: Floats) -> Solution:
        """An action that was never taken counts as doing what the logger did."""
        space, unseen = self.space, self.weights == 0
        rest = np.maximum(1 - space.per_state(policy * ~unseen), 0)[space.pair_state]
        played = policy * ~unseen + np.where(rest > 1e-12, rest, 0) * self.frequencies
        solution = self.solver.evaluate(played, self.budget)
        usual = space.per_state(
            np.where(self.frequencies > 0, self.frequencies * solution.action_values, 0)
        )
        return Solution(
            solution.values,
            np.where(unseen, usual[space.pair_state], solution.action_values),
            played,
        )

    def standard_errors(self, solution: Solution) -> Floats:
        """Of each action's value, if the next states' were known.

        An action's few steps may have missed what is rare, so none counts as steadier than its
        state's are on average.
        """
        space, following = self.space, np.append(solution.values, 0.0)[self._next]
        surprise = self._reward + self.sample.gamma * following - solution.action_values[self._pair]
        squares = self._per_pair(surprise**2 + self._reward_variance)
        pooled = space.per_state(squares) / np.maximum(space.per_state(self.weights), 1e-300)
        variance = np.maximum(squares / np.maximum(self.weights, 1e-300), pooled[space.pair_state])
        return np.asarray(np.sqrt(variance / np.maximum(self.counts, 1)))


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
    known = step.status == ENDED or step.next_state < states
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
                weight * odd_time * round((step.status == ENDED) - solved.ending[step.pair], 9)
            )
            if step.state < states and _weight(step, balance, index, states):
                gain = outcome - solved.V[step.state]
                lowest, highest = min(lowest, gain), max(highest, gain)
            lean += ratios[index] - 1
    return lowest, highest
