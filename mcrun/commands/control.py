"""`control` learns a policy, and says how much it loses against the optimal one."""

import math
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.commands.lesson import Effort, Lesson, departures
from mcrun.commands.plan import Plan
from mcrun.commands.seeded import SeededJob, found_counts, without_intervals
from mcrun.commands.testing import Test, exact_decision, kept_messages
from mcrun.config.policy import UNIFORM
from mcrun.learning.learner import Conclusion, Learner
from mcrun.logs.learned import cross_fit, mark_as_learned
from mcrun.logs.log import Sample
from mcrun.logs.source import LogSource
from mcrun.mdp.long_run import solver_for
from mcrun.mdp.model import Graph
from mcrun.mdp.solver import Solver
from mcrun.parsers import finite
from mcrun.playing.long_run import not_settled
from mcrun.progress import Progress
from mcrun.results.run_columns import (
    AS_LEARNED,
    GIVEN,
    LOGGER,
    POLICY,
    WITH_GIVEN,
    WITH_LOGGER,
    over_runs,
)
from mcrun.results.summary import Summary
from mcrun.results.tables import Run, Tables
from mcrun.sources.played import PlayedSource
from mcrun.sources.source import Training, truncation_warnings
from mcrun.statistics.estimates import Comparison, Estimate, cells
from mcrun.statistics.grading import Regret
from mcrun.statistics.policy_values import Improvement, PolicyValue
from mcrun.worlds.states import TableFull, too_many_states


class Learning(NamedTuple):
    """Where a learner has come to at a checkpoint."""

    conclusion: Conclusion
    curve: list[dict[str, float]]  # a row for each checkpoint
    late_cuts: int  # the episodes that were cut since the checkpoint before the last


class Control(SeededJob):
    """Learns a policy for each seed, and grades it where the problem has a model."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.regret: Regret | None = None
        self._optimal: Tables = {}
        if not (model := plan.problem.model):
            return
        solver = solver_for(model, self.config.gamma, self.config.per)
        if not (optimal := self.solve(solver.optimise)):
            return
        self.regret = Regret(solver, optimal, self.config.episodes, len(plan.checkpoints))
        self._optimal = {"optimal": self.labels.chosen(solver.best_pairs(optimal))}
        epsilon = 0 if self.method.off_policy else self.learners.recipe.schedules.epsilon.end
        if epsilon and isinstance(solver, Solver):
            self.grade_against(self.solve(lambda budget: solver.optimise(budget, epsilon)))
        else:
            self.grade_against(optimal)

    def shared_tables(self) -> Tables:
        return self._optimal

    def run(self, seed: int, progress: Progress, jobs: int) -> Run | None:
        return self.learners.run(seed, lambda learner: self.learn(learner, seed, progress))

    def learn(self, learner: Learner, seed: int, progress: Progress) -> Run | None:
        """Returns one seed's tables, or None if it was stopped before any episode."""
        source = self.source
        with source.training(learner, seed, progress) as training:
            learning = self._through_checkpoints(learner, training, progress)
            if not learning:
                if learner.states.is_full:
                    raise too_many_states()
                return None
            lesson = self._lesson(learner, training, learning)
        return self.judge(seed, lesson, progress, may_test=not learner.states.is_full)

    def _lesson(self, learner: Learner, training: Training, learning: Learning) -> Lesson:
        counts = learner.counts
        effort = Effort(
            episodes=learner.episodes,
            steps=counts.steps,
            usual_limit=learner.episode.usual_limit,
            cut=counts.cut + counts.truncated,
            late_cuts=learning.late_cuts,
            truncated=counts.truncated,
            largest_reward=training.largest_reward(),
        )
        columns: dict[str, Any] = {}
        columns |= found_counts(learner.states, learner.episodes == self.config.episodes)
        columns |= self.learners.counts(learner, learner.diverged())
        if self.source.is_simulator:
            columns["unseen_share"] = training.unseen_share(learning.conclusion.policy)
        return Lesson(
            states=learner.states,
            conclusion=learning.conclusion,
            given=learner.given_policy() if self.config.policy else None,
            listed=learner.legal,
            visits=learner.visits(),
            sizes=learner.effective_sizes(),
            traffic=learner.state_visits(),
            unestimated=self.unestimated(learning.conclusion.values, learner.seen_states()),
            effort=effort,
            curve=learning.curve,
            columns=columns,
        )

    def judge(self, seed: int, lesson: Lesson, progress: Progress, may_test: bool = True) -> Run:
        """Measures what was learned, and returns the seed's tables."""
        source = self.source
        policy = lesson.conclusion.policy
        if isinstance(source, LogSource):
            return self._tables(seed, lesson, *self._by_log(source, policy, progress))
        assert isinstance(source, PlayedSource)
        test = Test(source, lesson, seed, progress, may_test)
        if lesson.given is None:
            exact = self.regret.value_of(policy) if self.regret else None
            worth = test.worth() if exact is None else PolicyValue(Estimate(exact))
            return self._tables(seed, lesson, worth, {})

        decision = self.regret and exact_decision(lesson.given, policy, self.regret)
        decision = decision or test.decision()
        if decision.keeps_given:
            lesson.curve[-1]["regret"] = self.regret.of(lesson.given) if self.regret else math.nan
            lesson = lesson._replace(conclusion=lesson.conclusion._replace(policy=lesson.given))
        judged = _improvement_cells(decision.written) | {"kept_initial": int(decision.keeps_given)}
        judged |= cells(decision.as_learned.gain, AS_LEARNED)
        return self._tables(seed, lesson, decision.written.learned, judged)

    def _through_checkpoints(
        self, learner: Learner, training: Training, progress: Progress
    ) -> Learning | None:
        """Learns to the last checkpoint, or until a stop or a full table."""
        counts = learner.counts
        curve: list[dict[str, float]] = []
        learning = None
        for checkpoint in self.plan.checkpoints:
            episodes_before = counts.episodes
            steps_before = counts.steps
            cut_before = counts.cut
            counts.return_sum = 0
            is_over = _feed(learner, training, checkpoint, progress)
            played = counts.episodes
            if played == episodes_before:
                break

            is_last = is_over or played == self.config.episodes
            is_graded = self.regret and (is_last or len(curve) % self.regret.stride == 0)
            conclusion = learner.conclude(mended=bool(is_last or is_graded))
            policy, values, Q = conclusion
            score = self.regret.score(policy) if self.regret and is_graded else math.nan
            mean_return = counts.return_sum / (played - episodes_before)
            mean_length = (counts.steps - steps_before) / (played - episodes_before)
            if counts.walks:  # the tries of rollouts are no whole episodes
                mean_length = math.nan
            curve.append(
                {"episode": played, "mean_return": mean_return, "mean_length": mean_length}
                | self.curve_grader.row(values, Q, training.start(), bool(learner.diverged()))
                | {"#regret": score, "regret": score if math.isfinite(score) else math.nan}
            )
            learning = Learning(conclusion, curve, late_cuts=counts.cut - cut_before)
            if is_over:
                break
        return learning

    def _by_log(
        self, source: LogSource, policy: Floats, progress: Progress
    ) -> tuple[PolicyValue, dict[str, Any]]:
        """Returns what a log says that the policy is worth, with more columns for `runs`."""
        exact = self.regret.value_of(policy) if self.regret else None
        if progress.stop.requested:
            return PolicyValue(Estimate(math.nan if exact is None else exact)), {}

        mark_as_learned(policy, source.log)
        has_probabilities = source.log.has_probabilities or source.behavior is not None
        given = self.learners.recipe.policies.target if self.config.policy else None
        judged = cross_fit(
            source.sample(), policy, self.policy_without, exact, has_probabilities, given
        )
        more = cells(judged.logger, LOGGER) | cells(judged.with_logger, WITH_LOGGER)
        if given is not None:
            improvement = judged.improvement
            if self.regret and exact is not None:
                first = self.regret.value_of(given)
                improvement = Improvement.exactly(math.nan if first is None else first, exact)
            more |= _improvement_cells(improvement)
        return PolicyValue(judged.learned), more

    def policy_without(self, fold: int, sample: Sample) -> Floats:
        """Returns the policy that the method learns from all of a log's folds but one."""

        def learn(learner: Learner) -> Floats:
            learner.replay(sample.log.only(np.flatnonzero(sample.folds != fold)).episodes)
            return learner.conclude().policy

        return self.learners.run(self.config.seed, learn)

    def _tables(self, seed: int, lesson: Lesson, worth: PolicyValue, more: dict[str, Any]) -> Run:
        policy, values, action_values = lesson.conclusion
        space = lesson.states.space()
        effort = lesson.effort
        last = lesson.curve[-1]
        exact = self.exact
        labels = self.labels_of(lesson.states)
        row = {
            "seed": seed,
            "episodes": effort.episodes,
            "steps": effort.steps,
            "cut_episodes": effort.cut,
            "unestimated_states": lesson.unestimated,
            **{name: last[name] for name in ("start_value", "rmse", "regret")},
            "late_cut_episodes": effort.late_cuts,
            "may_loop": int(self._loops_at_a_loss(policy, last["regret"])),
            "truncated_episodes": effort.truncated,
            **cells(worth.estimate, POLICY),
            "test_episodes": worth.episodes,
            "unfinished_after": worth.unfinished_after,
            "heavy_tail": int(worth.has_heavy_tail),
            **more,
            **lesson.columns,
            "q_rmse": last["q_rmse"],
        }
        state_visits = np.add.reduceat(lesson.visits, space.first_pair[:-1])
        state_sizes = space.per_state(np.where(policy > 0, policy * lesson.sizes, 0))
        by_state = without_intervals(values, state_visits, state_sizes)
        by_pair = without_intervals(action_values, lesson.visits, lesson.sizes)
        by_state["exact"] = exact and exact.values
        by_pair["exact"] = exact and exact.action_values
        has_row = space.per_state(lesson.listed) > 0
        curve = {name: np.array([row[name] for row in lesson.curve], np.float64) for name in last}
        tables: Run = {
            "values": labels.by_state(seed, by_state, has_row),
            "action_values": labels.by_pair(seed, by_pair, lesson.listed),
            "policy": labels.policy(seed, policy * has_row[space.pair_state]),
            **self.curves(seed, curve),
            "runs": [row],
            **self.trajectories(seed, policy),
        }
        if lesson.given is not None:
            tables["departures"] = departures(seed, lesson, labels)
        return tables

    def _loops_at_a_loss(self, policy: Floats, regret: float) -> bool:
        """Says whether the policy may loop for ever where that isn't optimal.

        Without a discount, waiting can tie with acting in every state, and never collect.
        """
        model = self.plan.problem.model
        if not (model and self.regret) or self.regret.solver.acyclic:
            return False
        if self.config.gamma < 1 or self.config.per or regret == 0:
            return False
        graph = Graph(model, policy > 0)
        return bool((graph.trapped & np.isfinite(graph.steps_from(model.start.states))).any())

    def summary(self, runs: pl.DataFrame) -> Summary:
        value = over_runs(runs, POLICY).for_summary()
        tests = int(runs["test_episodes"].to_numpy().max())
        measured = tests or ("estimator" in runs and runs["estimator"].count())
        exact = value["estimate"] if self.regret and not measured else None
        summary = super().summary(runs)
        summary |= {"policy_value": {**value, "exact": exact}, "test_episodes": tests}
        if self.regret:
            summary["optimal_value"] = finite(self.regret.best)
        if "initial_value" in runs:
            given = over_runs(runs, GIVEN).for_summary()
            is_exact = self.regret and not runs["initial_stderr"].count()
            exact = given["estimate"] if is_exact else None
            summary["initial_policy_value"] = {**given, "exact": exact}
            summary["improvement"] = over_runs(runs, WITH_GIVEN).for_summary()
        if "unseen_share" in runs:
            otherwise = (self.config.policy or UNIFORM).name
            summary |= {"otherwise": otherwise, "unseen_share": finite(runs["unseen_share"].mean())}
        if isinstance(self.source, LogSource):
            summary["log_digest"] = self.source.log.digest()
        if "verdict" in runs:
            summary["logged_value"] = over_runs(runs, LOGGER).for_summary()
            row = runs.row(0, named=True)
            comparison = dict(zip(Comparison._fields, map(row.get, WITH_LOGGER), strict=True))
            names = {"policy": "the learned policy", "against": "the logger"}
            summary["comparisons"] = [names | comparison]
        return summary

    def add_warnings(self, runs: pl.DataFrame) -> None:
        self.messages += self.learners.warnings(runs, self.in_worst_seed(runs))
        unfinished = int((runs["unfinished_after"] > 0).sum())
        if unfinished and self.config.per:
            steps = runs["unfinished_after"].to_numpy().max()
            self.warn("unsettled", not_settled("The learned policy", steps))
        elif unfinished:
            advice = "Try more episodes, a `horizon`, a `gamma` below 1, or `per: step`."
            if self.config.max_steps:
                advice = "Raise `max_steps`, or give a `horizon`."
            in_seeds = f" in {unfinished:,} of the seeds" if runs.height > 1 else ""
            self.warn(
                "loop",
                f"The learned policy didn't finish a test episode in "
                f"{runs['unfinished_after'].to_numpy().max():,} steps"
                f"{in_seeds}, so its value is unknown. {advice}",
            )
        if runs["heavy_tail"].sum():
            self.warn(
                "intervals",
                "The learned policy's value has no interval, and may be far off: a few huge "
                "returns outweighed all others in its test.",
            )
        if self.config.policy and "gain" in runs:
            self.messages += kept_messages(runs, self.config.policy.name)
        if not (self.method.signature.by_step or self.method.is_fitted):  # those need no return
            self._add_cut_warnings(runs)
        seeds = "" if runs.height == 1 else " in some seeds"
        if runs["may_loop"].sum():
            self.warn(
                "loop",
                f"The learned policy may loop for ever{seeds}; where the loop pays, its regret is "
                "unknown. More episodes, or a `gamma` just below 1, make ending the better choice.",
            )
        elif self.regret and np.isnan(runs["regret"].to_numpy()).any():
            self.warn(
                "ungraded", f"The regret is unknown{seeds}: the policy is too costly to solve."
            )
        is_as_in_book = self.method.average == "ordinary" and self.config.stated.get("recency") == 0
        if is_as_in_book and self.exact and self.exact.values.max() < 0:
            self.warn(
                "algorithm",
                "All values are negative here, and the zeros in the book's ordinary average then "
                "favour the worst actions. A `recency` above 0 avoids that.",
            )

    def _add_cut_warnings(self, runs: pl.DataFrame) -> None:
        cut = runs["cut_episodes"] - runs["truncated_episodes"]
        where = self.in_worst_seed(runs)
        if runs["late_cut_episodes"].sum():
            text = (
                f"{cut.to_numpy().max():,} episodes were cut{where}, some of them near the end of "
                "the run. The values count only the rewards up to there."
            )
            if not self.config.log:
                text += " If episodes are long by nature, set a higher `max_steps`."
            self.warn("cut", text)
        self.messages += truncation_warnings(runs["truncated_episodes"].to_numpy().max(), where)


def _feed(learner: Learner, training: Training, episodes: int, progress: Progress) -> bool:
    """Feeds a learner until it has had so many episodes. Returns whether the run must end."""
    is_full = False
    while (before := learner.episodes) < episodes and not (is_full or progress.stop.requested):
        try:
            training.feed(episodes)
        except TableFull:
            is_full = True
        progress.advance(learner.episodes - before)
    return is_full or progress.stop.requested


def _improvement_cells(improvement: Improvement) -> dict[str, Any]:
    return cells(improvement.given, GIVEN) | cells(improvement.gain, WITH_GIVEN)
