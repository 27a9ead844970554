"""What a written policy is worth, from fresh episodes that it wasn't learned from."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Bools
from mcrun.assessment.intervals import mean_interval
from mcrun.episodes.steps import CUT, Episodes

ESTIMATE = ("value", "stderr", "ci_low", "ci_high")


class PolicyValue(NamedTuple):
    """NaN stands for what is unknown."""

    value: float = math.nan
    stderr: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    episodes: int = 0
    unfinished_after: int = 0  # the steps of a test episode that didn't end
    unseen_share: float = math.nan  # of the steps: those in a state that had no estimate

    @classmethod
    def of(cls, estimate: Mapping[str, float], episodes: int = 0) -> "PolicyValue":
        return cls._make([*(estimate[name] for name in ESTIMATE), episodes, 0, math.nan])

    def columns(self, whose: str) -> dict[str, Any]:
        """For a seed's row of `runs`."""
        return dict(zip(column_names(whose), self, strict=False))


def column_names(whose: str) -> list[str]:
    return [f"{whose}_{name}" for name in ESTIMATE]


def measure(
    play: Callable[[int], Episodes], wanted: int, gamma: float, seen: Bools | None = None
) -> PolicyValue:
    """`play` gives some episodes, or none after Ctrl-C. The last of `seen` is for later states."""
    steps = unseen = 0

    def counting(most: int) -> Episodes:
        nonlocal steps, unseen
        episodes = play(most)
        if seen is not None:
            steps += len(episodes.steps)
            unseen += int(np.count_nonzero(~seen.take(episodes.steps["state"], mode="clip")))
        return episodes

    value = _mean_return(counting, wanted, gamma)
    return value._replace(unseen_share=unseen / steps) if steps else value


def _mean_return(play: Callable[[int], Episodes], wanted: int, gamma: float) -> PolicyValue:
    count, origin, total, squares, extremes = 0, 0.0, 0.0, 0.0, list[float]()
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
    return PolicyValue(
        *mean_interval(count, origin, total, squares, min(extremes), max(extremes)), count
    )
