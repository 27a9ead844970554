"""What every command's work looks like from outside."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import polars as pl

from mcrun.arrays import Floats
from mcrun.experiment.plan import Plan
from mcrun.experiment.tables import Labels, Tables
from mcrun.watch import Watch


class Job(ABC):
    """Making one finishes the checks. After that, it yields its tables a piece at a time."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.config, self.space = plan, plan.config, plan.problem.space

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.space)

    def trajectories(self, seed: int | None, policy: Floats) -> Tables:
        """Where the environment can show them, the paths that a policy takes."""
        if not self.plan.problem.trajectories:
            return {}
        rows = self.plan.problem.trajectories(policy)
        return {
            "trajectories": pl.DataFrame(
                rows if seed is None else [{"seed": seed} | r for r in rows]
            )
        }

    @abstractmethod
    def pieces(self, watch: Watch, jobs: int) -> Iterator[Tables]: ...

    @abstractmethod
    def summary(self, runs: pl.DataFrame) -> dict[str, Any]:
        """Its part of summary.json, once the pieces are out. `runs` has a row for each seed."""
