"""How often control acts at random."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mcrun.arrays import Record
from mcrun.episodes.acting import Actor
from mcrun.jit import inline
from mcrun.learning.soft_target import HIGHEST_EPSILON

GEOMETRIC, LINEAR, INVERSE = range(3)


class Exploration(NamedTuple):
    decay: int
    start: float
    end: float  # in the last episode, where that is known beforehand
    step: float  # from one episode to the next: a factor, or for LINEAR a difference. 1 is none
    visits: float  # unless 0, a state's epsilon is this / (this + its visits)
    automatic: bool = False  # `soft_target.adapt` sets it


def exploration(epsilon: Any, episodes: int) -> Exploration:
    """From the key `epsilon`."""
    if epsilon == "auto":
        return Exploration(GEOMETRIC, HIGHEST_EPSILON, 0.0, 1.0, 0.0, automatic=True)
    if epsilon == "1/n":
        return Exploration(INVERSE, 1.0, 1 / episodes, 0.0, 0.0)
    if not isinstance(epsilon, Mapping):
        return Exploration(GEOMETRIC, float(epsilon), float(epsilon), 1.0, 0.0)
    if "visits" in epsilon:
        return Exploration(GEOMETRIC, 1.0, 0.0, 1.0, epsilon["visits"])
    start, end, steps = epsilon["start"], epsilon["end"], max(episodes - 1, 1)
    if epsilon.get("decay") == "linear":
        return Exploration(LINEAR, start, end, min((end - start) / steps, 1 - 1e-15), 0.0)
    return Exploration(GEOMETRIC, start, end, (end / start) ** (1 / steps), 0.0)


@inline
def next_epsilon(plan: Exploration, now: Record) -> float:
    if plan.decay == GEOMETRIC:
        return float(now.epsilon * plan.step)
    if plan.decay == LINEAR:
        return max(plan.start + float(now.episodes * plan.step), 0.0)
    return 1 / float(now.episodes + 1)


@inline
def count_visit(plan: Exploration, actor: Actor, state: int) -> None:
    """1 / epsilon is 1 + the state's visits / `plan.visits`."""
    actor.exploration[state] = 1 / (1 / actor.exploration[state] + 1 / plan.visits)
