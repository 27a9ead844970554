"""`control`: a learned policy, and how much it loses against the optimal one."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from mcrun.algorithms.controller import Conclusion, Controller, Settings
from mcrun.arrays import Floats
from mcrun.assessment.grading import Regret, rmse
from mcrun.episodes.chance import stream
from mcrun.episodes.stepper import Stepper
from mcrun.episodes.steps import CUT, ENDED, Horizon
from mcrun.episodes.world import World, world_of
from mcrun.errors import counted
from mcrun.experiment.learning import Learning
from mcrun.experiment.plan import Plan
from mcrun.experiment.plan_play import never_ends
from mcrun.experiment.tables import Tables, curve_table
from mcrun.mdp.graph import Graph
from mcrun.mdp.model import Start
from mcrun.mdp.solver import Solver
from mcrun.watch import Watch

FIGURES = ("start_value", "rmse", "regret")
LOGGED_EPISODES_PER_CALL = 50_000
STEPPED_EPISODES_PER_CALL = 10
UNENDED_EPISODES = 200  # a simulator that ends none of so many is taken never to end

Teach = Callable[[int], None]  # learns from some episodes, toward this many in all


class Control(Learning):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.settings = _settings(plan)
        self.regret: Regret | None = None
        self._optimal: Tables = {}
        if not (model := plan.problem.model):
            return
        solver = Solver(model, self.config["gamma"])
        if not (optimal := self.solve(solver.optimise)):
            return
        self.regret = Regret(solver, optimal, self.config["episodes"], len(plan.checkpoints))
        self._optimal = {"optimal": self.labels.chosen(solver.best_pairs(optimal))}
        epsilon = 0 if self.settings.algorithm.off_policy else self.settings.epsilon[1]
        soft = self.solve(lambda budget: solver.optimise(budget, epsilon)) if epsilon else optimal
        self.grade_against(soft)

    def shared_tables(self) -> Tables:
        return self._optimal

    @cached_property
    def _world(self) -> World:
        assert self.plan.played
        return world_of(self.plan.played, self.settings.algorithm.exploring)

    def run(self, seed: int, watch: Watch, jobs: int) -> Tables | None:
        controller = Controller(self.space, self.settings, stream(seed))
        now, checkpoints = controller.now, self.plan.checkpoints
        curve: list[tuple[float, ...]] = []
        with self._teacher(controller, seed, watch) as (teach, start):
            for index, checkpoint in enumerate(checkpoints):
                earlier, earlier_cuts, now["return_sum"] = int(now["episodes"]), int(now["cut"]), 0
                while (played := int(now["episodes"])) < checkpoint and not watch.stop.requested:
                    teach(checkpoint)
                    watch.advance(int(now["episodes"]) - played)
                if played == earlier:
                    break
                last = watch.stop.requested or played == checkpoints[-1]
                figures = self._measure(controller.conclude(), start(), 0 if last else index)
                curve.append((played, now["return_sum"] / (played - earlier), *figures))
        return self._tables(seed, controller, curve, earlier_cuts) if curve else None

    def _measure(self, conclusion: Conclusion, start: Start, index: int) -> tuple[float, ...]:
        regret = math.nan
        if self.regret and index % self.regret.stride == 0:
            regret = self.regret.of(conclusion.policy)
        error = rmse(conclusion.values, self.exact.values if self.exact else None)
        return start.value(conclusion.values), error, regret

    def _tables(
        self, seed: int, controller: Controller, curve: list[tuple[float, ...]], earlier_cuts: int
    ) -> Tables:
        (policy, values, action_values), now, exact = (
            controller.conclude(),
            controller.now,
            self.exact,
        )
        visits, sizes = controller.estimates["visits"][:-1], controller.effective_sizes()
        state_visits = self.space.per_state(visits).astype(np.int64)
        state_sizes = self.space.per_state(np.where(policy > 0, policy * sizes, 0))
        row = {
            "seed": seed,
            "episodes": int(now["episodes"]),
            "steps": int(now["steps"]),
            "cut_episodes": int(now["cut"] + now["truncated"]),
            "unestimated_states": self.unestimated(values, controller.seen_states()),
            **dict(zip(FIGURES, curve[-1][2:], strict=True)),
            "late_cut_episodes": int(now["cut"]) - earlier_cuts,
            "may_loop": int(self._loops_at_a_loss(policy, curve[-1][-1])),
            "truncated_episodes": int(now["truncated"]),
        }
        by_state = _columns(values, state_visits, state_sizes, exact and exact.values)
        by_pair = _columns(action_values, visits, sizes, exact and exact.action_values)
        return {
            "values": self.labels.by_state(seed, by_state),
            "action_values": self.labels.by_pair(seed, by_pair).filter(
                controller.agent.greedy.allowed
            ),
            "policy": self.labels.policy(seed, policy),
            "curve": curve_table(seed, ("mean_return", *FIGURES), curve),
            "runs": pl.DataFrame([row]),
            **self.trajectories(seed, policy),
        }

    def _loops_at_a_loss(self, policy: Floats, regret: float) -> bool:
        """Without a discount, waiting can tie with acting in every state, and never collect."""
        model = self.plan.problem.model
        if not (model and self.regret) or self.regret.solver.acyclic:
            return False
        if self.config["gamma"] < 1 or regret == 0:
            return False
        graph = Graph(model, policy > 0)
        return bool((graph.trapped & np.isfinite(graph.steps_from(model.start.states))).any())

    @contextmanager
    def _teacher(
        self, controller: Controller, seed: int, watch: Watch
    ) -> Iterator[tuple[Teach, Callable[[], Start]]]:
        """Where the episodes come from, and how they begin."""
        log, model, simulator = self.plan.log, self.plan.played, self.plan.problem.simulator
        now, algorithm = controller.now, self.settings.algorithm

        def replay(until: int) -> None:
            assert log
            first = int(now["episodes"])
            episodes = log.episodes.part(first, min(until, first + LOGGED_EPISODES_PER_CALL))
            controller.learn(episodes.steps.copy())

        def step(until: int) -> None:
            horizon, first = controller.horizon, int(now["episodes"])
            for episode in range(first + 1, min(until, first + STEPPED_EPISODES_PER_CALL) + 1):
                stepper.play(horizon, float(now["epsilon"]), algorithm.exploring, ENDED)
                if watch.stop.requested:
                    return
                watch.has_results, now["truncated"] = True, stepper.truncated
                controller.learn(stepper.take())
                stepper.note_new_policy()
                if now["limit"] != horizon.limit:
                    horizon = controller.horizon
                if episode == patience and algorithm.off_policy and now["faded"] == episode:
                    raise never_ends(self.config, "the simulator's episodes")

        if log:
            yield replay, lambda: log.start
        elif model:
            yield lambda until: controller.play(self._world, until), lambda: model.start
        else:
            assert simulator
            patience = min(UNENDED_EPISODES, self.config["episodes"])
            with simulator.opened(seed) as env:
                stepper = Stepper(
                    simulator,
                    env,
                    seed,
                    controller.behavior,
                    watch.stop,
                    self.plan.highest_limit,
                    controller.restrict,
                )
                yield step, stepper.start

    def warnings(self, runs: pl.DataFrame) -> list[str]:
        found, cut = [], runs["cut_episodes"] - runs["truncated_episodes"]
        if runs["late_cut_episodes"].sum():
            found.append(
                f"{cut.to_numpy().max():,} episodes were cut"
                f"{self.in_worst_seed(runs)}, some of them near the end of the run. Only the "
                "visits of their first halves count, with the rewards seen. If episodes are long "
                "by nature, raise `max_steps`."
            )
        if truncated := runs["truncated_episodes"].to_numpy().max():
            found.append(
                f"The simulator truncated {counted(truncated, 'episode')}"
                f"{self.in_worst_seed(runs)}, so the values count the rewards up to its limit."
            )
        seeds = "" if runs.height == 1 else " in some seeds"
        if runs["may_loop"].sum():
            found.append(
                f"The learned policy may loop for ever{seeds}; where the loop pays, its regret is "
                "unknown. More episodes, or a `gamma` just below 1, make ending the better choice."
            )
        elif self.regret and np.isnan(runs["regret"].to_numpy()).any():
            found.append(f"The regret is unknown{seeds}: the policy is too costly to solve.")
        if (
            self.config["algo"] == "offpolicy-ordinary"
            and self.exact
            and self.exact.values.max() < 0
        ):
            found.append(
                "All values are negative here, and the zeros in an ordinary average then favour "
                "the worst actions. offpolicy-weighted doesn't have this fault."
            )
        return found


def _columns(values: Floats, visits: Any, sizes: Floats, exact: Any) -> dict[str, Any]:
    """The returns come from changing policies, so no standard error would be true."""
    ess = np.where(visits > 0, sizes, 0)
    blank = dict.fromkeys(("stderr", "ci_low", "ci_high"))
    return {"value": values, **blank, "visits": visits, "ess": ess, "exact": exact}


def _settings(plan: Plan) -> Settings:
    config, epsilon = plan.config, plan.config["epsilon"] or 0.0
    first_policy = plan.problem.space.uniform() if plan.target is None else plan.target
    omitted = plan.problem.space.per_state(first_policy)[plan.problem.space.pair_state] == 0
    return Settings(
        algorithm=config.algorithm,
        episodes=config["episodes"],
        gamma=config["gamma"],
        every_visit=config["visit"] == "every",
        epsilon=(epsilon["start"], epsilon["end"]) if isinstance(epsilon, dict) else (epsilon,) * 2,
        recency=config["recency"] or 0.0,
        step_size=config["step_size"] or 0.0,
        initial_value=-math.inf if config["initial_value"] is None else config["initial_value"],
        rounds=config["rounds"] or 0,
        horizon=plan.horizon or Horizon(0, 0, CUT),
        highest_limit=plan.highest_limit,
        first_policy=np.where(omitted, plan.problem.space.uniform(), first_policy),
        behavior=None if plan.log else plan.behavior,
        from_log=bool(plan.log),
    )
