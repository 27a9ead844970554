"""What every command's work looks like from outside."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import polars as pl

from mcrun.arrays import Floats
from mcrun.assessment.intervals import rounded_up
from mcrun.caveats import Caveat, Kind
from mcrun.commands.plan import Plan
from mcrun.episodes.found import FoundStates
from mcrun.progress import Progress
from mcrun.results.summary import Summary
from mcrun.results.tables import Labels, Run, Tables


class Job(ABC):
    """Making one finishes the checks. After that, it yields its tables a piece at a time."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.config, self.source = plan, plan.config, plan.source
        self.space, self.caveats = plan.problem.space, list(plan.source.caveats)
        self.past_limit = False  # whether a simulator has found more pairs than tables may hold
        self.notes = list(plan.notes)

    def warn(self, kind: Kind, text: str) -> None:
        self.caveats.append(Caveat(kind, text))

    def miss_precision(self, episodes: int, width: float) -> None:
        wanted = self.config.precision
        advice = "There is no interval."
        if width > 0:
            needed = rounded_up(episodes * (width / wanted) ** 2)
            advice = f"They give {width:.3g}, and it takes about {needed:,} `episodes`."
        self.warn(
            "intervals", f"{episodes:,} episodes don't reach a precision of {wanted:g}. {advice}"
        )

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.space)

    def labels_of(self, found: FoundStates | None, states: int) -> Labels:
        """Of a run, which may have found so many states."""
        return Labels(found.labelled(range(states)), sorts=True) if found else self.labels

    def trajectories(self, seed: int | None, policy: Floats) -> Run:
        """Where the environment can show them, the paths that a policy takes."""
        if not (paths := self.plan.problem.trajectories):
            return {}
        first = {} if seed is None else {"seed": seed}
        return {"trajectories": [first | row for row in paths(policy)]}

    @abstractmethod
    def pieces(self, progress: Progress, jobs: int) -> Iterator[Tables]: ...

    @abstractmethod
    def summary(self, runs: pl.DataFrame) -> Summary:
        """Its part of summary.json, once the pieces are out. `runs` has a row for each seed.

        It also completes `caveats`.
        """
