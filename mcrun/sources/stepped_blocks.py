"""A fixed policy's episodes from a simulator, in blocks that each have a seed of their own.

A block then depends only on its number, so any thread or process may play it. Each player numbers
the states as it finds them. The run numbers them again, in the order of its blocks.
"""

import hashlib
import itertools
import logging
import threading
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Ints, Records, as_bytes
from mcrun.episodes.found import Entry, FoundStates, Full
from mcrun.episodes.gym_stepper import GymStepper
from mcrun.episodes.simulator import Simulator
from mcrun.episodes.steps import NO_STATE, NONE, STEP, Episodes
from mcrun.errors import InputError
from mcrun.jit import kernel
from mcrun.learning.predictor import Predictor
from mcrun.mdp.model import Start
from mcrun.parallel.helpers import Prepare, Work, with_helpers
from mcrun.parallel.pool import on_threads
from mcrun.progress import Progress
from mcrun.sources.player import Player

BLOCKS_ALONE = 40  # threads would spend more on these small ones than they save
NUMBER = np.dtype([("state", np.int32), ("shift", np.int32)])  # of a state, and of its pairs
ENDING = np.array([(NO_STATE, 0)], NUMBER)  # the last of them


class Block(NamedTuple):
    episodes: Episodes
    starts: Ints  # where each episode was reset to, which an exploring start hides
    masks: Mapping[int, Bools]  # of its listed states that lack some actions
    # Where states are found: the player's, by its own numbers.
    entries: Sequence[Entry] | Mapping[int, Entry] = ()
    first_pair: Sequence[int] = ()
    full: bool = False

    def named(self) -> "Block":
        """With only the states that it has, to go to another process."""
        steps = self.episodes.steps
        used = np.unique(np.concatenate((steps["state"], steps["next_state"], self.starts)))
        states = used[used < len(self.entries)].tolist()
        return self._replace(entries={state: self.entries[state] for state in states})

    def digest(self) -> bytes:
        steps = self.episodes.steps
        taken = (
            steps["pair"] - np.array(self.first_pair)[steps["state"]]
            if self.entries
            else steps["pair"]
        )
        return hashlib.sha256(taken.tobytes() + steps["reward"].tobytes()).digest()


class BlockPlayer(NamedTuple):
    player: Player
    seed: int
    steps_in: Callable[[int], int]  # a block, by its number

    def play(self, number: int, most: int, spare: Records = ()) -> Block:
        player, stepper = self.player, self.player.stepper
        player.seed(self.seed, number)
        with stepper.seeded(self.seed, number):
            played = player.play(most, self.steps_in(number), spare)
        if found := stepper.found:
            return Block(played, player.starts, {}, found.entries, found.first_pair, found.full)
        masks = {}
        if isinstance(stepper, GymStepper) and stepper.masks.known:
            allowed = player.learner.allowed.reshape(-1, len(stepper.simulator.actions))
            states = np.unique(played.steps["state"])
            masks = {s: allowed[s].copy() for s in states[~allowed[states].all(axis=1)].tolist()}
        return Block(played, player.starts, masks)


class StartCounts:
    """How a simulator's episodes begin, as far as play has shown."""

    def __init__(self, simulator: Simulator) -> None:
        self._given, self._counts = simulator.start, np.zeros(simulator.space.states)

    def add(self, starts: Ints, states: int, numbers: Records = ENDING[:0]) -> None:
        """Any `numbers` turn a player's states into the run's."""
        if states > len(self._counts):
            self._counts = np.append(self._counts, np.zeros(states - len(self._counts)))
        _count.quickly(starts, numbers, self._counts)

    def start(self) -> Start:
        return self._given or Start(self._counts / max(self._counts.sum(), 1))


class SteppedBlocks:
    """One run's blocks, in order. Others may play them ahead."""

    def __init__(
        self, simulator: Simulator, learned: Predictor | None, progress: Progress, exploring: bool
    ) -> None:
        self._exploring = exploring
        self.simulator, self.learned, self.progress = simulator, learned, progress
        self.found = FoundStates(list(simulator.space.columns)) if simulator.finds_states else None
        if self.found and learned:
            self.found.on_state = learned.add_state
        self.most, self.starts = 0, StartCounts(simulator)
        self._announced: set[int] = set()
        self._numbers: dict[int, Records] = {}  # for each player in this process
        self._alike = Counter[int]()  # how many of its first states have the run's numbers
        self._example: tuple[int, bytes] | None = None  # the latest whole block played here
        self._has_example, self._doubted = threading.Event(), threading.Lock()

    def by_threads(
        self, new: Callable[[], BlockPlayer], threads: int
    ) -> Generator[Block, None, None]:
        players, spare = dict[int, BlockPlayer](), dict[int, Records]()
        reader = threading.get_ident()

        def play(number: int) -> Block:
            if (thread := threading.get_ident()) not in players:
                players[thread] = new()
            room = spare.pop(number, ())
            if len(room) and thread != reader:
                as_bytes(room).fill(0)  # to take it from another core's cache line by line is slow
            return players[thread].play(number, self.most, room)

        yield from map(play, range(BLOCKS_ALONE))
        later = on_threads(play, itertools.count(BLOCKS_ALONE), threads, self.progress.stop)
        with closing(later):
            for number, block in enumerate(later, BLOCKS_ALONE):
                yield block
                # Fresh memory would cost a twentieth of the time.
                spare[number + 2 * threads] = block.episodes.steps.base

    def by_processes(
        self,
        player: BlockPlayer,
        helpers: int,
        prepare: Prepare[Block],
        in_order: Callable[[], bool],
    ) -> Generator[Block, None, None]:
        """`in_order` says whether a block depends on all earlier play."""

        def play(number: int) -> Block:
            block = player.play(number, self.most)
            if number and block.episodes.count < self.most and not self.progress.stop.requested:
                self._example = (number, block.digest()) if helpers else None
                self._has_example.set()
            return block

        def trusts(helper: Work[Block]) -> bool:
            self._has_example.wait()
            return not in_order() and self._repeats_example(helper)

        blocks = with_helpers(play, itertools.count(), helpers, prepare, self.progress, trusts, 2)
        try:
            for block in blocks:  # noqa: UP028
                yield block
        finally:
            # Before the helpers are stopped, which breaks off a block that one is tried on.
            self._example = None
            self._has_example.set()
            blocks.close()

    def _repeats_example(self, helper: Work[Block]) -> bool:
        """A simulator that ignores its seed would repeat its episodes in each process."""
        if not (example := self._example):
            return False
        if helper(example[0]).digest() == example[1]:
            return True
        if self._example and not self.progress.stop.requested and self._doubted.acquire(False):
            logging.getLogger("mcrun").info(
                "%s is stepped on one core, since the seed of `reset` doesn't decide its episodes.",
                self.simulator.name,
            )
        return False

    def next(self, blocks: Generator[Block, None, None], most: int) -> Episodes:
        if self.found and self.found.full:
            raise Full
        self.most = most
        if not (block := next(blocks, None)):  # after a stop
            return Episodes(np.empty(0, STEP), 0)
        episodes = block.episodes.part(0, most)
        starts = block.starts[:most]
        space = self.simulator.space
        numbers = ENDING[:0]
        if self.found:
            episodes, numbers = self._renumbered(block, episodes, starts, self.found)
            space = self.found.space()
        self.starts.add(starts[: episodes.count], space.states, numbers)
        if self.learned:
            self.learned.space = space
            if new := block.masks.keys() - self._announced:
                for state in sorted(new & set(episodes.steps["state"].tolist())):
                    self._announced.add(state)
                    self.learned.restrict(state, block.masks[state])
        return episodes

    def _renumbered(
        self, block: Block, episodes: Episodes, starts: Ints, found: FoundStates
    ) -> tuple[Episodes, Records]:
        """As far as the limit on pairs allows."""
        is_here = isinstance(block.entries, list)
        kept, alike = (self._numbers, self._alike) if is_here else ({}, Counter[int]())
        numbers = kept.get(id(block.entries), ENDING)
        if (missing := len(block.first_pair) - len(numbers)) > 0:
            more = np.full(2 * (missing + len(numbers) // 2), NONE, np.int32).view(NUMBER)
            numbers = kept[id(block.entries)] = np.concatenate((numbers[:-1], more, ENDING))

        def number(own: int) -> None:
            entry = block.entries[own]
            if (state := found.numbers.get(entry.cells)) is None:
                state = found.add(entry)
            elif entry.actions != found.entries[state].actions:
                raise InputError(
                    f"{self.simulator.name}: {found.name(entry.cells)} hasn't always the same "
                    "actions. Put all that they depend on into what is observed."
                )
            numbers[own] = state, found.first_pair[state] - block.first_pair[own]
            alike[id(block.entries)] += state == own == alike[id(block.entries)]

        steps, before = episodes.steps, len(found.entries)
        done = len(steps) if alike[id(block.entries)] >= len(block.entries) else 0
        try:
            while done < len(steps):
                done, own = _renumber.quickly(steps, numbers, done)
                if own != NONE:
                    number(own)
            unseen = (
                starts[numbers["state"].take(starts) == NONE] if self._exploring else starts[:0]
            )
            for own in dict.fromkeys(unseen.tolist()):
                number(own)
            found.full = block.full and episodes.count == block.episodes.count
        except Full:
            episodes = episodes.part(0, int(np.searchsorted(episodes.offsets, done, "right")) - 1)
            used = np.append(episodes.steps["state"], episodes.steps["next_state"])
            found.keep(max(before, int(used[used != NO_STATE].max(initial=0)) + 1))
        return episodes, numbers


@kernel
def _count(starts: Ints, numbers: Records, counts: Floats) -> None:
    for own in starts:
        state = np.uint64(numbers[np.uint64(own)].state if len(numbers) else own)
        if state < len(counts):  # otherwise the limit on pairs has left it out
            counts[state] += 1


@kernel
def _renumber(steps: Records, numbers: Records, begin: int) -> tuple[int, int]:
    """Returns how far it has come, and any state that has no number yet."""
    for t in range(begin, len(steps)):
        step = steps[np.uint64(t)]
        own, then = numbers[step.state], numbers[min(step.next_state, np.uint32(len(numbers) - 1))]
        if own.state | then.state < 0:
            return t, np.int64(step.state if own.state == NONE else step.next_state)  # type: ignore[return-value]
        step.state, step.pair = own.state, step.pair + own.shift
        step.next_state = then.state
    return len(steps), NONE
