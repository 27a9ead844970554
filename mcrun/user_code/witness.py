"""Python as a witness: some of a run's real calls are made again, many at first and then fewer.

That shows whether compiled code gives Python's answer, and whether a function keeps anything
between its calls. A call that is made again never changes a run's numbers.
"""

import math
from collections.abc import Sequence
from typing import Any

from mcrun.errors import NotCompiled

FIRST_CALLS = 32  # are all witnessed
THINNING = 8  # after so many times k calls, the next k aren't
TOLERANCE = 1e-9  # floats may differ in their last bits, and a difference can magnify that

# A call that is handed over takes as long as a thousand others, and may leak memory.
CALLS_PER_HAND_OVER = 1000
HAND_OVERS_AT_ONCE = 1000


class Schedule:
    """Says which calls are witnessed. The caller counts `until` down, and then calls `wait`."""

    def __init__(self) -> None:
        self.until = 1
        self._calls = 1  # when that comes to 0

    def wait(self, at_least: int = 0) -> None:
        """Sets the number of calls up to the next one that is witnessed."""
        self.until = max(1 + max(self._calls - FIRST_CALLS, 0) // THINNING, at_least)
        self._calls += self.until


class Witness(Schedule):
    """Keeps watch over one piece of machine code, for all the runs and threads of a process."""

    def __init__(self) -> None:
        super().__init__()
        self.objection = ""  # why it can't be trusted, once that has shown
        self._allowance: float = HAND_OVERS_AT_ONCE

    def count(self, calls: int) -> int:
        """Counts some calls, and returns how many there are up to the next witnessed one."""
        self.until -= calls
        self._allowance = min(self._allowance + calls / CALLS_PER_HAND_OVER, HAND_OVERS_AT_ONCE)
        return max(self.until, 1)

    def count_hand_over(self, name: str) -> None:
        """Raises NotCompiled if hand-overs are frequent."""
        self._allowance -= 1
        if self._allowance < 0:
            self._allowance = HAND_OVERS_AT_ONCE
            raise NotCompiled(
                f"{name} often does what only Python can, such as to use a whole number from "
                "2**53 on"
            )

    def object(self, name: str) -> None:
        """Raises NotCompiled, since the two answers have differed."""
        self.objection = f"compiled, {name} gave another answer than in Python"
        raise NotCompiled(self.objection)


def are_close(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Says whether two lists have the same numbers, but for the last bits of any floats."""
    return len(first) == len(second) and all(map(_is_close, first, second))


def _is_close(one: Any, other: Any) -> bool:
    if isinstance(one, float) or isinstance(other, float):
        are_nan = math.isnan(one) and math.isnan(other)
        return are_nan or math.isclose(one, other, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    return bool(one == other)
