"""These are two small problems whose answers are known in closed form."""

from collections.abc import Iterator

import numpy as np

from mcrun.mdp.model import Outcome, State, tabulate
from mcrun.problems.problem import Problem


def infinite_variance() -> Problem:
    """Returns Sutton and Barto's Example 5.5, in which always going left is worth 1."""

    def outcomes(state: State, action: str) -> list[Outcome]:
        return [(0.9, state, 0), (0.1, None, 1)] if action == "left" else [(1, None, 0)]

    model = tabulate(["state"], [(0,)], ["left", "right"], outcomes, [(1, (0,), 0)])
    policies = {"left": np.array([1.0, 0.0]), "right": np.array([0.0, 1.0])}
    return Problem(model.space, model, policies=policies, default_policy="left")


def random_walk(size: int) -> Problem:
    """Returns a walk on a line that pays 1 at the right end. State k is worth k / (size + 1)."""

    def outcomes(state: State, action: str) -> Iterator[Outcome]:
        for place in (state[0] - 1, state[0] + 1):
            yield 0.5, (place,) if 1 <= place <= size else None, place > size

    states = [(place,) for place in range(1, size + 1)]
    model = tabulate(["state"], states, ["walk"], outcomes, [(1, ((size + 1) // 2,), 0)])
    return Problem(model.space, model)
