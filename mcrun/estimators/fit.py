"""The model that a log's counts give: Section 6.3's certainty equivalence."""

from functools import cached_property

import numpy as np

from mcrun.arrays import Bools, Floats, totals
from mcrun.assessment.grading import budget_for
from mcrun.estimators.sample import FOLDS, Sample
from mcrun.mdp.model import END, Start, from_rows
from mcrun.mdp.solver import Solution, Solver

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
