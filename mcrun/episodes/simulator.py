"""A Gymnasium-style environment, and running the user's code in it."""

import copy
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcrun.errors import InputError, SimulatorError
from mcrun.mdp.model import Start
from mcrun.mdp.space import Space
from mcrun.user_code.function import Scope
from mcrun.user_code.running import running


@dataclass(frozen=True)
class Simulator:
    name: str
    make: Callable[[], Any]
    scope: Scope
    space: Space
    axes: list[range]  # of the numbers in an observation
    actions: list[Any]  # as the environment takes them
    observation: Callable[[int], Any]  # of a state
    unplaceable: str  # what it lacks to be placed in a state, if anything
    time_limit: int | None  # one that the user set
    reads_masks: bool
    start: Start | None = None  # in place of the environment's own

    @contextmanager
    def opened(self, seed: int) -> Iterator[Any]:
        """A fresh environment. Its own generator is seeded by the first `reset`."""
        with running(self.name, SimulatorError, self.scope, seed):
            env = self.make()
            seed_spaces(env, seed)
            yield env
            getattr(env, "close", lambda: None)()


def seed_spaces(env: Any, seed: int) -> None:
    names = ("observation_space", "action_space")
    spaces = [getattr(layer, name, None) for layer in layers(env) for name in names]
    seeds = np.random.SeedSequence(seed, spawn_key=[2]).generate_state(len(spaces))
    # Wrappers share their spaces, and the innermost seed counts.
    for space, own_seed in {id(s): (s, n) for s, n in zip(spaces, seeds, strict=True)}.values():
        getattr(space, "seed", lambda _: None)(int(own_seed))


def own_generators(env: Any) -> bytes:
    """The next number of each random generator that an environment or its module holds."""
    holders = [
        namespace
        for layer in layers(env)
        for namespace in (getattr(layer, "__dict__", {}), getattr(layer.step, "__globals__", {}))
    ]
    kinds = (random.Random, np.random.Generator, np.random.RandomState)
    found = [value for names in holders for value in list(names.values()) if type(value) in kinds]
    return np.array([copy.deepcopy(generator).random() for generator in found]).tobytes()


def layers(env: Any) -> list[Any]:
    """An environment's wrappers from the outside in, and then the environment itself."""
    inner = vars(env).get("env") if getattr(env, "unwrapped", env) is not env else None
    return [env] if inner is None else [env, *layers(inner)]


def uncovered(space: Space, state: int, who: str = "the policy") -> InputError:
    return InputError(f"{who} has no action for {space.name_state(state)}. Add a row for it.")


def flatten(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, tuple | list):
        return [number for part in value for number in flatten(part)]
    return list(value.ravel().tolist()) if isinstance(value, np.ndarray | np.generic) else [value]
