"""What prediction and control share: a run for each seed, and the summary over them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Bools, Floats
from mcrun.assessment.grading import budget_for
from mcrun.assessment.intervals import over_seeds
from mcrun.errors import counted
from mcrun.experiment.job import Job
from mcrun.experiment.plan import Plan
from mcrun.experiment.tables import Tables, stacked
from mcrun.files.values import finite
from mcrun.mdp.linear import Budget, TooCostly
from mcrun.mdp.solver import Solution
from mcrun.watch import Watch, in_order

ROWS_PER_PIECE = 50_000
EPISODES_WORTH_A_THREAD = 20_000  # shorter runs spend their time in Python, where threads queue
START_FIGURES = ("estimate", "stderr", "ci_low", "ci_high")


class Learning(Job, ABC):
    """A run is a pure function of the plan and a seed. Threads only decide where it is called."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.exact: Solution | None = None
        self.exact_start: float | None = None

    @abstractmethod
    def run(self, seed: int, watch: Watch, jobs: int) -> Tables | None:
        """One seed's tables, with its row of the table `runs`; None if it was stopped at once."""

    @abstractmethod
    def warnings(self, runs: pl.DataFrame) -> list[str]: ...

    def solve(self, method: Callable[[Budget], Solution]) -> Solution | None:
        try:
            return method(budget_for(self.config["episodes"]))
        except TooCostly as error:
            self.plan.warnings.append(f"The run wasn't graded: {error}")
            return None

    def grade_against(self, exact: Solution | None) -> None:
        if exact and self.plan.problem.model:
            self.exact = exact
            self.exact_start = finite(self.plan.problem.model.start.value(exact.values))

    def pieces(self, watch: Watch, jobs: int) -> Iterator[Tables]:
        watch.begin("Learning", len(self.plan.seeds) * self.config["episodes"], "episodes")
        yield from self.pieces_of(self.plan.seeds, watch, jobs)
        yield self.shared_tables()

    def pieces_of(self, seeds: range, watch: Watch, jobs: int) -> Iterator[Tables]:
        if self.plan.problem.simulator or self.config["episodes"] < EPISODES_WORTH_A_THREAD:
            jobs = 1
        threads = min(jobs, len(seeds))

        def run(seed: int) -> Tables | None:
            return None if watch.stop.requested else self.run(seed, watch, jobs // threads)

        waiting, rows = [], 0
        for tables in in_order(run, seeds, threads, watch.stop):
            if tables:
                waiting.append(tables)
                rows += sum(table.height for table in tables.values())
            if rows > ROWS_PER_PIECE:
                yield stacked(waiting)
                waiting, rows = [], 0
        if waiting:
            yield stacked(waiting)

    def shared_tables(self) -> Tables:
        """The tables that are the same for all seeds."""
        return {}

    def doubt_over_seeds(self, runs: pl.DataFrame) -> str:
        """Why the spread of the seeds' start values says little of their error, if it does."""
        return ""

    def unestimated(self, values: Floats, seen: Bools) -> int:
        reachable = seen if self.plan.reachable is None else self.plan.reachable
        return int((reachable & np.isnan(values)).sum())

    def summary(self, runs: pl.DataFrame) -> dict[str, Any]:
        def figures(column: str) -> Floats:
            return (
                runs[column].cast(pl.Float64).to_numpy() if column in runs else np.array([np.nan])
            )

        start = over_seeds(figures("start_value"))
        if runs.height == 1:
            columns = ("start_value", *START_FIGURES[1:])
            start = {n: finite(figures(c)[0]) for n, c in zip(START_FIGURES, columns, strict=True)}
        spread = {name: over_seeds(figures(name)) for name in ("rmse", "regret")}
        played, unestimated = int(runs["episodes"].sum()), int(figures("unestimated_states").max())
        warnings = self.warnings(runs)
        if runs.height > 1 and (doubt := self.doubt_over_seeds(runs)):
            start |= dict.fromkeys(START_FIGURES[1:])
            warnings.insert(0, f"The mean start value has no interval: {doubt}.")
        if unestimated:
            warnings.append(
                f"No estimate for {counted(unestimated, 'reachable state')}"
                f"{self.in_worst_seed(runs)}. More episodes may help."
            )
        return {
            "complete": played == len(self.plan.seeds) * self.config["episodes"],
            "episodes_played": played,
            "steps": _mean_count(runs["steps"]),
            "cut_episodes": _mean_count(runs["cut_episodes"]),
            "unestimated_states": _mean_count(runs["unestimated_states"]),
            "rmse": spread["rmse"]["estimate"],
            "regret": spread["regret"]["estimate"],
            "start_value": start | {"exact": self.exact_start},
            "over_seeds": spread if runs.height > 1 else None,
            "worst": {
                "rmse": finite(figures("rmse").max()),
                "regret": finite(figures("regret").max()),
                "unestimated_states": unestimated,
            },
            "warnings": warnings,
        }

    @staticmethod
    def in_worst_seed(runs: pl.DataFrame) -> str:
        return " in the worst seed" if runs.height > 1 else ""


def _mean_count(counts: pl.Series) -> float:
    mean = float(counts.to_numpy().mean())
    return int(mean) if mean.is_integer() else mean
