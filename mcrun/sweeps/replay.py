"""Whether stored seeds are still true. No list of files can tell that of a user's own code.

So the start of a stored seed is played again, and must give the stored curve.
"""

import numpy as np
import polars as pl

from mcrun.progress import Progress

FEWEST_EPISODES = 1000
SHARE = 0.05  # of a run's episodes
FIGURES = ("mean_return", "start_value")


def replay_length(episodes: int, checkpoints: list[int]) -> int:
    wanted = min(max(FEWEST_EPISODES, SHARE * episodes), episodes)
    return next(point for point in checkpoints if point >= wanted)


class StopsAfter(Progress):
    def __init__(self, episodes: int, progress: Progress) -> None:
        super().__init__(progress.stop.part())
        self.episodes = episodes

    def advance(self, amount: int) -> None:
        super().advance(amount)
        if self.done >= self.episodes:
            self.stop.request()


def curves_agree(stored: pl.DataFrame, replayed: pl.DataFrame) -> bool:
    """At the checkpoints that both have. A run's last point is summed in another order."""
    both = replayed.join(stored, ["seed", "episode"], suffix=" stored")
    return both.height > 0 and all(
        np.allclose(both[name], both[f"{name} stored"], rtol=1e-9, atol=1e-300, equal_nan=True)
        for name in FIGURES
    )
