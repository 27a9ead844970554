"""All that a command tells its user, beside its results and its errors.

A job collects its messages, and they end up in its summary. Each has a kind, so that no program
needs to read their English. A message of any kind but `note` is a warning.
"""

import logging
from collections.abc import Iterable
from typing import Literal, NamedTuple

Kind = Literal[
    "note",  # nothing is wrong
    "input",  # a file was doubtful, or has changed
    "unused",  # a key has no effect
    "algorithm",  # a rule diverged, or overlooks something
    "ungraded",
    "cut",
    "loop",
    "unsettled",  # a system has no long-run rate, or a fitted model needs more samples
    "start_value",  # it is unknown, or has no interval
    "intervals",  # some states and actions have none
    "unestimated",
    "coverage",  # a log lacks actions that a policy takes
    "weights",
    "worse",  # than the policy that control was given
    "stopped",
    "folder",
    "delay",  # the command takes longer than it need
]


class Message(NamedTuple):
    """A note or a warning."""

    kind: Kind
    text: str


def notes(texts: Iterable[str]) -> list[Message]:
    """Returns a note with each of these texts."""
    return [Message("note", text) for text in texts]


def announce(*messages: Message) -> None:
    """Says some messages at once, through Python's `logging`."""
    for kind, text in messages:
        level = logging.INFO if kind == "note" else logging.WARNING
        logging.getLogger("mcrun").log(level, "%s", text)
