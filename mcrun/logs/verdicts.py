"""This module scores policies from a log, and says which is better when the log can tell."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mcrun.errors import InputError
from mcrun.logs import fitted_model, importance_sampling
from mcrun.logs.candidate import DOUBTS, ROUNDING, Candidate, LogEstimate, standard_error
from mcrun.logs.importance_sampling import NEGLIGIBLE, logged
from mcrun.logs.log import Sample
from mcrun.statistics.estimates import Comparison
from mcrun.statistics.intervals import FEWEST_EPISODES, clearly_above, ends, rounded_up

ESTIMATORS = {
    "ordinary": importance_sampling.ordinary,
    "weighted": importance_sampling.weighted,
    "per-decision": importance_sampling.per_decision,
    "weighted-per-decision": importance_sampling.weighted_per_decision,
    "doubly-robust": importance_sampling.doubly_robust,
    "fitted-model": fitted_model.estimate,
}

# Those that may decide a verdict, and what it then rests on.
RESTS_ON = {
    "weighted-per-decision": "the logged probabilities being right",
    "doubly-robust": "the logged probabilities being right",
    "fitted-model": "the state holding all that matters",
}


OFTEN_SILENT = 0.1  # a share of the episodes, on which the log has nothing to say
POWER = 2  # so many times the episodes that would just show a difference do so four times in five

# What a user can do about a doubt.
ADVICE = {
    "undeclared": (
        "If nothing but the state and the action bears on what comes next, whatever happened "
        "earlier, declare that with `markov: true` (--markov). Then a fitted model can decide."
    ),
    "hidden_state": "Add what matters to the state, such as the step's number or earlier actions.",
    "thin_data": "Merge similar states, or try a candidate that departs less from the logger.",
    "cut_episodes": "Try a candidate that departs less from the logger.",
    "no_value": "Try a `gamma` below 1, or fewer states.",
    "uncovered": "Let it do as the logger did wherever the log lacks its action.",
    "learned_here": "The run that learned it has a fair `policy_value`. Or use another log.",
}


@dataclass(frozen=True)
class Score:
    """What all estimators say of one policy, and what its weights are like."""

    episodes: int
    estimates: dict[str, LogEstimate]  # by estimator
    ess: float  # the effective sample size of the weights
    mean_weight: float = 1.0
    largest_share: float = math.nan  # of one episode in all the weight
    overweight: bool = False  # the mean is clearly above 1, so the logged probabilities are wrong
    unsupported: float = 0.0  # the share of its episodes on which the log has nothing to say

    @property
    def deciding(self) -> dict[str, LogEstimate]:
        """The estimates of those that may decide a verdict."""
        return {name: found for name, found in self.estimates.items() if name in RESTS_ON}


def score_logged(sample: Sample) -> Score:
    """Returns the logging policy's score, in which every estimator gives the mean return."""
    estimate = logged(sample)
    return Score(
        episodes=sample.count,
        estimates=dict.fromkeys(ESTIMATORS, estimate),
        ess=estimate.ess,
        mean_weight=1.0,
        largest_share=1 / sample.count,
    )


def score(candidate: Candidate, doubt: str = "") -> Score:
    """Returns a candidate's score by every estimator. Any `doubt` holds for all of them."""
    sample = candidate.sample
    weights = candidate.discounted_weights
    lost = 0.0
    if sample.estimated and len(candidate.tables) == 1:
        # An action that the log never shows has no estimated probability, and its episodes drop
        # out of the weights. That must be too little to change the estimate.
        lost = sample.logged_transitions.lost_share(
            candidate.tables[0], sample.log.start, sample.gamma
        )
    estimates = {}
    for name, estimator in ESTIMATORS.items():
        if estimate := estimator(candidate):
            if doubt or lost * np.ptp(sample.returns) > NEGLIGIBLE * estimate.stderr:
                estimate = replace(estimate, doubt=doubt or "uncovered", shortfall=math.nan)
            # Each fold helps to learn the others' policies, which can double the variance.
            inflation = math.sqrt(2) if len(candidate.tables) > 1 else 1.0
            estimate = replace(estimate, inflation=inflation)
            if doubt == "learned_here":  # no number that flatters is given
                estimate = LogEstimate(doubt=doubt)
            estimates[name] = estimate
    if sample.is_declared and any(one.doubt == "hidden_state" for one in estimates.values()):
        raise InputError(
            f"markov: {sample.log.name} contradicts it, since {DOUBTS['hidden_state']}. "
            f"{ADVICE['hidden_state']} Or remove the key."
        )
    overweight = clearly_above(weights.mean, 1, weights.error) and weights.ess >= FEWEST_EPISODES
    total = weights.scaled.sum()
    largest = 1 / total if total else math.nan
    return Score(
        episodes=sample.count,
        estimates=estimates,
        ess=weights.ess,
        mean_weight=weights.mean,
        largest_share=largest,
        overweight=bool(overweight),
        unsupported=candidate.unsupported,
    )


def compare(ours: Score, theirs: Score, among: int = 1) -> Comparison:
    """Returns how much better `ours` is than `theirs`, with an interval, a verdict and any reason.

    The trusted estimator whose interval is narrowest decides, whichever answer that gives. This is
    one `among` so many comparisons, and the chance that any is false is 5%.
    """
    pairs = {
        name: (estimate, theirs.deciding[name])
        for name, estimate in ours.deciding.items()
        if name in theirs.deciding
    }
    trusted = {
        name: _difference(*both, among)
        for name, both in pairs.items()
        if not any(estimate.doubt for estimate in both)
    }
    silent = max(ours.unsupported, theirs.unsupported)
    if not trusted:
        doubts = {estimate.doubt for both in pairs.values() for estimate in both}
        if silent > OFTEN_SILENT and "undeclared" in doubts:  # a declaration wouldn't help
            return Comparison(verdict="unclear", reason=_silence(silent))
        return Comparison(verdict="unclear", reason=_untrusted(pairs, ours.episodes))
    name = min(trusted, key=lambda name: trusted[name][2] - trusted[name][1])
    difference, low, high = trusted[name]
    if low > 0:
        verdict = "better"
    elif high < 0:
        verdict = "worse"
    else:
        verdict = "unclear"
    ess = min(estimate.ess for estimate in pairs[name])
    reason = None
    if low == high:
        reason = "They act alike in all that this log shows."
    elif verdict == "unclear" and silent > 3 / ess:
        reason = _silence(silent)
    elif verdict == "unclear":
        reason = "The difference is within the noise."
        margin = difference - low if difference > 0 else high - difference
        if abs(difference) > margin / 10:
            needed = rounded_up(POWER * ours.episodes * (margin / difference) ** 2)
            reason += f" If it is real, about {needed:,} episodes would show it."
        reason += " Until then, the interval says how much is at stake."
    return Comparison(difference, low, high, verdict, name, reason)


def _silence(share: float) -> str:
    return (
        f"In {share:.1%} of the episodes the logger could hardly have done as the candidate does, "
        "so anything may happen there. Log a policy that tries each action everywhere."
    )


def _difference(ours: LogEstimate, theirs: LogEstimate, among: int) -> tuple[float, float, float]:
    """Returns the difference between two estimates, and the two ends of its interval.

    Both come from the same episodes, so much of their noise cancels.
    """
    inflation = max(ours.inflation, theirs.inflation)
    stderr = inflation * standard_error(ours.influence - theirs.influence)
    difference = ours.value - theirs.value
    if ours.stderr and abs(difference) + stderr < 100 * ROUNDING * (abs(ours.value) + ours.stderr):
        return 0.0, 0.0, 0.0
    down = max(ours.down, theirs.up)
    up = max(ours.up, theirs.down)
    low, high = ends(difference, stderr, min(ours.ess, theirs.ess), down, up, among)
    return difference, float(low), float(high)


def _untrusted(pairs: dict[str, tuple[LogEstimate, LogEstimate]], episodes: int) -> str:
    """Returns the sentences that say why no estimate can be trusted, and what might help."""
    doubted = [ours if ours.doubt else theirs for ours, theirs in pairs.values()]
    by_weights = doubted[0]
    by_model = doubted[-1]
    reason = f"No estimate can be trusted: {DOUBTS[by_weights.doubt]}"
    if by_model.doubt != by_weights.doubt and len(pairs) == len(RESTS_ON):
        reason += f", and a fitted model can't decide since {DOUBTS[by_model.doubt]}"
    advice = ADVICE.get(by_model.doubt, "")
    if by_weights.doubt in ("heavy_weights", "infinite_variance", "missing_weight", "no_weight"):
        advice = advice or ADVICE["cut_episodes"]
    if math.isfinite(shortfall := by_weights.shortfall) and shortfall < 1e6:
        advice += f" About {rounded_up(shortfall * episodes):,} episodes would give an interval."
    return f"{reason}. {advice.strip()}".strip()
