"""`predict` by a method that averages returns, and so has intervals."""

import math
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.assessment.grading import budget_for
from mcrun.assessment.intervals import REASONS, assess, rounded_up
from mcrun.assessment.moments import RequiredVisits, Transitions
from mcrun.assessment.reach import Reach, exact_reach
from mcrun.commands.plan import Plan
from mcrun.commands.predict import Prediction
from mcrun.commands.seeded import INTERVAL
from mcrun.episodes.acting import actor_for
from mcrun.episodes.masks import restrict
from mcrun.episodes.steps import Episodes
from mcrun.learning import averages
from mcrun.learning.prediction_run import PredictionRun
from mcrun.learning.predictor import Predictor
from mcrun.learning.value_averages import START
from mcrun.mdp.linear import TooCostly
from mcrun.mdp.model import Start
from mcrun.methods.method import Need
from mcrun.parsers import finite
from mcrun.progress import Progress
from mcrun.results.tables import Tables

START_REASONS = REASONS | {
    "exploring": "with exploring starts it is put together from the values of several states",
    "unestimated": "no episode with any weight began in some start state",
}


class AveragedPrediction(Prediction):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.every_visit = self.config.visit == "every" or self.method.every_visit
        self._known = self.source.transitions() if self.method.off_policy else None
        # With no model behind the episodes, the weights are judged from the episodes themselves.
        self.sampled = self.method.off_policy and not self._known
        self._reach: Reach | None = None
        # A log's exact values may be those of another policy, or another world.
        if self.exact and plan.problem.model and self.source.any_order and not self.config.cut:
            with suppress(TooCostly):
                budget = budget_for(self.config.episodes)
                self._reach = exact_reach(plan.problem.model, self.config.gamma, self.exact, budget)

    def blank(self) -> Predictor:
        method, target = self.method, actor_for(self.space, self.target)
        return Predictor(
            method.rule,
            method.average,
            target,
            self.config.gamma,
            self.every_visit,
            not self._reach,
        )

    def run(self, seed: int, progress: Progress, jobs: int) -> Tables | None:
        transitions = Transitions(self.space) if self.sampled else None

        def inspect(episodes: Episodes) -> None:
            self.source.inspect(episodes)
            if transitions and episodes.count:
                transitions.observe(episodes)

        def measure(learned: Predictor) -> tuple[float, ...]:
            kept, start = learned.values[: learned.states.stop], blocks.start()
            means, index = averages.means(kept), self._start_index(learned, start)
            overflowed = (np.isnan(means) & (kept["w"] != 0))[START:].any()
            own = None if index is None else means[index]
            return self.measured(means[learned.states], start, bool(overflowed), own)

        learned = self.blank()
        on_mask = partial(restrict, self.space, learned.target)
        with self.source.blocks(seed, progress, on_mask, self.plan.helpers(jobs)) as blocks:
            run = PredictionRun(
                learned, blocks.play, self.plan.checkpoints, self.config.cut, inspect, measure
            )
            run.finish(progress, jobs if self.source.any_order else 1)
        if not run.played:
            return None
        required = self._required_by_model
        if transitions:
            required = self._required(transitions, learned.target.probability[:-1], blocks.start())
        return self._tables(seed, run, blocks.start(), required)

    def _start_index(self, learned: Predictor, start: Start) -> int | None:
        """The average that holds the start value, unless that must be weighted together."""
        if start.only_state is not None:
            return int(learned.states.start + start.only_state)
        return None if self.method.exploring else START

    @cached_property
    def _required_by_model(self) -> RequiredVisits | None:
        model = self.plan.problem.model
        if not (model and self._known) or np.array_equal(self.target, self.source.acting):
            return None
        return self._required(self._known, self.target, model.start)

    def _required(self, transitions: Transitions, target: Floats, start: Start) -> RequiredVisits:
        gamma = 1 if Need.ENDINGS in self.method.needs else self.config.gamma
        return transitions.needs(target, start, gamma)

    def _reach_of(self, learned: Predictor) -> Floats:
        """How far below and above each estimate a return may lie."""
        if not self._reach:
            return learned.reach()
        reach = np.zeros((2, len(learned.values)))
        reach[:, learned.states], reach[:, learned.pairs] = self._reach.states, self._reach.pairs
        reach[:, START] = self._reach.start
        return reach

    def _tables(
        self, seed: int, run: PredictionRun, start: Start, required: RequiredVisits | None
    ) -> Tables:
        learned = run.learned
        states, pairs = learned.states, learned.pairs
        visits = np.zeros(len(learned.values))
        if required:
            visits[START], visits[states], visits[pairs] = (
                required.start,
                required.states,
                required.pairs,
            )
        if clustered := self.source.by_cluster():
            learned = learned.blank().learn(*clustered)
        found = assess(
            learned.values, learned.weights, visits, self.sampled, self._reach_of(learned)
        )

        def columns(part: slice) -> dict[str, Any]:
            return {
                name: getattr(found, name)[part] for name in ("value", *INTERVAL, "visits", "ess")
            }

        start_value, error = run.curve[-1][2:4]
        index = self._start_index(learned, start)
        reason = "exploring" if index is None else str(found.withheld[index]) or None
        withheld = np.concatenate((found.withheld[states], found.withheld[pairs]))
        shortfalls = np.concatenate((found.shortfall[states], found.shortfall[pairs]))
        row = {
            "seed": seed,
            "episodes": run.played,
            "steps": run.steps,
            "cut_episodes": run.cut,
            "unestimated_states": self.unestimated(found.value[states], found.visits[states] > 0),
            "rmse": error,
            "start_value": start_value,
            **{n: math.nan if index is None else getattr(found, n)[index] for n in INTERVAL},
            "withheld": "unestimated"
            if math.isnan(start_value) and reason != "overflow"
            else reason,
            "visits_needed": visits[index or START],
            **{reason: int((withheld == reason).sum()) for reason in REASONS},
            "shift_down": found.shifts[0, index or START],
            "shift_up": found.shifts[1, index or START],
            "episodes_needed": run.played * found.shortfall[index] if index else math.nan,
            "episodes_needed_for_all": run.played * np.fmax.reduce(shortfalls),
        }
        return self.tables(row, columns(states), columns(pairs), learned.target.allowed, run.curve)

    def doubt_over_seeds(self, runs: pl.DataFrame) -> str:
        # All seeds together are one larger sample, and miss the heavy weights just as one does.
        needed = runs["visits_needed"].fill_null(math.inf).to_numpy().max()
        if needed > runs["episodes"].sum():
            return REASONS["infinite_variance" if math.isinf(needed) else "heavy_weights"]
        return REASONS["missing_weight"] if "missing_weight" in runs["withheld"] else ""

    def add_caveats(self, runs: pl.DataFrame) -> None:
        def remedy(column: str, sentence: str) -> str:
            needed = finite(runs[column].max())
            return sentence.format(f"{rounded_up(needed):,}") if needed else ""

        for value, reason in (
            runs.select("start_value", "withheld").unique(maintain_order=True).rows()
        ):
            if finite(value) is None:
                self.warn("start_value", f"The start value is unknown: {START_REASONS[reason]}.")
            elif reason and runs.height == 1:
                why = f"{START_REASONS[reason]}." + remedy(
                    "episodes_needed", " About {} episodes would give one."
                )
                self.warn("start_value", f"The start value has no interval: {why}")
        for reason, why in REASONS.items():
            if count := runs[reason].to_numpy().max():
                which = f"{count:,} of the state and action values{self.in_worst_seed(runs)}"
                curable = reason in ("few_episodes", "heavy_weights")
                # A value that was hardly seen may be far rarer than it seems.
                enough = " For nearly all to have one takes at least {} episodes."
                more = remedy("episodes_needed_for_all", enough) * curable
                self.warn("intervals", f"No interval for {which}: {why}.{more}")
        super().add_caveats(runs)
