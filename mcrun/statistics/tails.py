"""How heavy a sample's tail is, and how much of the mean may lie beyond its largest value.

A generalised Pareto distribution is fitted to the largest values, as in Pareto smoothed importance
sampling (Vehtari and others, 2024). Its *shape* is 0 for a light tail. From 1/2 on there is no
variance, and from 1 on there is no mean.
"""

import math

import numpy as np

from mcrun.arrays import Floats
from mcrun.statistics.intervals import ROUNDING

LIGHT = 0.1
HEAVY = 0.5  # a shape from which the usual interval falls short
TOO_HEAVY = 0.7  # and one from which a mean settles too slowly to be of use
FEWEST_IN_TAIL = 20


def pareto_shape(sample: Floats) -> float:
    """Returns the shape of the upper tail, less its standard error. It is 0 for a small sample.

    Returns often take only a few values, which can look heavy above one threshold by accident. So
    the tail must be heavy further out too, and by Hill's estimate as well.
    """
    size = int(min(len(sample) / 5, 3 * math.sqrt(len(sample))))
    if size < FEWEST_IN_TAIL:
        return 0.0
    largest = np.sort(np.partition(sample, -size - 1)[-size - 1 :])
    shape = _fitted_shape(largest)
    if shape <= HEAVY:
        return shape
    for fewer in (size // 3, size // 10):
        if _fitted_shape(largest[-max(fewer, FEWEST_IN_TAIL) - 1 :]) < LIGHT:
            return 0.0
    distances = largest - np.median(sample)
    if distances[0] > 0:
        shape = min(shape, float(np.log(distances[1:] / distances[0]).mean()))
    return shape - (1 + shape) / math.sqrt(size)


def _fitted_shape(largest: Floats) -> float:
    """Fits the excesses over the first of some sorted values, as Zhang and Stephens (2009) do."""
    excess = largest[1:] - largest[0]
    excess = excess[excess > ROUNDING * np.abs(largest[0])]  # ties are no part of the tail
    count = len(excess)
    if count < FEWEST_IN_TAIL // 2:
        return 0.0
    quartile = excess[int(count / 4 + 0.5) - 1]
    grid = 30 + int(math.sqrt(count))
    theta = 1 / excess[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * quartile)
    theta = theta[theta != 0]
    shapes = np.log1p(-np.outer(theta, excess)).mean(axis=1)
    likelihood = count * (np.log(-theta / shapes) - shapes - 1)
    weights = np.exp(likelihood - likelihood.max())
    return float(np.log1p(-excess * (weights @ theta) / weights.sum()).mean())


def unseen_extremes(shape: float) -> float:
    """Returns how many more values, as extreme as the sample's largest, an interval allows for.

    What lies beyond the largest value adds about 1 / (1 - shape) of those to the mean.
    """
    if shape <= HEAVY:
        return 1.0
    return 2 / (1 - shape) if shape < 1 else math.nan
