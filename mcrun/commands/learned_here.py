"""Whether a policy was learned from the very log that is to judge it, which would flatter it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mcrun.arrays import Floats
from mcrun.config.request import Request
from mcrun.errors import McrunError
from mcrun.estimators.fit import Fit
from mcrun.methods.fitted_model import safe_policy_iteration
from mcrun.results.result import Result
from mcrun.sources.log import LogSource
from mcrun.sources.policies import policy_file


def learned_here(spec: Any, policy: Floats, source: LogSource) -> bool:
    file = policy_file(spec)
    return file is not None and (
        (isinstance(file[0], Path) and _folder_says_so(file[0], source))
        or _is_a_copy(policy, source)
    )


def _folder_says_so(file: Path, source: LogSource) -> bool:
    """It also knows the log under another name or in another form, and after it has grown."""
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


def _is_a_copy(policy: Floats, source: LogSource) -> bool:
    """The default method keeps the logger's frequencies in places, and nothing else has those."""
    frequencies = source.log.frequencies
    kept = (policy > 0) & (policy < 1) & np.isclose(policy, frequencies, rtol=1e-5, atol=0)
    if not kept.any() or (policy[kept] * 100 % 1 < 1e-9).all():
        return False
    visited = source.log.space.per_state(source.log.counts)[source.log.space.pair_state] > 0
    with suppress(McrunError):
        return bool(
            np.allclose(
                policy[visited], safe_policy_iteration(Fit(source.sample()))[visited], atol=1e-6
            )
        )
    return False
