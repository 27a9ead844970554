"""`control`: a learned policy, and how much it loses against the optimal one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as select

from mcrun.arrays import Floats
from mcrun.assessment.grading import Regret
from mcrun.assessment.intervals import Interval, interval, over_seeds
from mcrun.assessment.policy_value import PolicyValue
from mcrun.commands.cross_fit import cross_fit
from mcrun.commands.given_policy import Beside, on_paired_episodes, worse_caveats
from mcrun.commands.learned_here import mark_as_learned
from mcrun.commands.plan import Plan
from mcrun.commands.seeded import SeededJob, found_counts, without_intervals
from mcrun.episodes.found import FoundStates, too_many_states
from mcrun.estimators.sample import Sample
from mcrun.learning.learner import Conclusion, Learner
from mcrun.mdp.graph import Graph
from mcrun.mdp.solver import Solver
from mcrun.parsers import finite
from mcrun.progress import Progress
from mcrun.results.summary import Summary
from mcrun.results.tables import Labels, Tables
from mcrun.sources.log import LogSource
from mcrun.sources.paired import terms_of
from mcrun.sources.played import PlayedSource
from mcrun.sources.policies import policy_name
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

    def run(self, seed: int, progress: Progress, jobs: int) -> Tables | None:
        return self.learners.run(seed, lambda learner: self.learn(learner, seed, progress))

    def learn(self, learner: Learner, seed: int, progress: Progress) -> Tables | None:
        checkpoints = self.plan.checkpoints
        curve: list[tuple[float, ...]] = []
        with self.source.training(learner, seed, progress) as (feed, start, test, found):
            for played, mean_return in learner.through(checkpoints, feed, progress):
                last = (
                    progress.stop.requested or played == checkpoints[-1] or (found and found.full)
                )
                graded = self.regret and (last or len(curve) % self.regret.stride == 0)
                policy, values, Q = conclusion = learner.conclude(bool(last or graded))
                score = self.regret.score(policy) if self.regret and graded else math.nan
                regret = score if math.isfinite(score) else math.nan
                figures = self.measured(values, Q, start(), bool(learner.diverged()))
                curve.append((played, mean_return, *figures, score, regret))
            if not curve and found and found.full:
                raise too_many_states()
            if not curve:
                return None
            worth, more = self._worth(conclusion.policy, test, progress)
        if self.config.policy and isinstance(self.source, PlayedSource):
            beside, kept = self._beside_given(self.source, learner, policy, found, seed, progress)
            if beside.learned.episodes or (self.regret and kept):
                worth = beside.learned._replace(unseen_share=worth.unseen_share)
            if kept:
                conclusion = conclusion._replace(policy=learner.first_policy())
                regret = self.regret.of(conclusion.policy) if self.regret else math.nan
                curve[-1] = (*curve[-1][:-1], regret)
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
                more |= Beside.exactly(
                    math.nan if (first := self.regret.value_of(given)) is None else first, exact
                ).columns()
            return worth, more
        return test(policy) if exact is None else PolicyValue(exact), {}

    def _beside_given(
        self,
        source: PlayedSource,
        learner: Learner,
        policy: Floats,
        found: FoundStates | None,
        seed: int,
        progress: Progress,
    ) -> tuple[Beside, bool]:
        """And whether the given policy is kept. A method with caution keeps it if it is better."""
        first, cautious = learner.first_policy(), self.method.loop is not None
        exact = [self.regret.value_of(p) if self.regret else None for p in (first, policy)]
        if exact[0] is not None and exact[1] is not None:
            # A policy that has no value loops for ever.
            kept = cautious and not math.isnan(exact[0]) and not exact[1] >= exact[0]
            return Beside.exactly(exact[0], exact[0] if kept else exact[1]), kept
        given = source.candidate(self.config.policy, first)
        terms = terms_of(self.config, seed, source.test_limits(learner).limit)
        count, learned = source.test_episodes(learner), source.learned_candidate(policy, found)
        beside = on_paired_episodes(source, given, learned, terms, range(count), progress)
        if not cautious or beside.gain[1] > 0:
            return beside, False
        # These episodes have chosen between the two, so fresh ones measure the choice.
        kept = beside.gain[0] < 0
        fresh, chosen = range(count, 2 * count), given if kept else learned
        return on_paired_episodes(source, given, chosen, terms, fresh, progress), kept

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
        curve: list[tuple[float, ...]],
        conclusion: Conclusion,
        worth: PolicyValue,
        more: dict[str, Any],
    ) -> Tables:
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
            "start_value": curve[-1][2],
            "rmse": curve[-1][3],
            "regret": curve[-1][-1],
            "late_cut_episodes": learner.late_cuts,
            "may_loop": int(self._loops_at_a_loss(policy, curve[-1][-1])),
            "truncated_episodes": int(now["truncated"]),
            "policy_value": worth.value,
            "policy_stderr": worth.stderr,
            "policy_ci_low": worth.ci_low,
            "policy_ci_high": worth.ci_high,
            "test_episodes": worth.episodes,
            "unfinished_after": worth.unfinished_after,
            **({"unseen_share": worth.unseen_share} if self.source.is_simulator else {}),
            **more,
            **self.learners.counts(learner, learner.diverged()),
            "q_rmse": curve[-1][4],
        }
        by_state = without_intervals(values, state_visits, state_sizes)
        by_pair = without_intervals(action_values, visits, sizes)
        by_pair["exact"], by_state["exact"] = exact and exact.action_values, exact and exact.values
        return {
            "values": labels.by_state(seed, by_state),
            "action_values": labels.by_pair(seed, by_pair).filter(learner.allowed),
            "policy": labels.policy(seed, policy),
            **self.curves(seed, curve, "#regret", "regret"),
            "runs": pl.DataFrame([row]).with_columns(select.by_dtype(pl.Null).cast(pl.String)),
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
        value = _over_runs(runs, "policy_value", "policy_stderr", "policy_ci_low", "policy_ci_high")
        tests = int(runs["test_episodes"].to_numpy().max())
        measured = tests or ("estimator" in runs and runs["estimator"].count())
        exact = value["estimate"] if self.regret and not measured else None
        summary = super().summary(runs)
        summary |= {"policy_value": {**value, "exact": exact}, "test_episodes": tests}
        if "initial_value" in runs:
            given = _over_runs(
                runs, "initial_value", "initial_stderr", "initial_ci_low", "initial_ci_high"
            )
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
            logged = (row[f"logged_{name}"] for name in ("value", "stderr", "ci_low", "ci_high"))
            summary["logged_value"] = interval(*logged)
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
            cautious = [] if self.method.loop else [m.name for m in able if m.loop]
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
