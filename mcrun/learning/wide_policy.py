"""The greedy policy of a log with many actions, such as items to recommend.

Searching them all after each update would take time in proportion to rows × actions. So each state
has a tournament: a node holds the best estimate below it, and how many actions share that.
"""

from typing import NamedTuple

import numpy as np

from mcrun.arrays import Record, Records
from mcrun.jit import inline
from mcrun.learning.action_values import Agent
from mcrun.mdp.space import Space

WIDE = 32  # actions
NODE = np.dtype([("best", np.float64), ("ties", np.int64)])


def tournaments(space: Space, from_log: bool) -> Records:
    """Empty where a search is quicker, or where the policy also has to act."""
    wanted = from_log and np.diff(space.first_pair).max() > WIDE
    return np.zeros(2 * (space.pairs + 1) * wanted, NODE)


@inline
class WidePolicy(NamedTuple):
    """A state with n actions has the nodes 1 to 2n - 1. Node k's children are 2k and 2k + 1."""

    agent: Agent

    def chance(self, step: Record) -> float:
        agent = self.agent
        root = agent.tournaments[2 * agent.greedy.first_pair[step.state] + 1]
        if root.ties == 0:  # the state still has the policy that it began with
            return float(agent.greedy.probability[step.pair])
        return float((root.best == agent.estimates[step.pair].Q) / root.ties)

    def improve(self, step: Record) -> None:
        agent = self.agent
        first = agent.greedy.first_pair[step.state]
        actions = agent.greedy.first_pair[step.state + 1] - first
        if agent.tournaments[2 * first + 1].ties == 0:
            for node in range(2 * actions - 1, 0, -1):
                _play_off(agent, first, actions, node)
        node = actions + step.pair - first
        while node:
            _play_off(agent, first, actions, node)
            node //= 2


@inline
def _play_off(agent: Agent, first: int, actions: int, number: int) -> None:
    nodes = agent.tournaments
    node = nodes[2 * first + number]
    if number >= actions:
        node.best, node.ties = agent.estimates[first + number - actions].Q, 1
        return
    left, right = nodes[2 * (first + number)], nodes[2 * (first + number) + 1]
    node.best = max(left.best, right.best)
    node.ties = left.ties * (not left.best < node.best) + right.ties * (not right.best < node.best)
