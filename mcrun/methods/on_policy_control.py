"""Section 5.4: on-policy control. It learns as Monte Carlo ES does, but explores in another way:
any action is a random one with probability epsilon. So it needs no exploring starts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mcrun.methods import exploring_starts_control
from mcrun.methods.method import Method, Need

BOOK = Method(
    "onpolicy",
    "epsilon-greedy",
    exploring_starts_control.monte_carlo_control,
    {"explore": None, "epsilon": 0.1, **exploring_starts_control.METHOD.parameters},
    needs=(Need.CHOICE,),
)


def as_in_the_book(keys: Mapping[str, Any]) -> Method | None:
    """With `recency: 0` the returns are plainly averaged, and there are no detours either."""
    return BOOK if keys.get("recency") == 0 else None


METHOD = replace(BOOK, explore="detours", variant=as_in_the_book)
