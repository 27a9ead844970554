"""This module says what a policy is worth, from episodes that it played.

`measure` values one policy by fresh episodes that it wasn't learned from. `PairedSums` values
several policies, and the differences between them, by episodes in which all had the same luck.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Records
from mcrun.episodes.steps import CUT, Episodes
from mcrun.jit import inline, kernel
from mcrun.statistics.intervals import FEWEST_EPISODES, ROUNDING, mean_interval, verdict_of

ESTIMATE = ("value", "stderr", "ci_low", "ci_high")

LEVELS = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)  # of the quantiles
MOST_KEPT = 100_000  # so many first episodes are kept for the quantiles
KEPT_NUMBERS = 5_000_000  # fewer are kept if they would hold more numbers than this
SURELY_CONSTANT = 10_000  # so many equal episodes leave little room for a rare event

# `x` sums the distances from the first value, which is `origin`, and `xx` sums their squares.
SUMS = np.dtype([(name, np.float64) for name in ("origin", "x", "xx", "lowest", "highest")])


class PolicyValue(NamedTuple):
    """What a policy is worth, with its interval. NaN stands for what is unknown."""

    value: float = math.nan
    stderr: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    episodes: int = 0  # that measured it
    unfinished_after: int = 0  # the steps of a test episode that didn't end
    unseen_share: float = math.nan  # of the steps: those in a state that had no estimate

    @classmethod
    def of(cls, estimate: Mapping[str, float], episodes: int = 0) -> "PolicyValue":
        """Returns the value that a mapping holds under the names in `ESTIMATE`."""
        return cls._make([*(estimate[name] for name in ESTIMATE), episodes, 0, math.nan])

    def columns(self, whose: str) -> dict[str, Any]:
        """Returns its part of a seed's row of `runs`, with `whose` before each name."""
        return dict(zip(column_names(whose), self, strict=False))


class Improvement(NamedTuple):
    """What a learned policy gains over the one that control was given."""

    given: PolicyValue = PolicyValue()
    learned: PolicyValue = PolicyValue()
    gain: tuple[float, float, float] = (math.nan,) * 3  # with the ends of its interval

    @classmethod
    def exactly(cls, given: float, learned: float) -> "Improvement":
        """Returns the improvement between two exact values, whose interval has no width."""
        gain = 0.0 if math.isclose(given, learned, rel_tol=1e-9) else learned - given
        return cls(PolicyValue(given), PolicyValue(learned), (gain,) * 3)

    def columns(self) -> dict[str, Any]:
        """Returns its part of a seed's row of `runs`."""
        gain = dict(zip(("gain", "gain_low", "gain_high"), self.gain, strict=True))
        return self.given.columns("initial") | gain


def column_names(whose: str) -> list[str]:
    """Returns the columns of `runs` that hold one policy's value."""
    return [f"{whose}_{name}" for name in ESTIMATE]


def measure(
    play: Callable[[int], Episodes], wanted: int, gamma: float, seen: Bools | None = None
) -> PolicyValue:
    """Returns a policy's mean return over the `wanted` episodes. It is unknown if any is cut.

    Args:
        play: Returns at most so many episodes of the policy, or none after Ctrl-C.
        seen: Whether each state has an estimate. Its last entry is for all states found later.
    """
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
    count = 0
    origin = total = squares = 0.0  # the sums are of distances from the first return
    extremes: list[float] = []
    while count < wanted:
        episodes = play(wanted - count)
        if episodes.cut or not episodes.count:  # to leave out the long episodes would flatter it
            cut = episodes.steps["status"][episodes.offsets[1:] - 1] == CUT
            length = int(np.diff(episodes.offsets)[cut].max(initial=0))
            return PolicyValue(episodes=count + episodes.count, unfinished_after=length)
        returns = episodes.returns(gamma)
        if not count:
            origin = returns[0]
        count += len(returns)
        total += (returns - origin).sum()
        squares += ((returns - origin) ** 2).sum()
        extremes = [min(*extremes, returns.min(), origin), max(*extremes, returns.max(), origin)]
    if not count:
        return PolicyValue()
    return PolicyValue(
        *mean_interval(count, origin, total, squares, min(extremes), max(extremes)), count
    )


@inline
def _add(sums: Any, value: float, first: bool) -> None:
    if first:
        sums.origin = sums.lowest = sums.highest = value
    sums.x += value - sums.origin
    sums.xx += (value - sums.origin) ** 2
    sums.lowest, sums.highest = min(sums.lowest, value), max(sums.highest, value)


@kernel
def _add_episodes(
    scores: Floats, earlier: int, values: Records, gaps: Records, below: Floats, totals: Floats
) -> None:
    """Adds some episodes to the arrays of a `PairedSums`, which has had `earlier` ones."""
    policies, measures = values.shape
    for episode in range(len(scores)):
        first = earlier + episode == 0
        for policy in range(policies):
            score = scores[episode, policy]
            for measure in range(measures):
                _add(values[policy, measure], score[measure], first)
                below[policy, measure] += score[measure] < 0
            for number in range(measures + 1):
                totals[policy, number] += score[measures + number]
            for other in range(policy):
                theirs = scores[episode, other, 0]
                gap = score[0] - theirs
                is_real = abs(gap) > ROUNDING * abs(theirs)  # and not only rounding
                _add(gaps[policy, other], gap * is_real, first)


class PairedSums:
    """What paired episodes say of each policy, and of the differences between them.

    Each episode has several *measures*, and the first is the one by which policies are compared.
    The episodes are added one by one and in order, so it doesn't matter how they were shared out.
    """

    def __init__(self, policies: int, measures: int) -> None:
        self.episodes = 0
        self._kept: list[Floats] = []
        self._values = np.zeros((policies, measures), SUMS)
        self._gaps = np.zeros((policies, policies), SUMS)  # each policy less each earlier one
        self._below = np.zeros((policies, measures))  # counts the episodes below zero
        self._totals = np.zeros((policies, measures + 1))  # the last column counts steps
        self._most_kept = min(MOST_KEPT, KEPT_NUMBERS // (policies * measures))

    def add(self, scores: Floats) -> None:
        """Adds some episodes, whose `scores` have a row for each episode and policy.

        A row begins with each measure's discounted sum, then their plain sums, then the steps that
        counted.
        """
        _add_episodes(scores, self.episodes, self._values, self._gaps, self._below, self._totals)
        if self.episodes < self._most_kept:
            self._kept.append(
                scores[: self._most_kept - self.episodes, :, : self._values.shape[1]].copy()
            )
        self.episodes += len(scores)

    @property
    def steps(self) -> Floats:
        """The number of steps that counted, for each policy."""
        return self._totals[:, -1]

    @property
    def best(self) -> int:
        """The first policy whose mean is the highest, but for rounding."""
        values = self._values[:, 0]
        means = values["origin"] + values["x"] / self.episodes
        return int(np.argmax(means >= means.max() - ROUNDING * abs(means.max())))

    def is_nonzero(self) -> Any:
        """Says for each measure whether it was other than 0 in any episode."""
        values = self._values
        return (values["lowest"] != 0).any(axis=0) | (values["highest"] != 0).any(axis=0)

    def estimate(self, policy: int, measure: int = 0) -> dict[str, float]:
        """Returns a measure's mean and interval, its mean per step, and its share below zero."""
        value, stderr, low, high = mean_interval(
            self.episodes, *self._values[policy, measure].item()
        )
        steps = self.steps[policy]
        return {
            "value": value,
            "stderr": stderr,
            "ci_low": low,
            "ci_high": high,
            "per_step": self._totals[policy, measure] / steps if steps else math.nan,
            "below_zero": self._below[policy, measure] / self.episodes,
        }

    def quantiles(self) -> Floats:
        """Returns the quantiles as [policies, measures, levels]. Some episode had each one."""
        kept = np.concatenate(self._kept)
        return np.moveaxis(np.quantile(kept, LEVELS, axis=0, method="inverted_cdf"), 0, -1)

    def against(self, policy: int, other: int) -> dict[str, Any]:
        """Returns a policy's difference from the best, `other`, with its interval and verdict.

        The best was picked from among all, so the intervals of all pairs hold together.
        """
        policies = len(self._gaps)
        count = self.episodes
        sign = 1 if policy > other else -1
        sums = self._gaps[max(policy, other), min(policy, other)]
        among = max(policies * (policies - 1) / 2, 1)
        gap, _, *ends = mean_interval(count, *(*sums.item(), among))
        both = self._values[[policy, other], 0]
        # Equal gaps show that the luck cancels only if there was some.
        varied = (both["lowest"] < both["highest"]).all() and count >= FEWEST_EPISODES
        if sums["lowest"] == sums["highest"] and (varied or count >= SURELY_CONSTANT):
            ends = [gap, gap]
        low, high = sorted(sign * end + 0.0 for end in ends)
        verdict = verdict_of(
            is_best=policy == other,
            gap=sign * gap,
            is_clear=high < 0 or low > 0,
            is_certain=low == high,
        )
        return {"difference": sign * gap + 0.0, "ci_low": low, "ci_high": high, "verdict": verdict}

    def widest(self) -> float:
        """Returns the widest side of any interval, or NaN while some interval is missing.

        The intervals are those of the differences from the best, or of the only policy's value.
        """
        best = self.best
        rows = [self.against(policy, best) for policy in range(len(self._gaps)) if policy != best]
        if not rows:
            own = self.estimate(0)
            rows = [own | {"difference": own["value"]}]
        sides = [[r["ci_high"] - r["difference"], r["difference"] - r["ci_low"]] for r in rows]
        return float(np.max(sides))
