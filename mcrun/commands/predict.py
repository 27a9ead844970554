"""`predict`: a policy's values beside the exact ones. This is what all its methods share."""

from abc import ABC
from typing import Any

import polars as pl

from mcrun.arrays import Bools
from mcrun.commands.plan import Plan
from mcrun.commands.seeded import SeededJob
from mcrun.mdp.solver import Solver
from mcrun.results.tables import Tables
from mcrun.sources.source import cut_caveats


class Prediction(SeededJob, ABC):
    splits_a_run = True

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        model, source = plan.problem.model, self.source
        # With a log and no `policy`, the values are those of whoever wrote it.
        self.target = source.acting if source.target is None else source.target
        graded = source.behavior if source.target is None else source.target
        if model and graded is not None:
            solver = Solver(model, self.config.gamma)
            self.grade_against(self.solve(lambda budget: solver.evaluate(graded, budget)))
        if model and source.target is None and self.exact_start is None:
            self.warn(
                "ungraded",
                "The run wasn't fully graded, since the log doesn't show all of the logging "
                "policy. Give it as `behavior`.",
            )

    def tables(
        self,
        row: dict[str, Any],
        by_state: dict[str, Any],
        by_pair: dict[str, Any],
        allowed: Bools,
        curve: list[tuple[float, ...]],
    ) -> Tables:
        seed, exact = row["seed"], self.exact
        by_pair = by_pair | {"exact": exact and exact.action_values}
        return {
            "values": self.labels.by_state(seed, by_state | {"exact": exact and exact.values}),
            "action_values": self.labels.by_pair(seed, by_pair).filter(allowed),
            **self.curves(seed, curve),
            "runs": pl.DataFrame(
                [row], schema_overrides={"withheld": pl.String} if "withheld" in row else None
            ),
        }

    def add_caveats(self, runs: pl.DataFrame) -> None:
        self.caveats += cut_caveats(int(runs["cut_episodes"].sum()), self.config.cut)
        if self.method.off_policy:
            self.caveats += self.source.coverage_caveats(self.target, "The target")
