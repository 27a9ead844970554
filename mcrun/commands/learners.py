"""This module makes a learner for each seed of a plan, with any functions of the user's."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import polars as pl

from mcrun.commands.plan import Plan
from mcrun.errors import InputError, counted
from mcrun.exploration.way import PASSING
from mcrun.learning.agent import Settings
from mcrun.learning.learner import (
    MAX_CELLS,
    FirstPolicies,
    Learner,
    Recipe,
    by_address,
    inlined,
    new_agent,
)
from mcrun.learning.own_functions import Bind, Callee, passing_to_rule, run_seed
from mcrun.learning.recording import Switches
from mcrun.learning.schedules import new_schedules
from mcrun.mdp.space import Space
from mcrun.messages import Message
from mcrun.sources.source import not_compiled
from mcrun.user_code.function import own_function
from mcrun.worlds.states import Room

Result = TypeVar("Result")

# A step's fields by which a rule can correct for the behavior, and can tell which visits count.
RATIOS = {"ratio", "probability"}
VISITS = {"counted", "first_visit", "first_state_visit"}


class Learners:
    """Makes the learners of one experiment. With `in_python`, it compiles no user's function."""

    def __init__(self, plan: Plan, in_python: bool = False) -> None:
        assert plan.method
        self.source = plan.source
        self.method = plan.method
        self.recipe = recipe_for(plan)
        with plan.config.about("algo"):
            _check_size(self.recipe)
        self.callees = _callees(plan, self.recipe)
        if not in_python:
            self._compile()
        self._users = [callee for callee in self.callees.values() if callee.origin.source]
        if self.runs_python:  # compiled, one would miss what the other writes into a global
            for callee in self._users:
                callee.machine = None

    @property
    def runs_python(self) -> bool:
        """Whether any function of the user's runs as plain Python."""
        return any(self.source.why_in_python or not callee.machine for callee in self._users)

    def _compile(self) -> None:
        # All agents have the same types, so a tiny one shows them to the compiler.
        tiny = Space.full({"state": np.arange(1)}, ["action"])
        recipe = self.recipe._replace(
            policies=FirstPolicies(tiny, tiny.uniform(), None, is_given=False)
        )
        if "rule" in self.callees:
            self.callees["rule"].compile(new_agent(recipe))
        if "explore" in self.callees:
            question = recipe.acting.memory(Room(1, 1, 1), recipe.settings.stop_rule)
            self.callees["explore"].compile(question)

    @property
    def notes(self) -> list[Message]:
        """A note for each function that can't be compiled."""
        callees = [callee for callee in self.callees.values() if callee.why_not_compiled]
        return [not_compiled(callee.origin.name, callee.why_not_compiled) for callee in callees]

    def run(self, seed: int, work: Callable[[Learner], Result]) -> Result:
        """Does one seed's `work`. An exception in a user's function is reported with its line."""

        def with_learner(functions: dict[str, Bind]) -> Result:
            learner = Learner(self.recipe, seed, functions)
            try:
                return work(learner)
            finally:  # also after an error that made-up probabilities may have caused
                needed = RATIOS if self.method.off_policy else {"probability"}
                if self.method.origin and learner.has_read(needed):
                    self.source.require_probabilities()

        if self.source.why_in_python:
            for callee in self.callees.values():
                callee.machine = None
        return run_seed(self.callees, seed, with_learner)

    def counts(self, learner: Learner, diverged: int) -> dict[str, Any]:
        """Returns the part of a seed's row in `runs` that says what a rule may have overlooked."""
        if "rule" not in self.callees:
            return {}
        signature = self.recipe.signature
        counts = learner.counts
        uncounted = counts.uncounted_steps
        must_heed = uncounted > 0 and not (signature.by_step or signature.averages)
        must_correct = (
            self.method.off_policy and not self.recipe.switches.control and counts.steps > 0
        )
        return {
            "diverged": diverged,
            "uncounted_steps": uncounted,
            "ignores_counted": int(must_heed and not learner.has_read(VISITS)),
            "ignores_ratio": int(must_correct and not learner.has_read(RATIOS)),
        }

    def warnings(self, runs: pl.DataFrame, where: str) -> list[Message]:
        """Returns the warnings that those columns of `runs` call for."""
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
        return [Message("algorithm", f"{self.method.name} {text}") for text in found]


def recipe_for(plan: Plan) -> Recipe:
    """Returns what the config and the source ask of a learner."""
    assert plan.method
    config = plan.config
    method = plan.method
    initial_value = config.initial_value
    if initial_value is None:
        initial_value = -math.inf if config.command == "control" else 0.0
    return Recipe(
        policies=_first_policies(plan),
        settings=Settings(
            gamma=float(config.gamma),
            step_size=float(config.step_size),
            every_visit=config.visit == "every" or method.every_visit,
            stop_rule=plan.source.stop_rule,
        ),
        schedules=new_schedules(
            config.episodes, config.epsilon, config.recency, method.highest_recency, config.rounds
        ),
        signature=method.signature,
        switches=_switches(plan),
        acting=method.acting() if method.acting else plan.choice.exploration.acting,
        initial_value=initial_value,
        off_policy=method.off_policy,
        is_cautious=method.cautious,
    )


def _first_policies(plan: Plan) -> FirstPolicies:
    source = plan.source
    space = plan.problem.space
    if plan.config.command != "control":
        # With a log and no `policy`, the values are those of whoever wrote it.
        target = source.acting if source.target is None else source.target
        behavior = None if source.acting is target else source.acting
        return FirstPolicies(space, target, behavior, is_given=False)
    target = space.uniform()
    if source.target is not None:
        target = np.where(space.covered(source.target), source.target, target)
    behavior = None if plan.config.log else source.behavior
    return FirstPolicies(space, target, behavior, is_given=bool(plan.config.policy))


def _is_called_by_address(plan: Plan) -> bool:
    """Says whether the rule is called by its address, and isn't compiled into a loop.

    A user's rule is, and so is one of ours with plain arrays.
    """
    assert plan.method
    return bool(plan.method.origin or not plan.method.average) and not plan.method.is_fitted


def _switches(plan: Plan) -> Switches:
    assert plan.method
    config = plan.config
    method = plan.method
    signature = method.signature
    control = config.command == "control"
    in_tournament = bool(config.log) and "policy" in signature.names
    rule = plan.source.stop_rule
    is_long_enough = min(rule.counted, rule.limit) >= plan.problem.space.states
    every_visit_counts = not plan.source.revisits and is_long_enough

    is_inlined = control and not (_is_called_by_address(plan) or method.is_fitted or method.acting)
    learn = by_address
    if is_inlined:
        learn = inlined(method.rule, signature, in_tournament, every_visit_counts)
    epsilon_reads_visits = isinstance(config.epsilon, dict) and "visits" in config.epsilon
    reads_visits = epsilon_reads_visits or plan.choice.exploration.reads_visits
    return Switches(
        learn=learn,
        by_step=signature.by_step,
        control=control,
        has_averages=bool(signature.averages),
        counts_visits="Q" not in signature.averages or not control,
        keeps_greedy=control and "policy" not in signature.names,
        in_tournament=in_tournament,
        full_steps=not is_inlined or reads_visits,  # only full steps count all visits
        ratios=method.off_policy or (control and not is_inlined),
        every_visit_counts=every_visit_counts,
        may_idle=control and plan.source.may_idle,
    )


def _callees(plan: Plan, recipe: Recipe) -> dict[str, Callee]:
    """Returns the functions that are called by their address, by their roles."""
    assert plan.method
    config = plan.config
    callees = {}
    if config.algo and _is_called_by_address(plan):
        switches = recipe.switches
        expressions = recipe.signature.expressions(
            switches.control, switches.in_tournament, switches.every_visit_counts
        )
        origin = plan.method.origin or own_function(plan.method.rule)
        callees["rule"] = Callee(origin, config.algo.parameters, passing_to_rule(expressions))
    if config.explore and (function := plan.choice.exploration.function):
        callees["explore"] = Callee(function, config.explore.parameters, PASSING)
    return callees


def _check_size(recipe: Recipe) -> None:
    space = recipe.policies.space
    cells = len(recipe.signature.by_pair) * space.states * space.width
    if cells > MAX_CELLS:
        raise InputError(
            f"its tables have a column for each of up to {space.width:,} actions, so {cells:,} "
            f"cells. The limit is {MAX_CELLS:,}. Use a Monte Carlo method, or fewer states or "
            "actions."
        )
