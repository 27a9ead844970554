"""A policy to be judged from a log, and its importance weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcrun.arrays import Floats, Ints, Records
from mcrun.assessment.intervals import FEWEST_EPISODES, TRUSTED, clearly_above
from mcrun.estimators.estimate import effective_size
from mcrun.estimators.sample import Sample
from mcrun.jit import kernel

MISSING_BY = 3  # standard errors


@dataclass(frozen=True)
class Weights:
    """One for each episode."""

    scaled: Floats  # so that the largest is 1
    log_scale: float
    ess: float
    mean: float  # near 1, if the logger covers the candidate
    error: float  # of the mean
    doubt: str
    shortfall: float


@dataclass(frozen=True)
class Candidate:
    sample: Sample
    ratios: Floats  # [steps]: its probability of the logged action, over the logger's
    # Its policy. A column has none, and a learned one has one for each fold, from the other folds.
    tables: Sequence[Floats]

    @classmethod
    def of_tables(cls, sample: Sample, tables: Sequence[Floats]) -> "Candidate":
        chances = np.pad(tables, ((0, 0), (0, 1)), constant_values=1)
        ratios = chances[sample.step_folds if len(tables) > 1 else 0, sample.column("pair")]
        ratios /= sample.column("probability")
        return cls(sample, ratios, tables)

    @classmethod
    def of_column(cls, sample: Sample, chances: Floats) -> "Candidate":
        return cls(sample, chances / sample.column("probability"), ())

    @cached_property
    def unsupported(self) -> float:
        """The share of its episodes on which the log can have nothing to say.

        Where the logger could hardly have done otherwise, a row says nothing of another action.
        Such rows are those that together would show one other action, or less. A mean ratio that
        is clearly below 1 also shows that some of its actions are never taken.
        """
        logged, count = self.sample.column("probability"), self.sample.count
        other = 1 - self.ratios * logged
        differs = other > 1e-9
        gaps, other = 1 - logged[differs], other[differs]
        ordered = np.sort(gaps)
        taken = int(np.searchsorted(np.cumsum(ordered), 1, side="right"))
        last = ordered[taken - 1] if taken else -1.0
        below, tied = gaps < last, gaps == last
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
        sample, count = self.sample, self.sample.count
        scaled = np.empty(count)
        _log_weights(self.ratios, sample.log.episodes.offsets, gamma, scaled)
        log_scale = float(np.nan_to_num(scaled.max(), neginf=0))
        np.exp(np.subtract(scaled, log_scale, out=scaled), out=scaled)
        ess = effective_size(sample.by_unit(scaled))
        mean = float(scaled.mean() * np.exp(log_scale))
        error = mean * math.sqrt(max(1 / ess - 1 / count, 0)) if ess else 0.0
        doubt, needed = TRUSTED, self._episodes_needed(gamma)
        if math.isinf(needed):
            doubt = "infinite_variance"
        elif FEWEST_EPISODES <= count < needed:
            doubt = "heavy_weights"
        elif count >= FEWEST_EPISODES and clearly_above(1, mean, error):
            doubt = "missing_weight"
        shortfall = needed / count if doubt == "heavy_weights" else math.nan
        return Weights(scaled, log_scale, ess, mean, error, doubt, shortfall)

    def _episodes_needed(self, gamma: float) -> float:
        sample, log = self.sample, self.sample.log
        if len(self.tables) == 1:
            return sample.logged_transitions.needs(self.tables[0], log.start, gamma).start
        # With no one table, the logged frequencies stand in, and the sums carry the ratios.
        relative = self.ratios / np.append(log.frequencies, 1.0)[sample.column("pair")]
        transitions = sample.transitions(self.ratios * relative, self.ratios * relative**2)
        return transitions.needs(log.frequencies, log.start, gamma).start


@kernel
def _log_weights(ratios: Records, offsets: Ints, gamma: float, weights: Floats) -> None:
    log_gamma, log_stop = np.log(gamma), np.log(1 - gamma)
    for episode in range(len(weights)):
        weight = 0.0
        for t in range(offsets[episode + 1] - 1, offsets[episode] - 1, -1):
            if gamma < 1 and t < offsets[episode + 1] - 1:
                weight = np.logaddexp(log_stop, log_gamma + weight)
            weight += np.log(ratios[t])
        weights[episode] = weight
