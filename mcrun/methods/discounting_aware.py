"""Section 5.8: the discount is a chance of stopping, and the ratios after the stop don't apply.

Equations 5.9 and 5.10 add up the rewards to each possible stop, and weight each such sum by its
chance times its ratios. D is the total of those weights, and G the weighted mean of the sums.
"""

from dataclasses import replace

from mcrun.learning.weights import ONE
from mcrun.methods.arguments import Averages, Episode, Policy
from mcrun.methods.method import Method, Need


def discounting_aware(
    episode: Episode, V: Averages, Q: Averages, target: Policy, gamma: float
) -> None:
    G, D = 0.0, ONE
    for step in episode[::-1]:
        G = step.reward + D.share_going_on(gamma) * G
        D = D.discounted(gamma)
        Q.add_weighted(step, G, D)
        D = D * (target.probability_of(step) / step.probability)
        V.add_weighted(step, G, D)


WEIGHTED = Method(
    "offpolicy-discounting-weighted",
    "discounting-aware, weighted",
    discounting_aware,
    {"behavior": "uniform", "visit": "first", "cut": None},
    needs=(Need.PROBABILITIES,),
    average="weighted",
    off_policy=True,
)
ORDINARY = replace(
    WEIGHTED,
    name="offpolicy-discounting-ordinary",
    summary="discounting-aware, ordinary",
    average="ordinary",
)
