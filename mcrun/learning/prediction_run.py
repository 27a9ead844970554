"""One seed of prediction: blocks of episodes are learned apart, then merged in order.

Any thread may learn a block, so the tables are the same for any number of threads. A rule that
can't be merged gets the same blocks, one after another.
"""

import itertools
from bisect import bisect_right
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from mcrun.episodes.steps import Episodes
from mcrun.learning.curve import Curve
from mcrun.learning.predictor import Predictor
from mcrun.learning.snapshots import Snapshots
from mcrun.parallel.pool import on_threads
from mcrun.progress import Progress
from mcrun.worlds.states import TableFull

SMALL_BLOCKS = 6  # the first blocks, which grow
BLOCKS_PER_CHECKPOINT = 3  # threads begin once the next checkpoint is so many blocks away
FEW_STEPS = 10_000  # learning fewer takes less time than the Python around it

Pauses = Generator[None, None, None]  # a way to learn, which pauses after each block


class LearnedBlock(NamedTuple):
    """What some episodes have taught, with their number, and those of the cut ones and steps."""

    learned: Predictor
    played: int
    cut: int
    steps: int
    snapshots: Snapshots | None  # that were taken on the way


class PredictionRun:
    """Feeds a predictor its blocks, and adds to the `curve` at each checkpoint.

    With a `precision`, a run first ends early, by `end_at`. There it asks `go_on` for a later end,
    and it is over once that gives None.

    Args:
        play: Gives a block by its number, with at most so many episodes.
        cut: What the key `cut` says.
        inspect: May refuse some episodes.
    """

    def __init__(
        self,
        learned: Predictor,
        play: Callable[[int, int], Episodes],
        checkpoints: list[int],
        cut: str | None,
        inspect: Callable[[Episodes], None],
        curve: Curve,
    ) -> None:
        self.learned = learned
        self.play = play
        self.curve = curve
        self.checkpoints = checkpoints  # up to the present end
        self.go_on: Callable[[], int | None] = lambda: None
        self.played = self.cut = self.steps = 0
        self._planned = checkpoints  # up to the latest possible end
        self._cut_rule = cut
        self._inspect = inspect

    def end_at(self, until: int) -> None:
        """Ends the run after so many episodes, unless `go_on` then asks for more."""
        until = min(until, self._planned[-1])
        later = [point for point in self._planned if self.played < point < until]
        self.checkpoints = [*self.checkpoints[: self.curve.length], *later, until]

    def finish(self, progress: Progress, jobs: int, any_order: bool) -> None:
        """Learns to the end. `any_order` says whether blocks can be played out of their turn."""
        if not self.learned.merges:
            pauses = self._in_order(progress, may_join=any_order)
        elif any_order:
            pauses = self._by_merging(progress, jobs)
        else:
            pauses = self._in_place(progress)
        with closing(pauses), suppress(TableFull):
            for _ in pauses:
                if progress.stop.requested:
                    break
                if self.played == self.checkpoints[-1]:
                    if self.played == self._planned[-1] or not (until := self.go_on()):
                        break
                    self.end_at(until)
        if self.played > self.curve.last_episode:  # after a stop
            self.curve.add(self.learned, self.played, self.steps)

    # The three ways to learn.

    def _in_order(self, progress: Progress, may_join: bool) -> Pauses:
        """Learns by a rule that can't be merged. The curve comes from the tables themselves."""
        numbers = itertools.count()
        while True:
            episodes = self._block(next(numbers), self.played)
            while may_join and len(episodes.steps) < FEW_STEPS:
                played = self.played + episodes.count
                if played == self.checkpoints[-1]:
                    break
                earlier = episodes.copy()  # the next block may be played into the same memory
                episodes = earlier.followed_by(self._block(next(numbers), played))
            self._inspect(episodes)
            self._through_checkpoints(
                self.learned, episodes, lambda part: self._count(part, progress)
            )
            yield

    def _in_place(self, progress: Progress) -> Pauses:
        """Adds each block to the tables at once, since no other thread could play one ahead."""
        for number in itertools.count():
            self._count(self._whole_block(number, lambda: self.learned), progress)
            yield

    def _by_merging(self, progress: Progress, jobs: int) -> Pauses:
        """Learns each block into blank tables, on any thread, and merges those in order."""

        def merge(number: int, block: LearnedBlock | None) -> int:
            if block is None or block.played > self._until_checkpoint():
                block = self._whole_block(number, self.learned.blank)
            self.learned.merge(block.learned)
            self._count(block, progress)
            return block.played

        def ahead(number: int) -> LearnedBlock | None:
            episodes = self.play(number, self._planned[-1])
            if episodes.cut and not self._cut_rule:  # an error, if that episode is wanted
                return None
            return self._learn(self.learned.blank(), episodes)

        # A block with a checkpoint inside would be played twice, so wait until those are rare.
        number = size = 0
        while (
            jobs == 1
            or number < SMALL_BLOCKS
            or self._until_checkpoint() < BLOCKS_PER_CHECKPOINT * size
        ):
            size = merge(number, None)
            number += 1
            yield
        with closing(on_threads(ahead, itertools.count(number), jobs, progress.stop)) as blocks:
            for block in blocks:
                merge(number, block)
                del block  # on a large model, each set of tables counts
                number += 1
                yield

    # What they share.

    def _block(self, number: int, played: int) -> Episodes:
        """Returns as much of a block as is wanted after so many episodes."""
        episodes = self.play(number, self._planned[-1] - played)
        return episodes.part(0, self.checkpoints[-1] - played)

    def _whole_block(self, number: int, into: Callable[[], Predictor]) -> LearnedBlock:
        """Learns a block. Checkpoints inside it use a copy, so that they change no rounding."""
        episodes = self._block(number, self.played)
        self._inspect(episodes)
        if inside := self._checkpoints_up_to(self.played + episodes.count - 1):
            measured = episodes.part(0, inside[-1] - self.played)
            self._through_checkpoints(self.learned.for_curve(), measured)
        return self._learn(into(), episodes)

    def _through_checkpoints(
        self,
        predictor: Predictor,
        episodes: Episodes,
        after_part: Callable[[LearnedBlock], None] = lambda part: None,
    ) -> None:
        """Learns the run's next episodes in parts, and adds their checkpoints to the curve."""
        first = played = self.played
        steps = self.steps
        end = first + episodes.count
        at_once = max(predictor.most_snapshots(), 1)
        if self._cut_rule == "drop" and episodes.cut:
            at_once = 1  # snapshots are timed by the predictor's count, which lacks the dropped
        while played < end:
            due = self._checkpoints_up_to(end)[:at_once]
            part = episodes.part(played - first, (due[-1] if due else end) - first)
            block = self._learn(predictor, part, [checkpoint - played for checkpoint in due])
            played += block.played
            steps += block.steps
            if block.snapshots or played in due:
                self.curve.add(predictor, played, steps, block.snapshots)
            after_part(block)
            if block.played < part.count:  # it was broken off
                return

    def _learn(
        self, predictor: Predictor, episodes: Episodes, checkpoints: Sequence[int] = ()
    ) -> LearnedBlock:
        """Learns some episodes. It takes snapshots if several `checkpoints` lie among them.

        Those are counted from the first of these episodes.
        """
        kept = episodes.without_cut() if self._cut_rule == "drop" else episodes
        played_before = predictor.episodes
        steps_before = predictor.decisions
        snapshots = None
        if len(checkpoints) > 1:
            snapshots = predictor.learn_with_snapshots(kept, checkpoints, self.curve.with_Q)
        else:
            predictor.learn(kept)
        played = predictor.episodes - played_before + episodes.count - kept.count
        steps = predictor.decisions - steps_before + len(episodes.steps) - len(kept.steps)
        return LearnedBlock(predictor, played, episodes.cut, steps, snapshots)

    def _count(self, block: LearnedBlock, progress: Progress) -> None:
        """Adds a block to the run's counts, and to the curve if it ends at a checkpoint."""
        self.played += block.played
        self.cut += block.cut
        self.steps += block.steps
        progress.advance(block.played)
        if self._checkpoints_up_to(self.played):
            self.curve.add(self.learned, self.played, self.steps)

    def _checkpoints_up_to(self, played: int) -> list[int]:
        """Returns those that the curve doesn't have yet."""
        return self.checkpoints[self.curve.length : bisect_right(self.checkpoints, played)]

    def _until_checkpoint(self) -> int:
        return self.checkpoints[self.curve.length] - self.played
