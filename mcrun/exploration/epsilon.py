"""Section 5.4: epsilon-greedy. With probability epsilon, any action is taken.

As a function of `q` it would search all actions at every step. It asks the greedy policy instead,
which is several times quicker.
"""

from typing import Any

import numpy as np

from mcrun.episodes.rng import random_number
from mcrun.exploration.way import Exploration
from mcrun.jit import inline
from mcrun.learning.agent import Agent, Episode, epsilon_in


@inline
def epsilon_greedy(agent: Agent, memory: Any, episode: Episode) -> tuple[int, float]:
    """Returns the pair to take, and its probability."""
    policy = agent.behavior
    state = episode.state
    row = policy.rows[np.uint64(state)]
    if agent.schedules.epsilon.value == 0 and row.only_pair >= 0:
        random_number(episode.rng)  # each choice moves the stream on, but this one needs no number
        return row.only_pair, 1.0

    epsilon = epsilon_in(agent, state)
    u = random_number(episode.rng)
    # One number decides both whether to explore and, stretched out again, which action to take.
    if u < epsilon:
        pair = policy.draw_any(state, u / epsilon)
    else:
        pair = policy.draw(state, (u - epsilon) / (1 - epsilon))
    return pair, epsilon / row.legal_actions + (1 - epsilon) * policy.probability[pair]


WAY = Exploration("epsilon", choose=epsilon_greedy)
