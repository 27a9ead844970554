"""Equation 6.1: constant-step Monte Carlo. A return moves the estimate by a fixed share."""

from dataclasses import replace

from mcrun.methods.arguments import Episode, Table
from mcrun.methods.method import Method, Need


def first_visit(episode: Episode, V: Table, Q: Table, gamma: float, step_size: float) -> None:
    G = 0.0
    for step in episode[::-1]:
        G = gamma * G + step.reward
        if step.first_state_visit:
            V[step.state] += step_size * (G - V[step.state])
        if step.first_visit:
            Q[step.state, step.action] += step_size * (G - Q[step.state, step.action])


def every_visit(episode: Episode, V: Table, Q: Table, gamma: float, step_size: float) -> None:
    G = 0.0
    for step in episode[::-1]:
        G = gamma * G + step.reward
        if step.counted:
            V[step.state] += step_size * (G - V[step.state])
            Q[step.state, step.action] += step_size * (G - Q[step.state, step.action])


FIRST_VISIT = Method(
    "first-visit",
    "with a constant step",
    first_visit,
    {"cut": None, "step_size": None, "initial_value": 0.0},
    needs=(Need.ON_POLICY,),
    average=None,
)
EVERY_VISIT = replace(FIRST_VISIT, name="every-visit", rule=every_visit)
