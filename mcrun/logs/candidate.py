"""A *candidate* is a policy to be judged from a log. This module has its importance weights.

It also has the `LogEstimate` that every estimator gives, and the doubts that can keep one from
being trusted. A *unit* is what was sampled independently: an episode, or a log's cluster.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mcrun.arrays import Floats, Ints, Records
from mcrun.jit import kernel
from mcrun.logs.log import Sample
from mcrun.statistics.estimates import Estimate
from mcrun.statistics.intervals import FEWEST_EPISODES, REASONS, TRUSTED, clearly_above, ends

ROUNDING = 1e-14  # a spread below this share of a value is only rounding
MISSING_BY = 3  # standard errors by which the ratios must fall short to show a missing action

# Each completes the sentence "It can't be trusted, since ...".
DOUBTS = REASONS | {
    "uncovered": "the logging policy never takes some of its actions",
    "no_weight": "no logged episode follows it far enough",
    "never_ends": "whole-episode weights make no sense where episodes never end",
    "thin_data": "it often takes actions that the log shows only a few times",
    "undeclared": "the state isn't known to hold all that matters",
    "hidden_state": "what happened earlier in an episode matters beyond the state",
    "cut_episodes": "the state doesn't show when an episode is cut",
    "no_value": "the fitted model loops for ever under it, or is too large to solve",
    "learned_here": "it was learned from this log",
}


@dataclass(frozen=True)
class LogEstimate:
    """What one estimator says of a policy's value. NaN stands for what is unknown."""

    value: float = math.nan
    # Each unit's share of the error: their squares sum to its variance.
    influence: Floats = field(default_factory=lambda: np.zeros(0))
    ess: float = math.nan  # the effective sample size
    down: float = 0.0  # how far one more extreme episode would move it down
    up: float = 0.0  # and how far up
    doubt: str = TRUSTED  # or a key of DOUBTS
    shortfall: float = math.nan  # about how many times the episodes would remove the doubt
    inflation: float = 1.0  # a factor on the standard error

    @property
    def stderr(self) -> float:
        return self.inflation * standard_error(self.influence)

    def doubted(self, doubt: str, shortfall: float = math.nan) -> "LogEstimate":
        """Returns the estimate with this doubt, unless it already has one."""
        return self if self.doubt or not doubt else replace(self, doubt=doubt, shortfall=shortfall)

    def checked(self) -> "LogEstimate":
        """Returns the estimate with any doubt that applies to all estimators."""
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

    def reported(self) -> Estimate:
        """Returns it as the results have it. A doubted estimate gets no interval."""
        stderr = self.stderr
        low = high = math.nan
        if not self.doubt:
            low, high = map(float, ends(self.value, stderr, self.ess, self.down, self.up))
        is_fair = self.doubt in (TRUSTED, "few_episodes") and stderr > 0
        return Estimate(self.value, stderr if is_fair else math.nan, low, high)


@np.errstate(all="ignore")
def standard_error(influence: Floats) -> float:
    """Returns an estimate's standard error, given each unit's share of its error."""
    count = len(influence)
    return math.sqrt((influence**2).sum() * count / (count - 1)) if count > 1 else math.nan


@np.errstate(all="ignore")
def effective_size(weights: Floats) -> float:
    """Returns how many evenly weighted units these weights are worth: (Σw)² / Σw²."""
    return float(np.nan_to_num(weights.sum() ** 2 / (weights**2).sum()))


def shifts(
    value: float, extremes: tuple[float, float], ess: float, unsupported: float = 0.0
) -> tuple[float, float]:
    """Returns how far one more unit, as extreme as any in the log, would move a value down and up.

    That unit has the typical weight or, if it is more, the weight of all the episodes that the log
    says nothing about.
    """
    lowest, highest = extremes
    weight = max(1 / (ess + 1), unsupported)
    return max(value - lowest, 0) * weight, max(highest - value, 0) * weight


@dataclass(frozen=True)
class Weights:
    """A candidate's importance weights, one for each episode, and whether they can be trusted."""

    scaled: Floats  # so that the largest is 1
    log_scale: float  # the true weights are `scaled` times exp(`log_scale`)
    ess: float
    mean: float  # near 1, if the logger covers the candidate
    error: float  # the standard error of the mean
    doubt: str  # TRUSTED, or a key of DOUBTS
    shortfall: float  # about how many times the episodes would remove the doubt


@dataclass(frozen=True)
class Candidate:
    """A policy to be judged, together with the log that judges it."""

    sample: Sample
    ratios: Floats  # [steps]: its probability of the logged action, over the logger's
    # Its policy. A column has none, and a learned one has one for each fold, from the other folds.
    tables: Sequence[Floats]

    @classmethod
    def of_tables(cls, sample: Sample, tables: Sequence[Floats]) -> "Candidate":
        """Returns the candidate that has one policy for the whole log, or one for each fold."""
        chances = np.pad(tables, ((0, 0), (0, 1)), constant_values=1)
        ratios = chances[sample.step_folds if len(tables) > 1 else 0, sample.column("pair")]
        ratios /= sample.column("probability")
        return cls(sample, ratios, tables)

    @classmethod
    def of_column(cls, sample: Sample, chances: Floats) -> "Candidate":
        """Returns the candidate that gives each logged action these `chances`."""
        return cls(sample, chances / sample.column("probability"), ())

    @cached_property
    def unsupported(self) -> float:
        """The share of its episodes on which the log can have nothing to say.

        Where the logger could hardly have done otherwise, a row says nothing of another action.
        Such rows are those that together would show one other action, or less. A mean ratio that
        is clearly below 1 also shows that some of its actions are never taken.
        """
        logged = self.sample.column("probability")
        count = self.sample.count
        other = 1 - self.ratios * logged  # the candidate's chance of any other action
        differs = other > 1e-9
        other = other[differs]
        gaps = 1 - logged[differs]  # the logger's chance of any other action
        ordered = np.sort(gaps)
        taken = int(np.searchsorted(np.cumsum(ordered), 1, side="right"))
        last = ordered[taken - 1] if taken else -1.0
        below = gaps < last
        tied = gaps == last
        silent = other[below].sum() + other[tied].sum() * (taken - below.sum()) / max(tied.sum(), 1)

        lacks = self.sample.by_unit(self.sample.by_episode(1 - self.ratios))
        missing = lacks.sum() - MISSING_BY * math.sqrt(len(lacks) * lacks.var())
        return float(min(max(silent, missing) / count, 1))

    @cached_property
    def whole_weights(self) -> Weights:
        """The product of all of an episode's ratios."""
        return self._weights(1.0)

    @cached_property
    def discounted_weights(self) -> Weights:
        """The products up to each step, averaged by the discount."""
        return self.whole_weights if self.sample.gamma == 1 else self._weights(self.sample.gamma)

    @np.errstate(all="ignore")
    def _weights(self, gamma: float) -> Weights:
        sample = self.sample
        count = sample.count
        scaled = np.empty(count)
        _log_weights(self.ratios, sample.log.episodes.offsets, gamma, scaled)
        log_scale = float(np.nan_to_num(scaled.max(), neginf=0))
        np.exp(np.subtract(scaled, log_scale, out=scaled), out=scaled)
        ess = effective_size(sample.by_unit(scaled))
        mean = float(scaled.mean() * np.exp(log_scale))
        error = mean * math.sqrt(max(1 / ess - 1 / count, 0)) if ess else 0.0
        needed = self._episodes_needed(gamma)
        doubt = TRUSTED
        if math.isinf(needed):
            doubt = "infinite_variance"
        elif FEWEST_EPISODES <= count < needed:
            doubt = "heavy_weights"
        elif count >= FEWEST_EPISODES and clearly_above(1, mean, error):
            doubt = "missing_weight"
        shortfall = needed / count if doubt == "heavy_weights" else math.nan
        return Weights(
            scaled=scaled,
            log_scale=log_scale,
            ess=ess,
            mean=mean,
            error=error,
            doubt=doubt,
            shortfall=shortfall,
        )

    def _episodes_needed(self, gamma: float) -> float:
        sample = self.sample
        log = sample.log
        if len(self.tables) == 1:
            return sample.logged_transitions.needs(self.tables[0], log.start, gamma).start
        # With no one table, the logged frequencies stand in, and the sums carry the ratios.
        relative = self.ratios / np.append(log.frequencies, 1.0)[sample.column("pair")]
        transitions = sample.transitions(self.ratios * relative, self.ratios * relative**2)
        return transitions.needs(log.frequencies, log.start, gamma).start


@kernel
def _log_weights(ratios: Records, offsets: Ints, gamma: float, weights: Floats) -> None:
    """Fills in the logarithm of each episode's weight, working back from its last step."""
    log_gamma, log_stop = np.log(gamma), np.log(1 - gamma)
    for episode in range(len(weights)):
        weight = 0.0
        for t in range(offsets[episode + 1] - 1, offsets[episode] - 1, -1):
            if gamma < 1 and t < offsets[episode + 1] - 1:
                weight = np.logaddexp(log_stop, log_gamma + weight)
            weight += np.log(ratios[t])
        weights[episode] = weight
