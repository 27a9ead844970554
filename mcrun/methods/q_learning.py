"""Section 6.5: Q-learning. The best next action's estimate stands in for the rest of the return."""

from mcrun.methods.arguments import Step, Table
from mcrun.methods.method import Method


def q_learning(step: Step, Q: Table, gamma: float, step_size: float) -> None:
    target = step.reward + gamma * Q[step.next_state].max()
    Q[step.state, step.action] += step_size * (target - Q[step.state, step.action])


METHOD = Method(
    "q-learning",
    "off-policy temporal differences, to compare with",
    q_learning,
    {"behavior": None, "explore": None, "epsilon": 0.1, "step_size": 0.1, "initial_value": 0.0},
    average=None,
    off_policy=True,
)
