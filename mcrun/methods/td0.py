"""Section 6.1: TD(0). The next state's estimate stands in for the rest of the return."""

from mcrun.methods.arguments import Step, Table
from mcrun.methods.method import Method, Need


def td0(step: Step, V: Table, gamma: float, step_size: float) -> None:
    target = step.reward + gamma * V[step.next_state]
    V[step.state] += step_size * (target - V[step.state])


METHOD = Method(
    "td0",
    "temporal differences, to compare with",
    td0,
    {"step_size": 0.1, "initial_value": 0.0},
    needs=(Need.ON_POLICY,),
    average=None,
)
