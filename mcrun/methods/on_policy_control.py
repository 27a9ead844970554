"""Section 5.4: on-policy control. It learns as Monte Carlo ES does, but explores in another way:
any action is a random one with probability epsilon. So it needs no exploring starts."""

from dataclasses import replace

from mcrun.methods import exploring_starts_control
from mcrun.methods.method import Method, Need

BOOK = Method(
    "onpolicy",
    "epsilon-greedy",
    exploring_starts_control.monte_carlo_control,
    {"explore": None, "epsilon": 0.1, **exploring_starts_control.METHOD.parameters},
    needs=(Need.CHOICE,),
)
METHOD = replace(
    BOOK, explore="detours", variant=lambda keys: BOOK if keys.get("recency") == 0 else None
)
