"""`control`: a learned policy, and how much it loses against the optimal one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.assessment.grading import Regret
from mcrun.assessment.intervals import Interval, interval, over_seeds
from mcrun.assessment.policy_value import PolicyValue, column_names
from mcrun.commands.cross_fit import cross_fit
from mcrun.commands.given_policy import Beside, beside_given, worse_caveats
from mcrun.commands.learned_here import mark_as_learned
from mcrun.commands.plan import Plan
from mcrun.commands.seeded import SeededJob, found_counts, without_intervals
from mcrun.config.policy import policy_name
from mcrun.episodes.found import too_many_states
from mcrun.estimators.sample import Sample
from mcrun.learning.learner import Conclusion, Learner
from mcrun.mdp.graph import Graph
from mcrun.mdp.solver import Solver
from mcrun.parsers import finite
from mcrun.progress import Progress
from mcrun.results.summary import Summary
from mcrun.results.tables import Labels, Run, Tables
from mcrun.sources.log import LogSource
from mcrun.sources.played import PlayedSource
from mcrun.sources.source import fitting, truncation_caveats


class Control(SeededJob):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.regret: Regret | None = None
        self._optimal: Tables = {}
        if not (model := plan.problem.model):
            return
        solver = Solver(model, self.config.gamma)
        if not (optimal := self.solve(solver.optimise)):
            return
        self.regret = Regret(solver, optimal, self.config.episodes, len(plan.checkpoints))
        self._optimal = {"optimal": self.labels.chosen(solver.best_pairs(optimal))}
        epsilon = 0 if self.method.off_policy else self.learners.setup.epsilon.end
        soft = self.solve(lambda budget: solver.optimise(budget, epsilon)) if epsilon else optimal
        self.grade_against(soft)

    def shared_tables(self) -> Tables:
        return self._optimal

    def run(self, seed: int, progress: Progress, jobs: int) -> Run | None:
        return self.learners.run(seed, lambda learner: self.learn(learner, seed, progress))

    def learn(self, learner: Learner, seed: int, progress: Progress) -> Run | None:
        checkpoints = self.plan.checkpoints
        curve: list[dict[str, float]] = []
        with self.source.training(learner, seed, progress) as (feed, start, test, found):
            for played, mean_return in learner.through(checkpoints, feed, progress):
                last = (
                    progress.stop.requested or played == checkpoints[-1] or (found and found.full)
                )
                graded = self.regret and (last or len(curve) % self.regret.stride == 0)
                policy, values, Q = conclusion = learner.conclude(bool(last or graded))
                score = self.regret.score(policy) if self.regret and graded else math.nan
                curve.append(
                    {"episode": played, "mean_return": mean_return}
                    | self.measured(values, Q, start(), bool(learner.diverged()))
                    | {"#regret": score, "regret": score if math.isfinite(score) else math.nan}
                )
            if not curve and found and found.full:
                raise too_many_states()
            if not curve:
                return None
            worth, more = self._worth(conclusion.policy, test, progress)
        if self.config.policy and isinstance(self.source, PlayedSource):
            beside, kept = beside_given(
                self.source, learner, policy, found, self.regret, seed, progress
            )
            if beside.learned.episodes or (self.regret and kept):
                worth = beside.learned._replace(unseen_share=worth.unseen_share)
            if kept:
                conclusion = conclusion._replace(policy=learner.first_policy())
                curve[-1]["regret"] = self.regret.of(conclusion.policy) if self.regret else math.nan
            more |= beside.columns() | {"kept_initial": int(kept)}
        more |= found_counts(found, learner.space.states, played == checkpoints[-1])
        labels = self.labels_of(found, learner.space.states)
        return self._tables(seed, learner, labels, curve, conclusion, worth, more)

    def _worth(
        self, policy: Floats, test: Callable[[Floats], PolicyValue], progress: Progress
    ) -> tuple[PolicyValue, dict[str, Any]]:
        """With any more columns for `runs`."""
        exact, source = self.regret.value_of(policy) if self.regret else None, self.source
        if isinstance(source, LogSource) and not progress.stop.requested:
            mark_as_learned(policy, source.log)
            known = source.log.has_probabilities or source.behavior is not None
            given = self.learners.setup.target if self.config.policy else None
            worth, more = cross_fit(source.sample(), self.policy_without, exact, known, given)
            if given is not None and self.regret and exact is not None:
                first = self.regret.value_of(given)
                more |= Beside.exactly(math.nan if first is None else first, exact).columns()
            return worth, more
        return test(policy) if exact is None else PolicyValue(exact), {}

    def policy_without(self, fold: int, sample: Sample) -> Floats:
        """The policy that the method learns from a log's other folds."""

        def learn(learner: Learner) -> Floats:
            learner.replay(sample.log.only(np.flatnonzero(sample.folds != fold)).episodes)
            return learner.conclude().policy

        return self.learners.run(self.config.seed, learn)

    def _tables(
        self,
        seed: int,
        learner: Learner,
        labels: Labels,
        curve: list[dict[str, float]],
        conclusion: Conclusion,
        worth: PolicyValue,
        more: dict[str, Any],
    ) -> Run:
        (policy, values, action_values), now, exact = conclusion, learner.now, self.exact
        visits, sizes = learner.visits(), learner.effective_sizes()
        state_visits = learner.space.per_state(visits).astype(np.int64)
        state_sizes = learner.space.per_state(np.where(policy > 0, policy * sizes, 0))
        row = {
            "seed": seed,
            "episodes": learner.episodes,
            "steps": int(now["steps"]),
            "cut_episodes": int(now["cut"] + now["truncated"]),
            "unestimated_states": self.unestimated(values, learner.seen_states()),
            **{name: curve[-1][name] for name in ("start_value", "rmse", "regret")},
            "late_cut_episodes": learner.late_cuts,
            "may_loop": int(self._loops_at_a_loss(policy, curve[-1]["regret"])),
            "truncated_episodes": int(now["truncated"]),
            **worth.columns("policy"),
            "test_episodes": worth.episodes,
            "unfinished_after": worth.unfinished_after,
            **({"unseen_share": worth.unseen_share} if self.source.is_simulator else {}),
            **more,
            **self.learners.counts(learner, learner.diverged()),
            "q_rmse": curve[-1]["q_rmse"],
        }
        by_state = without_intervals(values, state_visits, state_sizes)
        by_pair = without_intervals(action_values, visits, sizes)
        by_pair["exact"], by_state["exact"] = exact and exact.action_values, exact and exact.values
        return {
            "values": labels.by_state(seed, by_state),
            "action_values": labels.by_pair(seed, by_pair, learner.allowed),
            "policy": labels.policy(seed, policy),
            **self.curves(seed, curve),
            "runs": [row],
            **self.trajectories(seed, policy),
        }

    def _loops_at_a_loss(self, policy: Floats, regret: float) -> bool:
        """Without a discount, waiting can tie with acting in every state, and never collect."""
        model = self.plan.problem.model
        if not (model and self.regret) or self.regret.solver.acyclic:
            return False
        if self.config.gamma < 1 or regret == 0:
            return False
        graph = Graph(model, policy > 0)
        return bool((graph.trapped & np.isfinite(graph.steps_from(model.start.states))).any())

    def summary(self, runs: pl.DataFrame) -> Summary:
        value = _over_runs(runs, *column_names("policy"))
        tests = int(runs["test_episodes"].to_numpy().max())
        measured = tests or ("estimator" in runs and runs["estimator"].count())
        exact = value["estimate"] if self.regret and not measured else None
        summary = super().summary(runs)
        summary |= {"policy_value": {**value, "exact": exact}, "test_episodes": tests}
        if "initial_value" in runs:
            given = _over_runs(runs, *column_names("initial"))
            known = (
                given["estimate"] if self.regret and not runs["initial_stderr"].count() else None
            )
            summary["initial_policy_value"] = {**given, "exact": known}
            summary["improvement"] = _over_runs(runs, "gain", None, "gain_low", "gain_high")
        if "unseen_share" in runs:
            otherwise = policy_name(self.config.policy or "uniform")
            summary |= {"otherwise": otherwise, "unseen_share": finite(runs["unseen_share"].mean())}
        if isinstance(self.source, LogSource):
            summary["log_digest"] = self.source.log.digest()
        if "verdict" in runs:
            row = runs.row(0, named=True)
            summary["logged_value"] = _over_runs(runs, *column_names("logged"))
            summary["comparisons"] = [
                {
                    "policy": "the learned policy",
                    "against": "the logger",
                    "difference": row["difference"],
                }
                | {"ci_low": row["difference_low"], "ci_high": row["difference_high"]}
                | {name: row[name] for name in ("verdict", "estimator", "reason")}
            ]
        return summary

    def add_caveats(self, runs: pl.DataFrame) -> None:
        self.caveats += self.learners.caveats(runs, self.in_worst_seed(runs))
        if unfinished := int((runs["unfinished_after"] > 0).sum()):
            advice = "Try more episodes, a `horizon`, or a `gamma` below 1."
            if self.config.max_steps:
                advice = "Raise `max_steps`, or give a `horizon`."
            self.warn(
                "loop",
                f"The learned policy didn't finish a test episode in "
                f"{runs['unfinished_after'].to_numpy().max():,} steps"
                f"{f' in {unfinished:,} of the seeds' if runs.height > 1 else ''}, so its value is "
                f"unknown. {advice}",
            )
        if "gain" in runs:
            able = fitting(self.config, self.source.lacks(self.config, self.plan.problem))
            cautious = [] if self.method.cautious else [m.name for m in able if m.cautious]
            self.caveats += worse_caveats(runs, policy_name(self.config.policy), cautious)
        if "episode" in self.method.signature.names:  # the others need no whole return
            self._add_cut_caveats(runs)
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
        books = self.method.average == "ordinary" and self.config.stated.get("recency") == 0
        if books and self.exact and self.exact.values.max() < 0:
            self.warn(
                "algorithm",
                "All values are negative here, and the zeros in the book's ordinary average then "
                "favour the worst actions. A `recency` above 0 avoids that.",
            )

    def _add_cut_caveats(self, runs: pl.DataFrame) -> None:
        cut, where = runs["cut_episodes"] - runs["truncated_episodes"], self.in_worst_seed(runs)
        if runs["late_cut_episodes"].sum():
            self.warn(
                "cut",
                f"{cut.to_numpy().max():,} episodes were cut{where}, some of them near the end of "
                "the run. Only the visits of their first halves count, with the rewards seen."
                + " If episodes are long by nature, set a higher `max_steps`."
                * (not self.config.log),
            )
        self.caveats += truncation_caveats(runs["truncated_episodes"].to_numpy().max(), where)


def _over_runs(runs: pl.DataFrame, *columns: str | None) -> Interval:
    """From an estimate, its standard error and its ends: one seed's own, or else over the seeds."""
    if runs.height > 1:
        return over_seeds(runs[str(columns[0])].cast(pl.Float64).to_numpy())
    return interval(*(column and runs[column][0] for column in columns))
