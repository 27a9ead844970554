"""Section 5.2: each episode begins with a random state and action, so every action gets a value."""

from mcrun.learning.weights import ONE
from mcrun.methods.arguments import Averages, Episode, Policy
from mcrun.methods.method import Method, Need


def exploring_starts(
    episode: Episode, V: Averages, Q: Averages, target: Policy, gamma: float
) -> None:
    G = 0.0
    for step in episode[::-1]:
        G = gamma * G + step.reward
        Q.add_weighted(step, G, ONE)
        # A random first action tells of its state only as far as the target would have taken it.
        V.add_weighted(step, G, ONE * target.probability_of(step) if step.opens else ONE)


METHOD = Method(
    "exploring-starts",
    "action values, by starting from every state and action",
    exploring_starts,
    {"visit": "first", "cut": None},
    needs=(Need.CHOICE, Need.PLACING),
    average="weighted",
    aliases=("es",),
)
