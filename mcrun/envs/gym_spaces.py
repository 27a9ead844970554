"""Gymnasium's spaces as ranges of whole numbers."""

import math
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import spaces

from mcrun.envs.registry import AS_THEY_ARE
from mcrun.episodes.masks import MASK
from mcrun.episodes.simulator import Borders, flatten
from mcrun.errors import InputError

MOST_BOX_NUMBERS = 20

Bins = list[list[float]] | None


def observed_axes(space: Any, bins: Bins, name: str) -> tuple[list[range], list[Borders]]:
    """`bins` are for the numbers of the Boxes, wherever those lie in the observation."""
    if bins is AS_THEY_ARE:
        with suppress(InputError):
            return axes_of(space, ""), []
        return [], []
    if not bins:
        advice = (
            "To predict or control, divide them with `bins`"
            if _boxes(space)
            else "Change them with a wrapper"
        )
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
    axes, borders, left = [], list[Borders](), iter(bins)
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
    is_dict = isinstance(space, spaces.Dict)
    return [key for key in space if key != MASK and _boxes(space[key])] if is_dict else []


def _parts(space: Any) -> list[Any]:
    """The spaces within any Tuple or Dict, in `flatten`'s order."""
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


def axes_of(space: Any, what: str, advice: str = "Change them with a wrapper") -> list[range]:
    """The range of each whole number in an observation or action, in `flatten`'s order."""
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
    """The member of a space that flattens to the first of `numbers`, which are used up."""
    if is_discrete(space):
        return numbers.pop(0)
    if isinstance(space, spaces.Tuple):
        return tuple(member_of(part, numbers) for part in space)
    if isinstance(space, spaces.Dict):
        return {key: member_of(space[key], numbers) for key in sorted(space)}
    flat = [numbers.pop(0) for _ in range(math.prod(space.shape))]
    return np.array(flat, space.dtype).reshape(space.shape)
