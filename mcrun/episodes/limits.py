"""How far episodes are played, so that nothing hangs and no cut is taken for an ending."""

import math

from mcrun.episodes.steps import CUT, DISCOUNTED_AWAY, Limits
from mcrun.jit import inline

LONGEST = 10_000_000  # steps in one episode
NEGLIGIBLE = 1e-6  # of the largest reward


def tail(gamma: float) -> float:
    """After how many steps all later rewards together are negligible."""
    if gamma == 1:
        return math.inf
    return math.ceil(math.log(NEGLIGIBLE * (1 - gamma)) / math.log(gamma)) if gamma else 0


def has_tail(gamma: float) -> bool:
    """Whether an episode is long enough for the discount to complete its returns."""
    return tail(gamma) <= LONGEST // 2


@inline
def outgrows(gamma: float, largest: float, size: float) -> bool:
    """Whether rewards have grown so much that those after a tail still matter.

    `largest` is the largest so far, at the tail's discount. `size` sums all, without their signs.
    """
    return largest > 100 * NEGLIGIBLE * (1 - gamma) * size


def limits_for(gamma: float, max_steps: int) -> Limits:
    if has_tail(gamma):
        return Limits(max_steps, max_steps + int(tail(gamma)), DISCOUNTED_AWAY)
    return Limits(max_steps, max_steps, CUT)
