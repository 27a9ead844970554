"""A fixed policy's episodes from a simulator, in blocks that each have a seed of their own.

A block then depends only on its number, so any thread or process may play it. Each player numbers
the states as it finds them. The run numbers them again in the order of its blocks, so its tables
are the same on any number of cores.
"""

import hashlib
import itertools
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Int32, Ints, Records, Struct, as_bytes
from mcrun.episodes.steps import NO_STATE, NONE, Episodes, Step
from mcrun.errors import InputError
from mcrun.jit import kernel
from mcrun.mdp.model import Start
from mcrun.mdp.space import Cells
from mcrun.messages import Message, announce
from mcrun.parallel.helpers import with_helpers
from mcrun.parallel.pool import on_threads
from mcrun.parallel.task import Task, Work
from mcrun.playing.fixed_policy import Player
from mcrun.progress import Progress
from mcrun.worlds.python import SimulatorWorld
from mcrun.worlds.states import Options, StateTable, TableFull

BLOCKS_ALONE = 40  # threads would spend more on these small ones than they save
LISTED = -2  # in place of a state's number in the run: it is about to get one


class Findings(NamedTuple):
    """What a player knows of the states in a block, by its own numbers: see `StateTable`."""

    cells: Sequence[Cells] | Mapping[int, Cells]  # none where the states are listed
    first_pair: Sequence[int]
    options: Mapping[int, Options]
    legal: Mapping[int, Bools]
    is_full: bool


class Block(NamedTuple):
    """Some episodes, by the numbers that their player gave to the states."""

    episodes: Episodes
    starts: Ints  # where each episode was reset to, which an exploring start hides
    found: Findings

    def portable(self) -> "Block":
        """Returns the block with only the states that it has, to be sent to another process."""
        steps = self.episodes.steps
        found = self.found
        used = np.unique(
            np.concatenate((steps["state"], steps["next_state"], self.starts))
        ).tolist()
        own = found._replace(
            cells={state: found.cells[state] for state in used if state < len(found.cells)},
            options={state: found.options[state] for state in used if state in found.options},
            legal={state: found.legal[state] for state in used if state in found.legal},
        )
        return self._replace(found=own)

    def digest(self) -> bytes:
        """Returns a hash of its actions and rewards, which is the same whoever has played it."""
        steps = self.episodes.steps
        actions = steps["pair"]
        if self.found.cells:
            actions = actions - np.array(self.found.first_pair)[steps["state"]]
        return hashlib.sha256(actions.tobytes() + steps["reward"].tobytes()).digest()


def play_block(player: Player, seed: int, number: int, most: int, spare: Records = ()) -> Block:
    """Plays a numbered block of a seed, with at most so many episodes."""
    world = player.world
    assert isinstance(world, SimulatorWorld)
    player.seed(seed, number)
    with world.simulation.seeded(seed, number):
        episodes = player.play(most, world.simulator.steps_in(number), spare)
    states = world.states
    if states.finds_states:
        found = Findings(states.cells, states.first_pair, states.options, {}, states.is_full)
    else:
        found = Findings((), (), states.options, states.legal, is_full=False)
    return Block(episodes, player.starts, found)


class StartCounts:
    """How episodes begin: as is `known`, or else as far as play has shown."""

    def __init__(self, known: Start | None) -> None:
        self._known = known
        self._counts = np.zeros(0)

    def add(self, starts: Ints, states: int) -> None:
        """Counts the first states of some episodes, among so many states."""
        if self._known:
            return
        if states > len(self._counts):
            self._counts = np.append(self._counts, np.zeros(states - len(self._counts)))
        _count.quickly(starts, self._counts)

    def start(self) -> Start:
        return self._known or Start(self._counts / max(self._counts.sum(), 1))


@kernel
def _count(starts: Ints, counts: Floats) -> None:
    for state in starts:
        if 0 <= state < len(counts):  # otherwise a full table has left it out
            counts[np.uint64(state)] += 1


class Renumbered(Struct):
    """What one of a player's states is in the run."""

    state: Int32  # or NONE
    shift: Int32  # what must be added to the numbers of its pairs


class Translation:
    """From the numbers of one player to those of the run."""

    def __init__(self) -> None:
        self.numbers = Renumbered.array(1)  # the last one stands for an ending
        self.numbers["state"] = NO_STATE
        self.unchanged = 0  # how many of the first states have the same number in both

    def make_room(self, states: int) -> None:
        known = len(self.numbers) - 1
        if states > known:
            larger = Renumbered.array(max(states, 2 * known) + 1)
            larger["state"] = NONE
            larger[:known] = self.numbers[:-1]
            larger[-1] = self.numbers[-1]
            self.numbers = larger


class SteppedBlocks:
    """Gives one run's blocks in order, by the numbers in `states`. Others may play them ahead."""

    def __init__(
        self,
        name: str,
        states: StateTable,
        starts: StartCounts,
        progress: Progress,
        exploring: bool,
    ) -> None:
        self.states = states
        self.starts = starts
        self.progress = progress
        self._name = name
        self._exploring = exploring
        self._most = 0  # the episodes that are still wanted
        self._translations: dict[int, Translation] = {}  # for each player in this process
        self._example: tuple[int, bytes] | None = None  # the latest whole block played here
        self._has_example = threading.Event()
        self._doubted = threading.Lock()

    def by_threads(
        self, new_player: Callable[[], Player], seed: int, threads: int
    ) -> Generator[Block, None, None]:
        """Yields the blocks of a compiled simulator."""
        players: dict[int, Player] = {}
        spare: dict[int, Records] = {}  # memory for the blocks of these numbers
        reader = threading.get_ident()

        def play(number: int) -> Block:
            thread = threading.get_ident()
            if thread not in players:
                players[thread] = new_player()
            room = spare.pop(number, ())
            if len(room) and thread != reader:
                as_bytes(room).fill(0)  # to take it from another core's cache line by line is slow
            return play_block(players[thread], seed, number, self._most, room)

        yield from map(play, range(BLOCKS_ALONE))
        later = on_threads(play, itertools.count(BLOCKS_ALONE), threads, self.progress.stop)
        with closing(later):
            for number, block in enumerate(later, BLOCKS_ALONE):
                yield block
                # Fresh memory would cost a twentieth of the time.
                spare[number + 2 * threads] = block.episodes.steps.base

    def by_processes(
        self, player: Player, seed: int, helpers: int, task: Task[Block]
    ) -> Generator[Block, None, None]:
        """Yields the blocks of a simulator in Python. Each helper must first repeat one of ours."""

        def play(number: int) -> Block:
            block = play_block(player, seed, number, self._most)
            if number and block.episodes.count < self._most and not self.progress.stop.requested:
                self._example = (number, block.digest()) if helpers else None
                self._has_example.set()
            return block

        def trusts(helper: Work[Block]) -> bool:
            self._has_example.wait()
            return self._repeats_example(helper)

        blocks = with_helpers(
            play, itertools.count(), helpers, task, self.progress, trusts=trusts, depth=2
        )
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
            why = "the seed of `reset` doesn't decide its episodes"
            announce(Message("note", f"{self._name} is stepped on one core, since {why}."))
        return False

    def next(self, blocks: Generator[Block, None, None], most: int) -> Episodes:
        """Returns the next block's episodes, but no more than `most`."""
        if self.states.is_full:
            raise TableFull
        self._most = most
        block = next(blocks, None)
        if block is None:  # after a stop
            return Episodes(Step.array(0), 0)
        episodes = block.episodes.part(0, most)
        starts = block.starts[:most]
        if self.states.finds_states:
            episodes, starts = self._renumbered(block, episodes, starts)
        else:
            self._take_masks(block.found, episodes)
        self.starts.add(starts[: episodes.count], self.states.count)
        return episodes

    def _take_masks(self, found: Findings, episodes: Episodes) -> None:
        if new := found.legal.keys() - self.states.legal.keys():
            for state in sorted(new & set(episodes.steps["state"].tolist())):
                self.states.restrict(state, found.legal[state], found.options[state])

    def _renumbered(self, block: Block, episodes: Episodes, starts: Ints) -> tuple[Episodes, Ints]:
        """Gives episodes and starts the run's numbers, as far as the limit on pairs allows."""
        found = block.found
        translation = Translation()
        if isinstance(found.cells, list):  # its player is in this process, and will come again
            translation = self._translations.setdefault(id(found.cells), translation)
        own_states = len(found.first_pair) - 1
        translation.make_room(own_states)
        numbers = translation.numbers
        steps = episodes.steps
        before = self.states.count

        done = len(steps)
        if translation.unchanged < own_states:
            done = _renumber.quickly(steps, numbers)
            if done < len(steps) or self._exploring:
                new = np.empty(own_states, np.int64)
                hidden = starts if self._exploring else starts[:0]
                count = _list_unnumbered.quickly(steps[done:], hidden, numbers, new)
                self._number(found, new[:count], translation)
                done += _renumber.quickly(steps[done:], numbers)
            starts = numbers["state"].take(starts, mode="clip").astype(np.int64)

        if done < len(steps):  # the table is full
            episodes = episodes.part(0, int(np.searchsorted(episodes.offsets, done, "right")) - 1)
            used = np.append(episodes.steps["state"], episodes.steps["next_state"])
            self.states.forget_from(max(before, int(used[used != NO_STATE].max(initial=0)) + 1))
        elif found.is_full and episodes.count == block.episodes.count:
            self.states.is_full = True
        return episodes, starts

    def _number(self, found: Findings, own: Ints, translation: Translation) -> None:
        """Looks up some of a player's states, and adds those that the run hasn't met."""
        states = self.states
        cells = list(map(found.cells.__getitem__, own.tolist()))
        numbers = np.fromiter(map(states.numbers.get, cells, itertools.repeat(NONE)), np.int64)
        is_new = numbers == NONE
        if not states.usual:
            for state, number in zip(own[~is_new].tolist(), numbers[~is_new].tolist(), strict=True):
                self._check_actions(found.options[state], number)

        numbers[is_new] = states.count + np.arange(is_new.sum())
        new_cells = list(itertools.compress(cells, is_new.tolist()))
        with suppress(TableFull):
            if states.usual:
                states.add_usual(new_cells)
            else:
                for state, its_cells in zip(own[is_new].tolist(), new_cells, strict=True):
                    states.add(its_cells, found.options[state])
        with suppress(TableFull):
            states.make_room()

        fit = numbers < states.count
        translation.numbers["state"][own] = np.where(fit, numbers, NONE)
        shifts = _taken(states.first_pair, numbers[fit]) - _taken(found.first_pair, own[fit])
        translation.numbers["shift"][own[fit]] = shifts
        in_turn = translation.unchanged + np.arange(len(own))
        if np.array_equal(own, in_turn) and np.array_equal(numbers, in_turn) and fit.all():
            translation.unchanged += len(own)

    def _check_actions(self, options: Options, state: int) -> None:
        if options.actions != self.states.options[state].actions:
            raise InputError(
                f"{self._name}: {self.states.name(self.states.cells[state])} hasn't always the "
                "same actions. Put all that they depend on into what is observed."
            )


def _taken(items: Sequence[int], places: Ints) -> Ints:
    """Another thread may be adding to the items, so NumPy mustn't hold on to their memory."""
    return np.fromiter(map(items.__getitem__, places.tolist()), np.int64, len(places))


@kernel
def _renumber(steps: Records, numbers: Records) -> int:
    """Renumbers steps up to the first that has a state with no number. Returns how many."""
    ending = np.uint32(len(numbers) - 1)
    for t in range(len(steps)):
        step = steps[np.uint64(t)]
        here = numbers[step.state]
        there = numbers[min(step.next_state, ending)]
        if here.state | there.state < 0:
            return t
        step.state = here.state
        step.pair += here.shift
        step.next_state = there.state
    return len(steps)


@kernel
def _list_unnumbered(steps: Records, starts: Ints, numbers: Records, new: Ints) -> int:
    """Writes the states that have no number into `new`, in order. Returns how many they are."""
    ending = len(numbers) - 1
    count = 0
    for place in range(2 * len(steps) + len(starts)):
        if place < 2 * len(steps):
            step = steps[place // 2]
            state = min(step.next_state if place % 2 else step.state, ending)
        else:
            state = starts[place - 2 * len(steps)]
        if numbers[state].state == NONE:
            numbers[state].state = LISTED
            new[count] = state
            count += 1
    return count
