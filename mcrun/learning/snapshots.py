"""A *snapshot* is a copy of a predictor's tables at a checkpoint.

In a short run, coming back to Python at each checkpoint would take longer than the learning. So a
kernel takes several snapshots as it goes, and they are then measured together.
"""

from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Records
from mcrun.jit import inline
from mcrun.learning.action_values import PairRecord
from mcrun.learning.agent import Agent
from mcrun.learning.averages import Average

MOST_BYTES = 1_000_000  # of the snapshots that wait to be measured


class Snapshots(NamedTuple):
    """Each array has a row for each snapshot. From `averages` on, a row is a copy of a table.

    Only an `OrderedPredictor` has the last three tables, which are those of its `Agent`. A list of
    `tables` has them in this order.
    """

    episodes: Ints  # each snapshot is taken once the predictor has learned from so many
    steps: Ints
    return_sum: Floats
    averages: Records
    pairs: Records = np.zeros((0, 0), PairRecord.layout)
    by_state: Floats = np.zeros((0, 0, 0))  # [snapshot, table, state]
    by_pair: Floats = np.zeros((0, 0, 0, 0))  # [snapshot, table, state, action]

    @classmethod
    def of(cls, episodes: int, steps: int, return_sum: float, tables: list[Any]) -> "Snapshots":
        """Returns one snapshot that is only a view of the tables, and holds until they change."""
        counts = np.array([episodes]), np.array([steps]), np.array([return_sum])
        return cls(*counts, *(table[np.newaxis] for table in tables))

    @classmethod
    def blank(cls, episodes: list[int], tables: list[Any]) -> "Snapshots":
        """Returns room for a snapshot of the tables after each of these numbers of episodes."""
        rows = len(episodes)
        copies = [np.zeros((rows, *table.shape), table.dtype) for table in tables]
        return cls(np.array(episodes, np.int64), np.zeros(rows, np.int64), np.zeros(rows), *copies)

    def up_to(self, episodes: int) -> "Snapshots | None":
        """Returns those that have been taken once so many episodes are learned, if any."""
        if self.episodes[-1] <= episodes:
            return self
        taken = np.count_nonzero(self.episodes <= episodes)
        arrays: list[Any] = [array[:taken] for array in self]
        return Snapshots(*arrays) if taken else None


NO_SNAPSHOTS = Snapshots.blank([], [Average.array(0)])


@inline
def first_untaken(snapshots: Snapshots, agent: Agent) -> int:
    """Returns the row of the next snapshot, which is past the last one if all have been taken."""
    row = 0
    while row < len(snapshots.episodes) and snapshots.episodes[row] <= agent.counts.episodes:
        row += 1
    return row


@inline
def take_if_due(snapshots: Snapshots, row: int, agent: Agent) -> int:
    """Takes the snapshot of this row, if its episode has just ended. Returns the next row."""
    if row == len(snapshots.episodes) or snapshots.episodes[row] != agent.counts.episodes:
        return row
    snapshots.steps[row] = agent.counts.steps
    snapshots.return_sum[row] = agent.counts.return_sum
    _copy(agent.averages.values, snapshots.averages[row])
    _copy(agent.estimates.pairs, snapshots.pairs[row])
    _copy(agent.arrays.by_state, snapshots.by_state[row])
    _copy(agent.arrays.by_pair, snapshots.by_pair[row])
    return row + 1


@inline
def _copy(table: Any, copy: Any) -> None:
    for place in np.ndindex(table.shape):
        copy[place] = table[place]
