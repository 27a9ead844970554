"""`evaluate` scores candidate policies from a log, side by side."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.commands.job import Job
from mcrun.commands.plan import Plan
from mcrun.config.policy import LOGGED, PolicySpec, policy_names
from mcrun.logs.candidate import DOUBTS, Candidate
from mcrun.logs.learned import learned_here
from mcrun.logs.source import LogSource
from mcrun.logs.verdicts import Score, compare, score, score_logged
from mcrun.mdp.solver import Solver, TooCostly
from mcrun.progress import Progress
from mcrun.results.summary import Summary
from mcrun.results.tables import Tables
from mcrun.results.writer import without_nan
from mcrun.sources.source import cut_warnings
from mcrun.statistics.grading import budget_for


class Evaluation(Job):
    """Scores each candidate, and compares it with the logger and with each other one."""

    source: LogSource

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.candidates = dict(
            zip(policy_names(self.config.candidates), self.source.targets, strict=True)
        )

    def pieces(self, progress: Progress, jobs: int) -> Iterator[Tables]:
        log = self.source.log
        candidates = self.candidates
        progress.begin("Scoring", len(candidates), "policies")
        scores = {LOGGED: score_logged(self.source.sample())}
        self.scores = scores
        for spec, (name, target) in zip(self.config.candidates, candidates.items(), strict=True):
            scores[name] = self._score(spec, target)
            progress.done += 1

        unseen = {name: (t > 0) & log.unseen for name, t in candidates.items() if t is not None}
        pairs = [(name, LOGGED) for name in candidates] + list(combinations(candidates, 2))
        estimates = [
            {"policy": name, "estimator": estimator}
            | estimate.reported()._asdict()
            | {"ess": estimate.ess, "doubt": estimate.doubt or None}
            for name, found in scores.items()
            for estimator, estimate in found.estimates.items()
        ]
        comparisons = [
            {"policy": ours, "against": theirs}
            | compare(scores[ours], scores[theirs], len(pairs))._asdict()
            for ours, theirs in pairs
        ]
        weights = [
            {
                "policy": name,
                "ess": found.ess,
                "mean_weight": found.mean_weight,
                "largest_share": found.largest_share,
                "unseen_actions": int(unseen[name].sum()) if name in unseen else 0,
                "exact": self._exact(candidates.get(name, self.source.behavior)),
            }
            for name, found in scores.items()
        ]
        self.tables = {
            "estimates": pl.DataFrame(estimates, schema_overrides={"doubt": pl.String}),
            "comparisons": pl.DataFrame(
                comparisons, schema_overrides=dict.fromkeys(("estimator", "reason"), pl.String)
            ),
            "diagnostics": pl.DataFrame(weights),
        }
        yield self.tables
        for name in candidates:
            named = self.labels.chosen(unseen.get(name, np.zeros(self.space.pairs, np.bool_)))
            yield {"unseen_actions": named.insert_column(0, pl.lit(name).alias("candidate"))}

    def _score(self, spec: PolicySpec, target: Floats | None) -> Score:
        """Returns a candidate's score. With no `target`, its probabilities are a log's column."""
        sample = self.source.sample()
        if target is None:
            return score(Candidate.of_column(sample, sample.log.chances[spec.name]))
        doubt = "uncovered" if self.source.uncovered_pairs(target).any() else ""
        if learned_here(spec, target, self.source):
            doubt = "learned_here"
        return score(Candidate.of_tables(sample, [target]), doubt)

    def _exact(self, policy: Floats | None) -> float:
        """Returns a policy's exact value, or NaN if that is unknown or too costly."""
        model = self.plan.problem.model
        if model is None or policy is None:
            return np.nan
        try:
            solver = Solver(model, self.config.gamma)
            return model.start.value(solver.values(policy, budget_for(self.config.episodes)))
        except TooCostly:
            return np.nan

    def summary(self, runs: pl.DataFrame) -> Summary:
        log = self.source.log
        self.messages += cut_warnings(log.episodes.cut, self.config.cut)
        for name, found in self.scores.items():
            doubts = {estimator: one.doubt for estimator, one in found.estimates.items()}
            for doubt, why in DOUBTS.items():
                if doubt == "undeclared":  # a verdict's reason says so, where it matters
                    continue
                if which := [estimator for estimator in doubts if doubts[estimator] == doubt]:
                    estimators = "" if len(which) == len(doubts) else f" by {', '.join(which)}"
                    self.warn("intervals", f"{name} has no interval{estimators}: {why}.")
            if found.overweight and "learned_here" not in doubts.values():
                self.warn(
                    "weights",
                    f"{name} has a mean weight of {found.mean_weight:.3g}, clearly above 1. Check "
                    "that the logged probabilities are those of the actions taken.",
                )
            if (target := self.candidates.get(name)) is not None:
                self.messages += self.source.coverage_warnings(target, name)
        rows = {name: without_nan(table).to_dicts() for name, table in self.tables.items()}
        return {
            "complete": True,
            "steps": int(log.counts.sum()),
            "cut_episodes": log.episodes.cut,
            "estimates": rows["estimates"],
            "comparisons": rows["comparisons"],
            "diagnostics": rows["diagnostics"],
        }
