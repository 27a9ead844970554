"""How far from its mean a return may lie, from a model's exact moments.

A sample that missed a rare reward can't show it. But the return's second, third and fourth central
moments can: exactly one distribution on the three points -below, 0 and above has them. For a
jackpot, `above` is the jackpot. For a normal distribution both are 1.7 standard deviations.
"""

from dataclasses import dataclass, replace

import numpy as np

from mcrun.arrays import Floats
from mcrun.mdp.linear import Budget
from mcrun.mdp.model import Model
from mcrun.mdp.solver import Solution, Solver

ROUNDING = 1e-12  # of the terms of a surprise


@dataclass(frozen=True)
class Reach:
    """Each has two rows: how far below the value, and how far above."""

    states: Floats
    pairs: Floats
    start: Floats


def exact_reach(model: Model, gamma: float, exact: Solution, budget: Budget) -> Reach:
    values, action_values = np.nan_to_num(exact.values), np.nan_to_num(exact.action_values)
    following = gamma * np.append(values, 0.0)[model.next_state]

    def surprises(expected: Floats) -> Floats:
        surprise = model.reward + following - expected
        sizes = np.abs(model.reward) + np.abs(following) + np.abs(expected)
        return np.where(np.abs(surprise) > ROUNDING * sizes, surprise, 0.0)

    # G - V = surprise + gamma (G' - V'), so each moment is a value, paid by the lower ones.
    moments, later = np.zeros((2, 3, model.space.states + 1))
    surprise = surprises(values[model.outcome_state])
    for index, power in enumerate((2, 3, 4)):
        reward = _moments(surprise, later[:, model.next_state])[index]
        solver = Solver(replace(model, reward=reward), gamma**power)
        moments[index, :-1] = np.nan_to_num(solver.values(exact.policy, budget))
        later[index] = gamma**power * moments[index]

    by_outcome = _moments(surprises(action_values[model.outcome_pair]), later[:, model.next_state])
    by_pair = np.array([model.per_pair(model.probability * moment) for moment in by_outcome])
    start = model.start
    settled_chance, settled_reward = np.array(start.settled).reshape(-1, 2).T
    openings = np.append(values, settled_reward) - start.value(values)
    by_opening = _moments(openings, np.pad(moments[:, :-1], ((0, 0), (0, len(settled_reward)))))
    whole = (by_opening * np.append(start.probability, settled_chance)).sum(axis=1)
    return Reach(_three_points(moments[:, :-1]), _three_points(by_pair), _three_points(whole))


def _moments(shift: Floats, central: Floats) -> Floats:
    """The second to fourth moments of `shift` plus something whose mean is 0."""
    second, third, fourth = central
    square = shift * shift
    return np.array(
        [
            square + second,
            shift * (square + 3 * second) + third,
            square * (square + 6 * second) + 4 * shift * third + fourth,
        ]
    )


@np.errstate(all="ignore")
def _three_points(moments: Floats) -> Floats:
    second, third, fourth = moments
    lean = third / second  # above - below
    width = np.sqrt(np.maximum(4 * fourth / second - 3 * lean**2, lean**2))  # above + below
    return np.asarray(np.nan_to_num([(width - lean) / 2, (width + lean) / 2], posinf=0, neginf=0))
