"""Section 6.6: Expected Sarsa. In place of the next action, it takes the epsilon-greedy mean."""

from math import inf

from mcrun.methods.arguments import Step, Table
from mcrun.methods.method import Method, Need


def expected_sarsa(step: Step, Q: Table, gamma: float, epsilon: float, step_size: float) -> None:
    total, actions = 0.0, 0
    for value in Q[step.next_state]:
        if value > -inf:  # the state has this action
            total, actions = total + value, actions + 1
    expected = (1 - epsilon) * Q[step.next_state].max() + epsilon * total / actions
    target = step.reward + gamma * expected
    Q[step.state, step.action] += step_size * (target - Q[step.state, step.action])


METHOD = Method(
    "expected-sarsa",
    "Sarsa with the mean over the next actions",
    expected_sarsa,
    {"explore": None, "epsilon": 0.1, "step_size": 0.1, "initial_value": 0.0},
    needs=(Need.CHOICE,),
    average=None,
)
