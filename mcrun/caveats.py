"""Warnings. Each has a kind, so that no program needs to read their English."""

from typing import Literal, NamedTuple

Kind = Literal[
    "input",  # a file was doubtful, or has changed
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
    kind: Kind
    text: str
