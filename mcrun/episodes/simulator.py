"""What is known of a simulator before it is played: a Gymnasium-style one, or plain functions."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats
from mcrun.episodes.seeding import generators_restored, own_generators, seed_simulator
from mcrun.episodes.wrappers import close
from mcrun.errors import InputError, SimulatorError, shown
from mcrun.mdp.model import Start
from mcrun.mdp.space import Space, check_size
from mcrun.user_code.function import Scope
from mcrun.user_code.running import running

Borders = list[float] | None  # between a number's bins, if it has them
OLD_GYM = (
    "If it is written for the old `gym` package, let reset(seed=None) return (observation, info), "
    "and step() return (observation, reward, terminated, truncated, info)."
)


class Given(NamedTuple):
    """Start states in place of the simulator's own."""

    states: list[Any]
    probability: Floats


@dataclass(frozen=True, kw_only=True)
class Simulator:
    name: str
    scope: Scope = nullcontext
    space: Space  # with no states, where they are found as play reaches them
    unplaceable: str = ""  # why it can't be placed in a state and what would help, if it can't
    time_limit: int | None = None  # one that the user set
    horizon: int = 0
    given: Given | None = None
    start: Start | None = None  # the same, where the states are listed

    @property
    def finds_states(self) -> bool:
        return not self.space.states

    def state_of(self, cells: Sequence[Any]) -> Any:
        """From the cells of a table. A ValueError says that they name none."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class GymSimulator(Simulator):
    """Its states are the numbers in an observation."""

    make: Callable[[], Any]
    axes: list[range]  # of those numbers
    actions: list[Any]  # as the environment takes them
    observation: Callable[[Sequence[int]], Any]  # of a state
    allowed_by: Callable[[Any], Bools] | None  # reads a mask; None where masks are only advice
    has_masks: bool  # as a first `reset` has shown
    borders: list[Borders]  # for each number of an observation, where any has `bins`
    seeds_each_episode: bool

    @property
    def declared_states(self) -> int:
        return math.prod(map(len, self.axes))

    def listed(self) -> "GymSimulator":
        """With a row for each state that it declares."""
        check_size(self.declared_states * len(self.actions))
        labels = np.indices(list(map(len, self.axes))).reshape(len(self.axes), -1)
        columns = zip(self.space.columns, labels, self.axes, strict=True)
        space = Space.full(
            {n: label + axis.start for n, label, axis in columns}, self.space.actions
        )
        return replace(self, space=space)

    def state_of(self, cells: Sequence[Any]) -> tuple[int, ...]:
        """The cells may lack the time."""
        return tuple(axis[axis.index(cell)] for cell, axis in zip(cells, self.axes, strict=False))

    def row_of(self, numbers: Sequence[int]) -> int:
        """Among the listed states."""
        state = 0
        for number, axis in zip(numbers, self.axes, strict=True):
            state = state * len(axis) + number - axis.start
        return state

    def step_of(self, env: Any) -> Callable[[Any], Any]:
        if all(isinstance(action, int) for action in self.actions):
            return env.step  # type: ignore[no-any-return]
        return lambda action: env.step(copy.deepcopy(action))  # it may change them

    @contextmanager
    def opened(self, seed: int) -> Iterator[Any]:
        """A fresh environment. Gymnasium's own generator is seeded by the first `reset`."""
        with running(self.name, SimulatorError, self.scope, seed):
            env = self.make()
            try:
                with generators_restored(own_generators(env)):
                    seed_simulator(env, seed)
                    yield env
            finally:
                close(env)


def checked_reset(name: str, result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise InputError(
            f"{name}: reset() returned {shown(result)}. It must return (observation, info). "
            + OLD_GYM
        )
    return result


def uncovered(state: str, who: str = "the policy") -> InputError:
    return InputError(
        f"{who} has no action for {state}. Add a row for it, or say who acts there: "
        "{file: PATH, otherwise: uniform}."
    )


def flatten(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, tuple | list):
        return [number for part in value for number in flatten(part)]
    return list(value.ravel().tolist()) if isinstance(value, np.ndarray | np.generic) else [value]
