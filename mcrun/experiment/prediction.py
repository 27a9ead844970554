"""`predict`: a policy's values, with intervals, beside the exact ones."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from mcrun.algorithms import averages
from mcrun.algorithms.predictor import START, Predictor
from mcrun.arrays import Floats
from mcrun.assessment.grading import rmse
from mcrun.assessment.intervals import REASONS, assess
from mcrun.assessment.moments import Needs, Transitions
from mcrun.episodes.masks import restrict
from mcrun.episodes.steps import CUT, Episodes
from mcrun.errors import InputError
from mcrun.experiment.learning import Learning
from mcrun.experiment.plan import Plan
from mcrun.experiment.plan_log import ask_for_cut, cut_warning, unseen_warning
from mcrun.experiment.plan_play import never_ends
from mcrun.experiment.prediction_run import PredictionRun
from mcrun.experiment.sources import Source
from mcrun.experiment.tables import Tables, curve_table
from mcrun.files.values import finite
from mcrun.mdp.model import Start
from mcrun.mdp.solver import Solver
from mcrun.watch import Watch

SOME_WITHHELD = "No interval for"
INTERVAL = ("stderr", "ci_low", "ci_high")
START_REASONS = REASONS | {
    "exploring": "with exploring starts it is put together from the values of several states",
    "unestimated": "no episode with any weight began in some start state",
}


class Prediction(Learning):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.algorithm, model = plan.config.algorithm, plan.problem.model
        self.every_visit = (self.config["visit"] or self.algorithm.visit) == "every"
        self.source = Source(plan, self.algorithm.exploring)
        self.target = np.zeros(self.space.pairs) if plan.target is None else plan.target
        # With no model behind the episodes, the weights are judged from the episodes themselves.
        self.sampled = self.algorithm.off_policy and plan.played is None
        graded = plan.behavior if plan.target is None else plan.target
        if model and graded is not None:
            solver = Solver(model, self.config["gamma"])
            self.grade_against(self.solve(lambda budget: solver.evaluate(graded, budget)))
        if model and plan.target is None and self.exact_start is None:
            plan.warnings.append(
                "The run wasn't fully graded, since the log doesn't show all of the logging "
                "policy. Give it as `behavior`."
            )

    def blank(self) -> Predictor:
        gamma = self.config["gamma"]
        return Predictor(self.algorithm, self.space, self.target, gamma, self.every_visit)

    def run(self, seed: int, watch: Watch, jobs: int) -> Tables | None:
        transitions = Transitions(self.space) if self.sampled else None

        def inspect(episodes: Episodes) -> None:
            self._refuse_unfinished(episodes)
            if transitions and episodes.count:
                transitions.observe(episodes)

        def measure(learned: Predictor) -> tuple[float, float]:
            means, start = averages.means(learned.values[: learned.states.stop]), blocks.start()
            index, values = self._start_index(learned, start), means[learned.states]
            error = rmse(values, self.exact.values if self.exact else None)
            return start.value(values) if index is None else means[index], error

        learned = self.blank()
        on_mask = partial(restrict, self.space, learned.target)
        with self.source.blocks(seed, watch, on_mask) as blocks:
            run = PredictionRun(
                learned, blocks, self.plan.checkpoints, self.config["cut"], inspect, measure
            )
            run.finish(watch, jobs if self.plan.played else 1)
        if not run.played:
            return None
        needs = self._model_needs
        if transitions:
            needs = self._needs(transitions, learned.target.share[:-1], blocks.start())
        return self._tables(seed, run, needs)

    def _refuse_unfinished(self, episodes: Episodes) -> None:
        horizon = self.plan.horizon
        if horizon and episodes.cut and not self.config["cut"]:
            what = "the simulator truncated an episode"
            if np.diff(episodes.offsets).max() == horizon.limit:
                what = f"an episode was still going after {horizon.limit:,} steps (`max_steps`)"
            hint = " If it may never end, set `gamma` below 1." if horizon.after == CUT else ""
            raise InputError(ask_for_cut(what) + hint)
        whole = self.plan.problem.simulator and self.algorithm.whole_episode and horizon
        if whole and episodes.faded and not np.array_equal(self.target, self.source.policy):
            raise never_ends(self.config, "some of the simulator's episodes")

    def _start_index(self, learned: Predictor, start: Start) -> int | None:
        """The average that holds the start value, unless that must be weighted together."""
        if start.only_state is not None:
            return int(learned.states.start + start.only_state)
        return None if self.algorithm.exploring else START

    @cached_property
    def _model_needs(self) -> Needs | None:
        model, behavior = self.plan.played, self.plan.behavior
        if not model or behavior is None or np.array_equal(self.target, behavior):
            return None
        return self._needs(Transitions.of_model(model, behavior), self.target, model.start)

    def _needs(self, transitions: Transitions, target: Floats, start: Start) -> Needs:
        gamma = 1 if self.algorithm.whole_episode else self.config["gamma"]
        return transitions.needs(target, start, gamma)

    def _tables(self, seed: int, run: PredictionRun, needs: Needs | None) -> Tables:
        learned, exact = run.learned, self.exact
        states, pairs = learned.states, learned.pairs
        visits = np.zeros(len(learned.values))
        if needs:
            visits[START], visits[states], visits[pairs] = needs.start, needs.states, needs.pairs
        found = assess(learned.values, learned.weights, visits, self.sampled)

        def columns(part: slice, truth: Floats | None) -> dict[str, Any]:
            names = ("value", *INTERVAL, "visits", "ess")
            return {name: getattr(found, name)[part] for name in names} | {"exact": truth}

        *_, start_value, error = run.curve[-1]
        index = self._start_index(learned, run.blocks.start())
        reason = "exploring" if index is None else str(found.withheld[index]) or None
        withheld = np.concatenate((found.withheld[states], found.withheld[pairs]))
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
        }
        return {
            "values": self.labels.by_state(seed, columns(states, exact.values if exact else None)),
            "action_values": self.labels.by_pair(
                seed, columns(pairs, exact.action_values if exact else None)
            ).filter(learned.target.allowed),
            "curve": curve_table(seed, ("mean_return", "start_value", "rmse"), run.curve),
            "runs": pl.DataFrame([row], schema_overrides={"withheld": pl.String}),
        }

    def doubt_over_seeds(self, runs: pl.DataFrame) -> str:
        # All seeds together are one larger sample, and miss the heavy weights just as one does.
        needed = runs["visits_needed"].fill_null(math.inf).to_numpy().max()
        if needed > runs["episodes"].sum():
            return REASONS["infinite_variance" if math.isinf(needed) else "heavy_weights"]
        return REASONS["missing_weight"] if "missing_weight" in runs["withheld"] else ""

    def warnings(self, runs: pl.DataFrame) -> list[str]:
        found = []
        for value, reason in (
            runs.select("start_value", "withheld").unique(maintain_order=True).rows()
        ):
            if finite(value) is None:
                found.append(f"The start value is unknown: {START_REASONS[reason]}.")
            elif reason and runs.height == 1:
                found.append(f"The start value has no interval: {START_REASONS[reason]}.")
        for reason, why in REASONS.items():
            if count := runs[reason].to_numpy().max():
                where = self.in_worst_seed(runs)
                found.append(
                    f"{SOME_WITHHELD} {count:,} of the state and action values{where}: {why}."
                )
        found += cut_warning(int(runs["cut_episodes"].sum()), self.config["cut"])
        if self.plan.log and self.algorithm.off_policy:
            found += unseen_warning(self.plan.log, self.target, "The target")
        return found
