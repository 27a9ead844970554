"""This module checks that a user's policy depends on nothing but the state.

A policy's answer for a state is kept. So it may neither draw random numbers nor remember.
"""

import copy
import pickle
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mcrun.errors import InputError

GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
ASKED_AGAIN = 40  # so many first states are asked about again, after each new one
WATCHED = 5000  # during so many first calls, the generators must stand still
THEN_EVERY = 32  # of later calls, one in so many is watched
CONFIRMATIONS = 20  # so many calls in a row must draw before a policy is refused


def generators_of(function: Any) -> dict[str, Any]:
    """Returns the random generators in a function's globals, defaults, closure or attributes."""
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
        self._ask = ask
        self._name = name
        self._own = list(generators_of(function).values())
        self._calls = 0
        self._first: list[tuple[Any, str]] = []  # the first states, with their answers as text

    def __call__(self, state: Any) -> Any:
        calls = self._calls + 1
        self._calls = calls
        if calls > WATCHED and calls % THEN_EVERY:
            return self._ask(state)
        kept = copy.deepcopy(state) if calls <= ASKED_AGAIN else None
        before = self._generators()
        answer = self._ask(state)
        if before != self._generators():
            self._refuse_draws([state])
        if calls <= ASKED_AGAIN:
            self._first.append((kept, repr(answer)))
        if calls <= ASKED_AGAIN or calls.bit_count() == 1:  # later, at each power of two
            self._again([*self._first[::-1], *self._first])
        return answer

    def of_all(self, states: Sequence[Any]) -> list[Any]:
        """Returns the policy's answers for all these states, with one check for all of them."""
        before = self._generators()
        answers = list(map(self._ask, states))
        if before != self._generators():
            self._refuse_draws(states)
        self._again(list(zip(states, map(repr, answers[:WATCHED]), strict=False))[::-1])
        return answers

    def _generators(self) -> Any:
        """Returns a snapshot of the generators, which changes when a number is drawn."""
        _, key, place, *_ = np.random.get_state()
        return random.getstate(), key[0], place, self._own and pickle.dumps(self._own)

    def _refuse_draws(self, states: Sequence[Any]) -> None:
        """Refuses the policy if it draws at every call. Otherwise, another thread has drawn."""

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
        """Asks about these states again, and refuses the policy if an answer has changed."""
        if any(repr(self._ask(copy.deepcopy(state))) != answer for state, answer in asked):
            raise InputError(
                f"{self._name} gives two answers for one state, so it draws random numbers or "
                "remembers earlier calls. For chance, let it return a dict from actions to their "
                "probabilities. For memory, put what it must know into the state."
            )
