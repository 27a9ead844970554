"""Gymnasium's spaces as ranges of whole numbers."""

import math
from bisect import bisect
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from mcrun.episodes.simulator import flatten
from mcrun.errors import InputError

MOST_BOX_NUMBERS = 20

Bins = list[list[float]] | None


def binned(env: Any, bins: Bins, name: str) -> Any:
    if not bins:
        return env
    if not isinstance(env, gymnasium.Env) or not isinstance(env.observation_space, spaces.Box):
        raise InputError(
            f"`bins` divides a Box of observations in a gymnasium.Env, and {name} has none."
        )
    if (size := env.observation_space.low.size) != len(bins):
        raise InputError(
            f"{name} observes {size} numbers, and `bins` has {len(bins)}. Give one for each."
        )
    return _Binned(env, bins)


class _Binned(gymnasium.ObservationWrapper):
    """What lies beyond the bins falls into the outermost."""

    def __init__(self, env: Any, bins: list[list[float]]) -> None:
        super().__init__(env)
        self.edges = [
            np.linspace(low, high, int(count) + 1)[1:-1].tolist() for low, high, count in bins
        ]
        self.observation_space = spaces.MultiDiscrete([int(count) for *_, count in bins])

    def observation(self, observation: Any) -> tuple[int, ...]:
        return tuple(map(bisect, self.edges, np.ravel(observation).tolist()))


def is_discrete(space: Any) -> bool:
    return hasattr(space, "n") and not isinstance(space, spaces.MultiBinary)


def axes_of(space: Any, what: str) -> list[range]:
    """The range of each whole number in an observation or action, in `flatten`'s order."""
    if is_discrete(space):
        first = int(getattr(space, "start", 0))
        return [range(first, first + int(space.n))]
    match space:
        case spaces.Tuple():
            return [axis for part in space for axis in axes_of(part, what)]
        case spaces.Dict():
            return [axis for key in sorted(space) for axis in axes_of(space[key], what)]
        case spaces.MultiBinary():
            return [range(2)] * math.prod(space.shape)
        case spaces.MultiDiscrete():
            bounds = zip(flatten(space.start), flatten(space.start + space.nvec), strict=True)
            return [range(low, stop) for low, stop in bounds]
        case spaces.Box() if space.dtype.kind in "iub" and space.low.size <= MOST_BOX_NUMBERS:
            bounds = zip(flatten(space.low), flatten(space.high), strict=True)
            return [range(low, min(high + 1, low + 2**62)) for low, high in bounds]
    raise InputError(
        f"{what} are continuous or unbounded ({type(space).__name__}), and mcrun's tables need "
        "discrete ones. Divide observations with the key `bins`, and actions with a wrapper."
    )


def member_of(space: Any, numbers: list[int]) -> Any:
    """The member of a space that flattens to the first of `numbers`, which are used up."""
    if is_discrete(space):
        return numbers.pop(0)
    if isinstance(space, spaces.Tuple):
        return tuple(member_of(part, numbers) for part in space)
    if isinstance(space, spaces.Dict):
        return {key: member_of(space[key], numbers) for key in sorted(space)}
    flat = [numbers.pop(0) for _ in range(math.prod(space.shape))]
    return np.array(flat, space.dtype).reshape(space.shape)
