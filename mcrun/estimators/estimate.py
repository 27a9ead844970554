"""What an estimator gives."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from mcrun.arrays import Floats
from mcrun.assessment.intervals import FEWEST_EPISODES, REASONS, TRUSTED, ends

ROUNDING = 1e-14
# Each completes the sentence "It can't be trusted, since ...".
DOUBTS = REASONS | {
    "uncovered": "the logging policy never takes some of its actions",
    "no_weight": "no logged episode follows it far enough",
    "never_ends": "whole-episode weights make no sense where episodes never end",
    "thin_data": "it often takes actions that the log shows only a few times",
    "hidden_state": "what happened earlier in an episode matters beyond the state",
    "cut_episodes": "the state doesn't show when an episode is cut",
    "no_value": "the fitted model loops for ever under it, or is too large to solve",
    "learned_here": "it was learned from this log",
}


@dataclass(frozen=True)
class Estimate:
    value: float = math.nan
    # Each unit's share of the error: their squares sum to its variance.
    influence: Floats = field(default_factory=lambda: np.zeros(0))
    ess: float = math.nan
    down: float = 0.0  # how far one more extreme episode would move it
    up: float = 0.0
    doubt: str = TRUSTED  # or a key of DOUBTS
    shortfall: float = math.nan  # about how many times the episodes would remove the doubt
    inflation: float = 1.0  # of the standard error

    @property
    def stderr(self) -> float:
        return self.inflation * standard_error(self.influence)

    def doubted(self, doubt: str, shortfall: float = math.nan) -> "Estimate":
        """The first doubt stands."""
        return self if self.doubt or not doubt else replace(self, doubt=doubt, shortfall=shortfall)

    def checked(self) -> "Estimate":
        """With the doubts that apply to any estimator."""
        if not math.isfinite(self.value):
            return self.doubted("no_weight")
        if self.ess < FEWEST_EPISODES - 1e-9:
            return self.doubted(
                "few_episodes", FEWEST_EPISODES / self.ess if self.ess else math.nan
            )
        if not math.isfinite(stderr := self.stderr):
            return self.doubted("overflow")
        varies = stderr + self.down + self.up > ROUNDING * abs(self.value)
        return self if varies else self.doubted("equal_returns")

    def columns(self) -> dict[str, float]:
        stderr, low, high = self.stderr, math.nan, math.nan
        if not self.doubt:
            low, high = map(float, ends(self.value, stderr, self.ess, self.down, self.up))
        fair = self.doubt in (TRUSTED, "few_episodes") and stderr > 0
        return {
            "value": self.value,
            "stderr": stderr if fair else math.nan,
            "ci_low": low,
            "ci_high": high,
            "ess": self.ess,
        }


@np.errstate(all="ignore")
def standard_error(influence: Floats) -> float:
    count = len(influence)
    return math.sqrt((influence**2).sum() * count / (count - 1)) if count > 1 else math.nan


@np.errstate(all="ignore")
def effective_size(weights: Floats) -> float:
    return float(np.nan_to_num(weights.sum() ** 2 / (weights**2).sum()))


def shifts(
    value: float, extremes: tuple[float, float], ess: float, unsupported: float = 0.0
) -> tuple[float, float]:
    """For one more unit, whose return is as extreme as any in the log.

    It has the typical weight, or that of all the episodes that the log says nothing about.
    """
    (lowest, highest), weight = extremes, max(1 / (ess + 1), unsupported)
    return max(value - lowest, 0) * weight, max(highest - value, 0) * weight
