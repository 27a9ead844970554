"""What paired episodes say of each policy, and of the differences between them.

The episodes are added one by one and in order, so it doesn't matter how they were shared out.
"""

import math
from typing import Any

import numpy as np

from mcrun.arrays import Floats, Records
from mcrun.assessment.intervals import FEWEST_EPISODES, ROUNDING, mean_interval, verdict_of
from mcrun.jit import inline, kernel

LEVELS = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
MOST_KEPT, KEPT_NUMBERS = 100_000, 5_000_000  # the first episodes, for the quantiles
SURELY_CONSTANT = 10_000  # so many equal episodes leave little room for a rare event

# The sums are of distances from the first value.
SUMS = np.dtype([(name, np.float64) for name in ("origin", "x", "xx", "lowest", "highest")])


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
                _add(gaps[policy, other], gap * (abs(gap) > ROUNDING * abs(theirs)), first)


class PairedSums:
    def __init__(self, policies: int, measures: int) -> None:
        self.episodes, self._kept = 0, list[Floats]()
        self._values, self._gaps = (np.zeros((policies, n), SUMS) for n in (measures, policies))
        self._below, self._totals = (np.zeros((policies, measures + n)) for n in (0, 1))
        self._most_kept = min(MOST_KEPT, KEPT_NUMBERS // (policies * measures))

    def add(self, scores: Floats) -> None:
        _add_episodes(scores, self.episodes, self._values, self._gaps, self._below, self._totals)
        if self.episodes < self._most_kept:
            self._kept.append(
                scores[: self._most_kept - self.episodes, :, : self._values.shape[1]].copy()
            )
        self.episodes += len(scores)

    @property
    def steps(self) -> Floats:
        """Those that counted, for each policy."""
        return self._totals[:, -1]

    @property
    def best(self) -> int:
        values = self._values[:, 0]
        means = values["origin"] + values["x"] / self.episodes
        return int(np.argmax(means >= means.max() - ROUNDING * abs(means.max())))

    def is_nonzero(self) -> Any:
        """For each measure, in any episode."""
        return (self._values["lowest"] != 0).any(axis=0) | (self._values["highest"] != 0).any(
            axis=0
        )

    def estimate(self, policy: int, measure: int = 0) -> dict[str, float]:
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
        """[policies, measures, levels]. Each is a value that some episode had."""
        kept = np.concatenate(self._kept)
        return np.moveaxis(np.quantile(kept, LEVELS, axis=0, method="inverted_cdf"), 0, -1)

    def against(self, policy: int, other: int) -> dict[str, Any]:
        """The best was picked from among all, so the intervals of all pairs hold together."""
        policies, count, sign = len(self._gaps), self.episodes, 1 if policy > other else -1
        sums = self._gaps[max(policy, other), min(policy, other)]
        among = max(policies * (policies - 1) / 2, 1)
        gap, _, *ends = mean_interval(count, *(*sums.item(), among))
        both = self._values[[policy, other], 0]
        # Equal gaps show that the luck cancels only if there was some.
        varied = (both["lowest"] < both["highest"]).all() and count >= FEWEST_EPISODES
        if sums["lowest"] == sums["highest"] and (varied or count >= SURELY_CONSTANT):
            ends = [gap, gap]
        low, high = sorted(sign * end + 0.0 for end in ends)
        verdict = verdict_of(policy == other, sign * gap, high < 0 or low > 0, low == high)
        return {"difference": sign * gap + 0.0, "ci_low": low, "ci_high": high, "verdict": verdict}

    def widest(self) -> float:
        """To one side: of the differences from the best, or of the only policy's value. It is NaN
        while some have no interval."""
        best, policies = self.best, range(len(self._gaps))
        rows = [self.against(policy, best) for policy in policies if policy != best]
        rows = rows or [(own := self.estimate(0)) | {"difference": own["value"]}]
        sides = [[r["ci_high"] - r["difference"], r["difference"] - r["ci_low"]] for r in rows]
        return float(np.max(sides))
