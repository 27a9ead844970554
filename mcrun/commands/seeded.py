"""Prediction and control share what is here: a run for each seed, and the summary over them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Bools, Floats, Ints
from mcrun.commands.curve_grader import CurveGrader
from mcrun.commands.job import Job
from mcrun.commands.learners import Learners
from mcrun.commands.plan import Plan, PortablePlan
from mcrun.errors import counted
from mcrun.mdp.solver import Budget, Solution, TooCostly
from mcrun.parallel.helpers import with_helpers
from mcrun.parallel.pool import on_threads
from mcrun.parsers import finite
from mcrun.progress import Progress
from mcrun.results.run_columns import START
from mcrun.results.summary import Summary
from mcrun.results.tables import Rows, Run, Tables, height_of, tables_of
from mcrun.statistics.estimates import Estimate
from mcrun.statistics.grading import budget_for
from mcrun.statistics.intervals import over_seeds
from mcrun.worlds.states import StateTable

ROWS_PER_PIECE = 50_000
EPISODES_WORTH_A_THREAD = 20_000  # shorter runs spend their time in Python, where threads queue
CURVE = ("mean_return", "start_value", "rmse", "regret", "q_rmse", "mean_length")
INTERVAL = ("stderr", "ci_low", "ci_high")


class SeededJob(Job, ABC):
    """A run is a pure function of the plan and a seed. `jobs` only decides where it is called."""

    splits_a_run = False  # whether several cores can work on one seed
    scored = False  # whether a sweep wants the table `scores`

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        assert plan.method
        self.method = plan.method
        self.learners = Learners(plan)
        self.messages += self.learners.notes
        self.exact: Solution | None = None
        self.exact_start: float | None = None

    @abstractmethod
    def run(self, seed: int, progress: Progress, jobs: int) -> Run | None:
        """Returns one seed's tables and its row of `runs`, or None if it was stopped at once."""

    @abstractmethod
    def add_warnings(self, runs: pl.DataFrame) -> None:
        """Adds the command's own warnings, given a row for each seed."""

    def solve(self, method: Callable[[Budget], Solution]) -> Solution | None:
        """Returns the exact solution that `method` finds, or warns that it costs too much."""
        try:
            return method(budget_for(self.config.episodes))
        except TooCostly as error:
            self.warn("ungraded", f"The run wasn't graded: {error}")
            return None

    def grade_against(self, exact: Solution | None) -> None:
        """Takes this solution, if there is one, as the truth that errors are measured from."""
        if exact:
            self.exact = exact
            self.exact_start = finite(exact.worth)

    @cached_property
    def curve_grader(self) -> CurveGrader:
        return CurveGrader(self.plan, self.exact, self.scored)

    def pieces(self, progress: Progress, jobs: int) -> Iterator[Tables]:
        progress.begin("Learning", len(self.plan.seeds) * self.config.episodes, "episodes")
        yield from self.pieces_of(self.plan.seeds, progress, jobs)
        yield self.shared_tables()

    def pieces_of(self, seeds: range, progress: Progress, jobs: int) -> Iterator[Tables]:
        """Runs these seeds, and yields their tables, joined into pieces of many rows."""
        if self.config.runs > 1 and self.plan.seeds[1] in seeds:  # once, wherever that runs
            self.source.check_seeds(progress)
        waiting: list[Run] = []
        rows = 0
        for run in filter(None, self._runs(seeds, progress, jobs)):
            waiting.append(run)
            rows += sum(map(height_of, run.values()))
            if any(isinstance(row, dict) and row.get("past_limit") for row in run["runs"]):
                break  # the next seed would only do the same
            if rows > ROWS_PER_PIECE:
                yield tables_of(waiting)
                waiting = []
                rows = 0
        if waiting:
            yield tables_of(waiting)

    def _runs(self, seeds: range, progress: Progress, jobs: int) -> Iterator[Run | None]:
        """Threads share out compiled runs, and processes those that run a user's Python."""
        if not (self.source.wants_processes or self.learners.runs_python):
            jobs = jobs if self.config.episodes >= EPISODES_WORTH_A_THREAD else 1
            threads = min(jobs, len(seeds))
            run = partial(self.run_unless_stopped, progress, jobs // threads)
            return on_threads(run, seeds, threads, progress.stop)
        if self.splits_a_run and len(seeds) < jobs:
            return map(partial(self.run_unless_stopped, progress, jobs), seeds)
        helpers = self.plan.helpers(min(jobs, len(seeds)))
        run = partial(self.run_unless_stopped, progress, 1)
        task = partial(_seeds_task, type(self), helpers.plan)
        return with_helpers(run, seeds, helpers.processes, task, progress)

    def run_unless_stopped(self, progress: Progress, jobs: int, seed: int) -> Run | None:
        return None if progress.stop.requested else self.run(seed, progress, jobs)

    def shared_tables(self) -> Tables:
        """Returns the tables that are the same for all seeds."""
        return {}

    def doubt_over_seeds(self, runs: pl.DataFrame) -> str:
        """Says why the spread of the seeds' start values tells little of their error, if so."""
        return ""

    def curves(self, seed: int, columns: dict[str, Floats]) -> Run:
        """Returns a seed's learning curve and any scores, from the figures of its checkpoints."""
        episodes = {"episode": columns["episode"].astype(np.int64)}
        curve = Rows(seed, episodes | {name: columns[name] for name in CURVE if name in columns})
        scores = Rows(seed, episodes | {n[1:]: columns[n] for n in columns if n[0] == "#"})
        return {"curve": curve, "scores": scores} if self.scored else {"curve": curve}

    def unestimated(self, values: Floats, seen: Bools) -> int:
        """Returns how many reachable states have no value. If need be, `seen` stands for those."""
        reachable = seen if self.source.reachable is None else self.source.reachable
        return int((reachable & np.isnan(values)).sum())

    def summary(self, runs: pl.DataFrame) -> Summary:
        def column(name: str) -> Floats:
            return runs[name].cast(pl.Float64).to_numpy() if name in runs else np.array([np.nan])

        down = np.nan_to_num(column("shift_down")).mean() / runs.height
        up = np.nan_to_num(column("shift_up")).mean() / runs.height
        if self.source.is_simulator and not np.ptp(column("start_value")):
            down = up = 0  # such seeds may well be one and the same, and get no interval
        start = over_seeds(column("start_value"), down=down, up=up)
        if runs.height == 1:
            start = Estimate(*(column(name)[0] for name in START))
        elif doubt := self.doubt_over_seeds(runs):
            start = Estimate(start.value)
            self.warn("start_value", f"The mean start value has no interval: {doubt}.")
        self.add_warnings(runs)
        self.past_limit = bool(np.nansum(column("past_limit")))
        if unestimated := int(column("unestimated_states").max()):
            states = counted(unestimated, "reachable state") + self.in_worst_seed(runs)
            self.warn("unestimated", f"No estimate for {states}. More episodes may help.")
        errors = "rmse", "q_rmse", "regret"
        spread = {name: over_seeds(column(name), lowest=0).for_summary() for name in errors}
        played = int(runs["episodes"].sum())
        return {
            "complete": played == len(self.plan.seeds) * self.config.episodes,
            "episodes_played": played,
            "steps": _mean_count(runs["steps"]),
            "cut_episodes": _mean_count(runs["cut_episodes"]),
            "unestimated_states": _mean_count(runs["unestimated_states"]),
            "rmse": spread["rmse"]["estimate"],
            "q_rmse": spread["q_rmse"]["estimate"],
            "regret": spread["regret"]["estimate"],
            "start_value": {**start.for_summary(), "exact": self.exact_start},
            "over_seeds": spread if runs.height > 1 else None,
            "worst": {
                "rmse": finite(column("rmse").max()),
                "regret": finite(column("regret").max()),
                "unestimated_states": unestimated,
            },
        }

    @staticmethod
    def in_worst_seed(runs: pl.DataFrame) -> str:
        return " in the worst seed" if runs.height > 1 else ""


@contextmanager
def _seeds_task(
    kind: type[SeededJob], plan: PortablePlan, progress: Progress
) -> Iterator[Callable[[int], Run | None]]:
    """The task of running seeds, one at a time."""
    yield partial(kind(plan.made(progress)).run_unless_stopped, progress, 1)


def without_intervals(values: Floats, visits: Ints, sizes: Floats | None = None) -> dict[str, Any]:
    """Returns the columns of estimates for which no standard error would be true."""
    return {"value": values, **dict.fromkeys(INTERVAL), "visits": visits, "ess": sizes}


def found_counts(states: StateTable, is_complete: bool) -> dict[str, int]:
    """Returns the part of a seed's row in `runs` that is about the states which it has found."""
    if not states.finds_states:
        return {}
    return {"states_found": states.count, "past_limit": int(states.is_full and not is_complete)}


def _mean_count(counts: pl.Series) -> float:
    mean = float(counts.to_numpy().mean())
    return int(mean) if mean.is_integer() else mean
