"""`evaluate`: candidate policies scored from a log, side by side."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.assessment.grading import budget_for
from mcrun.assessment.verdicts import DECIDING, WHY, Score, Scorer, compare
from mcrun.experiment.job import Job
from mcrun.experiment.plan_log import LOGGED, cut_warning, uncovered_pairs, unseen_warning
from mcrun.experiment.tables import Tables
from mcrun.files.writer import without_nan
from mcrun.mdp.linear import TooCostly
from mcrun.mdp.solver import Solver
from mcrun.watch import Watch


class Evaluation(Job):
    def pieces(self, watch: Watch, jobs: int) -> Iterator[Tables]:
        log, candidates = self.plan.log, self.plan.candidates
        assert log
        episodes = log.episodes.without_cut() if self.config["cut"] == "drop" else log.episodes
        watch.begin("Scoring", len(candidates) + 1, "policies")
        scorer = Scorer(log, episodes, self.config["gamma"], self.config["behavior"] == "estimate")
        scores: dict[str, Score] = {}
        for name, target in {LOGGED: None, **candidates}.items():
            covered = target is None or not uncovered_pairs(self.plan, target).any()
            scores[name] = scorer.score(target, covered)
            watch.done += 1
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
                "exact": self._exact(candidates.get(name, self.plan.behavior)),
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
            solver = Solver(model, self.config["gamma"])
            return model.start.value(solver.values(policy, budget_for(self.config["episodes"])))
        except TooCostly:
            return np.nan

    def summary(self, runs: pl.DataFrame) -> dict[str, Any]:
        log = self.plan.log
        assert log
        warnings = cut_warning(log.episodes.cut, self.config["cut"])
        for name, found in self.scores.items():
            for reason, why in WHY.items():
                if which := [key for key, e in found.estimates.items() if e.withheld == reason]:
                    estimators = (
                        "" if len(which) == len(found.estimates) else f" by {', '.join(which)}"
                    )
                    warnings.append(f"{name} has no interval{estimators}: {why}.")
            if found.overweight:
                warnings.append(
                    f"{name} has a mean weight of {found.mean_weight:.3g}, clearly above 1. Check "
                    "that the logged probabilities are those of the actions taken."
                )
            if name in self.plan.candidates:
                warnings += unseen_warning(log, self.plan.candidates[name], name)
        return {
            "complete": True,
            "steps": int(log.counts.sum()),
            "cut_episodes": log.episodes.cut,
            **{name: without_nan(table).to_dicts() for name, table in self.tables.items()},
            "warnings": warnings,
        }
