"""The target of off-policy control: greedy, but for a little randomness that fades away.

Under a wholly greedy target, a loop of greedy actions is never corrected. Every episode leaves the
loop by an exploring action, which takes all weight from the steps before it.
"""

from typing import NamedTuple

from mcrun.arrays import Record, Records
from mcrun.episodes.steps import CUT, DISCOUNTED_AWAY
from mcrun.jit import inline

HIGHEST_EPSILON = 0.5
FORGETTING = 0.01  # of the running means, at each episode
REFRESH = 16  # episodes between two powers, each of which costs as much as an episode


@inline
class TargetPolicy(NamedTuple):
    estimates: Records
    softness: float  # how much of it is the behavior, and not the greedy policy

    def chance(self, step: Record) -> float:
        greedy: float = self.estimates[step.pair].chance
        return greedy + self.softness * float(step.probability - greedy)


@inline
def adapt(now: Record, length: int, after: int, sets_epsilon: bool) -> float:
    """Take note of an episode. Returns the softness of its target."""
    step = max(1 / now.episodes, FORGETTING)
    now.mean_length += step * (length - now.mean_length)
    now.unended_share += step * ((after in (CUT, DISCOUNTED_AWAY)) - now.unended_share)
    if now.episodes % REFRESH == 1:
        now.scarcity = (now.pairs_seen / now.episodes) ** (2 / 3)
        now.unended_share *= now.unended_share > 1e-12  # far smaller numbers are slow to multiply
    # The target explores while episodes are few for the pairs, and while they fail to end.
    target_epsilon = (now.scarcity + now.unended_share) / 2
    softness = min(target_epsilon / (now.epsilon or 1.0), 1.0)
    if sets_epsilon:  # half a random action more in each episode, so that the weights stay small
        now.epsilon = min(target_epsilon + 0.5 / now.mean_length, HIGHEST_EPSILON)
    return float(softness)
