"""A prediction's learning curve, which grows by some checkpoints at a time."""

from collections.abc import Callable

import numpy as np

from mcrun.arrays import Floats
from mcrun.learning.predictor import Predictor
from mcrun.learning.snapshots import Snapshots

Figures = dict[str, Floats]  # each has a number for each of some checkpoints


class Curve:
    """Measures a predictor at its checkpoints, and keeps the figures.

    Args:
        measure: Gives the figures of a predictor's snapshots.
        with_Q: Whether those figures need the action values.
    """

    def __init__(self, measure: Callable[[Predictor, Snapshots], Figures], with_Q: bool) -> None:
        self.with_Q = with_Q
        self.length = 0  # the number of checkpoints so far
        self.last_episode = 0
        self._measure = measure
        self._figures: list[Figures] = []
        self._totals = [np.zeros((4, 1))]  # as `add` lists them. All are 0 before any episode

    def add(
        self, predictor: Predictor, played: int, steps: int, snapshots: Snapshots | None = None
    ) -> None:
        """Adds a checkpoint for each snapshot, or else one for the predictor as it is now.

        The run has come to so many episodes and steps. The predictor's own counts may be lower,
        since it doesn't see the episodes that are dropped.
        """
        snapshots = snapshots or predictor.snapshot(self.with_Q)
        played_at = snapshots.episodes + (played - predictor.episodes)
        steps_at = snapshots.steps + (steps - predictor.decisions)
        totals = played_at, steps_at, snapshots.episodes, snapshots.return_sum
        self._totals.append(np.array(totals))
        self._figures.append(self._measure(predictor, snapshots))
        self.length += len(played_at)
        self.last_episode = int(played_at[-1])

    def columns(self) -> Figures:
        """Returns the figures of all the checkpoints. There must be at least one."""
        totals = np.concatenate(self._totals, axis=1)
        played, steps, kept, returns = totals[:, 1:] - totals[:, :-1]  # since the one before
        columns = {
            "episode": totals[0, 1:],
            "mean_return": returns / np.where(kept, kept, np.nan),
            "mean_length": steps / played,
        }
        first, *later = self._figures
        if not later:
            return columns | first
        for name in first:
            columns[name] = np.concatenate([figures[name] for figures in self._figures])
        return columns

    def latest(self) -> dict[str, float]:
        """Returns what was measured at the latest checkpoint."""
        return {name: float(figures[-1]) for name, figures in self._figures[-1].items()}
