"""`control` by a rule that learns from one episode or step at a time."""

from typing import Any

import polars as pl

from mcrun.arrays import Floats
from mcrun.commands.bare import add_rule_caveats, bare_rule, rule_counts
from mcrun.commands.control import Control
from mcrun.commands.plan import Plan
from mcrun.estimators.sample import Sample
from mcrun.learning.bare_learner import BareLearner
from mcrun.learning.bare_rule import Binding
from mcrun.learning.controller import Averaging, Controller
from mcrun.progress import Progress
from mcrun.results.tables import Tables


class AveragedControl(Control):
    def learner(self, seed: int, traced: bool = False) -> Controller:
        config, method = self.config, self.method
        averaging = Averaging(
            method.rule,
            method.exploring,
            config.visit == "every",
            config.recency,
            config.step_size,
            config.rounds,
            bool(config.log) and not traced,
        )
        return Controller(self.setup, seed, averaging)

    def run(self, seed: int, progress: Progress, jobs: int) -> Tables | None:
        return self.learn(self.learner(seed), seed, progress)

    def policy_without(self, fold: int, sample: Sample) -> Floats:
        return self._relearn(self.learner(self.config.seed), fold, sample)

    def add_caveats(self, runs: pl.DataFrame) -> None:
        super().add_caveats(runs)
        books = self.method.average == "ordinary" and self.config.stated.get("recency") == 0
        if books and self.exact and self.exact.values.max() < 0:
            self.warn(
                "algorithm",
                "All values are negative here, and the zeros in the book's ordinary average then "
                "favour the worst actions. A `recency` above 0 avoids that.",
            )


class BareControl(Control):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.rule = bare_rule(self)

    def learner(self, seed: int, binding: Binding) -> BareLearner:
        return BareLearner(self.setup, seed, binding, control=True)

    def run(self, seed: int, progress: Progress, jobs: int) -> Tables | None:
        return self.rule.run(
            seed, lambda bound: self.learn(self.learner(seed, bound), seed, progress)
        )

    def policy_without(self, fold: int, sample: Sample) -> Floats:
        seed = self.config.seed
        return self.rule.run(
            seed, lambda bound: self._relearn(self.learner(seed, bound), fold, sample)
        )

    def own_counts(self, learner: Any) -> dict[str, Any]:
        return rule_counts(learner)

    def add_caveats(self, runs: pl.DataFrame) -> None:
        add_rule_caveats(self, self.rule, runs)
        super().add_caveats(runs)
