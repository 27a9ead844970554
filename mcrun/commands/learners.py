"""From a plan to a learner for each seed, with any functions of the user's."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import polars as pl

from mcrun.caveats import Caveat
from mcrun.commands.plan import Plan
from mcrun.errors import InputError, counted
from mcrun.learning import choosing
from mcrun.learning.functions import Callee, run_seed
from mcrun.learning.learner import Learner, form_of
from mcrun.learning.schedule import epsilon_schedule
from mcrun.learning.setup import MAX_CELLS, Setup, example_tables
from mcrun.user_code.function import own_function

Outcome = TypeVar("Outcome")

RATIOS, VISITS = {"ratio", "probability"}, {"counted", "first_visit", "first_state_visit"}


class Learners:
    def __init__(self, plan: Plan, in_python: bool = False) -> None:
        """Our rules with arrays are called as a user's are. `in_python` compiles none of these."""
        assert plan.method
        config, method, way = plan.config, plan.method, plan.choice.exploration
        self.source, self.method = plan.source, method
        self.setup = setup = setup_of(plan)
        with config.about("algo"):
            _check_size(setup)
        self.callees: dict[str, Callee] = {}
        if config.algo and (method.origin or not method.average) and not method.is_fitted:
            origin = method.origin or own_function(method.rule)
            spelled = setup.signature.expressions(
                setup.control, setup.in_tournament, setup.all_count
            )
            self.callees["rule"] = Callee(
                origin, config.algo.parameters, "rule", spelled, in_batches=setup.in_batches
            )
        if config.explore and way.function:
            self.callees["explore"] = Callee(
                way.function,
                config.explore.parameters,
                "explore",
                choosing.OFFERED,
                choosing.RESULT,
            )
        for callee in () if in_python else self.callees.values():
            callee.compile(example_tables())
        users = [callee for callee in self.callees.values() if callee.origin.source]
        self.runs_python = any(not callee.pointer for callee in users)
        for callee in users if self.runs_python else ():
            callee.pointer = None  # compiled, it would miss what the other writes into a global
        ours = setup.control and not (method.is_fitted or method.loop or "rule" in self.callees)
        inlined = method.rule if ours else None
        self._form = form_of(setup, inlined, "explore" in self.callees)
        self._explore = way.begin, way.choose

    @property
    def notes(self) -> list[str]:
        return [
            f"{callee.origin.name} runs as plain Python, which is much slower. Numba can't "
            f"compile it: {callee.why_not_compiled}."
            for callee in self.callees.values()
            if callee.why_not_compiled
        ]

    def run(self, seed: int, work: Callable[[Learner], Outcome]) -> Outcome:
        """Do one seed's `work`. An exception in a user's function is reported with its line."""

        def with_learner(functions: Any, python_call: int) -> Outcome:
            learner = Learner(self.setup, seed, self._form, self._explore, functions)
            learner.now["python_call"] = python_call
            try:
                return work(learner)
            finally:  # also after an error that made-up probabilities may have caused
                needed = RATIOS if self.method.off_policy else {"probability"}
                if self.method.origin and learner.has_read() & needed:
                    self.source.require_probabilities()

        return run_seed(self.callees, seed, with_learner)

    def counts(self, learner: Learner, diverged: int) -> dict[str, Any]:
        """For a seed's row of `runs`, where the rule has arrays or is a user's."""
        signature, now = self.setup.signature, learner.now
        if "rule" not in self.callees:
            return {}
        read = learner.has_read()
        heeds = signature.stepwise or read & VISITS or signature.averages
        corrects = self.setup.control or not self.method.off_policy or read & RATIOS
        return {
            "diverged": diverged,
            "uncounted_steps": now.uncounted_steps,
            "ignores_counted": int(now.uncounted_steps > 0 and not heeds),
            "ignores_ratio": int(now.steps > 0 and not corrects),
        }

    def caveats(self, runs: pl.DataFrame, where: str) -> list[Caveat]:
        if "diverged" not in runs:
            return []
        found = []
        if diverged := runs["diverged"].to_numpy().max():
            which = counted(diverged, "estimate")
            found.append(f"made {which} infinite or NaN{where}. They count as unknown.")
        if runs["ignores_counted"].sum():
            found.append(
                "never reads `step.counted`, so it also learned from steps whose returns were "
                "incomplete. That biases its values: update only where `step.counted` is true."
            )
        if runs["ignores_ratio"].sum():
            found.append(
                "never reads `step.ratio`, so it may have learned the values of the behavior and "
                "not those of `policy`."
            )
        return [Caveat("algorithm", f"{self.method.name} {text}") for text in found]


def setup_of(plan: Plan) -> Setup:
    assert plan.method
    config, source, space, method = plan.config, plan.source, plan.problem.space, plan.method
    control, automatic = config.command == "control", config.recency == "auto"
    if control:
        target = space.uniform() if source.target is None else source.target
        target = np.where(space.per_state(target)[space.pair_state] > 0, target, space.uniform())
        behavior = None if config.log else source.behavior
    else:  # with a log and no `policy`, the values are those of whoever wrote it
        target, behavior = source.acting if source.target is None else source.target, source.acting
    untried = -math.inf if control else 0.0
    return Setup(
        space=space,
        target=target,
        limits=source.limits,
        behavior=behavior,
        highest_limit=source.highest_limit,
        signature=method.signature,
        control=control,
        loop=method.loop,
        cautious=method.cautious,
        has_policy=control and bool(config.policy),
        from_log=bool(config.log),
        off_policy=method.off_policy,
        may_idle=control and source.may_idle,
        all_count=not source.revisits and source.limits.counted >= space.states,
        gamma=config.gamma,
        episodes=config.episodes,
        epsilon=epsilon_schedule(config.epsilon, config.episodes),
        initial_value=untried if config.initial_value is None else config.initial_value,
        every_visit=config.visit == "every" or method.every_visit,
        step_size=config.step_size,
        recency=0.0 if automatic else float(config.recency),
        highest_recency=method.highest_recency * automatic,
        rounds=config.rounds,
    )


def _check_size(setup: Setup) -> None:
    space = setup.space
    width = int(np.diff(space.first_pair).max(initial=0))
    if (cells := len(setup.signature.by_pair) * space.states * width) > MAX_CELLS:
        raise InputError(
            f"its tables have a column for each of up to {width:,} actions, so {cells:,} cells. "
            f"The limit is {MAX_CELLS:,}. Use a Monte Carlo method, or fewer states or actions."
        )
