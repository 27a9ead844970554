"""This module gives prediction its confidence intervals, where the rule's tables are averages."""

import math
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.commands.plan import Plan
from mcrun.commands.seeded import INTERVAL
from mcrun.learning.averages import START
from mcrun.learning.predictor import Predictor
from mcrun.mdp.model import Start
from mcrun.mdp.solver import Solution, TooCostly
from mcrun.messages import Kind, Message
from mcrun.methods.method import Need
from mcrun.parsers import finite
from mcrun.statistics.grading import Reach, budget_for, exact_reach
from mcrun.statistics.intervals import REASONS, TRUSTED, assess, rounded_up
from mcrun.statistics.moments import RequiredVisits, Transitions

START_REASONS = REASONS | {
    "exploring": "with exploring starts it is put together from the values of several states",
    "combined": "it is put together from several estimates",
    "unestimated": "no episode with any weight began in some start state",
}


class Intervals:
    """Works out the intervals of a run's estimates, and withholds those that can't be trusted."""

    def __init__(self, plan: Plan, target: Floats, exact: Solution | None) -> None:
        assert plan.method
        self.plan = plan
        self.method = plan.method
        self.target = target
        config = plan.config
        model = plan.problem.model
        self._known = plan.source.transitions() if self.method.off_policy else None
        self.reach: Reach | None = None
        # A log's exact values may be those of another policy, or another world.
        if exact and model and plan.source.any_order and not config.cut:
            with suppress(TooCostly):
                self.reach = exact_reach(model, config.gamma, exact, budget_for(config.episodes))

    def transitions(self) -> Transitions | None:
        """Returns an empty record of transitions for a run to fill, if one is needed.

        With no model behind off-policy episodes, their weights are judged by that record.
        """
        sampled = self.method.off_policy and not self._known
        return Transitions(self.plan.problem.space) if sampled else None

    @cached_property
    def _required_by_model(self) -> RequiredVisits | None:
        model = self.plan.problem.model
        if not (model and self._known) or np.array_equal(self.target, self.plan.source.acting):
            return None
        return self._required(self._known, self.target, model.start)

    def _required(self, transitions: Transitions, target: Floats, start: Start) -> RequiredVisits:
        # A user's rule may multiply all of an episode's ratios.
        whole = Need.ENDINGS in self.method.needs or self.method.origin
        return transitions.needs(target, start, 1 if whole else self.plan.config.gamma)

    def _reach_of(self, learned: Predictor) -> Floats:
        """Returns how far below and above each estimate a return may lie."""
        if not self.reach:
            return learned.reach()
        reach = np.zeros((2, len(learned.values)))
        reach[:, learned.state_places] = self.reach.states
        reach[:, learned.pair_places] = self.reach.pairs
        reach[:, START] = self.reach.start
        return reach

    def assess(
        self,
        learned: Predictor,
        start: Start,
        seen: Transitions | None,
        index: int | None,
        row: dict[str, Any],
    ) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
        """Returns the columns of V and of Q, and more entries for the seed's `row`.

        `index` says which average holds the start value, if a single one does.
        """
        states = learned.state_places
        pairs = learned.pair_places
        required = self._required_by_model
        if seen:
            required = self._required(seen, learned.target.probability[: seen.space.pairs], start)
        visits = np.zeros(len(learned.values))
        if required:
            visits[START] = required.start
            visits[states] = required.states
            visits[pairs] = required.pairs
        found = assess(learned.values, learned.weights, visits, bool(seen), self._reach_of(learned))

        def columns(part: slice) -> dict[str, Any]:
            return {
                name: getattr(found, name)[part] for name in ("value", *INTERVAL, "visits", "ess")
            }

        reason = "exploring" if self.method.exploring else "combined"
        if index:
            reason = str(found.withheld[index])
        if math.isnan(row["start_value"]) and reason != "overflow":
            reason = "unestimated"
        withheld = np.concatenate((found.withheld[states], found.withheld[pairs]))
        shortfalls = np.concatenate((found.shortfall[states], found.shortfall[pairs]))
        return {"V": columns(states), "Q": columns(pairs)}, {
            **{name: getattr(found, name)[index] if index else math.nan for name in INTERVAL},
            "withheld": None if reason == TRUSTED else reason,
            "visits_needed": visits[index or START],
            **{reason: int((withheld == reason).sum()) for reason in REASONS},
            "shift_down": found.shifts[0, index or START],
            "shift_up": found.shifts[1, index or START],
            "episodes_needed": row["episodes"] * found.shortfall[index] if index else math.nan,
            "episodes_needed_for_all": row["episodes"] * np.fmax.reduce(shortfalls),
        }


def doubt_over_seeds(runs: pl.DataFrame) -> str:
    """Returns why the mean over the seeds gets no interval, or "" if it does get one."""
    # All seeds together are one larger sample, and miss the heavy weights just as one does.
    needed = runs["visits_needed"].fill_null(math.inf).to_numpy().max()
    if needed > runs["episodes"].sum():
        return REASONS["infinite_variance" if math.isinf(needed) else "heavy_weights"]
    return REASONS["missing_weight"] if "missing_weight" in runs["withheld"] else ""


def interval_warnings(runs: pl.DataFrame, where: str) -> list[Message]:
    """Returns the warnings about values that have no interval, with the reasons."""

    def remedy(column: str, sentence: str) -> str:
        needed = finite(runs[column].max())
        return sentence.format(f"{rounded_up(needed):,}") if needed else ""

    found = []
    for value, reason in runs.select("start_value", "withheld").unique(maintain_order=True).rows():
        if finite(value) is None:
            text = f"The start value is unknown: {START_REASONS[reason]}."
            found.append(Message("start_value", text))
        elif reason and runs.height == 1:
            text = f"The start value has no interval: {START_REASONS[reason]}."
            more = remedy("episodes_needed", " About {} episodes would give one.")
            found.append(Message(_kind(reason, "start_value"), text + more))
    for reason, why in REASONS.items():
        if count := runs[reason].to_numpy().max():
            which = f"{count:,} of the state and action values{where}"
            more = ""
            if reason in ("few_episodes", "heavy_weights"):
                # A value that was hardly seen may be far rarer than it seems.
                enough = " For nearly all to have one takes at least {} episodes."
                more = remedy("episodes_needed_for_all", enough)
            found.append(
                Message(_kind(reason, "intervals"), f"No interval for {which}: {why}.{more}")
            )
    return found


def _kind(reason: str, warning: Kind) -> Kind:
    """A reason that no setting would remove gets only a note."""
    return "note" if reason in ("equal_returns", "exploring", "combined") else warning
