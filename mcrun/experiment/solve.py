"""`solve`: exact values, and an optimal policy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from mcrun.experiment.job import Job
from mcrun.experiment.tables import Tables
from mcrun.mdp.linear import Budget
from mcrun.mdp.solver import Solver
from mcrun.watch import Watch


class Solve(Job):
    def pieces(self, watch: Watch, jobs: int) -> Iterator[Tables]:
        model, policy = self.plan.problem.model, self.plan.target
        assert model
        solver = Solver(model, self.config["gamma"])
        solution = (
            solver.optimise(Budget()) if policy is None else solver.evaluate(policy, Budget())
        )
        figures = {
            "start_value": model.start.value(solution.values),
            "unknown_states": int(np.isnan(solution.values).sum()),
        }
        yield {
            "values": self.labels.by_state(None, {"value": solution.values}),
            "action_values": self.labels.by_pair(None, {"value": solution.action_values}),
            "policy": self.labels.policy(None, solution.policy),
            "runs": pl.DataFrame([figures]),
            **self.trajectories(None, solution.policy),
        }

    def summary(self, runs: pl.DataFrame) -> dict[str, Any]:
        exact, unknown = runs.row(0)
        warning = (
            f"{unknown:,} states that the policy never reaches have no value: from there it "
            "omits a state or loops for ever."
        )
        start = dict.fromkeys(("estimate", "stderr", "ci_low", "ci_high")) | {"exact": exact}
        return {"complete": True, "start_value": start, "warnings": [warning] if unknown else []}
