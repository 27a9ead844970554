"""Action masks, where and as Gymnasium and sb3-contrib define them."""

from collections.abc import Callable, Mapping
from functools import reduce
from itertools import takewhile
from typing import Any

import numpy as np
from gymnasium import ActionWrapper, spaces

from mcrun.arrays import Bools
from mcrun.envs.gym_spaces import axes_of, is_discrete
from mcrun.episodes.masks import MASK
from mcrun.episodes.simulator import flatten
from mcrun.episodes.wrappers import Wrapper, layers, outermost
from mcrun.errors import InputError

METHOD = "action_masks"


class _Several(list[Any]):
    """Masks that all hold."""


def with_masks_in_info(env: Any) -> Any:
    owner = next((layer for layer in layers(env) if METHOD in dir(layer)), None)
    space = env.observation_space
    observed = isinstance(space, spaces.Dict) and MASK in space.spaces
    return _Masked(env, owner, observed) if owner is not None or observed else env


def mask_reader(env: Any, name: str) -> Callable[[Any], Bools]:
    above = takewhile(lambda layer: METHOD not in dir(layer), layers(env))
    changer = next((layer for layer in above if isinstance(layer, ActionWrapper)), None)
    owns = any(METHOD in dir(layer) for layer in layers(env))

    def read(mask: Any) -> Bools:
        if changer is not None:
            raise InputError(
                f"{name}: its wrapper {type(changer).__name__} changes the actions, and the mask "
                "is of those beneath it. Give that wrapper a method `action_masks()`."
            )
        # A method above such a wrapper speaks for the masks beneath.
        changed = owns and any(isinstance(layer, ActionWrapper) for layer in layers(env))
        try:
            return allowed_by(env.action_space, mask[0] if changed else mask)
        except ValueError:  # a mask of no known form allows nothing
            return np.zeros(1, np.bool_)

    return read


class _Masked(Wrapper):
    """Adds the masks from a method `action_masks` and from the observation to any in `info`."""

    def __init__(self, env: Any, owner: Any, observed: bool) -> None:
        super().__init__(env)
        self.owner, self.observed = owner, observed

    def _info(self, observation: Any, info: Any) -> dict[str, Any]:
        method = getattr(self.owner, METHOD, None)
        masks = [method() if callable(method) else method]
        masks += [info.get(MASK) if isinstance(info, Mapping) else None]
        masks += [observation[MASK] if self.observed else None]
        return {MASK: _Several(mask for mask in masks if mask is not None) or None}

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        return observation, self._info(observation, info)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if not isinstance(result, tuple | list) or len(result) != 5 or result[2] or result[3]:
            return result  # it has ended, or the stepper says what is wrong with it
        return *result[:4], self._info(result[0], result[4])

    def set_state(self, observation: Any) -> Any:
        return self._info(observation, outermost(self.env, "set_state")(observation))


def allowed_by(space: Any, mask: Any) -> Bools:
    """For each of a space's actions. A mask of no known form raises ValueError."""
    if isinstance(mask, _Several):
        return np.asarray(np.all([allowed_by(space, one) for one in mask], axis=0))
    return np.ravel(reduce(np.logical_and.outer, _by_axis(space, mask)))


def _by_axis(space: Any, mask: Any) -> list[Bools]:
    """For each number of an action, which of its values are allowed."""
    sizes = [len(axis) for axis in axes_of(space, "")]
    if mask is None:
        return [np.ones(size, np.bool_) for size in sizes]
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping) and set(mask) == set(space):
        return [axis for key in sorted(space) for axis in _by_axis(space[key], mask[key])]
    if isinstance(space, spaces.Tuple) and isinstance(mask, tuple | list):
        return [axis for both in zip(space, mask, strict=True) for axis in _by_axis(*both)]
    numbers = np.array(flatten(mask))
    if isinstance(space, spaces.MultiBinary) and len(numbers) == len(sizes):
        # Gymnasium's has the value that each must take, or 2 for either.
        numbers = np.ravel([(numbers == value) | (numbers == 2) for value in (0, 1)], "F")
    known = is_discrete(space) or isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary)
    flags = np.isin(numbers, (0, 1)).all() and not isinstance(mask, Mapping)
    if not (known and flags and len(numbers) == sum(sizes)):
        raise ValueError
    return np.split(numbers.astype(np.bool_), np.cumsum(sizes)[:-1])
