"""What a rule with bare tables is given. It asks for each thing by its argument's name."""

import inspect
import pickletools
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcrun.user_code.objects import names_in, pickled
from mcrun.user_code.origin import is_installed

# A step as the rule sees it. docs/own-algorithm.md explains each field.
TRANSITION = np.dtype(
    [
        *((name, np.int64) for name in ("state", "action", "next_state", "next_action")),
        *((name, np.float64) for name in ("reward", "probability", "ratio")),
        *((name, np.bool_) for name in ("done", "counted", "first_visit", "first_state_visit")),
    ],
    align=True,
)
# What else changes from call to call.
CALL = np.dtype(
    [
        *((name, np.int64) for name in ("batch", "n", "rows", "width")),
        *((name, np.float64) for name in ("gamma", "epsilon")),
    ]
)
OFFERED = {
    "episode": "_steps",
    "step": "_steps[0]",
    "gamma": "_call.gamma",
    "n": "_call.n",
    "epsilon": "_call.epsilon",
}


@dataclass(frozen=True)
class Wishes:
    stepwise: bool
    tables: tuple[str, ...]
    parameters: dict[str, Any]  # with their defaults
    unknown: tuple[str, ...]  # the other arguments. A built-in rule's are config keys
    words: frozenset[str] | None  # all that its code mentions; None if that can't be seen

    @classmethod
    def of(cls, rule: Any) -> "Wishes":
        arguments = inspect.signature(rule).parameters
        always = ("episode", "step", "gamma", "V", "Q")  # even if they have a default
        parameters = {
            name: argument.default
            for name, argument in arguments.items()
            if argument.default is not argument.empty and name not in always
        }
        others = [name for name in arguments if name not in parameters and name not in OFFERED]
        tables = tuple(name for name in others if name[0].isupper())
        unknown = tuple(name for name in others if name not in tables)
        return cls("step" in arguments, tables, parameters, unknown, _words(rule))

    def mentions(self, *words: str) -> bool:
        return self.words is None or not self.words.isdisjoint(words)

    @property
    def by_state(self) -> list[str]:
        return [name for name in self.tables if name == "V" or "Q" not in self.tables]

    @property
    def by_pair(self) -> list[str]:
        return [name for name in self.tables if name not in self.by_state]


def _words(rule: Any) -> frozenset[str] | None:
    if not inspect.isfunction(rule):
        return None
    if rule.__module__.startswith("mcrun."):
        return frozenset(names_in(rule.__code__))
    with suppress(Exception):  # what can't be pickled can't be seen
        if not is_installed(rule.__code__.co_filename):
            return frozenset(
                x for _, x, _ in pickletools.genops(pickled(rule)) if isinstance(x, str)
            )
    return None
