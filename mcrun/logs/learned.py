"""A log flatters a policy that was learned from it. This module keeps such a judgement fair.

`control` values its policy by cross-fitting, in which no episode judges a policy that it helped to
learn. `evaluate` must instead notice that a policy comes from its log, and a table can't say where
it came from. So `control` leaves a *mark*, an empty file whose name is a hash of the log and of
what the policy does there.
"""

import hashlib
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Floats
from mcrun.compiling.cache import cache_home
from mcrun.config.policy import PolicySpec, Written
from mcrun.config.request import Request
from mcrun.errors import McrunError
from mcrun.logs.candidate import Candidate, LogEstimate
from mcrun.logs.fitted_model import Fit
from mcrun.logs.log import FOLDS, Log, Sample
from mcrun.logs.source import LogSource
from mcrun.logs.verdicts import Score, compare, score, score_logged
from mcrun.mdp.solver import TooCostly
from mcrun.results.result import Result
from mcrun.statistics.estimates import Comparison, Estimate
from mcrun.statistics.policy_values import Improvement, PolicyValue

ANY = "weighted-per-decision"  # of the logger, all estimators give the mean return
NO_PROBABILITIES = "The log has no probabilities. Add the column `probability`, or give `behavior`."
HEAD = 20  # so many first episodes let a log be known again after it has grown

_marks: set[Path] = set()  # this process's own, in case no folder can be written


class Judgement(NamedTuple):
    """What a log says of a policy that was learned from it."""

    learned: Estimate
    logger: Estimate
    with_logger: Comparison
    improvement: Improvement = Improvement()  # over the policy that control was given


def cross_fit(
    sample: Sample,
    policy: Floats,
    learn_without: Callable[[int, Sample], Floats],
    exact: float | None,
    has_probabilities: bool,
    given: Floats | None,
) -> Judgement:
    """Lets each fold of the log judge the policy that was learned from the other folds.

    Args:
        policy: The one that was learned from all of the log.
        learn_without: Returns the policy that is learned without the fold of this number.
        exact: The policy's exact value, if it is known. Then only the logger's is estimated.
        given: The policy that control was given, if any. It is compared too.
    """
    logger = score_logged(sample)
    mean = logger.deciding[ANY]
    if exact is not None and math.isfinite(exact):
        known = LogEstimate(exact, 0 * mean.influence, math.inf)
        scored = Score(sample.count, estimates={ANY: known}, ess=math.inf)
        comparison = compare(scored, logger)._replace(estimator=None)
        return Judgement(Estimate(exact), mean.reported(), comparison)
    if not has_probabilities:
        comparison = Comparison(verdict="unclear", reason=NO_PROBABILITIES)
        return Judgement(Estimate(), mean.reported(), comparison)

    tables = [learn_without(fold, sample) for fold in range(FOLDS)]
    scored = score(Candidate.of_tables(sample, tables))
    more = _last_folds_gain(sample, policy, tables)
    comparison = _allowing_for(more, compare(scored, logger))
    learned = _value(scored, comparison)
    learned = learned._replace(ci_high=learned.ci_high + more)
    improvement = Improvement()
    if given is not None:
        first = score(Candidate.of_tables(sample, [given]))
        gain = _allowing_for(more, compare(scored, first))
        improvement = Improvement(_value(first, gain), PolicyValue(learned), gain)
    return Judgement(learned, mean.reported(), comparison, improvement)


def _last_folds_gain(sample: Sample, policy: Floats, tables: list[Floats]) -> float:
    """Returns how much better the written policy may be than those that lacked a fold.

    The log's fitted model flatters the written policy most, so this errs on the high side.
    """
    fit = Fit(sample)
    try:
        values = [fit.solver.model.start.value(fit.solve(one).values) for one in (policy, *tables)]
    except TooCostly:
        return 0.0
    return float(np.fmax(values[0] - np.mean(values[1:]), 0.0))


def _allowing_for(gain: float, comparison: Comparison) -> Comparison:
    """Raises the upper end of a comparison's interval."""
    raised = comparison._replace(ci_high=comparison.ci_high + gain)
    if raised.verdict == "worse" and raised.ci_high >= 0:
        return raised._replace(verdict="unclear", reason="The difference is within the noise.")
    return raised


def _value(scored: Score, comparison: Comparison) -> Estimate:
    """Returns a policy's value by the estimator that has decided the comparison."""
    if not comparison.estimator:
        return Estimate()
    return scored.estimates[comparison.estimator].reported()


def mark_as_learned(policy: Floats, log: Log) -> None:
    """Leaves the mark that says that this policy was learned from this log."""
    log = log.without_cut()
    if log.episodes.count:
        _marks.add(mark := _mark(policy, log))
        with suppress(OSError):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def learned_here(spec: PolicySpec, policy: Floats, source: LogSource) -> bool:
    """Says whether the policy of `spec` was learned from this log, or from its first episodes."""
    written = spec.core
    if not isinstance(written, Written):
        return False
    if isinstance(written.source, Path) and _folder_says_so(written.source, source):
        return True
    # Anyone may think of one action for all states. It is mcrun's only with its column `seed`.
    plain = len(np.unique(source.log.space.pair_action[policy > 0])) == 1
    if plain and "seed" not in source.reader.table(written, source.problem):
        return False
    log = source.log.without_cut()
    if not log.episodes.count:
        return False
    folder = _mark(policy, log.first(HEAD)).parent
    marks = {*folder.glob("*-*"), *(mark for mark in _marks if mark.parent == folder)}
    sizes = {int(mark.name.partition("-")[0]) for mark in marks}
    return any(_mark(policy, log.first(n)) in marks for n in sizes if n <= log.episodes.count)


def _mark(policy: Floats, log: Log) -> Path:
    """Returns the mark's path. Its name begins with the log's number of episodes."""
    chances = np.append(policy, 1.0)[log.episodes.steps["pair"]].round(4)
    digest = hashlib.sha256(log.digest().encode() + chances.tobytes()).hexdigest()[:16]
    return cache_home() / "learned" / log.first(HEAD).digest() / f"{log.episodes.count}-{digest}"


def _folder_says_so(file: Path, source: LogSource) -> bool:
    """Says whether the file's results folder shows it to be learned from this log.

    Unlike a mark, a folder shows that on any machine.
    """
    with suppress(McrunError):
        result = Result.open(file.parent)
        log = source.log
        summary = result.summary
        if summary["command"] != "control" or not summary["log"] or file.name not in result.files:
            return False
        episodes = summary["episodes"] or 0
        digest = summary.get("log_digest")
        if episodes <= log.episodes.count and log.first(episodes).digest() == digest:
            return True
        learned_from = Request.from_file(file.parent / "config.yaml").parsed("log")
        given = source.config.log
        same_file = isinstance(given, Path) and learned_from.resolve() == given.resolve()
        # The file may have been written anew since, unless only a part of it is read now.
        return bool(same_file and ("log_digest" not in summary or episodes > log.episodes.count))
    return False
