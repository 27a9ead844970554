"""Section 5.4: epsilon-greedy. With probability epsilon, any action is taken.

As a function of `q` it would search all actions at every step. It asks the greedy policy instead,
which is several times quicker.
"""

import numpy as np

from mcrun.episodes.acting import policy_pair, random_pair
from mcrun.episodes.rng import random_bits, uniform
from mcrun.exploration.way import Exploration
from mcrun.jit import inline
from mcrun.learning.schedule import epsilon_in
from mcrun.learning.tables import Tables


@inline
def epsilon_greedy(tables: Tables, state: int) -> tuple[int, float]:
    """The pair, and its probability."""
    policy, epsilon, word = tables.behavior, epsilon_in(tables, state), random_bits(tables.rng)
    row = policy.rows[np.uint64(state)]
    if epsilon == 0 and row.only_pair >= 0:
        return row.only_pair, 1.0
    u = uniform(word)
    if u < epsilon:
        pair = random_pair(policy, state, u / epsilon)
    else:
        pair = policy_pair(policy, state, (u - epsilon) / (1 - epsilon))
    return pair, epsilon / row.choices + (1 - epsilon) * policy.probability[pair]


WAY = Exploration("epsilon", choose=epsilon_greedy)
