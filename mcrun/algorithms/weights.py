"""Importance weights, which as products of many ratios outgrow a float."""

import math
from typing import NamedTuple

from mcrun.jit import inline

UNIT = 2.0**100


class Weight(NamedTuple):
    """The number `size` * UNIT ** `scale`. The scale is 0 for all but extreme weights."""

    size: float
    scale: int


ONE = Weight(1.0, 0)


@inline
def times(weight: Weight, ratio: float) -> Weight:
    size, scale = weight.size * ratio, weight.scale
    # Weights of 0 come at random, so they must not decide a branch.
    if (size > UNIT) | (size + (size == 0) < 1 / UNIT):
        return Weight(size / UNIT, scale + 1) if size > 1 else Weight(size * UNIT, scale - 1)
    return Weight(size, scale)


@inline
def rescaled(number: float, scale: int) -> float:
    """`number` * UNIT ** `scale`, which may be infinite."""
    while scale > 0 and 0 < abs(number) < math.inf:
        number, scale = number * UNIT, scale - 1
    while scale < 0 and number != 0:
        number, scale = number / UNIT, scale + 1
    return number
