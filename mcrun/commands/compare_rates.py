"""This is `compare` with the key `per`: the policies are held against their long-run rates."""

import math
from itertools import compress

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.commands.compare import Compare
from mcrun.errors import InputError, listed
from mcrun.mdp.long_run import LongRunSolver
from mcrun.mdp.solver import TooCostly
from mcrun.playing.long_run import STRETCHES, Trials, first_trial, not_settled, stretch_after
from mcrun.playing.paired import Paired, Terms
from mcrun.progress import Progress
from mcrun.results.summary import Summary
from mcrun.results.tables import Tables
from mcrun.statistics.grading import budget_for
from mcrun.statistics.policy_values import RateSums

MORE_WARMUP = "If it is only slow to settle, give a longer `warmup`."


class CompareRates(Compare):
    """Its episodes are stretches. A policy that doesn't settle plays none, and gets empty rows."""

    def _terms_for_tuning(self, paired: Paired, progress: Progress) -> Terms:
        config = self.config
        trials = Trials(paired, self.terms, self.source.unit, progress.stop)
        steps = first_trial(self.source.cheap_steps // 4, config.warmup)
        settling = trials.settling(steps, np.ones(1, np.bool_))
        return stretch_after(self.terms, settling, config.warmup, config.horizon)

    def _prepare(self, paired: Paired, progress: Progress) -> Terms:
        config = self.config
        source = self.source
        progress.begin("Settling")
        self._trials = Trials(paired, self.terms, source.unit, progress.stop)
        steps = first_trial(source.cheap_steps, config.warmup)
        settling = self._trials.settling(steps, self.playing)
        self.playing = settling.is_settled
        self._unsettled = list(compress(self.names, ~self.playing))
        self.names = list(compress(self.names, self.playing))
        if self._unsettled:
            text = f"{not_settled(listed(self._unsettled), settling.tried)} {MORE_WARMUP}"
            if not self.names:
                raise InputError(text)
            self.warn("unsettled", text)

        self.terms = stretch_after(self.terms, settling, config.warmup, config.horizon)
        self.sums = RateSums(len(self.names), len(self.measures), source.unit)
        enough = 3 * source.cheap_steps // self.terms.stop_rule.limit
        usual = min(max(enough, STRETCHES), source.usual_episodes)
        self._plan_looks(usual, first=usual)
        self._settling_steps = settling.steps
        return self.terms

    def _check_rates(self, paired: Paired, progress: Progress) -> None:
        """Warns if a warm-up that the user's keys have shortened is clearly too short."""
        warmup = self.terms.warmup
        if warmup >= self._settling_steps // 2:
            return
        drifting = self._trials.drifting(8 * warmup, self.playing)
        if drifting.any():
            names = listed(compress(self.names, drifting[self.playing]))
            self.warn(
                "unsettled",
                f"{names} hadn't settled after the warm-up of {warmup:,} steps, so the figures "
                "still show the start. Remove `warmup` and `horizon`, and mcrun chooses them.",
            )

    def _exact(self, policy: Floats | None) -> float:
        model = self.plan.problem.model
        if model is None or policy is None:
            return math.nan
        try:
            return LongRunSolver(model).worth(policy, budget_for(self.sums.episodes))
        except TooCostly:
            return math.nan

    def _tables(self) -> Tables:
        tables = super()._tables()
        if not self._unsettled:
            return tables
        names = pl.DataFrame({"policy": self._unsettled})
        empty_rows = {
            "estimates": names.join(pl.DataFrame({"measure": self.measures}), how="cross"),
            "comparisons": names.with_columns(against=pl.lit(self.names[self.sums.best])),
        }
        for name, rows in empty_rows.items():
            tables[name] = pl.concat([tables[name], rows], how="diagonal")
        return tables

    def summary(self, runs: pl.DataFrame) -> Summary:
        terms = self.terms
        return super().summary(runs) | {"warmup": terms.warmup, "horizon": terms.stop_rule.limit}
