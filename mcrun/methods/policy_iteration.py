"""Section 5.3: Monte Carlo policy iteration. Evaluate a policy for a round, then improve it."""

from dataclasses import replace

from mcrun.methods.arguments import ActionValues, Episode, GreedyPolicy, Round
from mcrun.methods.method import Method, Need


def policy_iteration(
    episode: Episode,
    Q: ActionValues,
    policy: GreedyPolicy,
    round: Round,
    gamma: float,
    recency: float,
) -> None:
    if round.begins:
        # The book begins each round afresh. Otherwise round k comes to weigh k ** recency.
        Q.fade(((round.number - 1) / round.number) ** recency if recency else 0.0)
    G = 0.0
    for step in episode[::-1]:
        G = gamma * G + step.reward
        if step.counted:
            Q.add(step, G)
            if round.stalled and recency:  # not in the book: a loop would spoil the whole round
                policy.improve(step)
    if round.ends:
        policy.improve_everywhere()


BOOK = Method(
    "policy-iteration",
    "exploring starts, with the policy fixed through each round",
    policy_iteration,
    {"visit": "first", "initial_value": 0.0, "rounds": 20, "recency": 0.0},
    needs=(Need.CHOICE, Need.PLACING),
)
METHOD = replace(
    BOOK,
    parameters={**BOOK.parameters, "rounds": 5000, "recency": 5.0},
    variant=lambda keys: BOOK if keys.get("recency") == 0 else None,
)
