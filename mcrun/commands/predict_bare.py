"""`predict` by a rule that updates bare tables. It gets the same episodes, but in order."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from mcrun.commands.bare import add_rule_caveats, bare_rule, rule_counts
from mcrun.commands.plan import Plan
from mcrun.commands.predict import Prediction
from mcrun.commands.seeded import INTERVAL, without_intervals
from mcrun.episodes.steps import STEP, Episodes, PlayBlock
from mcrun.learning.bare_learner import BareLearner
from mcrun.learning.bare_rule import Binding
from mcrun.learning.exploration import exploration
from mcrun.learning.learner import Setup, Teach
from mcrun.progress import Progress
from mcrun.results.tables import Tables


class BarePrediction(Prediction):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        config, source = self.config, self.source
        self.rule = bare_rule(self)
        self.setup = Setup(
            space=self.space,
            gamma=config.gamma,
            episodes=config.episodes,
            horizon=source.horizon,
            highest_limit=source.highest_limit,
            target=self.target,
            behavior=source.acting,
            initial_value=config.initial_value or 0.0,
            exploration=exploration(0, config.episodes),
            may_idle=False,  # it writes no policy
            off_policy=self.method.off_policy,
        )

    def learner(self, seed: int, binding: Binding) -> BareLearner:
        return BareLearner(self.setup, seed, binding, control=False)

    def run(self, seed: int, progress: Progress, jobs: int) -> Tables | None:
        return self.rule.run(
            seed, lambda bound: self._run(self.learner(seed, bound), seed, progress, jobs)
        )

    def _run(self, learner: BareLearner, seed: int, progress: Progress, jobs: int) -> Tables | None:
        curve: list[tuple[float, ...]] = []
        with self.source.blocks(
            seed, progress, learner.restrict, self.plan.helpers(jobs)
        ) as blocks:
            teach = self._in_order(learner, blocks.play)
            for point in learner.through(self.plan.checkpoints, teach, progress):
                values = learner.state_values()
                curve.append(
                    (*point, *self.measured(values, blocks.start(), bool(learner.diverged())))
                )
        if not curve:
            return None
        visits = learner.state_visits()
        row = {
            "seed": seed,
            "episodes": learner.episodes,
            "steps": int(learner.now["steps"]),
            "cut_episodes": int(learner.now["cut"]),
            "unestimated_states": self.unestimated(values, visits > 0),
            "rmse": curve[-1][3],
            "start_value": curve[-1][2],
            **dict.fromkeys(INTERVAL, math.nan),
            **rule_counts(learner),
        }
        by_pair = without_intervals(learner.action_values(), learner.visits())
        return self.tables(
            row, without_intervals(values, visits), by_pair, learner.target.allowed, curve
        )

    def _in_order(self, learner: BareLearner, play: PlayBlock) -> Teach:
        numbers: Iterator[int] = itertools.count()
        block, taught = Episodes(np.empty(0, STEP), 0), 0

        def teach(until: int) -> None:
            nonlocal block, taught
            if taught == block.count:
                block, taught = play(next(numbers), self.config.episodes - learner.episodes), 0
                self.source.inspect(block)
            part = block.part(taught, taught + until - learner.episodes)
            taught += part.count
            kept = part.without_cut() if self.config.cut == "drop" else part
            learner.learn(kept.steps, kept.all_count)
            learner.leave_out(part.count - kept.count, len(part.steps) - len(kept.steps))

        return teach

    def add_caveats(self, runs: pl.DataFrame) -> None:
        if runs["start_value"].null_count():
            self.warn(
                "start_value", "The start value is unknown: some start state has no estimate."
            )
        add_rule_caveats(self, self.rule, runs)
        wishes = self.rule.wishes
        if self.method.off_policy and not wishes.mentions("ratio", "probability"):
            self.warn(
                "algorithm",
                f"{self.method.name} never reads `step.ratio`, so it may have learned the values "
                "of the behavior and not those of `policy`.",
            )
        super().add_caveats(runs)
