"""Section 5.9: per-decision importance sampling. A reward takes only the ratios before it.

P is the return with each reward so weighted: P = rho (R + gamma P).
"""

from mcrun.learning.weights import ONE
from mcrun.methods.arguments import Averages, Episode, Policy
from mcrun.methods.method import Method, Need


def per_decision(episode: Episode, V: Averages, Q: Averages, target: Policy, gamma: float) -> None:
    P = 0.0
    D = ONE  # the weight of Section 5.8, which only measures the effective sample size
    for step in episode[::-1]:
        P, D = step.reward + gamma * P, D.discounted(gamma)
        Q.add_product(step, P, D)
        rho = target.probability_of(step) / step.probability
        P, D = rho * P, D * rho
        V.add_product(step, P, D)


METHOD = Method(
    "offpolicy-per-decision",
    "a reward takes earlier ratios only",
    per_decision,
    {"behavior": "uniform", "visit": "first", "cut": None},
    needs=(Need.PROBABILITIES,),
    average="ordinary",
    off_policy=True,
)
