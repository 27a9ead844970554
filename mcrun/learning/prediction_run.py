"""One seed of prediction: blocks of episodes are learned apart, then merged in order.

Any thread may learn a block, so the tables are the same for any number of threads. A rule that
can't be merged gets the same blocks, one after another.
"""

import itertools
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Floats
from mcrun.episodes.steps import Episodes
from mcrun.learning.predictor import Predictor
from mcrun.learning.snapshots import Snapshots
from mcrun.parallel.pool import on_threads
from mcrun.progress import Progress
from mcrun.worlds.states import TableFull

SMALL_BLOCKS = 6  # the first blocks, which grow
FEW_STEPS = 10_000  # learning fewer takes less time than the Python around it

Figures = dict[str, Floats]  # each has a number for each of some checkpoints


class LearnedBlock(NamedTuple):
    """What a block has taught, with its numbers of episodes, cut episodes and steps."""

    learned: Predictor
    played: int
    cut: int
    steps: int
    snapshots: Snapshots | None  # that were taken on the way


class PredictionRun:
    """Feeds a predictor its blocks, and measures it at each checkpoint.

    Args:
        play: Gives a block by its number, with at most so many episodes.
        cut: What the key `cut` says.
        inspect: May refuse some episodes.
        measure: Gives the figures of a predictor's snapshots.
        with_Q: Whether those figures need the action values.
    """

    def __init__(
        self,
        learned: Predictor,
        play: Callable[[int, int], Episodes],
        checkpoints: list[int],
        cut: str | None,
        inspect: Callable[[Episodes], None],
        measure: Callable[[Predictor, Snapshots], Figures],
        with_Q: bool,
    ) -> None:
        self.learned = learned
        self.play = play
        self.checkpoints = checkpoints
        self._cut_rule = cut
        self._inspect = inspect
        self._measure = measure
        self._with_Q = with_Q
        self.played = self.cut = self.steps = 0
        self._planned = checkpoints
        # It is asked at the last checkpoint for the time being, and says how far to go on.
        self.go_on: Callable[[], int | None] = lambda: None
        self._numbers = itertools.count()  # of the blocks that are learned in order
        self._marked = 0  # how many checkpoints have been measured
        # Each column has a checkpoint's episodes and steps, the episodes that weren't dropped, and
        # the sum of their returns. The first column is for the beginning.
        self._totals: list[Floats] = [np.zeros((4, 1))]
        self._figures: list[Figures] = []

    def end_at(self, until: int) -> None:
        """Ends the run after so many episodes, unless `go_on` then asks for more."""
        until = min(until, self._planned[-1])
        later = [point for point in self._planned if self.played < point < until]
        self.checkpoints = [*self.checkpoints[: self._marked], *later, until]

    def _block(self, number: int, played: int) -> Episodes:
        """Returns as much of a block as is wanted after so many episodes."""
        episodes = self.play(number, self._planned[-1] - played)
        return episodes.part(0, self.checkpoints[-1] - played)

    def finish(self, progress: Progress, jobs: int | None) -> None:
        """Learns to the end. `jobs` is None where blocks can be played only in order."""
        threads = jobs if jobs and self.learned.merges else 1
        with closing(self._learned_ahead(progress, threads)) as ahead, suppress(TableFull):
            for number, block in enumerate(ahead):
                if not self.learned.merges:
                    self._learn_in_order(progress, may_join=jobs is not None)
                elif jobs is None:
                    self._count(self._learn_in_turn(number, lambda: self.learned), progress)
                else:
                    if block is None or block.played > self._until_checkpoint():
                        block = self._learn_in_turn(number, self.learned.blank)
                    self.learned.merge(block.learned)
                    self._count(block, progress)
                    del block  # on a large model, each set of tables counts
                if progress.stop.requested:
                    break
                if self.played == self.checkpoints[-1]:
                    if self.played == self._planned[-1] or not (until := self.go_on()):
                        break
                    self.end_at(until)
        if self.played > self._totals[-1][0, -1]:  # after a stop
            self._mark(self.learned, self.played, self.steps)

    def curve(self) -> Figures:
        """Returns the figures of all the checkpoints so far."""
        totals = np.concatenate(self._totals, axis=1)
        played, steps, learned, returns = totals[:, 1:] - totals[:, :-1]
        curve = {
            "episode": totals[0, 1:],
            "mean_return": returns / np.where(learned, learned, np.nan),
            "mean_length": steps / played,
        }
        first, *later = self._figures
        if not later:
            return curve | first
        return curve | {
            name: np.concatenate([own[name] for own in self._figures]) for name in first
        }

    def latest(self) -> dict[str, float]:
        """Returns what was measured at the latest checkpoint."""
        return {name: float(figures[-1]) for name, figures in self._figures[-1].items()}

    def _count(self, block: LearnedBlock, progress: Progress) -> None:
        self.played += block.played
        self.cut += block.cut
        self.steps += block.steps
        progress.advance(block.played)
        is_unmarked = self._marked < bisect_right(self.checkpoints, self.played)
        if is_unmarked:
            self._mark(self.learned, self.played, self.steps)

    def _until_checkpoint(self) -> int:
        return self.checkpoints[self._marked] - self.played

    def _learned_ahead(
        self, progress: Progress, jobs: int
    ) -> Generator[LearnedBlock | None, None, None]:
        """Yields blocks from other threads, or None for one that must be learned in its turn."""

        def learn(number: int) -> LearnedBlock | None:
            episodes = self.play(number, self._planned[-1])
            if episodes.cut and not self._cut_rule:  # an error, if that episode is wanted
                return None
            return self._learn(self.learned.blank(), episodes)

        # A block with a checkpoint inside would be played twice, so wait until those are rare.
        number = size = 0
        while jobs == 1 or number < SMALL_BLOCKS or self._until_checkpoint() < 3 * size:
            before = self.played
            yield None
            number += 1
            size = self.played - before
        yield from on_threads(learn, itertools.count(number), jobs, progress.stop)

    def _learn_in_order(self, progress: Progress, may_join: bool) -> None:
        """Learns the next block. Small ones are joined, since each has its cost in Python."""
        episodes = self._block(next(self._numbers), self.played)
        while may_join and len(episodes.steps) < FEW_STEPS:
            played = self.played + episodes.count
            if played == self.checkpoints[-1]:
                break
            earlier = episodes.copy()  # the next block may be played into the same memory
            episodes = earlier.followed_by(self._block(next(self._numbers), played))
        self._inspect(episodes)
        for part in self._learn_and_mark(self.learned, episodes):
            self._count(part, progress)

    def _learn_in_turn(self, number: int, into: Callable[[], Predictor]) -> LearnedBlock:
        """Learns a block. The curve gets copies of the tables, so that it changes no rounding."""
        episodes = self._block(number, self.played)
        self._inspect(episodes)
        if inside := self._checkpoints_up_to(self.played + episodes.count - 1):
            measured = episodes.part(0, inside[-1] - self.played)
            list(self._learn_and_mark(self.learned.for_curve(), measured))
        return self._learn(into(), episodes)

    def _checkpoints_up_to(self, played: int) -> list[int]:
        """Returns those that haven't been marked yet."""
        return self.checkpoints[self._marked : bisect_right(self.checkpoints, played)]

    def _learn_and_mark(self, predictor: Predictor, episodes: Episodes) -> Iterator[LearnedBlock]:
        """Learns the run's next episodes a part at a time, and marks the checkpoints among them."""
        first = played = self.played
        steps = self.steps
        end = first + episodes.count
        at_once = max(predictor.most_snapshots(), 1)
        if self._cut_rule == "drop" and episodes.cut:  # a predictor can't count those
            at_once = 1
        while played < end:
            due = self._checkpoints_up_to(end)[:at_once]
            part = episodes.part(played - first, (due[-1] if due else end) - first)
            after = [checkpoint - played for checkpoint in due]
            block = self._learn(predictor, part, after)
            played += block.played
            steps += block.steps
            if block.snapshots or played in due:
                self._mark(predictor, played, steps, block.snapshots)
            yield block
            if block.played < part.count:  # it was broken off
                return

    def _learn(
        self, predictor: Predictor, episodes: Episodes, after: Sequence[int] = ()
    ) -> LearnedBlock:
        """Learns some episodes. If there are several checkpoints `after` some, it has snapshots."""
        kept = episodes.without_cut() if self._cut_rule == "drop" else episodes
        played_before = predictor.episodes
        steps_before = predictor.decisions
        snapshots = None
        if len(after) > 1:
            snapshots = predictor.learn_with_snapshots(kept, after, self._with_Q)
        else:
            predictor.learn(kept)
        played = predictor.episodes - played_before + episodes.count - kept.count
        steps = predictor.decisions - steps_before + len(episodes.steps) - len(kept.steps)
        return LearnedBlock(predictor, played, episodes.cut, steps, snapshots)

    def _mark(
        self, predictor: Predictor, played: int, steps: int, snapshots: Snapshots | None = None
    ) -> None:
        """Measures a predictor's snapshots, or else its tables as they are.

        The run has now come to so many episodes and steps, which the predictor may count otherwise.
        """
        snapshots = snapshots or predictor.snapshot(self._with_Q)
        episodes_at = snapshots.episodes + (played - predictor.episodes)
        steps_at = snapshots.steps + (steps - predictor.decisions)
        self._totals.append(
            np.array([episodes_at, steps_at, snapshots.episodes, snapshots.return_sum])
        )
        self._marked += len(episodes_at)
        self._figures.append(self._measure(predictor, snapshots))
