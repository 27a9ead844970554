"""This module works out the figures of a learning curve, from the estimates at its checkpoints."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats
from mcrun.commands.plan import Plan
from mcrun.mdp.model import Start
from mcrun.mdp.solver import Solution
from mcrun.statistics.grading import rmse


class OwnStart(NamedTuple):
    """A method's own estimates of the start value, which needn't follow from its V."""

    values: Floats
    holds: Bools  # where this is false, the start value is worked out from V


class CurveGrader:
    """Grades estimates against the `exact` solution, if there is one.

    With `scored`, the figures come again as a sweep's *scores*, whose names begin with a #. Scores
    compare like with like: they cover the same states whatever was visited. A state with no
    estimate counts as its initial value, and one that diverged as infinitely wrong.
    """

    def __init__(self, plan: Plan, exact: Solution | None, scored: bool) -> None:
        self._plan = plan
        self._exact = exact
        self._is_scored = scored

    def figures(
        self, V: Floats, Q: Floats | None, start: Start, diverged: Bools, own: OwnStart | None
    ) -> dict[str, Floats]:
        """Returns the figures of some checkpoints. Each array has a row for each of those."""
        start_value = start.values(V)
        if own:
            start_value = np.where(own.holds, own.values, start_value)
        of_V, of_Q = self._errors(V, Q, self._everywhere, math.nan)
        figures = {"start_value": start_value, "rmse": of_V, "q_rmse": of_Q}
        if not self._is_scored:
            return figures

        initial = self._plan.config.initial_value or 0.0
        of_V, of_Q = self._errors(V, Q, self._reached, initial)
        of_V[diverged] = of_Q[diverged] = math.inf
        is_unknown = np.isnan(start_value)
        if is_unknown.any():  # a score must be a number, so one is assumed
            assumed = start.values(np.where(np.isnan(V), initial, V))
            if own:
                assumed[own.holds] = initial
            assumed[diverged] = math.inf
            start_value = np.where(is_unknown, assumed, start_value)
        return figures | {"#start_value": start_value, "#rmse": of_V, "#q_rmse": of_Q}

    def row(
        self, V: Floats, Q: Floats, start: Start, diverged: bool, start_value: float | None = None
    ) -> dict[str, float]:
        """Returns the figures of a single checkpoint."""
        own = None if start_value is None else OwnStart(np.array([start_value]), np.array([True]))
        figures = self.figures(V[np.newaxis], Q[np.newaxis], start, np.array([diverged]), own)
        return {name: column.item() for name, column in figures.items()}

    def _errors(
        self, V: Floats, Q: Floats | None, counted: tuple[Bools, Bools], unknown: float
    ) -> tuple[Floats, Floats]:
        """Returns the root mean squared errors of V and of Q, over some states and pairs."""
        of_V = np.full(len(V), math.nan)
        of_Q = of_V.copy()
        states, pairs = counted
        if self._exact:
            rmse(np.ascontiguousarray(V), self._exact.values, states, unknown, of_V)
        if self._exact and Q is not None:
            rmse(np.ascontiguousarray(Q), self._exact.action_values, pairs, unknown, of_Q)
        return of_V, of_Q

    @cached_property
    def _everywhere(self) -> tuple[Bools, Bools]:
        space = self._plan.problem.space
        return np.ones(space.states, np.bool_), np.ones(space.pairs, np.bool_)

    @cached_property
    def _reached(self) -> tuple[Bools, Bools]:
        """The states and pairs that the graded policy (in control, any policy) reaches."""
        if not (self._exact and (model := self._plan.problem.model)):
            return self._everywhere
        if self._plan.config.command != "predict":
            return model.reachable, model.reachable[model.space.pair_state]
        taken = self._exact.policy > 0
        states = model.reached_by(taken)
        return states, states[model.space.pair_state] & taken
