"""`solve` finds a model's exact values: those of a given policy, or of an optimal one."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from mcrun.commands.job import Job
from mcrun.errors import InputError
from mcrun.mdp.long_run import solver_for
from mcrun.mdp.solver import Budget, Solution, TooCostly
from mcrun.parsers import finite
from mcrun.progress import Progress
from mcrun.results.summary import Summary
from mcrun.results.tables import Run, Tables, tables_of
from mcrun.statistics.estimates import Estimate
from mcrun.statistics.grading import budget_for, regret


class Solve(Job):
    _optimal_value: float | None = None

    def pieces(self, progress: Progress, jobs: int) -> Iterator[Tables]:
        model = self.plan.problem.model
        policy = self.source.target
        assert model
        solver = solver_for(model, self.config.gamma, self.config.per)
        optimal: Solution | None
        if policy is None:
            solution = solver.optimise(Budget())
            optimal = solution
        else:
            solution = solver.evaluate(policy, Budget())
            try:
                optimal = solver.optimise(budget_for(0))
            except (InputError, TooCostly):  # a policy may have a value where no optimum exists
                optimal = None
        self._optimal_value = finite(optimal.worth) if optimal else None
        row = {
            "start_value": solution.worth,
            "unknown_states": int(np.isnan(solution.values).sum()),
            "regret": regret(optimal.worth, solution.worth) if optimal else np.nan,
        }
        run: Run = {
            "values": self.labels.by_state(None, {"value": solution.values}),
            "action_values": self.labels.by_pair(None, {"value": solution.action_values}),
            "policy": self.labels.policy(None, solution.policy),
            "runs": [row],
        }
        best = {"optimal": self.labels.chosen(solver.best_pairs(optimal))} if optimal else {}
        yield tables_of([run | self.trajectories(None, solution.policy)]) | best

    def summary(self, runs: pl.DataFrame) -> Summary:
        exact, unknown, loss = runs.row(0)
        if unknown:
            self.warn(
                "unestimated",
                f"{unknown:,} states that the policy never reaches have no value: from there it "
                "omits a state or loops for ever.",
            )
        return {
            "complete": True,
            "regret": loss,
            "optimal_value": self._optimal_value,
            "worst": {"rmse": None, "regret": loss, "unestimated_states": None},
            "start_value": {**Estimate().for_summary(), "exact": exact},
        }
