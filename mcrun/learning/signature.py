"""What a rule asks for, by its arguments' names, and where the loop keeps each of those."""

import inspect
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

FIRST = "_tables.now.first"
# Each argument is an expression in `_tables`, and may use `functions.HELPERS`.
OFFERED = {
    "episode": f"_tables.steps[uint32({FIRST}) : uint32({FIRST} + _tables.now.length)]",
    "step": "_tables.steps[1]",
    "gamma": "_tables.now.gamma",
    "n": "_tables.now.episodes + 1",
    "epsilon": "epsilon_in(_tables, _tables.steps[1].next_state)",
    "actions": "_tables.actions",
    "step_size": "_tables.now.step_size",
}
IN_PREDICTION = {"target": "Target(_tables.target.probability)"}
IN_CONTROL = {  # beside a Q of averages
    "policy": "GreedyPolicy(_tables.target, _tables.states, _tables.pairs)",
    "softness": "softness(_tables.now)",
    "round": "this_round(_tables.now)",
    "recency": "_tables.now.recency",
}
ALWAYS = ("episode", "step", "gamma", "V", "Q")  # are never parameters


def parameters_of(function: Any) -> dict[str, Any]:
    """With their defaults."""
    return {
        name: argument.default
        for name, argument in inspect.signature(function).parameters.items()
        if argument.default is not argument.empty and name not in ALWAYS
    }


@dataclass(frozen=True)
class Signature:
    names: tuple[str, ...]  # of the arguments that aren't parameters
    averages: tuple[str, ...]  # those tables that are averages. The others are arrays

    @classmethod
    def of(cls, rule: Any, averages: Collection[str]) -> "Signature":
        names = tuple(n for n in inspect.signature(rule).parameters if n not in parameters_of(rule))
        return cls(names, tuple(name for name in names if name in averages))

    @cached_property
    def stepwise(self) -> bool:
        return "step" in self.names

    @cached_property
    def tables(self) -> list[str]:
        return [name for name in self.names if name[0].isupper()]

    @cached_property
    def by_pair(self) -> list[str]:
        """The arrays that are shaped like Q, with any Q first."""
        arrays = [name for name in self.tables if name not in (*self.averages, "V")]
        shaped = [name for name in arrays if "Q" in self.names or is_like_Q(name)]
        return sorted(shaped, key=lambda name: name != "Q")

    @cached_property
    def like_Q(self) -> list[int]:
        """The places of the estimates among those."""
        return [place for place, name in enumerate(self.by_pair) if is_like_Q(name)]

    @cached_property
    def by_state(self) -> list[str]:
        return [name for name in self.tables if name not in (*self.averages, *self.by_pair)]

    def expressions(self, control: bool, in_tournament: bool, all_count: bool) -> dict[str, str]:
        spelled = OFFERED | (IN_CONTROL if control else IN_PREDICTION)
        if not self.stepwise:
            spelled["epsilon"] = f"epsilon_in(_tables, _tables.steps[{FIRST}].state)"
        if in_tournament:
            spelled["policy"] = "Tournament(_tables.target, _tables.pairs, _tables.tournaments)"
        if control:  # where there are rounds, the rule gives them their weights
            weight = "1.0" if "round" in self.names else "_tables.now.weight"
            spelled["Q"] = (
                f"ActionValues(_tables.pairs, _tables.now.step_size, {weight}, {all_count})"
            )
        else:
            averages = "GeneralAverages(_tables.averages, _tables.weights, _tables.now, {})"
            spelled |= {"V": averages.format(True), "Q": averages.format(False)}
        spelled |= {name: f"_tables.by_state[{i}]" for i, name in enumerate(self.by_state)}
        return spelled | {name: f"_tables.by_pair[{i}]" for i, name in enumerate(self.by_pair)}


def is_like_Q(name: str) -> bool:
    return bool(re.fullmatch(r"Q\d*", name))
