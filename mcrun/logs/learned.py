"""Whether a policy was learned from the very log that is to judge it, which would flatter it.

A table can't say where it came from. So `control` leaves a mark, an empty file whose name is a hash
of the log and of what the policy does there.
"""

import hashlib
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mcrun.arrays import Floats
from mcrun.compiling.cache import cache_home
from mcrun.config.policy import policy_file
from mcrun.config.request import Request
from mcrun.errors import McrunError
from mcrun.logs.candidate import Candidate, Estimate
from mcrun.logs.log import FOLDS, Log, Sample
from mcrun.logs.source import LogSource
from mcrun.logs.verdicts import Score, compare, score, score_logged
from mcrun.results.result import Result
from mcrun.statistics.policy_values import Improvement, PolicyValue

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
    logger, beside = score_logged(sample), Improvement()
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
            beside = Improvement(_value(first, gain), worth, span)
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


HEAD = 20  # episodes, by which a log is known again after it has grown

_marks: set[Path] = set()  # this process's own, in case no folder can be written


def mark_as_learned(policy: Floats, log: Log) -> None:
    log = log.without_cut()
    if log.episodes.count:
        _marks.add(mark := _mark(policy, log))
        with suppress(OSError):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def learned_here(spec: Any, policy: Floats, source: LogSource) -> bool:
    if not (file := policy_file(spec)):
        return False
    if isinstance(file[0], Path) and _folder_says_so(file[0], source):
        return True
    # Anyone may think of one action for all states. It is mcrun's only with its column `seed`.
    plain = len(np.unique(source.log.space.pair_action[policy > 0])) == 1
    if plain and "seed" not in source.reader.table(file, source.problem):
        return False
    log = source.log.without_cut()
    if not log.episodes.count:
        return False
    folder = _mark(policy, log.first(HEAD)).parent
    marks = {*folder.glob("*-*"), *(mark for mark in _marks if mark.parent == folder)}
    sizes = {int(mark.name.partition("-")[0]) for mark in marks}
    return any(_mark(policy, log.first(n)) in marks for n in sizes if n <= log.episodes.count)


def _mark(policy: Floats, log: Log) -> Path:
    chances = np.append(policy, 1.0)[log.episodes.steps["pair"]].round(4)
    digest = hashlib.sha256(log.digest().encode() + chances.tobytes()).hexdigest()[:16]
    return cache_home() / "learned" / log.first(HEAD).digest() / f"{log.episodes.count}-{digest}"


def _folder_says_so(file: Path, source: LogSource) -> bool:
    """A results folder says so on any machine."""
    with suppress(McrunError):
        result, log = Result.open(file.parent), source.log
        summary = result.summary
        if summary["command"] != "control" or not summary["log"] or file.name not in result.files:
            return False
        episodes = summary["episodes"] or 0
        if episodes <= log.episodes.count and log.first(episodes).digest() == summary.get(
            "log_digest"
        ):
            return True
        learned_from = Request.from_file(file.parent / "config.yaml").parsed("log")
        given = source.config.log
        same_file = isinstance(given, Path) and learned_from.resolve() == given.resolve()
        # The file may have been written anew since, unless only a part of it is read now.
        return bool(same_file and ("log_digest" not in summary or episodes > log.episodes.count))
    return False
