"""The target of off-policy control: greedy, but for a little randomness that fades away.

Under a wholly greedy target, a loop of greedy actions is never corrected. Every episode leaves the
loop by an exploring action, which takes all weight from the steps before it.
"""

from mcrun.arrays import Record
from mcrun.jit import inline
from mcrun.learning.schedule import AUTOMATIC, HIGHEST_EPSILON

FORGETTING = 0.01  # of the mean length, at each episode
REFRESH = 16  # episodes between two powers, each of which costs as much as an episode


@inline
def softness(now: Record) -> float:
    """How much of this episode's target is the behavior, and not the greedy policy."""
    n = now.episodes + 1
    now.mean_length += max(1 / n, FORGETTING) * (now.length - now.mean_length)
    if n % REFRESH == 1 or not now.target_epsilon:
        # The target explores while the episodes are few for the pairs.
        now.target_epsilon = (now.pairs_seen / n) ** (2 / 3) / 2
    share = min(now.target_epsilon / (now.epsilon or 1.0), 1.0)
    if now.epsilon_decay == AUTOMATIC:
        # Half a random action more in each episode, so that the weights stay small.
        now.epsilon = min(now.target_epsilon + 0.5 / now.mean_length, HIGHEST_EPSILON)
    return float(share)
