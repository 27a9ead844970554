"""`predict`: a policy's values beside the exact ones.

Our rules that only add to averages take their blocks of episodes in any order, on all cores. Any
other rule gets the same episodes, one after another.
"""

import itertools
import math
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Floats, Ints
from mcrun.assessment.moments import Transitions
from mcrun.commands.learners import Learners
from mcrun.commands.plan import Plan
from mcrun.commands.predict_intervals import Intervals, doubt_over_seeds, interval_caveats
from mcrun.commands.seeded import INTERVAL, SeededJob, without_intervals
from mcrun.episodes.acting import actor_for
from mcrun.episodes.masks import restrict
from mcrun.episodes.steps import STEP, Episodes
from mcrun.learning import averages
from mcrun.learning.learner import Learner, known
from mcrun.learning.prediction_run import PredictionRun
from mcrun.learning.predictor import Predictor
from mcrun.learning.value_averages import START
from mcrun.mdp.model import Start
from mcrun.mdp.solver import Solver
from mcrun.progress import Progress
from mcrun.results.tables import Tables
from mcrun.sources.source import cut_caveats


class Prediction(SeededJob):
    splits_a_run = True

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        model, source = plan.problem.model, self.source
        self.learners = Learners(plan)
        self.notes += self.learners.notes
        self.target, self.averaged = self.learners.setup.target, self.method.signature.averages
        self.in_any_order = bool(self.averaged) and not self.method.origin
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

    def blank(self, learner: Learner | None = None) -> Predictor:
        """New averages. A `learner`'s rule will add to them."""
        assert self.intervals and self.method.average
        predictor = Predictor(
            self.method.rule,
            self.method.average,
            learner.tables.target if learner else actor_for(self.space, self.target),
            self.config.gamma,
            self.learners.setup.every_visit,
            not self.intervals.reach,
        )
        if learner:
            learner.add_to(predictor)
        return predictor

    def run(self, seed: int, progress: Progress, jobs: int) -> Tables | None:
        if self.in_any_order:
            return self._in_any_order(seed, progress, jobs)
        return self.learners.run(seed, partial(self._in_order, seed, progress, jobs))

    def _in_any_order(self, seed: int, progress: Progress, jobs: int) -> Tables | None:
        assert self.intervals
        learned, seen = self.blank(), self.intervals.transitions()
        on_mask = partial(restrict, self.space, learned.target)
        with self.source.blocks(seed, progress, on_mask, self.plan.helpers(jobs)) as blocks:
            run = PredictionRun(
                learned,
                blocks.play,
                self.plan.checkpoints,
                self.config.cut,
                partial(self._inspect, seen),
                lambda predictor: self._measure(predictor, None, blocks.start()),
            )
            run.finish(progress, jobs if self.source.any_order else 1)
        if not run.played:
            return None
        if clustered := self.source.by_cluster():
            learned = learned.blank().learn(*clustered)
        row = {"seed": seed, "episodes": run.played, "steps": run.steps, "cut_episodes": run.cut}
        return self._tables(row, run.curve, learned, None, blocks.start(), seen)

    def _in_order(
        self, seed: int, progress: Progress, jobs: int, learner: Learner
    ) -> Tables | None:
        learned = self.blank(learner) if self.intervals else None
        seen = self.intervals.transitions() if self.intervals else None
        numbers, block, taken, dropped_steps = (
            itertools.count(),
            Episodes(np.empty(0, STEP), 0),
            0,
            0,
        )

        def feed(until: int) -> None:
            nonlocal block, taken, dropped_steps
            if taken == block.count:
                block, taken = (
                    blocks.play(next(numbers), self.config.episodes - learner.episodes),
                    0,
                )
                self._inspect(seen, block)
            part = block.part(taken, taken + until - learner.episodes)
            kept = part.without_cut() if self.config.cut == "drop" else part
            if learned:
                learned.watch(kept)
            learner.replay(kept, progress.stop)
            learner.dropped += part.count - kept.count
            taken, dropped_steps = (
                taken + part.count,
                dropped_steps + len(part.steps) - len(kept.steps),
            )

        with self.source.blocks(
            seed, progress, learner.restrict, self.plan.helpers(jobs)
        ) as blocks:
            curve = [
                (*point, *self._measure(learned, learner, blocks.start()))
                for point in learner.through(self.plan.checkpoints, feed, progress)
            ]
        if not curve:
            return None
        row = {
            "seed": seed,
            "episodes": learner.episodes,
            "steps": learner.now.steps + dropped_steps,
            "cut_episodes": learner.now.cut + learner.dropped,
        }
        if learned and (clustered := self.source.by_cluster()):
            learned = self.learners.run(seed, partial(self._by_cluster, *clustered))
        return self._tables(row, curve, learned, learner, blocks.start(), seen)

    def _by_cluster(self, episodes: Episodes, clusters: Ints, learner: Learner) -> Predictor:
        learned = self.blank(learner)
        learned.watch(episodes)
        firsts = np.flatnonzero(np.diff(clusters, prepend=-1, append=-1))
        for first, stop in itertools.pairwise(firsts.tolist()):
            learner.now["cluster"] = clusters[first] + 1
            learner.replay(episodes.part(first, stop))
        return learned

    def _inspect(self, seen: Transitions | None, episodes: Episodes) -> None:
        self.source.inspect(episodes)
        if seen and episodes.count:
            seen.observe(episodes)

    def _state_values(
        self, learned: Predictor | None, learner: Learner | None
    ) -> tuple[Floats, Ints, int]:
        """V, or else the target's mean of Q. With the visits, and how many estimates diverged."""
        if learned and "V" in self.averaged:
            kept = learned.values[learned.states]
            values = averages.means(kept)
            return values, kept["visits"], int((np.isnan(values) & (kept["w"] != 0)).sum())
        assert learner
        Q, by_pair, diverged = learner.action_values(), learner.visits(), learner.diverged()
        if learned:
            Q = averages.means(learned.values[learned.pairs])
        visits, policy = (
            self.space.per_state(by_pair).astype(np.int64),
            learner.tables.target.probability[:-1],
        )
        if "V" not in self.method.signature.names:
            return (
                known(self.space.per_state(np.where(policy > 0, policy * Q, 0)), visits),
                visits,
                diverged,
            )
        values = known(learner.arrays()["V"][:-1], visits)
        return values, visits, diverged + int((np.isnan(values) & (visits > 0)).sum())

    def _start_index(
        self, learned: Predictor | None, learner: Learner | None, start: Start
    ) -> int | None:
        """The average that holds the start value, unless that must be weighted together."""
        if not learned or "V" not in self.averaged:
            return None
        if start.only_state is not None:
            return int(learned.states.start + start.only_state)
        # A user's rule may not add each episode's first step.
        whole = not learner or learned.values["visits"][START] == learner.now["episodes"]
        return START if whole and not self.method.exploring else None

    def _measure(
        self, learned: Predictor | None, learner: Learner | None, start: Start
    ) -> tuple[float, ...]:
        values, _, diverged = self._state_values(learned, learner)
        index, own = self._start_index(learned, learner, start), None
        if learned and index:
            own = averages.means(learned.values[index : index + 1])[0]
            diverged += math.isnan(own) and learned.values["w"][index] != 0
        return self.measured(values, start, bool(diverged), own)

    def _tables(
        self,
        row: dict[str, Any],
        curve: list[tuple[float, ...]],
        learned: Predictor | None,
        learner: Learner | None,
        start: Start,
        seen: Transitions | None,
    ) -> Tables:
        seed, exact = row["seed"], self.exact
        values, visits, diverged = self._state_values(learned, learner)
        row |= {"unestimated_states": self.unestimated(values, visits > 0), "rmse": curve[-1][3]}
        row |= {"start_value": curve[-1][2], **dict.fromkeys(INTERVAL, math.nan)}
        columns = {"V": without_intervals(values, visits)}
        if learner:
            columns["Q"] = without_intervals(learner.action_values(), learner.visits())
            row |= self.learners.counts(learner, diverged)
            allowed = learner.allowed
        if learned and self.intervals:
            index = self._start_index(learned, learner, start)
            found, more = self.intervals.assess(learned, start, seen, index, row)
            columns, row = columns | {name: found[name] for name in self.averaged}, row | more
            allowed = learned.target.allowed[:-1]
        by_pair = columns["Q"] | {"exact": exact and exact.action_values}
        return {
            "values": self.labels.by_state(seed, columns["V"] | {"exact": exact and exact.values}),
            "action_values": self.labels.by_pair(seed, by_pair).filter(allowed),
            **self.curves(seed, curve),
            "runs": pl.DataFrame(
                [row], schema_overrides={"withheld": pl.String} if learned else None
            ),
        }

    def doubt_over_seeds(self, runs: pl.DataFrame) -> str:
        return doubt_over_seeds(runs) if self.intervals else ""

    def add_caveats(self, runs: pl.DataFrame) -> None:
        if self.intervals:
            self.caveats += interval_caveats(runs, self.in_worst_seed(runs))
        elif runs["start_value"].null_count():
            self.warn(
                "start_value", "The start value is unknown: some start state has no estimate."
            )
        self.caveats += self.learners.caveats(runs, self.in_worst_seed(runs))
        self.caveats += cut_caveats(int(runs["cut_episodes"].sum()), self.config.cut)
        if self.method.off_policy:
            self.caveats += self.source.coverage_caveats(self.target, "The target")
