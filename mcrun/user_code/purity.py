"""A policy, a `step` and a `start` must keep nothing between calls. Repeating calls checks that."""

import pickle
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mcrun.errors import InputError
from mcrun.user_code.values import are_alike, own_copy, reached_from
from mcrun.user_code.witness import FIRST_CALLS, Schedule

GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
WATCHED = 5000  # during so many first calls, the generators must stand still
THEN_EVERY = 32  # of later calls, one in so many is watched
CONFIRMATIONS = 20  # so many calls in a row must draw before a policy is refused
# A policy's answers are kept, so it may have only a few calls. The first is repeated so often.
REPEATS = 200


def generators_of(function: Any) -> dict[str, Any]:
    """Returns the random generators that a function can come to, but not the two global ones."""
    shared = vars(random)["_inst"], vars(np.random.mtrand)["_rand"]
    return {
        name: value
        for name, value in reached_from(function)
        if type(value) in GENERATORS and not any(value is one for one in shared)
    }


def states_of(generators: Mapping[str, Any]) -> list[Any]:
    """Returns the states of the two global generators, and then of these."""
    states = []
    for generator in (random, np.random, *generators.values()):
        if isinstance(generator, np.random.Generator):
            states.append(generator.bit_generator.state)
        elif hasattr(generator, "get_state"):
            states.append(generator.get_state(legacy=False))
        else:
            states.append(generator.getstate())
    return states


def set_states(generators: Mapping[str, Any], states: list[Any]) -> None:
    """Puts the generators back where `states_of` found them."""
    for generator, state in zip((random, np.random, *generators.values()), states, strict=True):
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = state
        elif hasattr(generator, "set_state"):
            generator.set_state(state)
        else:
            generator.setstate(state)


def snapshot(generators: Mapping[str, Any]) -> Any:
    """Returns a value that changes whenever one of these or a global generator draws."""
    _, key, place, *_ = np.random.get_state()
    return random.getstate(), key[0], place, generators and pickle.dumps(generators)


class Asked(NamedTuple):
    """An earlier call of a policy."""

    state: Any
    answer: Any


class Watched:
    """Calls a policy, and refuses it once it shows that it depends on more than the state."""

    def __init__(self, ask: Callable[[Any], Any], function: Any, name: str) -> None:
        self._ask = ask
        self._name = name
        self._generators = generators_of(function)
        self._schedule = Schedule()
        self._first: list[Asked] = []
        self._calls = 0
        self._witnessed = 0

    def __call__(self, state: Any) -> Any:
        self._calls += 1
        self._schedule.until -= 1
        if self._schedule.until == 0:
            self._schedule.wait()
            return self.of_all([state])[0]
        if self._calls <= WATCHED or self._calls % THEN_EVERY == 0:
            return self._without_draws([state])[0]
        return self._ask(state)

    def of_all(self, states: Sequence[Any]) -> list[Any]:
        """Returns the policy's answers for all these states, and asks about them again."""
        kept = [own_copy(state, {}) for state in states[:WATCHED]]
        answers = self._without_draws(states)
        pairs = zip(kept, answers, strict=False)
        asked = [Asked(state, own_copy(answer, {})) for state, answer in pairs]
        self._witnessed += 1
        if len(self._first) < FIRST_CALLS:
            self._again([*asked[::-1], *self._first[::-1]])
            self._first += asked[:FIRST_CALLS]
            repeats = REPEATS // self._witnessed**2
            self._again(asked * (repeats // max(len(asked), 1)))
        else:
            self._again([self._first[self._witnessed % len(self._first)], *asked])
        return answers

    def _without_draws(self, states: Sequence[Any]) -> list[Any]:
        before = snapshot(self._generators)
        answers = list(map(self._ask, states))
        if before != snapshot(self._generators):
            self._refuse_draws(states)
        return answers

    def _refuse_draws(self, states: Sequence[Any]) -> None:
        """Refuses the policy if it draws at every call. Otherwise, another thread has drawn."""

        def draws(state: Any) -> bool:
            before = snapshot(self._generators)
            self._ask(state)
            return bool(before != snapshot(self._generators))

        if any(all(draws(state) for _ in range(CONFIRMATIONS)) for state in states):
            raise InputError(
                f"{self._name} draws random numbers, but its answer for a state is kept. Let it "
                "return a dict from actions to their probabilities."
            )

    def _again(self, asked: list[Asked]) -> None:
        """Asks about these states again, and refuses the policy if an answer has changed."""
        if not all(are_alike(self._ask(own_copy(state, {})), answer) for state, answer in asked):
            raise InputError(
                f"{self._name} gives two answers for one state, so it draws random numbers or "
                "remembers earlier calls. For chance, let it return a dict from actions to their "
                "probabilities. For memory, put what it must know into the state."
            )
