"""`predict` estimates a policy's values, and shows them beside the exact ones."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from mcrun.commands.curve_grader import OwnStart
from mcrun.commands.plan import Plan
from mcrun.commands.predict_intervals import Intervals, doubt_over_seeds, interval_warnings
from mcrun.commands.seeded import INTERVAL, SeededJob, found_counts, without_intervals
from mcrun.episodes.steps import Episodes
from mcrun.learning import averages
from mcrun.learning.curve import Curve, Figures
from mcrun.learning.prediction_run import PredictionRun
from mcrun.learning.predictor import OrderedPredictor, Predictor
from mcrun.learning.snapshots import Snapshots
from mcrun.mdp.model import Start
from mcrun.mdp.solver import Solver
from mcrun.progress import Progress, Stop
from mcrun.results.run_columns import START, over_runs
from mcrun.results.summary import Summary
from mcrun.results.tables import Run
from mcrun.sources.source import Blocks, cut_warnings
from mcrun.statistics.estimates import estimate_in
from mcrun.statistics.intervals import FIRST_LOOK, next_look
from mcrun.statistics.moments import Transitions
from mcrun.worlds.states import too_many_states

Outcome = TypeVar("Outcome")


class Prediction(SeededJob):
    """Estimates the values for each seed, and grades them where the problem has a model."""

    splits_a_run = True

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        model = plan.problem.model
        source = self.source
        self.target = self.learners.recipe.policies.target
        self.averaged = self.method.signature.averages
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
        self.intervals = Intervals(plan, self.target, self.exact) if self.averaged else None
        if self.config.precision and (self.config.runs > 1 or not self.intervals):
            if self.intervals:
                why = "one run's interval. Remove `runs`"
            else:
                why = f"an interval, and {self.method.name} gives none. Use another `algo`"
            self.config.refuse("precision", f"it is the width of {why}, or remove `precision`.")
        self._watches_returns = bool(self.intervals and not self.intervals.reach)

    def blank(self) -> Predictor:
        """Returns a predictor that has learned nothing yet, for a rule of ours with averages."""
        method = self.method
        assert method.average
        return Predictor(self.learners.recipe, method.rule, method.average, self._watches_returns)

    def _only(self, start: Start) -> int | None:
        """Returns the one state whose value is the start's, if there is such a state.

        Where a simulator hides part of its state, later visits may only look like the start.
        """
        simulator = self.plan.problem.simulator
        if simulator and simulator.hides_state and self.learners.recipe.settings.every_visit:
            return None
        return start.only_state

    def _with_predictor(
        self, seed: int, stop: Stop, work: Callable[[Predictor], Outcome]
    ) -> Outcome:
        if not self.learners.callees:
            return work(self.blank())
        return self.learners.run(
            seed, lambda learner: work(OrderedPredictor(learner, self._watches_returns, stop))
        )

    def run(self, seed: int, progress: Progress, jobs: int) -> Run | None:
        return self._with_predictor(seed, progress.stop, partial(self._run, seed, progress, jobs))

    def _run(self, seed: int, progress: Progress, jobs: int, learned: Predictor) -> Run | None:
        seen = self.intervals.transitions() if self.intervals else None

        def inspect(episodes: Episodes) -> None:
            self.source.inspect(episodes)
            if seen and episodes.count:
                seen.observe(episodes, learned.space)

        def measure(so_far: Predictor, snapshots: Snapshots) -> Figures:
            return self._measure(so_far, snapshots, blocks.start())

        def go_on() -> int | None:
            assert self.intervals
            start = blocks.start()
            row = run.curve.latest() | {"episodes": run.played}
            index = self._start_place(learned, start)
            row |= self.intervals.assess(learned, start, seen, index, row)[1]
            width = estimate_in(row, START).width
            return next_look(run.played, run.steps, width, self.config.precision)

        helpers = self.plan.helpers(jobs)
        with self.source.blocks(seed, progress, helpers) as blocks:
            learned.follow(blocks.states)
            curve = Curve(measure, with_Q=bool(self.exact))
            run = PredictionRun(
                learned, blocks.play, self.plan.checkpoints, self.config.cut, inspect, curve
            )
            if self.config.precision:
                run.end_at(FIRST_LOOK)
                run.go_on = go_on
            run.finish(progress, jobs, self.source.any_order)
        if not run.played and blocks.states.is_full:
            raise too_many_states()
        if not run.played:
            return None
        if self.intervals and (clustered := self.source.by_cluster()):
            learned = self._with_predictor(seed, progress.stop, lambda new: new.learn(*clustered))
        return self._tables(seed, run, learned, blocks, seen, progress.stop.requested)

    def _measure(self, predictor: Predictor, snapshots: Snapshots, start: Start) -> Figures:
        V, _, Q, diverged = predictor.learned(snapshots)
        own = None
        if place := predictor.start_place(self._only(start), self.method.exploring):
            average = snapshots.averages[:, place]
            own = OwnStart(averages.means(average), predictor.holds_start(snapshots, place))
            diverged += own.holds & np.isnan(own.values) & (average["w"] != 0)
        return self.curve_grader.figures(V, Q, start, diverged > 0, own)

    def _start_place(self, predictor: Predictor, start: Start) -> int | None:
        """Returns which average now holds the start value, if a single one does."""
        place = predictor.start_place(self._only(start), self.method.exploring)
        if place and predictor.holds_start(predictor.snapshot(with_Q=False), place)[0]:
            return place
        return None

    def _tables(
        self,
        seed: int,
        run: PredictionRun,
        learned: Predictor,
        blocks: Blocks,
        seen: Transitions | None,
        stopped: bool,
    ) -> Run:
        now = learned.learned(learned.snapshot(with_Q=False))
        values = now.V[0]
        visits = now.visits[0]
        last = run.curve.latest()
        exact = self.exact
        start = blocks.start()
        labels = self.labels_of(blocks.states)
        row = {
            "seed": seed,
            "episodes": run.played,
            "steps": run.steps,
            "cut_episodes": run.cut,
            "unestimated_states": self.unestimated(values, visits > 0),
            "rmse": last["rmse"],
            "start_value": last["start_value"],
            **dict.fromkeys(INTERVAL, math.nan),
            **found_counts(blocks.states, run.played == run.checkpoints[-1]),
        }
        columns = {"V": without_intervals(values, visits)}
        if isinstance(learned, OrderedPredictor):
            columns["Q"] = without_intervals(
                learned.learner.action_values(), learned.learner.visits()
            )
            row |= self.learners.counts(learned.learner, int(now.diverged[0]))
        if self.intervals:
            index = self._start_place(learned, start)
            found, more = self.intervals.assess(learned, start, seen, index, row)
            columns |= {name: found[name] for name in self.averaged}
            row |= more
        if self.config.precision:
            row["finished"] = int(run.played == run.checkpoints[-1] and not stopped)
        row["q_rmse"] = last["q_rmse"]
        by_state = columns["V"] | {"exact": exact and exact.values}
        by_pair = columns["Q"] | {"exact": exact and exact.action_values}
        return {
            "values": labels.by_state(seed, by_state),
            "action_values": labels.by_pair(seed, by_pair, learned.target.legal),
            **self.curves(seed, run.curve.columns()),
            "runs": [row],
        }

    def summary(self, runs: pl.DataFrame) -> Summary:
        summary = super().summary(runs)
        summary["precision_met"] = None
        if precision := self.config.precision:
            width = over_runs(runs, START).width
            summary |= {"complete": bool(runs["finished"][0]), "precision_met": width <= precision}
            if summary["complete"] and not summary["precision_met"]:
                self.miss_precision(summary["episodes_played"], width)
        return summary

    def doubt_over_seeds(self, runs: pl.DataFrame) -> str:
        return doubt_over_seeds(runs) if self.intervals else ""

    def add_warnings(self, runs: pl.DataFrame) -> None:
        if self.intervals:
            self.messages += interval_warnings(runs, self.in_worst_seed(runs))
        elif runs["start_value"].null_count():
            self.warn(
                "start_value", "The start value is unknown: some start state has no estimate."
            )
        self.messages += self.learners.warnings(runs, self.in_worst_seed(runs))
        self.messages += cut_warnings(int(runs["cut_episodes"].sum()), self.config.cut)
        if self.method.off_policy:
            self.messages += self.source.coverage_warnings(self.target, "The target")
