"""A `Job` is what every command's work looks like from outside."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import polars as pl

from mcrun.arrays import Floats
from mcrun.commands.plan import Plan
from mcrun.messages import Kind, Message
from mcrun.progress import Progress
from mcrun.results.summary import Summary
from mcrun.results.tables import Labels, Run, Tables
from mcrun.statistics.intervals import rounded_up
from mcrun.worlds.states import StateTable


class Job(ABC):
    """One command's work. Making it finishes the checks. Then it yields its tables in pieces."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.config = plan.config
        self.source = plan.source
        self.space = plan.problem.space
        self.messages = [*plan.notes, *plan.source.messages]
        self.past_limit = False  # whether a simulator has found more pairs than tables may hold

    def warn(self, kind: Kind, text: str) -> None:
        self.messages.append(Message(kind, text))

    def miss_precision(self, episodes: int, width: float) -> None:
        """Warns that so many episodes gave an interval wider than `precision` asks for."""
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
        """Returns the paths that a policy takes, where the environment can show them."""
        if not (paths := self.plan.problem.trajectories):
            return {}
        first = {} if seed is None else {"seed": seed}
        return {"trajectories": [first | row for row in paths(policy)]}

    @abstractmethod
    def pieces(self, progress: Progress, jobs: int) -> Iterator[Tables]:
        """Does the work on up to `jobs` cores, and yields the tables a piece at a time."""

    @abstractmethod
    def summary(self, runs: pl.DataFrame) -> Summary:
        """Returns its part of summary.json, once the pieces are out, and completes `messages`.

        `runs` has a row for each seed.
        """
