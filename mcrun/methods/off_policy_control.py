"""Section 5.7, mended so that it learns problems with long episodes too.

The target is the greedy policy as it was when it acted, mixed with a share `softness` of the
behavior. In the book, a lucky return makes an exploring action greedy at once, and so wins a large
weight for all the steps before it. And a greedy policy that loops gets no weight at all.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mcrun.learning.weights import ONE
from mcrun.methods import off_policy_control_book as book
from mcrun.methods.arguments import Averages, Episode, GreedyPolicy
from mcrun.methods.method import Method


def weighted(
    episode: Episode, Q: Averages, policy: GreedyPolicy, softness: float, gamma: float
) -> None:
    G, W = 0.0, ONE
    for step in episode[::-1]:
        G = gamma * G + step.reward
        if step.counted:
            Q.add_weighted(step, G, W)
            policy.improve(step)
        W = W * (softness + (1 - softness) * step.ratio)


def ordinary(
    episode: Episode, Q: Averages, policy: GreedyPolicy, softness: float, gamma: float
) -> None:
    G, W = 0.0, ONE
    for step in episode[::-1]:
        G = gamma * G + step.reward
        if step.counted:
            Q.add_ordinary(step, G, W)
            policy.improve(step)
        W = W * (softness + (1 - softness) * step.ratio)


def _mended(original: Method, rule: Any) -> Method:
    def variant(keys: Mapping[str, Any]) -> Method | None:
        return original if keys.get("recency", 0 if "log" in keys else None) == 0 else None

    return replace(
        original,
        rule=rule,
        parameters={**original.parameters, "epsilon": "auto", "recency": "auto"},
        explore="detours",
        departure="the target explores a little",
        variant=variant,
    )


WEIGHTED, ORDINARY = _mended(book.WEIGHTED, weighted), _mended(book.ORDINARY, ordinary)
