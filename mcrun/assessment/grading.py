"""How far a run is from the exact answer."""

import math
import threading
from contextlib import suppress

import numpy as np
from scipy.linalg.blas import dnrm2

from mcrun.arrays import Floats
from mcrun.mdp.linear import Budget, TooCostly
from mcrun.mdp.solver import Solution, Solver

LEAST_WORK = 1e10  # about fifteen seconds: any run may spend this on its exact answer
WORK_PER_EPISODE = 1000
CURVE_WORK = 2e9  # for the regret at a run's checkpoints before the last


def budget_for(episodes: int) -> Budget:
    return Budget(LEAST_WORK + WORK_PER_EPISODE * episodes)


def rmse(values: Floats, exact: Floats) -> float:
    """Over those that have both an estimate and an exact value."""
    errors = values - exact
    errors = errors[~np.isnan(errors)]
    # This norm doesn't overflow where an ordinary importance sampling estimate is huge.
    return float(dnrm2(errors)) / len(errors) ** 0.5 if len(errors) else math.nan


class Regret:
    """What a policy loses against the optimal one, from the start."""

    def __init__(self, solver: Solver, optimal: Solution, episodes: int, checkpoints: int) -> None:
        self.solver, self.episodes = solver, episodes
        self.best = solver.model.start.value(optimal.values)
        trial = Budget()
        if not solver.acyclic:
            solver.values(optimal.policy, trial)
        # On a large model, grading every checkpoint would cost far more than the run.
        self.stride = max(1, math.ceil(trial.spent * checkpoints / CURVE_WORK))
        self._latest = threading.local()

    def value_of(self, policy: Floats) -> float | None:
        """NaN if the policy may pay for ever, and None if it is too costly to solve."""
        latest = vars(self._latest)
        if not latest or not np.array_equal(policy, latest["policy"]):
            latest.update(policy=policy, value=None)
            with suppress(TooCostly):
                values = self.solver.values(policy, budget_for(self.episodes))
                latest["value"] = self.solver.model.start.value(values)
        value: float | None = latest["value"]
        return value

    def score(self, policy: Floats) -> float:
        """Infinite for a policy that may pay for ever."""
        if (value := self.value_of(policy)) is None:
            return math.nan
        return math.inf if math.isnan(value) else regret(self.best, value)

    def of(self, policy: Floats) -> float:
        return regret(self.best, math.nan if (value := self.value_of(policy)) is None else value)


def regret(best: float, value: float) -> float:
    return 0.0 if best - value <= 1e-12 * abs(best) else best - value
