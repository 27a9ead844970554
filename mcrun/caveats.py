"""Warnings. Each has a kind, so that no program needs to read their English."""

import logging
from collections.abc import Iterable
from typing import Literal, NamedTuple

Kind = Literal[
    "input",  # a file was doubtful, or has changed
    "unused",  # a key has no effect
    "algorithm",  # a rule diverged, or overlooks something
    "ungraded",
    "cut",
    "loop",
    "start_value",  # it is unknown, or has no interval
    "intervals",  # some states and actions have none
    "unestimated",
    "coverage",  # a log lacks actions that a policy takes
    "weights",
    "worse",  # than the policy that control was given
    "stopped",
    "folder",
]


class Caveat(NamedTuple):
    """A warning. Each ends up in the summary."""

    kind: Kind
    text: str


def announce(caveats: Iterable[Caveat]) -> None:
    """Says some warnings before the work begins, while Ctrl-C can still save its time."""
    for caveat in caveats:
        logging.getLogger("mcrun").warning("%s", caveat.text)
