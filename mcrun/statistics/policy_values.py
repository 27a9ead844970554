"""This module says what a policy is worth, from episodes that it played.

`measure` values one policy by fresh episodes that it wasn't learned from. `PairedSums` values
several policies, and the differences between them, by episodes in which all had the same luck.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Records
from mcrun.episodes.steps import CUT, Episodes
from mcrun.jit import inline, kernel
from mcrun.statistics.estimates import Comparison, Estimate
from mcrun.statistics.intervals import FEWEST_EPISODES, ROUNDING, mean_interval, verdict_of

LEVELS = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)  # of the quantiles
MOST_KEPT = 100_000  # so many first episodes are kept for the quantiles
KEPT_NUMBERS = 5_000_000  # fewer are kept if they would hold more numbers than this
SURELY_CONSTANT = 10_000  # so many equal episodes leave little room for a rare event

# `x` sums the distances from the first value, which is `origin`, and `xx` sums their squares.
SUMS = np.dtype([(name, np.float64) for name in ("origin", "x", "xx", "lowest", "highest")])


class PolicyValue(NamedTuple):
    """What a policy is worth, and how that was found."""

    estimate: Estimate = Estimate()
    episodes: int = 0  # that measured it
    unfinished_after: int = 0  # the steps of a test episode that didn't end
    unseen_share: float = math.nan  # of the steps: those in a state that had no estimate


class Improvement(NamedTuple):
    """What a learned policy gains over the one that control was given."""

    given: Estimate = Estimate()
    learned: PolicyValue = PolicyValue()
    gain: Comparison = Comparison()

    @classmethod
    def exactly(cls, given: float, learned: float) -> "Improvement":
        """Returns the improvement between two exact values, whose interval has no width."""
        gain = 0.0 if math.isclose(given, learned, rel_tol=1e-9) else learned - given
        return cls(Estimate(given), PolicyValue(Estimate(learned)), Comparison(gain, gain, gain))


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
    estimate = mean_interval(count, origin, total, squares, min(extremes), max(extremes))
    return PolicyValue(estimate, count)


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

    def estimate(self, policy: int, measure: int = 0) -> Estimate:
        """Returns a measure's mean."""
        return mean_interval(self.episodes, *self._values[policy, measure].item())

    def per_step(self, policy: int, measure: int) -> float:
        """Returns a measure's mean over all the steps that counted, with no discount."""
        steps = self.steps[policy]
        return float(self._totals[policy, measure] / steps) if steps else math.nan

    def below_zero(self, policy: int, measure: int) -> float:
        """Returns the share of the episodes in which a measure was below zero."""
        return float(self._below[policy, measure] / self.episodes)

    def quantiles(self) -> Floats:
        """Returns the quantiles as [policies, measures, levels]. Some episode had each one."""
        kept = np.concatenate(self._kept)
        return np.moveaxis(np.quantile(kept, LEVELS, axis=0, method="inverted_cdf"), 0, -1)

    def against(self, policy: int, other: int) -> Comparison:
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
        return Comparison(sign * gap + 0.0, low, high, verdict)

    def widest(self) -> float:
        """Returns the widest side of any interval, or NaN while some interval is missing.

        The intervals are those of the differences from the best, or of the only policy's value.
        """
        best = self.best
        others = [policy for policy in range(len(self._gaps)) if policy != best]
        if not others:
            return self.estimate(best).width
        return float(np.max([self.against(policy, best).estimate.width for policy in others]))
