"""Section 5.4: on-policy control. It learns as Monte Carlo ES does, but explores in another way:
any action is a random one with probability epsilon. So it needs no exploring starts."""

from mcrun.methods import exploring_starts_control
from mcrun.methods.method import Method, Need

METHOD = Method(
    "onpolicy",
    "epsilon-greedy",
    exploring_starts_control.monte_carlo_control,
    {"epsilon": 0.1, **exploring_starts_control.METHOD.parameters},
    needs=(Need.CHOICE,),
)
