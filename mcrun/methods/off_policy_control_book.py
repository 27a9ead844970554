"""Section 5.7, as the book has it: an exploring behavior acts, and the greedy policy is learned.

W is the product of the ratios greedy / behavior over the steps after the one that is updated.
"""

from dataclasses import replace

from mcrun.learning.weights import ONE
from mcrun.methods.arguments import Averages, Episode, GreedyPolicy
from mcrun.methods.method import Method, Need


def weighted(episode: Episode, Q: Averages, policy: GreedyPolicy, gamma: float) -> None:
    G, W = 0.0, ONE
    for step in episode[::-1]:
        G = gamma * G + step.reward
        if step.counted:
            Q.add_weighted(step, G, W)
            policy.improve(step)
        greedy = policy.probability_of(step)
        if greedy == 0:
            break  # the earlier steps would have no weight
        W = W * (greedy / step.probability)


def ordinary(episode: Episode, Q: Averages, policy: GreedyPolicy, gamma: float) -> None:
    G, W = 0.0, ONE
    for step in episode[::-1]:
        G = gamma * G + step.reward
        if step.counted:
            Q.add(step, W.times(G))
            policy.improve(step)
        W = W * (policy.probability_of(step) / step.probability)


WEIGHTED = Method(
    "offpolicy-weighted",
    "weighted importance sampling",
    weighted,
    {"behavior": None, "explore": None, "epsilon": 0.3, "visit": "every", "recency": 0.0}
    | {"step_size": None, "initial_value": None},
    needs=(Need.PROBABILITIES, Need.ENDINGS),
    average="weighted",
    off_policy=True,
)
ORDINARY = replace(
    WEIGHTED,
    name="offpolicy-ordinary",
    summary="ordinary importance sampling",
    rule=ordinary,
    average="ordinary",
)
