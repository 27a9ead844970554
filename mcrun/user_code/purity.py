"""A policy's answer for a state is kept. So it may neither draw random numbers nor remember."""

import copy
import pickle
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mcrun.errors import InputError

GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
ASKED_AGAIN = 40  # the first states are, after each new one
WATCHED, THEN_EVERY = 5000, 32  # calls, during which the generators must stand still
CONFIRMATIONS = 20


def generators_of(function: Any) -> dict[str, Any]:
    """Those among a function's globals, defaults and closure, or an object's attributes."""
    if isinstance(function, partial):
        return generators_of(function.func)
    owner = getattr(function, "__self__", function)
    code = function if hasattr(function, "__globals__") else type(function).__call__
    names = getattr(owner, "__dict__", {}) | getattr(code, "__globals__", {})
    cells = [cell.cell_contents for cell in getattr(code, "__closure__", None) or ()]
    defaults = [
        *(getattr(code, "__defaults__", None) or ()),
        *(getattr(code, "__kwdefaults__", None) or {}).values(),
    ]
    named = [*names.items(), *enumerate(cells + defaults)]
    return {str(name): value for name, value in named if type(value) in GENERATORS}


class Watched:
    """Calls a policy, and refuses it once it shows that it depends on more than the state."""

    def __init__(self, ask: Callable[[Any], Any], function: Any, name: str) -> None:
        self._ask, self._name, self._own = ask, name, list(generators_of(function).values())
        self._calls, self._first = 0, list[tuple[Any, str]]()

    def __call__(self, state: Any) -> Any:
        self._calls = calls = self._calls + 1
        if calls > WATCHED and calls % THEN_EVERY:
            return self._ask(state)
        kept = copy.deepcopy(state) if calls <= ASKED_AGAIN else None
        before = self._generators()
        answer = self._ask(state)
        if before != self._generators():
            self._refuse_draws([state])
        if calls <= ASKED_AGAIN:
            self._first.append((kept, repr(answer)))
        if calls <= ASKED_AGAIN or calls.bit_count() == 1:
            self._again([*self._first[::-1], *self._first])
        return answer

    def of_all(self, states: Sequence[Any]) -> list[Any]:
        before = self._generators()
        answers = list(map(self._ask, states))
        if before != self._generators():
            self._refuse_draws(states)
        self._again(list(zip(states, map(repr, answers[:WATCHED]), strict=False))[::-1])
        return answers

    def _generators(self) -> Any:
        _, key, place, *_ = np.random.get_state()
        return random.getstate(), key[0], place, self._own and pickle.dumps(self._own)

    def _refuse_draws(self, states: Sequence[Any]) -> None:
        """Another thread may have drawn. If it was the policy, it does so at every call."""

        def draws(state: Any) -> bool:
            before = self._generators()
            self._ask(state)
            return bool(before != self._generators())

        if any(all(draws(state) for _ in range(CONFIRMATIONS)) for state in states):
            raise InputError(
                f"{self._name} draws random numbers, but its answer for a state is kept. Let it "
                "return a dict from actions to their probabilities."
            )

    def _again(self, asked: list[tuple[Any, str]]) -> None:
        if any(repr(self._ask(copy.deepcopy(state))) != answer for state, answer in asked):
            raise InputError(
                f"{self._name} gives two answers for one state, so it draws random numbers or "
                "remembers earlier calls. For chance, let it return a dict from actions to their "
                "probabilities. For memory, put what it must know into the state."
            )
