"""Scoring policies from a log, and saying which is better when the log can tell."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mcrun.arrays import Floats, Records
from mcrun.assessment import intervals
from mcrun.assessment.intervals import REASONS, TRUSTED, assess, margin_of
from mcrun.assessment.moments import Transitions
from mcrun.episodes.acting import actor_for
from mcrun.episodes.log import Log
from mcrun.episodes.steps import Episodes
from mcrun.learning.influence import weighted_per_decision
from mcrun.learning.predictor import Predictor
from mcrun.learning.value_averages import START
from mcrun.methods import importance_sampling, on_policy_prediction, per_decision
from mcrun.methods.method import Need

ROUNDING = 1e-14
NEGLIGIBLE = 0.5  # of a standard error: a bias that costs a 95% interval under 3% of its coverage
DECIDING = "weighted-per-decision"
METHODS = {
    "ordinary": importance_sampling.ORDINARY,
    "weighted": importance_sampling.WEIGHTED,
    "per-decision": per_decision.METHOD,
}
WHY = REASONS | {
    "uncovered": "the logging policy never takes some of its actions",
    "no_weight": "no logged episode follows it far enough",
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
    overweight: bool  # the mean is clearly above 1, so the logged probabilities are wrong
    largest_share: float


class Scorer:
    def __init__(self, log: Log, episodes: Episodes, gamma: float, estimated: bool) -> None:
        """`estimated` says that the logging policy is only the log's own frequencies."""
        self.log, self.episodes, self.gamma, self.estimated = log, episodes, gamma, estimated
        self._blocks = episodes.blocks()
        self._transitions = Transitions(log.space)
        for block in self._blocks:
            self._transitions.observe(block)

    @cached_property
    def _return_range(self) -> float:
        return float(np.ptp(self.episodes.returns(self.gamma)))

    def score(self, target: Floats | None, covered: bool) -> Score:
        """`target` None scores the logging policy, whose ratios are all 1."""
        estimates = {}
        for name in METHODS:
            estimates[name], weights = self._estimate(name, target)

        # The deciding estimator has the weights of per-decision, and so its reasons for doubt.
        deciding = weighted_per_decision(self.episodes, target, self.gamma)
        stderr, twin = _standard_error(deciding.influence), estimates["per-decision"]
        doubt = "heavy_weights" if twin.withheld == "overflow" else twin.withheld
        if doubt in (TRUSTED, "equal_returns"):
            doubt = TRUSTED if stderr > ROUNDING * abs(deciding.value) else "equal_returns"
        value = (
            deciding.value if deciding.omitted <= NEGLIGIBLE * np.nan_to_num(stderr) else math.nan
        )
        if self.estimated and target is not None:
            # An action that the log never shows has no estimated probability, and its episodes
            # drop out of the estimate. That must be too little to change it.
            lost = self._transitions.lost_share(target, self.log.start, self.gamma)
            covered = not lost * self._return_range > NEGLIGIBLE * stderr
        estimates[DECIDING] = Estimate(value, stderr or math.nan, twin.ess, doubt)

        for name, estimate in estimates.items():
            if not covered:
                estimates[name] = replace(estimate, withheld="uncovered")
            elif math.isnan(estimate.value) and estimate.withheld not in ("overflow", "never_ends"):
                estimates[name] = replace(estimate, withheld="no_weight")
        mean, error = (float(figure[0]) for figure in intervals.mean_weights(weights))
        overweight = (
            intervals.clearly_above(mean, 1, error) and twin.ess >= intervals.FEWEST_EPISODES
        )
        return Score(estimates, deciding.influence, mean, bool(overweight), deciding.largest_share)

    def _estimate(self, name: str, target: Floats | None) -> tuple[Estimate, Records]:
        """One of the prediction methods' start value, and the average that holds its weights."""
        space, needs = self.log.space, 0.0
        if target is None:
            algorithm, target = on_policy_prediction.FIRST_VISIT, np.ones(space.pairs)
        else:
            algorithm = METHODS[name]
            discount = 1.0 if Need.ENDINGS in algorithm.needs else self.gamma
            needs = self._transitions.needs(target, self.log.start, discount).start
        learned = Predictor(
            algorithm.rule, algorithm.average, actor_for(space, target), self.gamma, False
        )
        for block in self._blocks:
            learned.learn(block)
        weights = learned.weights[[START]]
        found = assess(learned.values[[START]], weights, needs, sampled=True)
        estimate = Estimate(found.value[0], found.stderr[0], found.ess[0], str(found.withheld[0]))
        if Need.ENDINGS in algorithm.needs and self.episodes.discounted_away:
            estimate = Estimate(math.nan, math.nan, estimate.ess, "never_ends")
        return estimate, weights


def compare(ours: Score, theirs: Score) -> dict[str, Any]:
    """Both estimates come from the same episodes, so much of their noise cancels."""
    first, second = ours.estimates[DECIDING], theirs.estimates[DECIDING]
    difference, margin = first.value - second.value, math.nan
    if first.withheld == second.withheld == TRUSTED:
        stderr = _standard_error(ours.influence - theirs.influence)
        margin = float(margin_of(stderr, min(first.ess, second.ess)))
    clear = abs(difference) > margin + 100 * ROUNDING * (abs(first.value) + first.stderr)
    return {
        "difference": difference,
        "ci_low": difference - margin,
        "ci_high": difference + margin,
        "verdict": "unclear" if not clear else "better" if difference > 0 else "worse",
    }


def _standard_error(influence: Floats) -> float:
    count = len(influence)
    return math.sqrt((influence**2).sum() * count / (count - 1)) if count > 1 else math.nan
