"""What a policy that was learned from a log is worth, and whether it beats the logger.

Its own episodes would flatter it. So each fold of the log judges a policy learned from the others.
"""

import math
from collections.abc import Callable
from typing import Any

from mcrun.arrays import Floats
from mcrun.assessment.policy_value import PolicyValue
from mcrun.commands.given_policy import Beside
from mcrun.estimators.candidate import Candidate
from mcrun.estimators.estimate import Estimate
from mcrun.estimators.sample import FOLDS, Sample
from mcrun.estimators.verdicts import Score, compare, score, score_logged

ANY = "weighted-per-decision"  # of the logger, all estimators give the mean return
NO_PROBABILITIES = "The log has no probabilities. Add the column `probability`, or give `behavior`."


def cross_fit(
    sample: Sample,
    learn_without: Callable[[int, Sample], Floats],
    exact: float | None,
    has_probabilities: bool,
    given: Floats | None,
) -> tuple[PolicyValue, dict[str, Any]]:
    """With the columns for `runs`. Where the policy's value is `exact`, only the logger's isn't."""
    logger, beside = score_logged(sample), Beside()
    if exact is not None and math.isfinite(exact):
        mean = logger.deciding[ANY]
        known = Estimate(exact, 0 * mean.influence, math.inf)
        worth, scored = PolicyValue(exact), Score(sample.count, {}, {ANY: known}, math.inf)
        comparison = compare(scored, logger) | {"estimator": None}
    elif has_probabilities:
        scored = score(
            Candidate.of_tables(sample, [learn_without(fold, sample) for fold in range(FOLDS)])
        )
        comparison = compare(scored, logger)
        worth = _value(scored, comparison)
        if given is not None:
            gain = compare(scored, first := score(Candidate.of_tables(sample, [given])))
            span = gain["difference"], gain["ci_low"], gain["ci_high"]
            beside = Beside(_value(first, gain), worth, span)
    else:
        worth, comparison = PolicyValue(), {"verdict": "unclear", "reason": NO_PROBABILITIES}
    return worth, {
        **PolicyValue.of(logger.rows[ANY]).columns("logged"),
        "difference": comparison.get("difference", math.nan),
        "difference_low": comparison.get("ci_low", math.nan),
        "difference_high": comparison.get("ci_high", math.nan),
        **{name: comparison.get(name) for name in ("verdict", "estimator", "reason")},
        **({} if given is None else beside.columns()),
    }


def _value(scored: Score, comparison: dict[str, Any]) -> PolicyValue:
    """By the estimator that has decided."""
    return PolicyValue.of(scored.deciding.get(comparison["estimator"], Estimate()).columns())
