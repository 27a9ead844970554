"""Section 5.3: exploring starts. An episode begins with a random state and action."""

from typing import Any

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
    episode.pair = ANY_PAIR if pair == NONE else pair


WAY = Exploration("starts", choose=epsilon_greedy, begin=anywhere, places=True)
