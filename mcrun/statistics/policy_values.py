"""This module says what a policy is worth, from episodes that it played.

`PairedSums` values one or more policies, and the differences between them, by episodes in which all
had the same luck.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Records, Struct
from mcrun.errors import InputError
from mcrun.jit import inline, kernel
from mcrun.statistics.estimates import Comparison, Estimate
from mcrun.statistics.intervals import FEWEST_EPISODES, ROUNDING, ends, rounded_up
from mcrun.statistics.tails import TOO_HEAVY, pareto_shape, unseen_extremes

LEVELS = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)  # of the quantiles
MOST_KEPT = 100_000  # so many first episodes are kept, for the quantiles and the tails
KEPT_NUMBERS = 5_000_000  # fewer are kept if they would hold more numbers than this
SURELY_CONSTANT = 100_000  # so many steps with equal returns leave little room for a rare event
STEPS_PER_EPISODE = 10  # a short episode counts as so many, there and in the size of a test
HEAVY_TAIL = "The differences have so heavy a tail that their mean doesn't settle."


class Sums(Struct):
    """What is kept of some values."""

    origin: float  # the first one
    x: float  # the sum of the distances from that
    xx: float  # and of their squares
    lowest: float
    highest: float


class PolicyValue(NamedTuple):
    """What a policy is worth, and how that was found."""

    estimate: Estimate = Estimate()
    episodes: int = 0  # that measured it
    unfinished_after: int = 0  # the steps of a test episode that didn't end
    has_heavy_tail: bool = False  # so heavy that there is no interval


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


@inline
def _add(sums: Sums, value: float, first: bool) -> None:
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
        self.rare_reward = 0.0  # the size of one that is known, but may not have come here
        self._kept: list[Floats] = []
        self._values = np.zeros((policies, measures), Sums.layout)
        self._gaps = np.zeros((policies, policies), Sums.layout)  # each less each earlier one
        self._below = np.zeros((policies, measures))  # counts the episodes below zero
        self._totals = np.zeros((policies, measures + 1))  # the last column counts steps
        self._most_kept = min(MOST_KEPT, KEPT_NUMBERS // (policies * measures))

    def refresh(self) -> None:
        """Brings the figures up to date with the episodes so far. Plain sums always are."""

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

    def estimate(self, policy: int, measure: int = 0, among: int = 1) -> Estimate:
        """Returns a measure's mean. Its interval holds even if it is the best `among` so many."""
        sums = self._values[policy, measure]
        if sums["lowest"] == sums["highest"]:
            return Estimate(float(sums["origin"]))
        return self._interval(sums, self._shapes(policy, None, measure), self.rare_reward, among)

    def value(self, policy: int) -> PolicyValue:
        """Returns what these episodes say that a policy is worth."""
        estimate = self.estimate(policy)
        has_heavy_tail = math.isnan(estimate.ci_low) and self.has_varied(policy)
        return PolicyValue(estimate, self.episodes, has_heavy_tail=has_heavy_tail)

    def per_step(self, policy: int, measure: int) -> float:
        """Returns a measure's mean over all the steps that counted, with no discount."""
        steps = self.steps[policy]
        return float(self._totals[policy, measure] / steps) if steps else math.nan

    def below_zero(self, policy: int, measure: int) -> float:
        """Returns the share of the episodes in which a measure was below zero."""
        return float(self._below[policy, measure] / self.episodes)

    def quantiles(self) -> Floats:
        """Returns the quantiles as [policies, measures, levels]. Some episode had each one."""
        return np.moveaxis(
            np.quantile(self._all_kept(), LEVELS, axis=0, method="inverted_cdf"), 0, -1
        )

    def against(self, policy: int, other: int) -> Comparison:
        """Returns how much better a policy is than another, with a verdict.

        The other may have been picked from among all, so the intervals of all pairs hold together.
        """
        if policy == other:
            return Comparison(0.0, 0.0, 0.0, "best")
        if policy < other:  # only one of the two orders is summed
            return self.against(other, policy).reversed()
        policies = len(self._gaps)
        sums = self._gaps[policy, other]
        both = self._values[[policy, other], 0]
        reach = self.rare_reward
        is_constant = self._is_constant(policy, other)
        if is_constant:  # in another episode, the two might differ as much as their returns have
            reach = max(reach, *(both["highest"] - both["lowest"]))
        shapes = (0.0, 0.0) if is_constant else self._shapes(policy, other, 0)
        gap, _, low, high = self._interval(sums, shapes, reach, policies * (policies - 1) / 2)

        if is_constant and not reach:  # nothing has varied at all, so there is no interval
            low = high = math.nan
            is_clear = max(self.episodes * STEPS_PER_EPISODE, self.steps.min()) >= SURELY_CONSTANT
        else:
            is_clear = low > 0 or high < 0
            is_clear |= is_constant and not gap and self.episodes >= FEWEST_EPISODES
        if not is_clear:
            reason = HEAVY_TAIL if max(shapes) > TOO_HEAVY else None
            return Comparison(gap, low, high, "unclear", reason=reason)
        verdict = "better" if gap > 0 else "worse"
        if not gap:
            verdict = "tied"
        chances, unit = self._chances()
        rarity = rounded_up(max(chances / 3, 1))  # such an event is missed one time in twenty
        reason = f"An event that is rarer than 1 in {rarity:,} {unit} could have been missed."
        return Comparison(gap, low, high, verdict, reason=reason)

    def _chances(self) -> tuple[float, str]:
        """Returns how many chances a rare event has had to show itself, and what those were."""
        return self.episodes, "episodes"

    def _shapes(self, policy: int, other: int | None, measure: int) -> tuple[float, float]:
        """Returns the shapes of the lower and the upper tail, of a measure or of a difference."""
        kept = self._all_kept()
        sample = kept[:, policy, measure]
        if other is not None:
            sample = sample - kept[:, other, measure]
        return pareto_shape(-sample), pareto_shape(sample)

    def _all_kept(self) -> Floats:
        if len(self._kept) > 1:
            self._kept = [np.concatenate(self._kept)]
        return self._kept[0]

    def _interval(
        self, sums: Any, shapes: tuple[float, float], reach: float, among: float
    ) -> Estimate:
        """Returns a mean. Its interval allows for more episodes as extreme as any, or `reach`."""
        count = self.episodes
        origin, x, xx, lowest, highest = sums.item()
        mean = origin + x / count + 0.0
        if count < 2:
            return Estimate(mean)
        stderr = math.sqrt(max(xx - x**2 / count, 0.0) / (count - 1) / count)
        down = max(mean - lowest, reach) * unseen_extremes(shapes[0]) / (count + 1)
        up = max(highest - mean, reach) * unseen_extremes(shapes[1]) / (count + 1)
        if math.isnan(down + up):
            return Estimate(mean)
        low, high = ends(mean, stderr, count, down, up, among)
        return Estimate(mean, stderr, float(low), float(high))

    def has_varied(self, policy: int) -> bool:
        """Says whether a policy's returns have been other than all equal."""
        return bool(self._values[policy, 0]["lowest"] < self._values[policy, 0]["highest"])

    def have_all_varied(self) -> bool:
        """Says whether each policy's difference from the best has varied."""
        best = self.best
        others = [policy for policy in range(len(self._gaps)) if policy != best]
        return not any(self._is_constant(policy, best) for policy in others)

    def _is_constant(self, policy: int, other: int) -> bool:
        """Says whether two policies' difference has always been the same, but for rounding."""
        sums = self._gaps[max(policy, other), min(policy, other)]
        own = self._values[policy, 0]
        size = max(abs(sums["lowest"]), abs(own["lowest"]), abs(own["highest"]))
        return bool(sums["highest"] - sums["lowest"] <= ROUNDING * size)

    def widest(self) -> float:
        """Returns the widest side of any interval, or NaN while some interval is missing.

        The intervals are those of the differences from the best, or of the only policy's value.
        """
        best = self.best
        others = [policy for policy in range(len(self._gaps)) if policy != best]
        if not others:
            return self.estimate(best).width
        return float(np.max([self.against(policy, best).estimate.width for policy in others]))


def rates_of(scores: Floats, unit: int | None) -> Floats:
    """Returns a figure for each episode, policy and measure, whose mean is that measure's rate.

    A rate is the ratio of two totals, and the mean of the episodes' own ratios would be biased. So
    each episode gets the rate plus its pull on it. These figures also have the right variance.

    Args:
        unit: The place of the measure that counts as time, among those after the reward. With
            None, it is the steps.
    """
    measures = scores.shape[2] // 2 - 1
    sums = scores[:, :, measures : 2 * measures]
    time = scores[:, :, [2 * measures if unit is None else measures + 1 + unit]]
    mean_time = time.mean(axis=0)
    if (mean_time <= 0).any():
        raise InputError("per: that measure doesn't grow as the steps go by. Use another.")
    rates = sums.mean(axis=0) / mean_time
    return np.asarray(rates + (sums - rates * time) / mean_time)


class RateSums(PairedSums):
    """The same for long-run rates. Each episode's figure depends on all, so it keeps them all."""

    def __init__(self, policies: int, measures: int, unit: int | None) -> None:
        super().__init__(policies, measures)
        self._unit = unit
        self._scores: list[Floats] = []

    def add(self, scores: Floats) -> None:
        self._scores.append(scores)
        self.episodes += len(scores)

    def refresh(self) -> None:
        if not self.episodes:
            return
        scores = np.concatenate(self._scores)
        policies, measures = self._values.shape
        scores[:, :, :measures] = rates_of(scores, self._unit)
        super().__init__(policies, measures)
        super().add(scores)

    def _chances(self) -> tuple[float, str]:
        return self.steps.min(), "steps"
