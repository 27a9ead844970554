"""Section 5.3: Monte Carlo policy iteration. Evaluate a policy for a round, then improve it."""

from dataclasses import replace

from mcrun.methods.arguments import Averages, Episode, GreedyPolicy, Round
from mcrun.methods.method import Method, Need


def policy_iteration(
    episode: Episode, Q: Averages, policy: GreedyPolicy, round: Round, gamma: float
) -> None:
    if round.begins:
        Q.fade(0.0)
    G = 0.0
    for step in episode[::-1]:
        G = gamma * G + step.reward
        Q.add(step, G)
    if round.ends:
        policy.improve_everywhere()


def with_memory(
    episode: Episode, Q: Averages, policy: GreedyPolicy, round: Round, gamma: float, recency: float
) -> None:
    """Round k comes to weigh k ** recency, so rounds can be short."""
    if round.begins:
        Q.fade(((round.number - 1) / round.number) ** recency)
    G = 0.0
    for step in episode[::-1]:
        G = gamma * G + step.reward
        Q.add(step, G)
        if round.stalled and step.counted:  # a loop would spoil the whole round
            policy.improve(step)
    if round.ends:
        policy.improve_everywhere()


BOOK = Method(
    "policy-iteration",
    "exploring starts, with the policy fixed through each round",
    policy_iteration,
    {"visit": "first", "initial_value": 0.0, "rounds": 20, "recency": 0.0},
    needs=(Need.CHOICE, Need.PLACING),
    explore="starts",
)
METHOD = replace(
    BOOK,
    rule=with_memory,
    parameters={**BOOK.parameters, "rounds": 5000, "recency": "auto"},
    highest_recency=5.0,
    departure="a round remembers the earlier ones",
    variant=lambda keys: BOOK if keys.get("recency") == 0 else None,
)
