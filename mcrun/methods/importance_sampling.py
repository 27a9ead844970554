"""Sections 5.5 and 5.6: the target's values from the episodes of another policy, the behavior.

W is the product of the ratios target / behavior over the steps that led to the return G.
"""

from dataclasses import replace

from mcrun.learning.weights import ONE
from mcrun.methods.arguments import Averages, Episode, Policy
from mcrun.methods.method import Method, Need


def importance_sampling(
    episode: Episode, V: Averages, Q: Averages, target: Policy, gamma: float
) -> None:
    G, W = 0.0, ONE
    for step in episode[::-1]:
        G = gamma * G + step.reward
        Q.add_weighted(step, G, W)  # its own action is given, so that ratio isn't in W yet
        W = W * (target.probability_of(step) / step.probability)
        V.add_weighted(step, G, W)


WEIGHTED = Method(
    "offpolicy-weighted",
    "weighted importance sampling",
    importance_sampling,
    {"behavior": "uniform", "visit": "first", "cut": None},
    needs=(Need.PROBABILITIES, Need.ENDINGS),
    average="weighted",
    off_policy=True,
)
ORDINARY = replace(
    WEIGHTED, name="offpolicy-ordinary", summary="ordinary importance sampling", average="ordinary"
)
