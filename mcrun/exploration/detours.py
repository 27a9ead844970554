"""Exploring starts for a learner that can't be placed in a state: it walks there.

Single random actions never lead far from the greedy path, so a near, poor ending can hide a far,
good one. So some episodes begin with a walk, and then a random action. The walk goes on while an
action has lately led to a state where fewer walks have stopped. Nothing is learned from it.
"""

from typing import NamedTuple

import numpy as np

from mcrun.arrays import Ints
from mcrun.episodes.steps import GOES_ON, NONE
from mcrun.episodes.stopping import StopRule
from mcrun.exploration.epsilon import epsilon_greedy
from mcrun.exploration.way import Exploration, from_the_start
from mcrun.jit import inline
from mcrun.learning.agent import ANY_PAIR, Agent, Episode
from mcrun.worlds.states import Room
from mcrun.worlds.world import Handle

PERIOD = 4  # one episode in so many is a detour


class Walks(NamedTuple):
    """What earlier walks have shown."""

    stops: Ints  # for each state, how many walks have stopped there
    beyond: Ints  # for each pair, the stops of the states that it has lately led to
    endings: Ints  # for each pair, how much more often it ended a walk than not


def new_walks(room: Room, stop_rule: StopRule) -> Walks:
    return Walks(
        stops=np.zeros(room.states, np.int64),
        beyond=np.zeros(room.pairs, np.int64),
        endings=np.zeros(room.pairs, np.int64),
    )


@inline
def with_detours(world: Handle, agent: Agent, walks: Walks, episode: Episode) -> None:
    """Begins an episode at the start, and now and then walks on from there."""
    from_the_start(world, agent, walks, episode)
    counts = agent.counts
    is_due = counts.episodes % PERIOD == PERIOD - 1
    # Under a time limit a walk would shorten the returns after it. A bandit has nowhere to walk.
    if not is_due or counts.truncated or counts.steps <= counts.episodes:
        return

    stop_rule = agent.settings.stop_rule
    walked = 0
    while stop_rule.status_after(walked, episode.limit, episode.status) == GOES_ON:
        pair = _toward_fewer_stops(agent, walks, episode.state)
        if pair == NONE:
            walks.stops[episode.state] += 1
            break
        _walk(world, agent, walks, episode, pair)
        walked += 1
    counts.steps += walked
    episode.pair = ANY_PAIR


@inline
def _toward_fewer_stops(agent: Agent, walks: Walks, state: int) -> int:
    """Returns the pair that promises the fewest stops, or NONE if none beats staying here."""
    best = NONE
    fewest = walks.stops[state]
    for pair in agent.behavior.pairs_of(state):
        if agent.behavior.legal[pair] and walks.beyond[pair] < fewest:
            best = pair
            fewest = walks.beyond[pair]
    return best


@inline
def _walk(world: Handle, agent: Agent, walks: Walks, episode: Episode, pair: int) -> None:
    reward, next_state, episode.status = world.step(pair, episode.rng)
    episode.G += episode.discount * reward
    episode.discount *= agent.settings.gamma
    if episode.status == GOES_ON:
        walks.endings[pair] -= 1
        # One slip backward mustn't hide where the pair usually leads, so this rises only by 1.
        walks.beyond[pair] = min(walks.stops[next_state], walks.beyond[pair] + 1)
    else:  # that wastes the episode, so an action that mostly ends is tried ever more rarely
        walks.endings[pair] += 1
        if walks.endings[pair] > 0:
            walks.beyond[pair] = 2 * walks.stops[episode.state]
    episode.state = next_state


WAY = Exploration("detours", choose=epsilon_greedy, begin=with_detours, memory=new_walks)
