"""What a written policy is worth, from fresh episodes that it wasn't learned from."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from mcrun.assessment.intervals import margin_of
from mcrun.episodes.steps import CUT, Episodes


class PolicyValue(NamedTuple):
    """NaN stands for what is unknown."""

    value: float = math.nan
    stderr: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    episodes: int = 0
    unfinished_after: int = 0  # the steps of a test episode that didn't end


def measure(
    play: Callable[[int], Episodes], wanted: int, gamma: float, seen: Iterable[float] = ()
) -> PolicyValue:
    """`play` gives some episodes, or none after Ctrl-C. `seen` has other returns of the problem."""
    count, origin, total, squares, extremes = 0, 0.0, 0.0, 0.0, list(seen)
    while count < wanted:
        episodes = play(wanted - count)
        if episodes.cut or not episodes.count:  # to leave out the long episodes would flatter it
            cut = episodes.steps["after"][episodes.offsets[1:] - 1] == CUT
            length = int(np.diff(episodes.offsets)[cut].max(initial=0))
            return PolicyValue(episodes=count + episodes.count, unfinished_after=length)
        returns = episodes.returns(gamma)
        origin = origin if count else returns[0]
        count, total = count + len(returns), total + (returns - origin).sum()
        squares += ((returns - origin) ** 2).sum()
        extremes = [min(*extremes, returns.min(), origin), max(*extremes, returns.max(), origin)]
    if not count:
        return PolicyValue()
    mean, spread = origin + total / count, max(squares - total**2 / count, 0.0)
    if count < 2 or extremes[0] == extremes[1]:
        return PolicyValue(mean, episodes=count)

    def end(extreme: float, side: int) -> float:
        """Each end allows for one more episode, as extreme as any: rare ones may be missing."""
        shift = (extreme - mean) / (count + 1)
        variance = (spread + count * shift * (extreme - mean)) / count / (count + 1)
        return float(mean + shift + side * margin_of(math.sqrt(variance), count + 1))

    stderr = math.sqrt(spread / (count - 1) / count)
    return PolicyValue(mean, stderr, end(extremes[0], -1), end(extremes[1], 1), count)
