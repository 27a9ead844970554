"""Section 5.3: exploring starts. An episode begins with a random state and action."""

from typing import Any

import numpy as np

from mcrun.episodes.steps import NONE
from mcrun.exploration.epsilon import epsilon_greedy
from mcrun.exploration.way import Exploration
from mcrun.jit import inline
from mcrun.learning.agent import ANY_PAIR, Agent, Episode
from mcrun.worlds.world import Handle


@inline
def anywhere(world: Handle, agent: Agent, memory: Any, episode: Episode) -> None:
    """Begins an episode in a random state. A model draws the first action too."""
    episode.state, pair, episode.status = world.reset_anywhere(episode.rng)
    if pair == NONE:
        episode.pair = ANY_PAIR
    else:
        episode.pair = pair
        episode.probability = 1 / agent.behavior.rows[np.uint64(episode.state)].legal_actions


WAY = Exploration("starts", choose=epsilon_greedy, begin=anywhere, places=True)
