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

from mcrun.episodes.found import Full
from mcrun.episodes.steps import Episodes, PlayBlock
from mcrun.learning.predictor import Predictor
from mcrun.parallel.pool import on_threads
from mcrun.progress import Progress

SMALL_BLOCKS = 6  # the first blocks, which grow


class LearnedBlock(NamedTuple):
    learned: Predictor
    played: int
    cut: int
    steps: int


class PredictionRun:
    def __init__(
        self,
        learned: Predictor,
        play: PlayBlock,
        checkpoints: list[int],
        cut: str | None,
        inspect: Callable[[Episodes], None],
        measure: Callable[[Predictor], dict[str, float]],
    ) -> None:
        """`inspect` may refuse episodes, and `measure` gives the figures of a checkpoint."""
        self.learned, self.play, self.checkpoints = learned, play, checkpoints
        self._cut_rule, self._inspect, self._measure = cut, inspect, measure
        self.played = self.cut = self.steps = 0
        self._planned = checkpoints
        # At the last checkpoint: how far to go on, if at all.
        self.go_on: Callable[[], int | None] = lambda: None
        self.curve: list[dict[str, float]] = []
        self._at_checkpoint = 0, 0.0  # the episodes learned, and the sum of their returns

    def end_at(self, until: int) -> None:
        """For now. The rest of the block in which that lies is left out."""
        until = min(until, self._planned[-1])
        later = [point for point in self._planned if self.played < point < until]
        self.checkpoints = [*self.checkpoints[: len(self.curve)], *later, until]

    def _block(self, number: int) -> Episodes:
        episodes = self.play(number, self._planned[-1] - self.played)
        return episodes.part(0, self.checkpoints[-1] - self.played)

    def finish(self, progress: Progress, jobs: int | None) -> None:
        """`jobs` is None where blocks come only in order. No tables are merged then."""
        threads = jobs if jobs and self.learned.merges else 1
        with closing(self._learned_ahead(progress, threads)) as ahead, suppress(Full):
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
            self._mark(self.learned, self.played)

    def _count(self, block: LearnedBlock, progress: Progress) -> None:
        self.played += block.played
        self.cut += block.cut
        self.steps += block.steps
        progress.advance(block.played)
        if block.played and self._until_checkpoint() == 0:
            self._mark(self.learned, self.played)

    def _until_checkpoint(self) -> int:
        return self.checkpoints[len(self.curve)] - self.played

    def _learned_ahead(
        self, progress: Progress, jobs: int
    ) -> Generator[LearnedBlock | None, None, None]:
        """Blocks from other threads. None leaves a block to be learned in its turn."""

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
            number, size = number + 1, self.played - before
        yield from on_threads(learn, itertools.count(number), jobs, progress.stop)

    def _learn_in_order(self, number: int, progress: Progress) -> None:
        episodes, first = self._block(number), self.played
        self._inspect(episodes)
        while (taken := self.played - first) < episodes.count:
            part = episodes.part(taken, taken + self._until_checkpoint())
            block = self._learn(self.learned, part)
            self._count(block, progress)
            if block.played < part.count:  # it was broken off
                return

    def _learn_in_turn(self, number: int, into: Callable[[], Predictor]) -> LearnedBlock:
        """The curve gets its own copy of the tables, so checkpoints can't change their rounding."""
        episodes = self._block(number)
        self._inspect(episodes)
        inside = self.checkpoints[
            len(self.curve) : bisect_right(self.checkpoints, self.played + episodes.count - 1)
        ]
        if inside:
            so_far = self.learned.for_curve()
            for earlier, checkpoint in itertools.pairwise([self.played, *inside]):
                self._learn(so_far, episodes.part(earlier - self.played, checkpoint - self.played))
                self._mark(so_far, checkpoint)
            del so_far
        return self._learn(into(), episodes)

    def _learn(self, predictor: Predictor, episodes: Episodes) -> LearnedBlock:
        kept = episodes.without_cut() if self._cut_rule == "drop" else episodes
        played, steps = predictor.episodes, predictor.decisions
        predictor.learn(kept)
        played = predictor.episodes - played + episodes.count - kept.count
        steps = predictor.decisions - steps + len(episodes.steps) - len(kept.steps)
        return LearnedBlock(predictor, played, episodes.cut, steps)

    def _mark(self, learned: Predictor, episode: int) -> None:
        count = learned.episodes - self._at_checkpoint[0]
        mean_return = (learned.return_sum - self._at_checkpoint[1]) / count if count else math.nan
        self._at_checkpoint = learned.episodes, learned.return_sum
        self.curve.append({"episode": episode, "mean_return": mean_return} | self._measure(learned))
