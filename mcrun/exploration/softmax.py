"""Section 2.8: softmax. The higher an action's estimate, the likelier it is taken."""

import numpy as np

from mcrun.arrays import Floats
from mcrun.exploration.way import by_function
from mcrun.user_code.function import own_function


def softmax(q: Floats, scale: float, temperature: float | None = None) -> Floats:
    degree = 0.1 * scale if temperature is None else temperature
    if degree <= 0:
        raise ValueError("the temperature must be above 0")
    weights = np.exp((q - q.max()) / degree)
    return np.asarray(weights / weights.sum())


WAY = by_function("softmax", own_function(softmax))
