"""A fixed policy's episodes from a simulator, in blocks that each have a seed of their own.

A block then depends only on its number, so any process may play it.
"""

import hashlib
import itertools
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Bools, Ints, Records
from mcrun.episodes.masks import OnMask
from mcrun.episodes.stepper import StartCounts
from mcrun.episodes.steps import STEP, Episodes
from mcrun.parallel.helpers import Prepare, Work, with_helpers
from mcrun.sources.player import Player

GROWING_BLOCKS = 512  # so that a short run of a slow simulator has many blocks too


class Block(NamedTuple):
    steps: Records
    starts: list[int]  # where each episode was reset to, which an exploring start hides
    masked: Ints  # its states that lack some actions
    allowed: Bools  # [masked, actions]

    def digest(self) -> bytes:
        played = self.steps["pair"].tobytes() + self.steps["reward"].tobytes()
        return hashlib.sha256(played).digest()


class BlockPlayer(NamedTuple):
    player: Player
    seed: int
    exploring: bool
    steps: int  # in a grown block

    def play(self, number: int, most: int) -> Block:
        player, stepper, seed = self.player, self.player.stepper, block_seed(self.seed, number)
        steps = self.steps * min(number + 1, GROWING_BLOCKS) // GROWING_BLOCKS
        player.seed(seed)
        stepper.starts = []
        with stepper.seeded(seed):
            played = player.play(most, steps)
        allowed = player.learner.allowed.reshape(-1, len(stepper.simulator.actions))
        states = np.unique(played.steps["state"][: None if stepper.masks.known else 0])
        masked = states[~allowed[states].all(axis=1)]
        return Block(played.steps, stepper.starts[: played.count], masked, allowed[masked])


def block_seed(seed: int, number: int) -> int:
    """Of 31 bits, which any generator takes."""
    sequence = np.random.SeedSequence(seed, spawn_key=[3, number])
    return int(sequence.generate_state(1)[0]) >> 1 if number else seed


class SteppedBlocks:
    """One run's blocks, in order. Helpers may play them ahead."""

    def __init__(self, player: BlockPlayer, on_mask: OnMask) -> None:
        self.player, self.on_mask, self.progress = player, on_mask, player.player.stepper.progress
        self.stepper, self.simulator = player.player.stepper, player.player.stepper.simulator
        self._most = 0
        self.starts = StartCounts(self.simulator)
        self._announced = np.zeros(self.simulator.space.states, np.bool_)
        self._example: tuple[int, Block] | None = None  # the latest whole block played here
        self._has_example, self._doubted = threading.Event(), threading.Lock()

    @contextmanager
    def opened(
        self, helpers: int, prepare: Prepare[Block]
    ) -> Iterator[Callable[[int, int], Episodes]]:
        numbers, progress = itertools.count(), self.progress
        blocks = with_helpers(self._play_here, numbers, helpers, prepare, progress, self._trusts, 2)

        def play(number: int, most: int) -> Episodes:
            self._most = most
            return self._accept(next(blocks, None), most)

        with closing(blocks):
            try:
                yield play
            finally:
                # Before the helpers are stopped, which breaks off a block that one is tried on.
                self._example = None
                self._has_example.set()

    def _play_here(self, number: int) -> Block:
        block = self.player.play(number, self._most)
        if number and len(block.starts) < self._most and not self.progress.stop.requested:
            self._example = number, block
            self._has_example.set()
        return block

    def _trusts(self, helper: Work[Block]) -> bool:
        """A simulator that ignores its seed would repeat its episodes in each process."""
        self._has_example.wait()
        # With masks, exploring starts depend on all earlier play.
        if not self._example or (self.player.exploring and self.stepper.masks.known):
            return False
        number, ours = self._example
        if helper(number).digest() == ours.digest():
            return True
        if self._example and not self.progress.stop.requested and self._doubted.acquire(False):
            logging.getLogger("mcrun").info(
                "%s is stepped on one core, since the seed of `reset` doesn't decide its episodes.",
                self.simulator.name,
            )
        return False

    def _accept(self, block: Block | None, most: int) -> Episodes:
        if not block:  # after a stop
            return Episodes(np.empty(0, STEP), 0)
        episodes = Episodes.of(block.steps).part(0, most)
        self.starts.add(block.starts[: episodes.count])
        if (new := ~self._announced[block.masked]).any():
            new &= np.isin(block.masked, episodes.steps["state"])
            self._announced[block.masked[new]] = True
            for state, allowed in zip(block.masked[new].tolist(), block.allowed[new], strict=True):
                self.on_mask(state, allowed)
        return episodes
