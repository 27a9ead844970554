"""Section 5.3: Monte Carlo policy iteration. Evaluate a policy for a round, then improve it."""

from mcrun.methods.arguments import ActionValues, Episode, GreedyPolicy, Round
from mcrun.methods.method import Method, Need


def policy_iteration(
    episode: Episode, Q: ActionValues, policy: GreedyPolicy, round: Round, gamma: float
) -> None:
    if round.begins:
        Q.forget()
    G = 0.0
    for step in episode[::-1]:
        G = gamma * G + step.reward
        if step.counted:
            Q.add(step, G)
    if round.ends:
        policy.improve_everywhere()


METHOD = Method(
    "policy-iteration",
    "exploring starts, with the policy fixed through each round",
    policy_iteration,
    {"visit": "first", "initial_value": 0.0, "rounds": 20},
    needs=(Need.CHOICE, Need.PLACING),
)
