"""What every command's work looks like from outside."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import polars as pl

from mcrun.arrays import Floats
from mcrun.caveats import Caveat, Kind
from mcrun.commands.plan import Plan
from mcrun.progress import Progress
from mcrun.results.summary import Summary
from mcrun.results.tables import Labels, Run, Tables
from mcrun.statistics.intervals import rounded_up
from mcrun.worlds.states import StateTable


class Job(ABC):
    """Making one finishes the checks. After that, it yields its tables a piece at a time."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.config = plan.config
        self.source = plan.source
        self.space = plan.problem.space
        self.caveats = list(plan.source.caveats)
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

    def labels_of(self, states: StateTable) -> Labels:
        """Returns the labels of a run's states. Those that it has found are sorted."""
        if not states.finds_states:
            return self.labels
        return Labels(states.labelled(range(states.count)), sorts=True)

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
