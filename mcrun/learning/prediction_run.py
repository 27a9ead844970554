"""One seed of prediction: blocks of episodes are learned apart, then merged in order.

Any thread may learn a block, so the tables are the same for any number of threads. A rule that
can't be merged gets the same blocks, one after another.
"""

import itertools
import math
from bisect import bisect_right
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import NamedTuple

from mcrun.episodes.steps import Episodes
from mcrun.learning.predictor import Predictor
from mcrun.parallel.pool import on_threads
from mcrun.progress import Progress
from mcrun.worlds.states import TableFull

SMALL_BLOCKS = 6  # the first blocks, which grow


class LearnedBlock(NamedTuple):
    """What a block has taught, with its numbers of episodes, cut episodes and steps."""

    learned: Predictor
    played: int
    cut: int
    steps: int


class Totals(NamedTuple):
    """What a run has come to by some checkpoint."""

    played: int  # episodes
    steps: int
    learned: int  # the episodes that weren't dropped
    returns: float  # the sum over those


class PredictionRun:
    """Feeds a predictor its blocks, and takes a row of the curve at each checkpoint.

    Args:
        play: Gives a block by its number, with at most so many episodes.
        cut: What the key `cut` says.
        inspect: May refuse some episodes.
        measure: Gives the figures of a checkpoint.
    """

    def __init__(
        self,
        learned: Predictor,
        play: Callable[[int, int], Episodes],
        checkpoints: list[int],
        cut: str | None,
        inspect: Callable[[Episodes], None],
        measure: Callable[[Predictor], dict[str, float]],
    ) -> None:
        self.learned = learned
        self.play = play
        self.checkpoints = checkpoints
        self._cut_rule = cut
        self._inspect = inspect
        self._measure = measure
        self.played = self.cut = self.steps = 0
        self._planned = checkpoints
        # It is asked at the last checkpoint for the time being, and says how far to go on.
        self.go_on: Callable[[], int | None] = lambda: None
        self.curve: list[dict[str, float]] = []
        self._at_checkpoint = Totals(played=0, steps=0, learned=0, returns=0.0)

    def end_at(self, until: int) -> None:
        """Ends the run after so many episodes, unless `go_on` then asks for more."""
        until = min(until, self._planned[-1])
        later = [point for point in self._planned if self.played < point < until]
        self.checkpoints = [*self.checkpoints[: len(self.curve)], *later, until]

    def _block(self, number: int) -> Episodes:
        episodes = self.play(number, self._planned[-1] - self.played)
        return episodes.part(0, self.checkpoints[-1] - self.played)

    def finish(self, progress: Progress, jobs: int | None) -> None:
        """Learns to the end. `jobs` is None where blocks can be played only in order."""
        threads = jobs if jobs and self.learned.merges else 1
        with closing(self._learned_ahead(progress, threads)) as ahead, suppress(TableFull):
            for number, block in enumerate(ahead):
                if not self.learned.merges:
                    self._learn_in_order(number, progress)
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
        if self.played > (self.curve[-1]["episode"] if self.curve else 0):  # after a stop
            self._mark(self.learned, self.played, self.steps)

    def _count(self, block: LearnedBlock, progress: Progress) -> None:
        self.played += block.played
        self.cut += block.cut
        self.steps += block.steps
        progress.advance(block.played)
        if block.played and self._until_checkpoint() == 0:
            self._mark(self.learned, self.played, self.steps)

    def _until_checkpoint(self) -> int:
        return self.checkpoints[len(self.curve)] - self.played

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

    def _learn_in_order(self, number: int, progress: Progress) -> None:
        episodes = self._block(number)
        first = self.played
        self._inspect(episodes)
        while (taken := self.played - first) < episodes.count:
            part = episodes.part(taken, taken + self._until_checkpoint())
            block = self._learn(self.learned, part)
            self._count(block, progress)
            if block.played < part.count:  # it was broken off
                return

    def _learn_in_turn(self, number: int, into: Callable[[], Predictor]) -> LearnedBlock:
        """Learns a block. The curve gets copies of the tables, so that it changes no rounding."""
        episodes = self._block(number)
        self._inspect(episodes)
        inside = self.checkpoints[
            len(self.curve) : bisect_right(self.checkpoints, self.played + episodes.count - 1)
        ]
        if inside:
            so_far = self.learned.for_curve()
            steps = self.steps
            for earlier, checkpoint in itertools.pairwise([self.played, *inside]):
                part = episodes.part(earlier - self.played, checkpoint - self.played)
                steps += self._learn(so_far, part).steps
                self._mark(so_far, checkpoint, steps)
            del so_far
        return self._learn(into(), episodes)

    def _learn(self, predictor: Predictor, episodes: Episodes) -> LearnedBlock:
        kept = episodes.without_cut() if self._cut_rule == "drop" else episodes
        played_before = predictor.episodes
        steps_before = predictor.decisions
        predictor.learn(kept)
        played = predictor.episodes - played_before + episodes.count - kept.count
        steps = predictor.decisions - steps_before + len(episodes.steps) - len(kept.steps)
        return LearnedBlock(predictor, played, episodes.cut, steps)

    def _mark(self, learned: Predictor, played: int, steps: int) -> None:
        """Adds a row to the curve, after so many episodes and steps."""
        before = self._at_checkpoint
        now = Totals(played, steps, learned.episodes, learned.return_sum)
        self._at_checkpoint = now
        count = now.learned - before.learned
        row = {
            "episode": played,
            "mean_return": (now.returns - before.returns) / count if count else math.nan,
            "mean_length": (now.steps - before.steps) / (now.played - before.played),
        }
        self.curve.append(row | self._measure(learned))
