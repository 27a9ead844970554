"""A Gymnasium-style environment, and running the user's code in it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcrun.arrays import Bools
from mcrun.episodes.seeding import generators_restored, seed_simulator
from mcrun.episodes.wrappers import close
from mcrun.errors import InputError, SimulatorError, shown
from mcrun.mdp.model import Start
from mcrun.mdp.space import Space
from mcrun.user_code.function import Scope
from mcrun.user_code.running import running

Borders = list[float] | None  # between a number's bins, if it has them
OLD_GYM = (
    "If it is written for the old `gym` package, let reset(seed=None) return (observation, info), "
    "and step() return (observation, reward, terminated, truncated, info)."
)


@dataclass(frozen=True)
class Simulator:
    name: str
    make: Callable[[], Any]
    scope: Scope
    space: Space
    axes: list[range]  # of the numbers in an observation
    actions: list[Any]  # as the environment takes them
    observation: Callable[[int], Any]  # of a state
    unplaceable: str  # why it can't be placed in a state and what would help, if it can't
    time_limit: int | None  # one that the user set
    allowed_by: Callable[[Any], Bools] | None  # reads a mask; None where masks are only advice
    borders: list[Borders]  # for each number of an observation, where any has `bins`
    seeds_each_episode: bool
    start: Start | None = None  # in place of the environment's own

    @contextmanager
    def opened(self, seed: int) -> Iterator[Any]:
        """A fresh environment. Gymnasium's own generator is seeded by the first `reset`."""
        with running(self.name, SimulatorError, self.scope, seed):
            env = self.make()
            try:
                with generators_restored(env):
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


def uncovered(space: Space, state: int, who: str = "the policy") -> InputError:
    return InputError(f"{who} has no action for {space.name_state(state)}. Add a row for it.")


def flatten(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, tuple | list):
        return [number for part in value for number in flatten(part)]
    return list(value.ravel().tolist()) if isinstance(value, np.ndarray | np.generic) else [value]
