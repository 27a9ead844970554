"""Gymnasium's spaces as ranges of whole numbers, and the masks that rule out some actions."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from itertools import islice, takewhile
from typing import Any

import numpy as np
from gymnasium import ActionWrapper, spaces

from mcrun.arrays import Bools
from mcrun.errors import InputError
from mcrun.problems.gym.layers import Wrapper, layers, outermost
from mcrun.problems.gym.simulator import MASK, Borders, flatten
from mcrun.problems.registry import AS_THEY_ARE

MOST_BOX_NUMBERS = 20
WRAP = "Change them with a wrapper"

METHOD = "action_masks"  # by which sb3-contrib asks for a mask

Bins = list[list[float]] | None


def observed_axes(space: Any, bins: Bins, name: str) -> tuple[list[range], list[Borders]]:
    """Returns the range of each number in a state, and the borders of its bins.

    `bins` are for the numbers of the Boxes, wherever those lie in the observation.
    """
    if bins is AS_THEY_ARE:
        with suppress(InputError):
            return axes_of(space, ""), []
        return [], []
    if not bins:
        advice = "To predict or control, divide them with `bins`" if _boxes(space) else WRAP
        return axes_of(space, f"{name}'s observations", advice), []
    if (size := sum(box.low.size for box in _boxes(space))) != len(bins):
        raise InputError(
            f"{name} observes {size} numbers in a Box, and `bins` has {len(bins)}. "
            + ("Give one for each." if size else "Remove it.")
        )
    if (keys := box_keys(space)) != sorted(keys) and any(own != bins[0] for own in bins):
        raise InputError(
            f"{name} lists {', '.join(keys)}, but `bins` follow a Dict's sorted keys. Write the "
            "space and `bins` in that order."
        )
    axes: list[range] = []
    borders: list[Borders] = []
    left = iter(bins)
    for part in _parts(space):
        if isinstance(part, spaces.Box):
            for low, high, count in islice(left, part.low.size):
                axes.append(range(int(count)))
                borders.append(np.linspace(low, high, int(count) + 1)[1:-1].tolist())
        else:
            axes += axes_of(part, f"{name}'s observations")
            borders += [None] * (len(axes) - len(borders))
    return axes, borders


def box_keys(space: Any) -> list[str]:
    """Returns the keys of a Dict space that hold a Box, in the order in which it lists them."""
    is_dict = isinstance(space, spaces.Dict)
    return [key for key in space if key != MASK and _boxes(space[key])] if is_dict else []


def _parts(space: Any) -> list[Any]:
    """Returns the spaces within any Tuple or Dict, in the order that `flatten` uses."""
    if isinstance(space, spaces.Dict):
        inner: dict[str, Any] = dict(space)
        if isinstance(inner.get(MASK), spaces.Box):  # RLlib's holds 0.0 and 1.0
            inner[MASK] = spaces.MultiBinary(inner[MASK].shape)
        return [part for key in sorted(space) for part in _parts(inner[key])]
    if isinstance(space, spaces.Tuple):
        return [part for inner in space for part in _parts(inner)]
    return [space]


def _boxes(space: Any) -> list[Any]:
    return [part for part in _parts(space) if isinstance(part, spaces.Box)]


def is_discrete(space: Any) -> bool:
    return hasattr(space, "n") and not isinstance(space, spaces.MultiBinary)


def axes_of(space: Any, what: str, advice: str = WRAP) -> list[range]:
    """Returns the range of each whole number in a space's values, in `flatten`'s order."""
    if is_discrete(space):
        first = int(getattr(space, "start", 0))
        return [range(first, first + int(space.n))]
    match space:
        case spaces.Tuple() | spaces.Dict():
            return [axis for part in _parts(space) for axis in axes_of(part, what, advice)]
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
        f"discrete ones. {advice}."
    )


def member_of(space: Any, numbers: list[int]) -> Any:
    """Returns the member of a space that flattens to the first of `numbers`, and removes those."""
    if is_discrete(space):
        return numbers.pop(0)
    if isinstance(space, spaces.Tuple):
        return tuple(member_of(part, numbers) for part in space)
    if isinstance(space, spaces.Dict):
        return {key: member_of(space[key], numbers) for key in sorted(space)}
    flat = [numbers.pop(0) for _ in range(math.prod(space.shape))]
    return np.array(flat, space.dtype).reshape(space.shape)


class _Several(list[Any]):
    """A list of masks, all of which hold."""


def with_masks_in_info(env: Any) -> Any:
    """Wraps an environment that shows masks elsewhere, so that its `info` has them all."""
    owner = next((layer for layer in layers(env) if METHOD in dir(layer)), None)
    space = env.observation_space
    observed = isinstance(space, spaces.Dict) and MASK in space.spaces
    return _Masked(env, owner, observed) if owner is not None or observed else env


def mask_reader(env: Any, name: str) -> Callable[[Any], Bools]:
    """Returns a function from a mask to whether each action is legal."""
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
            return legal_in(env.action_space, mask[0] if changed else mask)
        except ValueError:  # a mask of no known form allows nothing
            return np.zeros(1, np.bool_)

    return read


class _Masked(Wrapper):
    """Adds the masks from a method `action_masks` and from the observation to any in `info`."""

    def __init__(self, env: Any, owner: Any, observed: bool) -> None:
        super().__init__(env)
        self.owner = owner  # the layer that has the method, if any
        self.observed = observed  # whether the observation has a mask

    def _info(self, observation: Any, info: Any) -> dict[str, Any]:
        method = getattr(self.owner, METHOD, None)
        masks = [
            method() if callable(method) else method,
            info.get(MASK) if isinstance(info, Mapping) else None,
            observation[MASK] if self.observed else None,
        ]
        others = info if isinstance(info, Mapping) else {}
        return {**others, MASK: _Several(mask for mask in masks if mask is not None) or None}

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        return observation, self._info(observation, info)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if not isinstance(result, tuple | list) or len(result) != 5 or result[2] or result[3]:
            return result  # it has ended, or the simulation will say what is wrong with it
        return *result[:4], self._info(result[0], result[4])

    def set_state(self, observation: Any) -> Any:
        return self._info(observation, outermost(self.env, "set_state")(observation))


def legal_in(space: Any, mask: Any) -> Bools:
    """Returns whether each of a space's actions is legal. An unknown form raises ValueError."""
    if isinstance(mask, _Several):
        return np.asarray(np.all([legal_in(space, one) for one in mask], axis=0))
    return np.ravel(reduce(np.logical_and.outer, _by_axis(space, mask)))


def _by_axis(space: Any, mask: Any) -> list[Bools]:
    """Returns for each number of an action which of its values are legal."""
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
