"""Section 2.7: upper confidence bounds. An action gets a bonus that shrinks as it is tried."""

import numpy as np

from mcrun.arrays import Floats
from mcrun.exploration.way import by_function
from mcrun.user_code.function import own_function


def ucb(q: Floats, visits: Floats, scale: float, c: float | None = None) -> Floats:
    weight = 2 * scale if c is None else c
    if weight < 0:
        raise ValueError("c must be 0 or more")
    if visits.min() == 0:
        best = visits == 0
    else:
        bound = q + weight * np.sqrt(np.log(visits.sum() + 1) / visits)
        best = bound == bound.max()
    return np.asarray(best / best.sum())


WAY = by_function("ucb", own_function(ucb))
