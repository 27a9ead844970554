"""This module grades a run against the exact answer of its model.

It has the budget for that answer, the error of estimated values, and the regret of a learned
policy. It also works out how far from its mean a return may lie, which the intervals allow for.
"""

import math
import threading
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from mcrun.arrays import Bools, Floats
from mcrun.jit import inline, kernel
from mcrun.mdp.long_run import AnySolver
from mcrun.mdp.model import Model
from mcrun.mdp.solver import Budget, Solution, Solver, TooCostly

LEAST_WORK = 1e10  # about fifteen seconds: any run may spend this on its exact answer
WORK_PER_EPISODE = 1000
CURVE_WORK = 2e9  # for the regret at a run's checkpoints before the last
ROUNDING = 1e-12  # a surprise below this share of its terms is only rounding


def budget_for(episodes: int) -> Budget:
    """Returns the work that a run of so many episodes may spend on an exact answer."""
    return Budget(LEAST_WORK + WORK_PER_EPISODE * episodes)


@kernel
def rmse(rows: Floats, exact: Floats, counted: Bools, unknown: float, errors: Floats) -> None:
    """Fills in `errors` with each row's root mean squared error over the places that are `counted`.

    An estimate of NaN counts as `unknown`. A place whose error is then NaN is left out.
    """
    for row in range(len(rows)):
        errors[row] = _rmse(rows[row], exact, counted, unknown)


@inline
def _rmse(values: Floats, exact: Floats, counted: Bools, unknown: float) -> float:
    # The sum is of squares over the largest one, since an estimate may be huge.
    largest = total = 0.0
    count = 0
    for place in range(len(values)):
        value = unknown if math.isnan(values[place]) else values[place]
        error = abs(value - exact[place])
        if not counted[place] or math.isnan(error):
            continue
        count += 1
        if error > largest:
            total = 1 + total * (largest / error) ** 2
            largest = error
        elif 0 < error < math.inf:
            total += (error / largest) ** 2
    return largest * math.sqrt(total / count) if count else math.nan


class Regret:
    """What a policy loses against the optimal one, from the start."""

    def __init__(
        self, solver: AnySolver, optimal: Solution, episodes: int, checkpoints: int
    ) -> None:
        self.solver = solver
        self.episodes = episodes
        self.best = optimal.worth
        trial = Budget()
        if not solver.acyclic:
            solver.worth(optimal.policy, trial)
        # On a large model, grading every checkpoint would cost far more than the run.
        self.stride = max(1, math.ceil(trial.spent * checkpoints / CURVE_WORK))
        self._latest = threading.local()  # each thread's last policy, with its value

    def value_of(self, policy: Floats) -> float | None:
        """Returns a policy's exact value from the start.

        It is NaN if the policy may pay for ever, and None if it is too costly to solve.
        """
        latest = vars(self._latest)
        if not latest or not np.array_equal(policy, latest["policy"]):
            latest.update(policy=policy, value=None)
            with suppress(TooCostly):
                latest["value"] = self.solver.worth(policy, budget_for(self.episodes))
        value: float | None = latest["value"]
        return value

    def score(self, policy: Floats) -> float:
        """Returns a policy's regret, which is infinite if it has no value and NaN if too costly."""
        if (value := self.value_of(policy)) is None:
            return math.nan
        return math.inf if math.isnan(value) else regret(self.best, value)

    def of(self, policy: Floats) -> float:
        """Returns a policy's regret, which is NaN if it has no value or is too costly to solve."""
        value = self.value_of(policy)
        return regret(self.best, math.nan if value is None else value)


def regret(best: float, value: float) -> float:
    """Returns how far `value` falls short of `best`, or 0 if that is only rounding."""
    return 0.0 if best - value <= 1e-12 * abs(best) else best - value


@dataclass(frozen=True)
class Reach:
    """How far a return may lie from its mean. Row 0 says how far below, and row 1 how far above."""

    states: Floats  # [2, states]
    pairs: Floats  # [2, pairs]
    start: Floats  # [2]: for a whole episode


def exact_reach(model: Model, gamma: float, exact: Solution, budget: Budget) -> Reach:
    """Returns how far from its mean a return may lie, from the model's exact moments.

    A sample that missed a rare reward can't show it. But the return's second, third and fourth
    central moments can: exactly one distribution on the three points -below, 0 and above has them.
    For a jackpot, `above` is the jackpot. For a normal distribution both are 1.7 standard
    deviations.
    """
    values = np.nan_to_num(exact.values)
    action_values = np.nan_to_num(exact.action_values)
    following = gamma * np.append(values, 0.0)[model.next_state]

    def surprises(expected: Floats) -> Floats:
        surprise = model.reward + following - expected
        sizes = np.abs(model.reward) + np.abs(following) + np.abs(expected)
        return np.where(np.abs(surprise) > ROUNDING * sizes, surprise, 0.0)

    # G - V = surprise + gamma (G' - V'), so each moment is a value, paid by the lower ones.
    moments, later = np.zeros((2, 3, model.space.states + 1))
    surprise = surprises(values[model.outcome_state])
    for index, power in enumerate((2, 3, 4)):
        reward = _moments(surprise, later[:, model.next_state])[index]
        solver = Solver(replace(model, reward=reward), gamma**power)
        moments[index, :-1] = np.nan_to_num(solver.values(exact.policy, budget))
        later[index] = gamma**power * moments[index]

    by_outcome = _moments(surprises(action_values[model.outcome_pair]), later[:, model.next_state])
    by_pair = np.array([model.per_pair(model.probability * moment) for moment in by_outcome])
    start = model.start
    settled_chance, settled_reward = np.array(start.settled).reshape(-1, 2).T
    openings = np.append(values, settled_reward) - start.value(values)
    by_opening = _moments(openings, np.pad(moments[:, :-1], ((0, 0), (0, len(settled_reward)))))
    whole = (by_opening * np.append(start.probability, settled_chance)).sum(axis=1)
    return Reach(_three_points(moments[:, :-1]), _three_points(by_pair), _three_points(whole))


def _moments(shift: Floats, central: Floats) -> Floats:
    """Returns the second to fourth moments of `shift` plus something with `central` moments."""
    second, third, fourth = central
    square = shift * shift
    return np.array(
        [
            square + second,
            shift * (square + 3 * second) + third,
            square * (square + 6 * second) + 4 * shift * third + fourth,
        ]
    )


@np.errstate(all="ignore")
def _three_points(moments: Floats) -> Floats:
    """Returns `below` and `above` of the three-point distribution that has these moments."""
    second, third, fourth = moments
    lean = third / second  # above - below
    width = np.sqrt(np.maximum(4 * fourth / second - 3 * lean**2, lean**2))  # above + below
    return np.asarray(np.nan_to_num([(width - lean) / 2, (width + lean) / 2], posinf=0, neginf=0))
