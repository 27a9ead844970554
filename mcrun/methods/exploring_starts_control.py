"""Section 5.3: Monte Carlo ES. An episode begins with a random state and action, then is greedy."""

from mcrun.methods.arguments import Averages, Episode, GreedyPolicy
from mcrun.methods.method import Method, Need


def monte_carlo_control(episode: Episode, Q: Averages, policy: GreedyPolicy, gamma: float) -> None:
    G = 0.0
    for step in episode[::-1]:
        G = gamma * G + step.reward
        if step.counted:
            Q.add(step, G)
            policy.improve(step)


METHOD = Method(
    "exploring-starts",
    "a random state and action first, then greedy",
    monte_carlo_control,
    {"visit": "first", "recency": "auto", "step_size": None, "initial_value": 0.0},
    needs=(Need.CHOICE, Need.PLACING),
    explore="starts",
    aliases=("es",),
)
