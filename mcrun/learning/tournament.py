"""The greedy policy of a log, whose states may have very many actions, such as items to recommend.

Searching them all after each update would take time in proportion to rows × actions. So each state
has a tournament: a node holds the best estimate below it, and how many actions share that.
"""

from typing import NamedTuple

import numpy as np

from mcrun.arrays import Record, Records
from mcrun.episodes.acting import Actor
from mcrun.jit import inline

NODE = np.dtype([("best", np.float64), ("ties", np.int64)])


@inline
class Tournament(NamedTuple):
    """A state with n actions has the nodes 1 to 2n - 1. Node k's children are 2k and 2k + 1."""

    actor: Actor  # the policy that it began with
    pairs: Records
    nodes: Records

    def probability_of(self, step: Record) -> float:
        """A log's actions have no order, so tied ones share it."""
        root = self.nodes[2 * self.actor.rows[step.row].first_pair + 1]
        if root.ties == 0:
            return float(self.actor.probability[step.pair])
        return float((root.best == self.pairs[step.pair].Q) / root.ties)

    def improve(self, step: Record) -> None:
        row = self.actor.rows[step.row]
        first, actions = row.first_pair, row.actions
        if self.nodes[2 * first + 1].ties == 0:
            for node in range(2 * actions - 1, 0, -1):
                _play_off(self, first, actions, node)
        node = actions + step.pair - first
        while node:
            _play_off(self, first, actions, node)
            node //= 2


@inline
def _play_off(tournament: Tournament, first: int, actions: int, number: int) -> None:
    nodes = tournament.nodes
    node = nodes[2 * first + number]
    if number >= actions:
        node.best, node.ties = tournament.pairs[first + number - actions].Q, 1
        return
    left, right = nodes[2 * (first + number)], nodes[2 * (first + number) + 1]
    node.best = max(left.best, right.best)
    node.ties = left.ties * (not left.best < node.best) + right.ties * (not right.best < node.best)
