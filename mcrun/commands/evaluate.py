"""`evaluate`: candidate policies scored from a log, side by side."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.assessment.grading import budget_for
from mcrun.assessment.verdicts import DECIDING, WHY, Score, Scorer, compare
from mcrun.commands.job import Job
from mcrun.commands.plan import Plan
from mcrun.mdp.linear import TooCostly
from mcrun.mdp.solver import Solver
from mcrun.progress import Progress
from mcrun.results.summary import Summary
from mcrun.results.tables import Tables
from mcrun.results.writer import without_nan
from mcrun.sources.log import LogSource
from mcrun.sources.policies import LOGGED, policy_names
from mcrun.sources.source import cut_caveats


class Evaluation(Job):
    source: LogSource

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.candidates = dict(zip(policy_names(self.config), self.source.targets, strict=True))

    def pieces(self, progress: Progress, jobs: int) -> Iterator[Tables]:
        log, candidates = self.source.log, self.candidates
        episodes = log.episodes.without_cut() if self.config.cut == "drop" else log.episodes
        progress.begin("Scoring", len(candidates) + 1, "policies")
        scorer = Scorer(log, episodes, self.config.gamma, self.config.behavior == "estimate")
        scores: dict[str, Score] = {}
        for name, target in {LOGGED: None, **candidates}.items():
            covered = target is None or not self.source.uncovered_pairs(target).any()
            scores[name] = scorer.score(target, covered)
            progress.done += 1
        self.scores = scores

        unseen = {name: (target > 0) & log.unseen for name, target in candidates.items()}
        pairs = [(name, LOGGED) for name in candidates] + list(combinations(candidates, 2))
        estimates = [
            {"policy": name, "estimator": estimator, **estimate.columns()}
            for name, found in scores.items()
            for estimator, estimate in found.estimates.items()
        ]
        weights = [
            {
                "policy": name,
                "ess": found.estimates[DECIDING].ess,
                "mean_weight": found.mean_weight,
                "largest_share": found.largest_share,
                "unseen_actions": int(unseen[name].sum()) if name in unseen else 0,
                "exact": self._exact(candidates.get(name, self.source.behavior)),
            }
            for name, found in scores.items()
        ]
        self.tables = {
            "estimates": pl.DataFrame(estimates),
            "comparisons": pl.DataFrame(
                {"policy": ours, "against": theirs, **compare(scores[ours], scores[theirs])}
                for ours, theirs in pairs
            ),
            "diagnostics": pl.DataFrame(weights),
        }
        yield self.tables
        for name, taken in unseen.items():
            named = self.labels.chosen(taken)
            yield {"unseen_actions": named.insert_column(0, pl.lit(name).alias("candidate"))}

    def _exact(self, policy: Floats | None) -> float:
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
        self.caveats += cut_caveats(log.episodes.cut, self.config.cut)
        for name, found in self.scores.items():
            for reason, why in WHY.items():
                if which := [key for key, e in found.estimates.items() if e.withheld == reason]:
                    estimators = (
                        "" if len(which) == len(found.estimates) else f" by {', '.join(which)}"
                    )
                    self.warn("intervals", f"{name} has no interval{estimators}: {why}.")
            if found.overweight:
                self.warn(
                    "weights",
                    f"{name} has a mean weight of {found.mean_weight:.3g}, clearly above 1. Check "
                    "that the logged probabilities are those of the actions taken.",
                )
            if name in self.candidates:
                self.caveats += self.source.coverage_caveats(self.candidates[name], name)
        rows = {name: without_nan(table).to_dicts() for name, table in self.tables.items()}
        return {
            "complete": True,
            "steps": int(log.counts.sum()),
            "cut_episodes": log.episodes.cut,
            "estimates": rows["estimates"],
            "comparisons": rows["comparisons"],
            "diagnostics": rows["diagnostics"],
        }
