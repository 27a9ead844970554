"""Whether a policy was learned from the very log that is to judge it, which would flatter it.

A table can't say where it came from. So `control` leaves a mark, an empty file whose name is a hash
of the log and of what the policy does there.
"""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mcrun.arrays import Floats
from mcrun.compiling.cache import cache_home
from mcrun.config.policy import policy_file
from mcrun.config.request import Request
from mcrun.episodes.log import Log
from mcrun.errors import McrunError
from mcrun.results.result import Result
from mcrun.sources.log import LogSource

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
    if plain and "seed" not in source.policies.table(file, source.problem):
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
