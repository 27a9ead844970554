"""Running weighted averages that also know their own standard error.

An average keeps sums, so its size doesn't grow with the episodes and two can be merged. The sums
are of distances from `origin`, the first value seen: rewards of 1e9 ± 1 lose no precision. What
is squared is each episode's subtotal, because the visits within one episode are correlated.
"""

import numpy as np

from mcrun.arrays import Floats, Record, Records
from mcrun.jit import inline, kernel
from mcrun.learning.weights import ONE, Weight, rescaled

AVERAGE = np.dtype(
    [
        ("origin", np.float64),
        ("visits", np.int64),
        ("x", np.float64),  # Σ weight * (value - origin)
        ("xx", np.float64),  # these three multiply an episode's subtotals of w and x
        ("wx", np.float64),
        ("ww", np.float64),
        ("w", np.float64),  # Σ weight
        ("scale", np.int64),  # of the weights
        ("episode", np.int64),  # the latest to visit, with its subtotals
        ("episode_w", np.float64),
        ("episode_x", np.float64),
    ]
)


@inline
def add(average: Record, value: float, weight: Weight, episode: int | None) -> None:
    """Add one visit's value. An `episode` that may add several gives its number."""
    w = weight.size
    if average.w == 0:
        average.origin, average.scale = value, weight.scale
    if weight.scale != average.scale:
        _raise_scale(average, weight.scale if w else average.scale)
        w = rescaled(w, weight.scale - average.scale)
    x = w * (value - average.origin)
    average.visits += 1
    average.w += w
    average.x += x
    average.ww += w * w
    average.wx += w * x
    average.xx += x * x
    if episode is not None:
        same = average.episode == episode
        earlier_w, earlier_x = same * average.episode_w, same * average.episode_x
        average.ww += 2 * w * earlier_w
        average.wx += w * earlier_x + x * earlier_w
        average.xx += 2 * x * earlier_x
        average.episode = episode
        average.episode_w, average.episode_x = earlier_w + w, earlier_x + x


@inline
def add_plain(average: Record, value: float, episode: int | None) -> None:
    """`add` with a weight of 1. With no `episode` it skips the sums that `complete` can infer."""
    if episode is not None:
        add(average, value, ONE, episode)
        return
    if average.visits == 0:
        average.origin = value
    x = value - average.origin
    average.visits += 1
    average.x += x
    average.xx += x * x


def complete(averages: Records) -> None:
    averages["w"] = averages["ww"] = averages["visits"]
    averages["wx"] = averages["x"]


@inline
def _raise_scale(average: Record, scale: int) -> None:
    if scale > average.scale:
        factor = rescaled(1.0, average.scale - scale)
        average.scale = scale
        average.w *= factor
        average.x *= factor
        average.episode_w *= factor
        average.episode_x *= factor
        average.ww *= factor * factor
        average.wx *= factor * factor
        average.xx *= factor * factor


@kernel
def merge(averages: Records, others: Records, weighted: bool | None) -> None:
    """Add to `averages` all that `others` saw in other episodes.

    Where all weights are 1, a `weighted` of None saves compiling the scales.
    """
    for index in range(len(averages)):
        average, other = averages[index], others[index]
        average.visits += other.visits
        if other.w == 0:
            continue
        if average.w == 0:
            average.origin, average.scale = other.origin, other.scale
        factor = 1.0
        if weighted is not None:
            _raise_scale(average, other.scale)
            factor = rescaled(1.0, other.scale - average.scale)
        shift = other.origin - average.origin
        average.w += factor * other.w
        average.x += factor * (other.x + shift * other.w)
        average.ww += factor * factor * other.ww
        average.wx += factor * factor * (other.wx + shift * other.ww)
        average.xx += factor * factor * (other.xx + shift * (2 * other.wx + shift * other.ww))


@np.errstate(all="ignore")
def means(averages: Records) -> Floats:
    """NaN where there is no weight yet, or the mean is too large for a float."""
    mean = averages["origin"] + averages["x"] / averages["w"]
    return np.where(np.isfinite(mean), mean, np.nan)


@np.errstate(all="ignore")
def effective_sizes(averages: Records) -> Floats:
    """How many equally weighted episodes would be as informative: (Σw)² / Σw²."""
    return np.where(averages["w"] > 0, averages["w"] ** 2 / averages["ww"], 0.0)


@np.errstate(all="ignore")
def standard_errors(averages: Records) -> Floats:
    """The delta method for a ratio of sums. With equal weights it is the usual s / √n."""
    shift = averages["x"] / averages["w"]
    spread = averages["xx"] - shift * (2 * averages["wx"] - shift * averages["ww"])
    spread[spread < 1e-11 * averages["xx"]] = 0  # what is left of equal episodes is rounding
    size = effective_sizes(averages)
    error = np.sqrt(spread * size / (size - 1)) / averages["w"]
    return np.where(np.isfinite(error), error, np.nan)
