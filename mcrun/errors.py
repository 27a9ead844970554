"""The errors that users see, and the wording they share."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

RESUME = (
    "If your code and data are as they were for all stored seeds, the same command with --resume "
    "runs only what is missing."
)


class McrunError(Exception):
    """A failure whose message says all that the user needs, so no traceback is shown."""


class InputError(McrunError, ValueError):
    """Bad input. The message names the file or flag, the cause and the fix."""


class UserCodeError(McrunError):
    """The user's own Python raised an exception. The message shows their line."""


class SimulatorError(UserCodeError):
    """The exception came from a simulator."""


class NotCompiled(McrunError):
    """A user's function must run as plain Python. The message says why."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. `result` holds what it had learned."""

    def __init__(self, result: Any) -> None:
        super().__init__()
        self.result = result


class TooManyStates(InputError):
    """A simulator passed the limit on pairs. `result` holds what was learned until then."""

    result: Any = None


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence with the nearest choice, or else with the first few choices."""
    by_case = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(str(word).casefold(), list(by_case)[:5000], n=1):
        return f"Did you mean {shown(by_case[nearest[0]])}?"
    return f"Choose from {listed(by_case.values(), 12)}."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def shown(value: object) -> str:
    """A user's value, quoted and short enough for a message."""
    text = repr(str(value)) if isinstance(value, str) else repr(value)
    return text if len(text) <= 80 else text[:77] + "..."
