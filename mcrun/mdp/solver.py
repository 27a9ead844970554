"""The `Solver` finds a policy's exact values in a model, and the model's optimal policies.

A policy's values solve a sparse linear system, and optimal policies come from policy iteration. The
work is charged to a `Budget`, so that the exact answer can't cost far more than the run.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array, eye_array
from scipy.sparse import linalg as sparse

from mcrun.arrays import Bools, Floats, Ints
from mcrun.errors import InputError, McrunError
from mcrun.jit import inline, kernel
from mcrun.mdp.model import END, Graph, Model, lasting_pairs

# These are for linear systems.
ITERATIONS = 100  # between checks of the answer
TRIES = 3  # such rounds before elimination is preferred, if it is feasible
MAX_ROUNDS = 1000
MAX_ELIMINATION = 2e10  # beyond it the factors may not fit in memory
RESIDUAL = 1e-14  # an equation holds if it is off by only this share of its terms

# These are for policy iteration.
SWEEPS = 30  # of value iteration between exact evaluations: they carry good news a long way
PATIENCE = 4  # rounds before leaps are tried
FIRST_REACH = 16  # the steps that the first leap spans
GALLOP = 8  # a leap that succeeds at its full reach multiplies the reach by this
TIE = 1e-12  # a relative difference that is only rounding


class TooCostly(McrunError):
    """The exact answer would take more work than is allowed."""


class NotFinite(InputError):
    """The problem has no optimal values, since some are infinite."""


@dataclass
class Budget:
    """Work in multiplications, not seconds, so that every machine reaches the same result."""

    limit: float = math.inf
    spent: float = 0.0

    def spend(self, work: float) -> None:
        """Counts some work, and raises `TooCostly` once the total is over the limit."""
        self.spent += work
        if self.spent > self.limit:
            raise TooCostly("solving this model exactly would cost far more than the run.")


def smallest_size(numbers: Floats) -> float:
    """Returns the smallest size among the numbers that aren't 0, or 0 if there are none.

    It serves as a scale, since a typical size would grow with penalties that no policy incurs.
    """
    return float(np.abs(numbers[numbers != 0]).min()) if numbers.any() else 0.0


def solve_linear(
    matrix: Any, right: Floats, floor: float, budget: Budget, pivots: bool = False
) -> Floats:
    """Returns the x with `matrix` @ x = `right`, where `matrix` is the identity less transitions.

    Elimination is quick where states lie along a line or a grid, and hopeless where all are a few
    steps apart. Iteration is the other way round. So the cost of elimination is estimated first,
    and it decides how many rounds of iteration are tried.

    An x below `floor` need only be as precise as one of that size. A matrix with further terms
    needs `pivots`.
    """
    if not right.any():
        return np.zeros(len(right))
    elimination = _elimination_cost(matrix)
    round_cost = ITERATIONS * (2 * matrix.nnz + 12 * len(right) + 30_000)
    affordable = elimination <= min(MAX_ELIMINATION, budget.limit - budget.spent)
    rounds = min(TRIES, int(elimination / round_cost / TRIES)) if affordable else MAX_ROUNDS
    answer: Floats = np.zeros(len(right))
    residual = right
    sizes = abs(matrix)
    for _ in range(rounds):
        steps: list[None] = []  # one for each iteration, since SciPy doesn't count them for us
        size = np.abs(residual).max()
        with np.errstate(all="ignore"):
            correction, _ = sparse.bicgstab(
                matrix,
                residual / size,
                rtol=max(RESIDUAL * floor / size / 10, 1e-15),
                maxiter=ITERATIONS,
                callback=lambda _, steps=steps: steps.append(None),
            )
        budget.spend(round_cost * (len(steps) + 1) / ITERATIONS)
        if not np.isfinite(correction).all():
            break
        answer = answer + size * correction
        # Each equation is judged by its own terms, so a huge value elsewhere can't blur it.
        residual = right - matrix @ answer
        residual[np.abs(residual) <= RESIDUAL * (sizes @ np.abs(answer) + floor)] = 0
        if not residual.any():
            return np.asarray(answer)
    if elimination > MAX_ELIMINATION:
        raise TooCostly("the exact solver's iterations don't settle on this model.")
    budget.spend(elimination)
    try:
        # Where the diagonal dominates, pivoting would only add fill. Wider panels gain nothing on
        # such sparse factors, and their work space falls out of the cache.
        threshold = 0.01 if pivots else 0
        answer = sparse.splu(matrix.tocsc(), diag_pivot_thresh=threshold, panel_size=4).solve(right)
    except RuntimeError:
        raise TooCostly("episodes end too rarely for an exact answer in floats.") from None
    return answer


def _elimination_cost(matrix: Any) -> float:
    """Estimates the multiplications of an elimination, from the band that the matrix fits in."""
    size = matrix.shape[0]
    if size <= 300:
        return float(size**3 / 10)
    links = (abs(matrix) + abs(matrix.T)).tocsr()
    # A few states that most others lead to, such as restarts, cost little when taken last.
    ordinary = np.diff(links.indptr) <= 10 * math.sqrt(size)
    hubs = size - ordinary.sum()
    if hubs == size:
        return float(size**3 / 10)
    links = links[ordinary][:, ordinary]
    order = csgraph.reverse_cuthill_mckee(links, symmetric_mode=True)
    banded = links[order][:, order].tocoo()
    reach = np.zeros(len(order), np.int64)
    np.maximum.at(reach, banded.row, banded.row - banded.col)
    # Against timings on grids, a tenth of the banded count is one multiplication of an iteration.
    return float((((reach + hubs) ** 2.0).sum() + hubs**3.0) / 10 + 100 * matrix.nnz)


@dataclass(frozen=True)
class Solution:
    """A policy with its exact values. NaN stands where it has no value."""

    values: Floats  # [states]
    action_values: Floats  # [pairs]
    policy: Floats  # [pairs]
    worth: float = math.nan  # from the start


class Arrays(NamedTuple):
    """A model and its discount, in a form that kernels can take."""

    first_pair: Ints
    first_outcome: Ints
    probability: Floats
    next_state: Ints
    reward: Floats
    gamma: float


def arrays_of(model: Model, gamma: float) -> Arrays:
    return Arrays(
        model.space.first_pair,
        model.first_outcome,
        model.probability,
        model.next_state,
        model.reward,
        float(gamma),
    )


class Solver:
    """Exact answers for one model at one discount."""

    def __init__(self, model: Model, gamma: float) -> None:
        self.model = model
        self.gamma = gamma
        self.space = model.space
        self.graph = Graph(model)
        # Where every move leads to a lower number, one pass in that order gives exact values.
        self.acyclic = self.graph.acyclic
        self._order = np.argsort(self.graph.component[:-1], kind="stable")
        self._floor = smallest_size(model.probability * model.reward)
        self._arrays = arrays_of(model, gamma)

    def values(self, policy: Floats, budget: Budget) -> Floats:
        """Returns each state's value under a policy.

        It is NaN where the policy may reach a state that it omits, or, without a discount, may pay
        for ever.
        """
        model, states = self.model, self.space.states
        if self.acyclic:
            budget.spend(len(model.reward))
            values = np.zeros(states + 1)  # END picks the last
            _evaluate_in_order(self._arrays, self._order, policy, values)
            return values[:-1]

        budget.spend(30 * len(model.reward))
        graph = Graph(model, policy > 0)
        undefined = self.space.per_state(policy) == 0
        if self.gamma == 1:
            undefined = undefined | graph.endless
        undefined = graph.leads_to(undefined)
        unknown = ~undefined & ~graph.idle
        chance = policy[model.outcome_pair] * model.probability
        rewards = self.space.per_state(model.per_pair(chance * model.reward))[unknown]
        values = np.where(undefined, np.nan, 0.0)
        solved = solve_linear(self._matrix(chance, unknown), rewards, self._floor, budget)
        values[unknown] = solved + 0.0  # which turns -0.0 into 0.0
        return values

    def value_between(self, policy: Floats, first: int, stop: int, budget: Budget) -> float:
        """Returns an episode's expected discounted rewards from step `first` up to step `stop`.

        If `stop` is 0, they count to the end of the episode.
        """
        model = self.model
        everywhere = np.ones(self.space.states, np.bool_)
        chance = policy[model.outcome_pair] * model.probability
        budget.spend((stop or first) * (int(np.count_nonzero(chance)) + 10_000))
        rewards = self.space.per_state(model.per_pair(chance * model.reward))
        onward = (eye_array(self.space.states) - self._matrix(chance, everywhere)).T.tocsr()
        share = model.start.probability  # the discounted chance of each state at the current step
        value = 0.0 if first else model.start.value(np.zeros(len(share)))
        for step in range(stop or first):
            value = value + (step >= first) * (share * rewards).sum()
            share = onward @ share
        rest = 0 if stop else (share * self.values(policy, budget))[share > 0].sum()
        return float(value + rest)

    def visits(self, policy: Floats, budget: Budget) -> Floats:
        """Returns an episode's expected discounted visits to each state.

        Without a discount, the states of a loop with no way out get 0.
        """
        model = self.model
        visits = np.zeros(self.space.states)
        passing = ~Graph(model, policy > 0).trapped | (self.gamma < 1)
        matrix = self._matrix(policy[model.outcome_pair] * model.probability, passing).T.tocsr()
        start = model.start.probability[passing]
        visits[passing] = solve_linear(matrix, start, smallest_size(start), budget)
        return np.maximum(visits, 0)

    def _matrix(self, chance: Floats, states: Bools) -> Any:
        """Returns the identity less the discounted transitions among some states."""
        model = self.model
        moves = (chance > 0) & (model.next_state != END)
        cells = model.outcome_state[moves], model.next_state[moves]
        transitions = csr_array((chance[moves], cells), (self.space.states,) * 2)[states][:, states]
        return eye_array(int(states.sum()), format="csr") - self.gamma * transitions

    def evaluate(self, policy: Floats, budget: Budget) -> Solution:
        """Returns a policy's state values together with its action values."""
        values = self.values(policy, budget)
        action_values = self.model.action_values(values, self.gamma)
        return Solution(values, action_values, policy, self.model.start.value(values))

    def worth(self, policy: Floats, budget: Budget) -> float:
        """Returns a policy's value from the start."""
        return self.model.start.value(self.values(policy, budget))

    def optimise(
        self, budget: Budget, epsilon: float = 0.0, guess: Bools | None = None
    ) -> Solution:
        """Returns the best policy among those that act at random a share `epsilon` of the time.

        This is policy iteration. It begins with a policy that has a value and changes an action
        only for a strictly better one, so it never drifts into a loop of tied actions. With a
        discount every policy has a value, so it can begin with the pairs that a `guess` marks.
        """
        choice = self._first_choice()
        if guess is not None and self.gamma < 1:
            first = self.space.deterministic(choice) > 0
            choice = self.space.first_among(np.where(self.space.covered(guess), guess, first))
        earlier = np.full(self.space.states, -np.inf)
        reach = FIRST_REACH
        rounds = 0
        while True:
            policy = self._policy(choice, epsilon)
            solution = self.evaluate(policy, budget)
            if np.isnan(solution.values).any():
                # Only a loop that gains on average can strictly improve on ending.
                state = int(np.argmax(Graph(self.model, policy > 0).endless))
                raise self._not_finite(state, "a policy can collect rewards for ever")
            noise = self._noise(solution)
            if (solution.values - earlier <= noise).all():
                return solution
            earlier = solution.values
            estimates = np.append(solution.values, 0.0)
            changes = 0
            before = choice.copy()
            for sweep in range(SWEEPS):
                budget.spend(2 * len(self.model.reward))
                order = self._order[::-1].copy() if sweep % 2 else self._order
                changes += _improve(self._arrays, order, epsilon, noise, estimates, choice)
                if not changes:
                    return solution
                if self.acyclic:
                    break
            rounds += 1
            if rounds >= PATIENCE:
                reach = self._leap(choice, choice != before, reach, epsilon, noise, budget)

    def _policy(self, choice: Ints, epsilon: float) -> Floats:
        return self.space.softened(self.space.deterministic(choice), epsilon)

    def _leap(
        self,
        choice: Ints,
        changed: Bools,
        reach: int,
        epsilon: float,
        noise: Floats,
        budget: Budget,
    ) -> int:
        """Lets the states within `reach` of a change head for it, where that proves better.

        Good news fades as it passes through states that quit, so along a chain each round would win
        only a few. Returns the next reach, which grows while leaps succeed.
        """
        sources = np.flatnonzero(changed)
        values = self.values(self._policy(choice, epsilon), budget)
        steps, nearest = self.graph.nearest_of(sources)
        # What lies on the way onward from a change must not turn back.
        onward = np.isfinite(
            Graph(self.model, self.space.deterministic(choice) > 0).steps_from(sources)
        )
        turns = (steps <= reach) & ~changed & ~(onward & (values > values[nearest]))
        leap = np.where(turns, self._heading(steps, np.inf), choice)
        # Taking the better of two policies in each state is no worse than either.
        better = self.values(self._policy(leap, epsilon), budget) > values + 1000 * noise
        choice[better] = leap[better]
        return GALLOP * reach if (better & (steps == reach)).any() else max(reach // 2, FIRST_REACH)

    def _heading(self, steps: Floats, at_end: float, bonus: Any = 0) -> Ints:
        """Returns each state's pair that is likeliest to lead where `steps` is lower.

        The end of the episode counts as `at_end` steps, and `bonus` is added to each pair's chance.
        """
        model, space = self.model, self.space
        nearer = np.append(steps, at_end)[model.next_state] < steps[model.outcome_state]
        merit = model.per_pair(model.probability * nearer) + bonus
        return space.first_among(merit == space.highest(merit))

    def best_pairs(self, optimal: Solution) -> Bools:
        """Says for each pair whether it is as good as its state's best, but for rounding."""
        best = optimal.values[self.space.pair_state]
        slack = 1000 * self._noise(optimal)[self.space.pair_state]
        return np.asarray(optimal.action_values >= best - slack)

    def _noise(self, solution: Solution) -> Floats:
        """Returns how far rounding may have moved each value, by the size of its terms."""
        model = self.model
        sizes = np.abs(model.reward) + np.abs(np.append(solution.values, 0))[model.next_state]
        terms = self.space.per_state(solution.policy * model.per_pair(model.probability * sizes))
        return TIE * (terms + self._floor / 100)

    def _first_choice(self) -> Ints:
        """Returns for each state a pair that heads for the end, or stays in an unpaid loop.

        It also orders the sweeps, so that in each component the states nearest those come first.
        """
        model, space = self.model, self.space
        if self.acyclic:
            return space.first_pair[:-1].copy()
        resting = np.zeros(space.pairs, np.bool_)
        if self.gamma == 1:
            resting = lasting_pairs(model, model.per_pair(model.reward != 0) == 0)
        steps = self.graph.steps_to(np.append(space.pair_state[resting], self.graph.end))
        if self.gamma == 1 and np.isinf(steps).any():
            state = int(np.argmax(np.isinf(steps) & self.graph.trapped))
            raise self._not_finite(state, "no policy can end the episode or stop the rewards")
        self._order = np.lexsort((steps, self.graph.component[:-1]))
        return self._heading(steps, 0, 2 * resting)

    def _not_finite(self, state: int, why: str) -> NotFinite:
        return NotFinite(
            f"the optimal values aren't finite at gamma 1: from {self.space.name_state(state)} "
            f"{why}. Give `per: step` for the reward per step, or set `gamma` below 1, such as "
            "0.95."
        )


@inline
def action_value(model: Arrays, pair: int, values: Floats) -> float:
    value = 0.0
    for outcome in range(model.first_outcome[pair], model.first_outcome[pair + 1]):
        following = model.gamma * values[model.next_state[outcome]]
        value += model.probability[outcome] * (model.reward[outcome] + following)
    return value


@kernel
def _evaluate_in_order(model: Arrays, order: Ints, policy: Floats, values: Floats) -> None:
    """Fills `values` in one pass. Each state must come after all that it may lead to."""
    for state in order:
        value, covered = 0.0, False
        for pair in range(model.first_pair[state], model.first_pair[state + 1]):
            if policy[pair] > 0:
                value += policy[pair] * action_value(model, pair, values)
                covered = True
        values[state] = value if covered else np.nan


@kernel
def _improve(
    model: Arrays, order: Ints, epsilon: float, noise: Floats, values: Floats, choice: Ints
) -> int:
    """Makes one sweep of value iteration that keeps `choice` on a tie, and counts the changes."""
    changes = 0
    for state in order:
        first, stop = model.first_pair[state], model.first_pair[state + 1]
        best, total = action_value(model, choice[state], values), 0.0
        for pair in range(first, stop):
            value = action_value(model, pair, values)
            total += value
            if value > best + TIE * abs(best) + noise[state]:
                best, choice[state] = value, pair
                changes += 1
        values[state] = (1 - epsilon) * best + epsilon * total / (stop - first)
    return changes
