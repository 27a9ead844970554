"""`control`: a learned policy, and how much it loses against the optimal one."""

import math
from abc import ABC
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.assessment.grading import Regret
from mcrun.assessment.intervals import interval, over_seeds
from mcrun.assessment.policy_value import PolicyValue
from mcrun.commands.bare import add_rule_caveats, bare_rule, rule_counts
from mcrun.commands.plan import Plan
from mcrun.commands.seeded import SeededJob, without_intervals
from mcrun.errors import counted
from mcrun.learning.bare_learner import BareLearner
from mcrun.learning.bare_rule import Binding
from mcrun.learning.controller import Averaging, Controller
from mcrun.learning.exploration import exploration
from mcrun.learning.learner import Conclusion, Learner, Setup
from mcrun.mdp.graph import Graph
from mcrun.mdp.solver import Solver
from mcrun.progress import Progress
from mcrun.results.summary import Summary
from mcrun.results.tables import Tables, curve_table

MEASURES = ("start_value", "rmse", "regret")


class Control(SeededJob, ABC):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.setup = self._setup()
        self.regret: Regret | None = None
        self._optimal: Tables = {}
        if not (model := plan.problem.model):
            return
        solver = Solver(model, self.config.gamma)
        if not (optimal := self.solve(solver.optimise)):
            return
        self.regret = Regret(solver, optimal, self.config.episodes, len(plan.checkpoints))
        self._optimal = {"optimal": self.labels.chosen(solver.best_pairs(optimal))}
        epsilon = 0 if self.method.off_policy else self.setup.exploration.end
        soft = self.solve(lambda budget: solver.optimise(budget, epsilon)) if epsilon else optimal
        self.grade_against(soft)

    def _setup(self) -> Setup:
        config, source, space = self.config, self.source, self.space
        first_policy = space.uniform() if source.target is None else source.target
        omitted = space.per_state(first_policy)[space.pair_state] == 0
        return Setup(
            space=space,
            gamma=config.gamma,
            episodes=config.episodes,
            horizon=source.horizon,
            highest_limit=source.highest_limit,
            target=np.where(omitted, space.uniform(), first_policy),
            behavior=None if config.log else source.behavior,
            initial_value=-math.inf if config.initial_value is None else config.initial_value,
            exploration=exploration(config.epsilon, config.episodes),
            may_loop=source.may_loop,
            off_policy=self.method.off_policy,
        )

    def shared_tables(self) -> Tables:
        return self._optimal

    def learn(self, learner: Learner, seed: int, progress: Progress) -> Tables | None:
        checkpoints = self.plan.checkpoints
        curve: list[tuple[float, ...]] = []
        with self.source.teacher(learner, seed, progress) as (teach, start, test):
            for played, mean_return in learner.through(checkpoints, teach, progress):
                policy, values, _ = learner.conclude()
                last, regret = progress.stop.requested or played == checkpoints[-1], math.nan
                if self.regret and (last or len(curve) % self.regret.stride == 0):
                    regret = self.regret.of(policy)
                curve.append(
                    (played, mean_return, start().value(values), self.rmse(values), regret)
                )
            if not curve:
                return None
            conclusion = learner.conclude()
            return self._tables(
                seed, learner, curve, conclusion, self._worth(conclusion.policy, test)
            )

    def _worth(self, policy: Floats, test: Callable[[Floats], PolicyValue]) -> PolicyValue:
        if self.regret and (value := self.regret.value_of(policy)) is not None:
            return PolicyValue(value)
        return test(policy)

    def _tables(
        self,
        seed: int,
        learner: Learner,
        curve: list[tuple[float, ...]],
        conclusion: Conclusion,
        worth: PolicyValue,
    ) -> Tables:
        (policy, values, action_values), now, exact = conclusion, learner.now, self.exact
        visits, sizes = learner.visits(), learner.effective_sizes()
        state_visits = self.space.per_state(visits).astype(np.int64)
        state_sizes = self.space.per_state(np.where(policy > 0, policy * sizes, 0))
        row = {
            "seed": seed,
            "episodes": learner.episodes,
            "steps": int(now["steps"]),
            "cut_episodes": int(now["cut"] + now["truncated"]),
            "unestimated_states": self.unestimated(values, learner.seen_states()),
            **dict(zip(MEASURES, curve[-1][2:], strict=True)),
            "late_cut_episodes": learner.late_cuts,
            "may_loop": int(self._loops_at_a_loss(policy, curve[-1][-1])),
            "truncated_episodes": int(now["truncated"]),
            "policy_value": worth.value,
            "policy_stderr": worth.stderr,
            "policy_ci_low": worth.ci_low,
            "policy_ci_high": worth.ci_high,
            "test_episodes": worth.episodes,
            "unfinished_after": worth.unfinished_after,
            **self.own_counts(learner),
        }
        by_state = without_intervals(values, state_visits, state_sizes)
        by_pair = without_intervals(action_values, visits, sizes)
        by_pair["exact"], by_state["exact"] = exact and exact.action_values, exact and exact.values
        return {
            "values": self.labels.by_state(seed, by_state),
            "action_values": self.labels.by_pair(seed, by_pair).filter(learner.target.allowed),
            "policy": self.labels.policy(seed, policy),
            "curve": curve_table(seed, ("mean_return", *MEASURES), curve),
            "runs": pl.DataFrame([row]),
            **self.trajectories(seed, policy),
        }

    def own_counts(self, learner: Any) -> dict[str, Any]:
        return {}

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
        value = over_seeds(runs["policy_value"].to_numpy())
        if runs.height == 1:
            value = interval(
                *runs["policy_value", "policy_stderr", "policy_ci_low", "policy_ci_high"].row(0)
            )
        tests = int(runs["test_episodes"].to_numpy().max())
        exact = value["estimate"] if self.regret and not tests else None
        return {
            "policy_value": {**value, "exact": exact},
            "test_episodes": tests,
            **super().summary(runs),
        }

    def add_caveats(self, runs: pl.DataFrame) -> None:
        if unfinished := int((runs["unfinished_after"] > 0).sum()):
            advice = "Try more episodes, or a `gamma` below 1."
            self.warn(
                "loop",
                f"The learned policy didn't finish a test episode in "
                f"{runs['unfinished_after'].to_numpy().max():,} steps"
                f"{f' in {unfinished:,} of the seeds' if runs.height > 1 else ''}, so its value is "
                f"unknown. {'Raise or remove `max_steps`.' if self.config.max_steps else advice}",
            )
        if not self.method.stepwise:  # a step's update doesn't need the rest of its episode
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

    def _add_cut_caveats(self, runs: pl.DataFrame) -> None:
        cut, where = runs["cut_episodes"] - runs["truncated_episodes"], self.in_worst_seed(runs)
        if runs["late_cut_episodes"].sum():
            self.warn(
                "cut",
                f"{cut.to_numpy().max():,} episodes were cut{where}, some of them near the end of "
                "the run. Only the visits of their first halves count, with the rewards seen. If "
                "episodes are long by nature, set a higher `max_steps`.",
            )
        if truncated := runs["truncated_episodes"].to_numpy().max():
            self.warn(
                "cut",
                f"The simulator truncated {counted(truncated, 'episode')}{where}, so the values "
                "count the rewards up to its limit.",
            )


class AveragedControl(Control):
    def learner(self, seed: int) -> Controller:
        config, method = self.config, self.method
        averaging = Averaging(
            method.rule,
            method.exploring,
            config.visit == "every",
            config.recency,
            config.step_size,
            config.rounds,
        )
        return Controller(self.setup, seed, averaging)

    def run(self, seed: int, progress: Progress, jobs: int) -> Tables | None:
        return self.learn(self.learner(seed), seed, progress)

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

    def own_counts(self, learner: Any) -> dict[str, Any]:
        return rule_counts(learner)

    def add_caveats(self, runs: pl.DataFrame) -> None:
        add_rule_caveats(self, self.rule, runs)
        super().add_caveats(runs)
