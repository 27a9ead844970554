"""What a rule asks for, by its arguments' names, and where the `Agent` keeps each of those."""

import inspect
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

# Each argument is an expression in the agent `_`, and may use `own_functions.HELPERS`.
N = "_.counts.episodes + 1"
OFFERED = {
    "episode": "_.steps[FIRST:][: uint32(_.finished.length)]",
    "step": "_.steps[FIRST]",
    "gamma": "_.settings.gamma",
    "n": N,
    "epsilon": "epsilon_in(_, _.steps[FIRST].state)",
    "actions": "_.arrays.actions",
    "step_size": "_.settings.step_size",
}
IN_PREDICTION = {"target": "Target(_.target.probability)"}
IN_CONTROL = {  # these need a Q of averages
    "policy": "GreedyPolicy(_.target, _.estimates.states, _.estimates.pairs)",
    "softness": f"softness(_.schedules, {N}, _.finished.length)",
    "round": f"round_of(_.schedules, {N}, _.finished.status)",
    "recency": "_.schedules.recency.power",
}
NEVER_PARAMETERS = ("episode", "step", "gamma", "V", "Q")


def parameters_of(function: Any) -> dict[str, Any]:
    """Returns a function's parameters, which are its arguments with defaults, and those."""
    return {
        name: argument.default
        for name, argument in inspect.signature(function).parameters.items()
        if argument.default is not argument.empty and name not in NEVER_PARAMETERS
    }


@dataclass(frozen=True)
class Signature:
    """The arguments of a rule that mcrun fills in. One that begins with a capital is a table."""

    names: tuple[str, ...]
    averages: tuple[str, ...]  # the tables that are our averages. The others are plain arrays

    @classmethod
    def of(cls, rule: Any, averages: Collection[str]) -> "Signature":
        parameters = parameters_of(rule)
        names = tuple(name for name in inspect.signature(rule).parameters if name not in parameters)
        return cls(names, tuple(name for name in names if name in averages))

    @cached_property
    def by_step(self) -> bool:
        """Whether the rule is called after each step, and not after each episode."""
        return "step" in self.names

    @cached_property
    def tables(self) -> list[str]:
        return [name for name in self.names if name[0].isupper()]

    @cached_property
    def by_pair(self) -> list[str]:
        """The arrays that are shaped like Q, with any Q first."""
        arrays = [name for name in self.tables if name not in (*self.averages, "V")]
        shaped = [name for name in arrays if "Q" in self.names or _is_like_Q(name)]
        return sorted(shaped, key=lambda name: name != "Q")

    @cached_property
    def like_Q(self) -> list[int]:
        """The places among those of the ones that hold estimates, such as Q1 and Q2."""
        return [place for place, name in enumerate(self.by_pair) if _is_like_Q(name)]

    @cached_property
    def by_state(self) -> list[str]:
        """The arrays that are shaped like V."""
        return [name for name in self.tables if name not in (*self.averages, *self.by_pair)]

    def expressions(
        self, control: bool, in_tournament: bool, every_visit_counts: bool
    ) -> dict[str, str]:
        """Returns the source of each argument, as `jit.by_name` takes it."""
        found = OFFERED | (IN_CONTROL if control else IN_PREDICTION)
        if self.by_step:
            found["epsilon"] = "epsilon_in(_, _.steps[FIRST].next_state)"
        if in_tournament:
            found["policy"] = "Tournament(_.target, _.estimates.pairs, _.estimates.tournaments)"
        if control:
            # Where there are rounds, the rule gives them their weights.
            weight = "1.0" if "round" in self.names else "_.schedules.recency.weight"
            settings = f"_.settings.step_size, {weight}, {every_visit_counts}"
            found["Q"] = f"ActionValues(_.estimates.pairs, {settings})"
        else:
            unit = f"_.finished.cluster or {N}"
            found["V"] = f"GeneralAverages(_.averages, {unit}, True)"
            found["Q"] = f"GeneralAverages(_.averages, {unit}, False)"
        for place, name in enumerate(self.by_state):
            found[name] = f"_.arrays.by_state[{place}]"
        for place, name in enumerate(self.by_pair):
            found[name] = f"_.arrays.by_pair[{place}]"
        return found


def _is_like_Q(name: str) -> bool:
    return bool(re.fullmatch(r"Q\d*", name))
