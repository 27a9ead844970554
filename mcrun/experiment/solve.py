"""`solve`: exact values, and an optimal policy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from mcrun.experiment.job import Job
from mcrun.experiment.plan import Plan
from mcrun.experiment.tables import Tables
from mcrun.files.values import finite
from mcrun.mdp.linear import Budget
from mcrun.mdp.solver import Solver
from mcrun.watch import Watch


class Solve(Job):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        assert plan.problem.model
        self.start = plan.problem.model.start
        solver = Solver(plan.problem.model, self.config["gamma"])
        if plan.target is None:
            self.solution = solver.optimise(Budget())
        else:
            self.solution = solver.evaluate(plan.target, Budget())

    def pieces(self, watch: Watch, jobs: int) -> Iterator[Tables]:
        solution = self.solution
        yield {
            "values": self.labels.by_state(None, {"value": solution.values}),
            "action_values": self.labels.by_pair(None, {"value": solution.action_values}),
            "policy": self.labels.policy(None, solution.policy),
            **self.trajectories(None, solution.policy),
        }

    def summary(self, runs: pl.DataFrame) -> dict[str, Any]:
        warnings = []
        if unknown := np.isnan(self.solution.values).sum():
            warnings.append(
                f"{unknown:,} states that the policy never reaches have no value: from there it "
                "omits a state or loops for ever."
            )
        exact = finite(self.start.value(self.solution.values))
        start = dict.fromkeys(("estimate", "stderr", "ci_low", "ci_high")) | {"exact": exact}
        return {"complete": True, "start_value": start, "warnings": warnings}
