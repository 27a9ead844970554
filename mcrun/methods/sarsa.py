"""Section 6.4: Sarsa. The next action's estimate stands in for the rest of the return."""

from mcrun.methods.arguments import Step, Table
from mcrun.methods.method import Method, Need


def sarsa(step: Step, Q: Table, gamma: float, step_size: float) -> None:
    target = step.reward + gamma * Q[step.next_state, step.next_action]
    Q[step.state, step.action] += step_size * (target - Q[step.state, step.action])


METHOD = Method(
    "sarsa",
    "on-policy temporal differences, to compare with",
    sarsa,
    {"explore": None, "epsilon": 0.1, "step_size": 0.1, "initial_value": 0.0},
    needs=(Need.CHOICE,),
    average=None,
)
