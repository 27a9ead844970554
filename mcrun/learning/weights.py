"""Importance weights, which as products of many ratios outgrow a float."""

import math
from typing import NamedTuple

from mcrun.jit import inline

UNIT = 2.0**100


@inline
class Weight(NamedTuple):
    """The number `size` * UNIT ** `scale`. The scale is 0 for all but extreme weights."""

    size: float
    scale: int

    def __mul__(self, ratio: float) -> "Weight":  # type: ignore[override]
        size, scale = self.size * ratio, self.scale
        # Weights of 0 come at random, so they must not decide a branch.
        if (size > UNIT) | (size + (size == 0) < 1 / UNIT):
            return Weight(size / UNIT, scale + 1) if size > 1 else Weight(size * UNIT, scale - 1)
        return Weight(size, scale)

    def times(self, number: float) -> float:
        """Returns the product with a number as a float, which may be infinite."""
        return rescaled(self.size * number, self.scale)

    def discounted(self, gamma: float) -> "Weight":
        """Returns 1 - gamma + gamma W: either the episode stops here, or W applies."""
        if gamma == 1 or (self.scale > 0 and self.size > 0):
            return Weight(gamma * self.size, self.scale)
        return Weight(1 - gamma + gamma * rescaled(self.size, self.scale), 0)

    def share_going_on(self, gamma: float) -> float:
        """Returns gamma W / (1 - gamma + gamma W)."""
        if gamma == 1 or (self.scale > 0 and self.size > 0):
            return 1.0
        going_on = gamma * rescaled(self.size, self.scale)
        return going_on / (1 - gamma + going_on)


ONE = Weight(1.0, 0)


@inline
def rescaled(number: float, scale: int) -> float:
    """Returns `number` * UNIT ** `scale`, which may be infinite."""
    while scale > 0 and 0 < abs(number) < math.inf:
        number, scale = number * UNIT, scale - 1
    while scale < 0 and number != 0:
        number, scale = number / UNIT, scale + 1
    return number
