"""Scoring policies from a log, and saying which is better when the log can tell."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcrun.algorithms.influence import weighted_per_decision
from mcrun.algorithms.predictor import START, Predictor
from mcrun.algorithms.registry import find_algorithm
from mcrun.arrays import Floats
from mcrun.assessment import intervals
from mcrun.assessment.intervals import REASONS, TRUSTED, assess, margin_of
from mcrun.assessment.moments import Transitions
from mcrun.episodes.horizon import tail
from mcrun.episodes.log import Log
from mcrun.episodes.steps import Episodes

DECIDING = "weighted-per-decision"
WHY = REASONS | {
    "uncovered": "the logging policy never takes some of its actions",
    "no_weight": "no logged episode follows it to the end",
    "never_ends": "whole-episode weights make no sense where episodes never end",
}


@dataclass(frozen=True)
class Estimate:
    value: float
    stderr: float
    ess: float
    withheld: str  # a key of WHY, or TRUSTED

    def columns(self) -> dict[str, float]:
        margin = float(margin_of(self.stderr, self.ess)) if self.withheld == TRUSTED else math.nan
        fair = self.withheld in (TRUSTED, "few_episodes")
        return {
            "value": self.value,
            "stderr": self.stderr if fair else math.nan,
            "ci_low": self.value - margin,
            "ci_high": self.value + margin,
            "ess": self.ess,
        }


@dataclass(frozen=True)
class Score:
    estimates: dict[str, Estimate]
    influence: Floats  # of the deciding estimator
    mean_weight: float
    largest_share: float


def score(
    log: Log, episodes: Episodes, target: Floats | None, gamma: float, covered: bool
) -> Score:
    """`target` None scores the logging policy, whose ratios are all 1."""
    estimates = {}
    needs = {1.0: 0.0, gamma: 0.0}
    if target is not None:
        transitions = Transitions(log.space, target)
        for block in episodes.blocks():
            transitions.observe(block.steps)
        needs = {discount: transitions.needs(log.start, discount).start for discount in needs}

    for name in ("ordinary", "weighted", "per-decision"):
        algorithm = find_algorithm(
            "predict", "first-visit" if target is None else f"offpolicy-{name}"
        )
        ratios = np.ones(log.space.pairs) if target is None else target
        learned = Predictor(algorithm, log.space, ratios, gamma, every_visit=False)
        for block in episodes.blocks():
            learned.learn(block)
        whole, weights = algorithm.whole_episode, learned.weights[[START]]
        found = assess(learned.values[[START]], weights, needs[1.0 if whole else gamma], True)
        estimate = Estimate(found.value[0], found.stderr[0], found.ess[0], str(found.withheld[0]))
        if whole and episodes.faded:
            estimate = Estimate(math.nan, math.nan, estimate.ess, "never_ends")
        estimates[name] = estimate

    # It has the weights of per-decision, which the loop ends on, and so the same reasons for doubt.
    deciding = weighted_per_decision(episodes, target, gamma, tail(gamma))
    stderr, doubt = _standard_error(deciding.influence), estimate.withheld
    if doubt in (TRUSTED, "equal_returns", "overflow"):
        doubt = TRUSTED if stderr > 1e-12 * abs(deciding.value) else "equal_returns"
        doubt = "heavy_weights" if estimate.withheld == "overflow" else doubt
    estimates[DECIDING] = Estimate(deciding.value, stderr or math.nan, estimate.ess, doubt)

    for name, estimate in estimates.items():
        if not covered:
            estimates[name] = replace(estimate, withheld="uncovered")
        elif math.isnan(estimate.value) and estimate.withheld not in ("overflow", "never_ends"):
            estimates[name] = replace(estimate, withheld="no_weight")
    mean_weight = float(intervals.mean_weights(weights)[0])
    return Score(estimates, deciding.influence, mean_weight, deciding.largest_share)


def compare(ours: Score, theirs: Score) -> dict[str, Any]:
    """Both estimates come from the same episodes, so much of their noise cancels."""
    first, second = ours.estimates[DECIDING], theirs.estimates[DECIDING]
    difference, margin = first.value - second.value, math.nan
    if first.withheld == second.withheld == TRUSTED:
        stderr = _standard_error(ours.influence - theirs.influence)
        margin = float(margin_of(stderr, min(first.ess, second.ess)))
    clear = abs(difference) > margin + 1e-9 * (first.stderr + abs(first.value) * 1e-3)
    return {
        "difference": difference,
        "ci_low": difference - margin,
        "ci_high": difference + margin,
        "verdict": "unclear" if not clear else "better" if difference > 0 else "worse",
    }


def _standard_error(influence: Floats) -> float:
    count = len(influence)
    return math.sqrt((influence**2).sum() * count / (count - 1)) if count > 1 else math.nan
