"""This module fits a model to a log's counts, and values a candidate exactly in that model.

That is the certainty equivalence of Sutton and Barto's Section 6.3. Its error doesn't grow with the
product of the ratios, so it can judge a policy that no logged episode follows to its end. But it is
wrong if the state hides something. No log can rule that out, so the user must declare it.

A step's *surprise* is its reward plus the discounted value of its next state, less its pair's
value.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Ints, Records, totals
from mcrun.episodes.steps import ENDED
from mcrun.jit import inline, kernel
from mcrun.logs.candidate import Candidate, LogEstimate, effective_size, shifts
from mcrun.logs.log import FOLDS, Sample
from mcrun.mdp.model import END, Start, from_rows
from mcrun.mdp.solver import Solution, Solver, TooCostly
from mcrun.statistics.grading import budget_for

FEW = 10  # a pair with fewer steps than this is thin
MOST_THIN = 0.02  # this share of the candidate's visits may fall on thin pairs
CLEARLY = 4  # standard errors. The check then fails in one of 5,000 sound logs
ROUNDING = 1e-11  # a surprise below this share of its terms is only rounding

ALL_FOLDS = np.ones(FOLDS, np.bool_)


def all_but(fold: int) -> Bools:
    """Returns a mask of all folds but one."""
    return np.asarray(np.arange(FOLDS) != fold)


class Fit:
    """The model that the episodes of some folds give."""

    def __init__(self, sample: Sample, folds: Bools = ALL_FOLDS) -> None:
        self.sample = sample
        self.folds = folds
        self.budget = budget_for(sample.count)
        space = self.space = sample.log.space
        outcomes = sample.outcomes
        used = slice(None) if folds.all() else np.flatnonzero(folds[sample.step_folds])
        number = outcomes.number[used]
        reward = sample.column("reward")[used]
        size = len(outcomes.pair)
        balance = None if sample.balance is None else sample.balance[used]
        weight = np.bincount(number, balance, size).astype(float)
        # An outcome is kept if these folds show it, it follows a decision, and its end is known.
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
        kept_steps = 1.0 * np.bincount(number, minlength=size) * kept
        taken = totals(outcomes.pair, kept_steps, space.pairs + 1)[:-1]
        visits = space.per_state(taken)[space.pair_state]
        self.frequencies = np.where(visits > 0, taken / np.maximum(visits, 1), space.uniform())

    def _per_pair(self, by_outcome: Floats) -> Floats:
        return totals(self._pair, self._weight * by_outcome, self.space.pairs)

    @cached_property
    def episodes(self) -> Bools:
        """Whether each of the log's episodes lies in its folds."""
        return np.asarray(self.folds[self.sample.folds])

    @cached_property
    def solver(self) -> Solver:
        """The fitted model's solver. A pair with no steps ends the episode with the mean return."""
        sample = self.sample
        space = self.space
        unseen = np.flatnonzero(self.weights == 0)
        returns = sample.returns[self.episodes]
        first = sample.log.episodes.offsets[:-1][self.episodes]
        state = sample.column("state")[first]
        share = np.bincount(state, minlength=space.states + 1) / max(len(state), 1)
        settled = ((share[-1], returns[state == space.states].mean()),) if share[-1] else ()
        next_state = np.where(self._next == space.states, END, self._next)
        mean_return = returns.mean() if len(returns) else 0.0
        model = from_rows(
            space,
            pair=np.append(self._pair, unseen),
            probability=np.append(self._weight, np.ones(len(unseen))),
            next_state=np.append(next_state, np.full(len(unseen), END)),
            reward=np.append(self._reward, np.full(len(unseen), mean_return)),
            start=Start(share[:-1], settled),
        )
        return Solver(model, sample.gamma)

    def solve(self, policy: Floats) -> Solution:
        """Returns a policy's values. An action never taken counts as doing what the logger did."""
        space = self.space
        unseen = self.weights == 0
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
        """Returns the standard error of each action's value, if the next states' were known.

        An action's few steps may have missed what is rare, so none counts as steadier than its
        state's are on average.
        """
        space = self.space
        following = np.append(solution.values, 0.0)[self._next]
        surprise = self._reward + self.sample.gamma * following - solution.action_values[self._pair]
        squares = self._per_pair(surprise**2 + self._reward_variance)
        pooled = space.per_state(squares) / np.maximum(space.per_state(self.weights), 1e-300)
        variance = np.maximum(squares / np.maximum(self.weights, 1e-300), pooled[space.pair_state])
        return np.asarray(np.sqrt(variance / np.maximum(self.counts, 1)))


class _Solved(NamedTuple):
    """A policy's solution in a fit, in a form that kernels can take.

    Each array has one more entry, for an ending or an episode with no decision.
    """

    V: Floats
    Q: Floats
    leverage: Floats  # how far a step's surprise moves the estimate
    ending: Floats  # each pair's chance of ending the episode
    gamma: float


def estimate(candidate: Candidate) -> LogEstimate | None:
    """Returns the candidate's value in the fitted model, or None if it is only a column."""
    sample = candidate.sample
    tables = candidate.tables
    if not tables:
        return None
    if len(tables) > 1:
        # A learned policy is valued in the model of the one fold that it wasn't learned from.
        fits = [Fit(sample, ~all_but(fold)) for fold in range(len(tables))]
    else:
        fits = [Fit(sample)]
    sums = np.zeros((5, sample.count))  # each episode's influence, weight and three checks
    try:
        parts = [_add(candidate, fit, table, sums) for fit, table in zip(fits, tables, strict=True)]
        value, down, up, thin = np.sum(parts, axis=0).tolist()
    except TooCostly:
        return LogEstimate(doubt="no_value")
    if math.isnan(value):
        return LogEstimate(doubt="thin_data" if thin else "no_value")
    influence, weights, *checks = map(sample.by_unit, sums)
    ess = effective_size(weights)
    least = shifts(value, sample.extremes, ess, candidate.unsupported)
    found = LogEstimate(value, influence.copy(), ess, max(down, least[0]), max(up, least[1]))
    if sample.log.episodes.cut:
        return replace(found, doubt="cut_episodes")
    if any(check.sum() ** 2 > CLEARLY**2 * (check**2).sum() for check in checks):
        return replace(found, doubt="hidden_state")
    if thin > MOST_THIN:
        return found.doubted("thin_data")
    # This doubt comes last, since a declaration would mend no other.
    return found.checked().doubted("" if sample.is_markov else "undeclared")


@np.errstate(all="ignore")
def _add(candidate: Candidate, fit: Fit, policy: Floats, sums: Floats) -> Floats:
    """Adds to the episodes' `sums`. Returns the fit's part of the value, shifts and thin share."""
    sample = fit.sample
    space = fit.space
    model = fit.solver.model
    solution = fit.solve(policy)
    share = fit.episodes.mean()
    value = model.start.value(solution.values)
    if not share or math.isnan(value):  # a few steps of an action may all have come back
        looping = (policy > 0) & np.isnan(solution.values)[space.pair_state]
        return np.array([np.nan, np.nan, np.nan, (fit.counts[looping] < FEW).any()])
    visits = fit.solver.visits(solution.policy, fit.budget)[space.pair_state]
    leverage = np.where(fit.weights > 0, share * visits * solution.policy / fit.weights, 0)
    ending = model.per_pair(model.probability * (model.next_state < 0))
    solved = _Solved(
        V=np.append(np.nan_to_num(solution.values), 0.0),
        Q=np.append(np.nan_to_num(solution.action_values), 0.0),
        leverage=np.append(leverage, 0.0),
        ending=np.append(ending, 0.0),
        gamma=sample.gamma,
    )

    episodes = sample.log.episodes
    balance = np.empty(0) if sample.balance is None else sample.balance
    numbers = np.flatnonzero(fit.episodes)
    histories = np.zeros((space.pairs + 1, 2))
    arguments = episodes.steps, episodes.offsets, numbers, candidate.ratios, balance
    _sum_histories(*arguments, histories)
    histories[:-1] /= np.maximum(fit.weights, 1e-300)[:, None]
    lowest, highest = _sum_surprises(*arguments, histories, solved, sums)
    sums[0, numbers] -= value / sample.count
    sums[1, numbers] += 1 / sample.count  # for its start

    # One more step where it counts most, and each untried action, may surprise as much as any did.
    wanted = visits * policy
    doubt = (leverage * fit.weights / np.maximum(fit.counts, 1)).max()
    doubt += share * wanted[fit.weights == 0].sum()
    thin = totals((fit.counts < FEW).astype(np.int64), wanted, 2)
    return np.array(
        [share * value, -lowest * doubt, highest * doubt, share * thin[1] / max(thin.sum(), 1e-300)]
    )


@inline
def _weight(step: Records, balance: Floats, index: int, states: int) -> float:
    """Returns a step's weight in the fit, which is 0 if the log doesn't say where it led."""
    known = step.status == ENDED or step.next_state < states
    return float(known * (balance[index] if len(balance) else 1.0))


@inline
def _zero_within(number: float, noise: float) -> float:
    """Returns a number, or 0 if it is no larger than `noise`. NaN stays NaN."""
    is_real = abs(number) > noise
    return number * is_real


@kernel
def _sum_histories(
    steps: Records, offsets: Ints, numbers: Ints, ratios: Floats, balance: Floats, histories: Floats
) -> None:
    """Sums the histories of each pair's steps.

    A step's history is how far the earlier actions leaned toward the candidate, and its time.
    """
    for episode in numbers:
        lean = 0.0
        for index in range(offsets[episode], offsets[episode + 1]):
            step = steps[index]
            weight = balance[index] if len(balance) else 1.0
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
    """Fills each episode's influence, weight and three checks. Returns the extreme surprises.

    If the state hides nothing, a history says nothing of what comes next. So each check sums an
    unusual history times a surprise, and has a mean of 0.
    """
    lowest = highest = 0.0
    states = len(solved.V) - 1
    for episode in numbers:
        lean = 0.0
        first = steps[offsets[episode]]
        opening = first.reward if first.state == states else solved.V[first.state]
        sums[0, episode] = opening / sums.shape[1]
        for index in range(offsets[episode], offsets[episode + 1]):
            step = steps[index]
            time = index - offsets[episode]
            weight = solved.leverage[step.pair] * _weight(step, balance, index, states)
            outcome = step.reward + solved.gamma * solved.V[step.next_state]
            surprise = outcome - solved.Q[step.pair]
            surprise = _zero_within(surprise, ROUNDING * (abs(outcome) + abs(step.reward)))
            odd_lean = _zero_within(lean - usual[step.pair, 0], 1e-6)
            odd_time = _zero_within(time - usual[step.pair, 1], 1e-6)
            odd_ending = round((step.status == ENDED) - solved.ending[step.pair], 9)
            sums[0, episode] += weight * surprise
            sums[1, episode] += weight
            sums[2, episode] += weight * odd_lean * surprise
            sums[3, episode] += weight * odd_time * surprise
            sums[4, episode] += weight * odd_time * odd_ending
            if step.state < states and _weight(step, balance, index, states):
                gain = outcome - solved.V[step.state]
                lowest, highest = min(lowest, gain), max(highest, gain)
            lean += ratios[index] - 1
    return lowest, highest
