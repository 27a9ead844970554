"""Section 5.7, mended so that it learns problems with long episodes too.

The ratios are those of `target`: the greedy policy as it was when the episode began, with a little
randomness. In the book, a lucky return makes an exploring action greedy at once, and so wins a
large weight for all the steps before it. And a greedy policy that loops gets no weight at all.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mcrun.learning.weights import ONE
from mcrun.methods import off_policy_control_book as book
from mcrun.methods.arguments import ActionValues, Episode, GreedyPolicy, Policy
from mcrun.methods.method import Method


def weighted(
    episode: Episode, Q: ActionValues, policy: GreedyPolicy, target: Policy, gamma: float
) -> None:
    G, W = 0.0, ONE
    for step in episode[::-1]:
        G = gamma * G + step.reward
        if step.counted:
            Q.add_weighted(step, G, W)
            policy.improve(step)
        W = W * (target.chance(step) / step.probability)


def ordinary(
    episode: Episode, Q: ActionValues, policy: GreedyPolicy, target: Policy, gamma: float
) -> None:
    G, W = 0.0, ONE
    for step in episode[::-1]:
        G = gamma * G + step.reward
        if step.counted:
            Q.add_ordinary(step, G, W)
            policy.improve(step)
        W = W * (target.chance(step) / step.probability)


def _mended(original: Method, rule: Any) -> Method:
    def variant(keys: Mapping[str, Any]) -> Method | None:
        return original if keys.get("recency", 0 if "log" in keys else None) == 0 else None

    parameters = {**original.parameters, "epsilon": "auto", "recency": 3.0}
    return replace(original, rule=rule, parameters=parameters, variant=variant)


WEIGHTED, ORDINARY = _mended(book.WEIGHTED, weighted), _mended(book.ORDINARY, ordinary)
