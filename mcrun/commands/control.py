"""`control`: a learned policy, and how much it loses against the optimal one."""

import math
from abc import ABC
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.assessment.grading import Regret
from mcrun.commands.bare import add_rule_caveats, bare_rule, rule_counts
from mcrun.commands.plan import Plan
from mcrun.commands.seeded import SeededJob, without_intervals
from mcrun.errors import counted
from mcrun.learning.bare_learner import BareLearner
from mcrun.learning.bare_rule import Binding
from mcrun.learning.controller import Averaging, Controller
from mcrun.learning.learner import Learner, Setup
from mcrun.mdp.graph import Graph
from mcrun.mdp.solver import Solver
from mcrun.progress import Progress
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
        epsilon = 0 if self.method.off_policy else self.setup.epsilon[1]
        soft = self.solve(lambda budget: solver.optimise(budget, epsilon)) if epsilon else optimal
        self.grade_against(soft)

    def _setup(self) -> Setup:
        config, source, space, epsilon = self.config, self.source, self.space, self.config.epsilon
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
            epsilon=(epsilon,) * 2
            if isinstance(epsilon, float)
            else (epsilon["start"], epsilon["end"]),
            off_policy=self.method.off_policy,
        )

    def shared_tables(self) -> Tables:
        return self._optimal

    def learn(self, learner: Learner, seed: int, progress: Progress) -> Tables | None:
        checkpoints = self.plan.checkpoints
        curve: list[tuple[float, ...]] = []
        with self.source.teacher(learner, seed, progress) as (teach, start):
            for played, mean_return in learner.through(checkpoints, teach, progress):
                policy, values, _ = learner.conclude()
                last, regret = progress.stop.requested or played == checkpoints[-1], math.nan
                if self.regret and (last or len(curve) % self.regret.stride == 0):
                    regret = self.regret.of(policy)
                curve.append(
                    (played, mean_return, start().value(values), self.rmse(values), regret)
                )
        return self._tables(seed, learner, curve) if curve else None

    def _tables(self, seed: int, learner: Learner, curve: list[tuple[float, ...]]) -> Tables:
        (policy, values, action_values), now, exact = learner.conclude(), learner.now, self.exact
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

    def add_caveats(self, runs: pl.DataFrame) -> None:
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
                "episodes are long by nature, raise `max_steps`.",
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
            bool(config.log),
        )
        return Controller(self.setup, seed, averaging)

    def run(self, seed: int, progress: Progress, jobs: int) -> Tables | None:
        return self.learn(self.learner(seed), seed, progress)

    def add_caveats(self, runs: pl.DataFrame) -> None:
        super().add_caveats(runs)
        if self.method.average == "ordinary" and self.exact and self.exact.values.max() < 0:
            self.warn(
                "algorithm",
                "All values are negative here, and the zeros in an ordinary average then favour "
                "the worst actions. A weighted average doesn't have this fault.",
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
