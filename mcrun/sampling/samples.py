"""Counting what follows each state and action, by taking that step again and again.

Sample j of every pair meets the same luck. So two actions differ by what they do, and not by what
they happened to draw. But any bad luck is then shared too, and adds up in the values. So those are
measured once more at the end, with other luck in each state.

A step is taken in a world, so a learner sees no probabilities here either.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mcrun.arrays import Floats, Int32, Ints, Records, Struct, UInt64, with_room
from mcrun.episodes import policy_table as tables
from mcrun.episodes.policy_table import PolicyTable, policy_table
from mcrun.episodes.rng import SAMPLES, SOBOL_POINTS, STEP_STRIDE, STRIDE, Rng, bits, stream
from mcrun.episodes.steps import FAILED, GOES_ON, NONE
from mcrun.jit import Kernel, inline, kernel
from mcrun.progress import Pace, Progress
from mcrun.worlds.states import Options, Room
from mcrun.worlds.world import RepeatingHandle, World

TALLIES = 2**21  # that a kernel fills before they are added to the counts
ENDING = 0  # the column of the counts that stands for an ending. State s has column s + 1


class StateSamples(Struct):
    """How often each action of a state is sampled."""

    taken: Int32
    wanted: Int32
    measured: Int32  # the place of the action whose value is measured
    tally: Int32  # the latest one that counts steps into this state


class PairSums(Struct):
    """The sums over a pair's samples."""

    reward: float
    duration: float


class Tally(Struct):
    """How often a pair has led to one column of the counts."""

    pair: Int32
    column: Int32
    count: Int32


class Cursor(Struct):
    """How far the loop has come, and how far it may go."""

    rng: Rng
    origin: UInt64  # the counter of the first sample's luck
    state: int
    action: int
    sample: int  # among those that the state still wants
    tallies: int
    known_states: int
    least: int  # the samples that every state wants, up to `most_pairs`
    most_pairs: int
    steps: int  # in all so far
    most_steps: int
    is_measuring: bool  # then each state has its own luck, and samples only one pair
    is_spent: bool  # whether a state wanted more steps than were left
    duration: int  # the measure that says how long a step took, or NONE


class SampleTables(NamedTuple):
    """Each table has a last row for an ending."""

    given: PolicyTable  # the policy that control began with. It also lists each state's pairs
    states: Records  # of StateSamples
    pairs: Records  # of PairSums
    tallies: Records


class Sampler:
    """Samples the states of a world.

    Args:
        given: The policy that control began with, in the states that are known beforehand.
        most_steps: The limit on all its work.
        duration: The place of the world's measure that says how long a step took, if any.
    """

    def __init__(
        self, world: World, given: Floats, seed: int, most_steps: int, duration: int | None
    ) -> None:
        space = world.states.space()
        self.world = world
        self.cursor = Cursor.new(origin=stream(seed, SAMPLES), most_steps=most_steps)
        self.cursor.duration = NONE if duration is None else duration
        self.tables = SampleTables(
            given=policy_table(space, given),
            states=StateSamples.array(space.states + 1),
            pairs=PairSums.array(space.pairs + 1),
            tallies=Tally.array(TALLIES),
        )
        self._counts = csr_array((space.pairs, space.states + 1), dtype=np.int32)
        self._pace = Pace()
        world.states.lead(self)
        world.spread_evenly(self.cursor.origin)

    def resize(self, room: Room) -> None:
        self.tables = self.tables._replace(
            given=tables.grown(self.tables.given, room.states, room.pairs),
            states=with_room(self.tables.states, room.states),
            pairs=with_room(self.tables.pairs, room.pairs),
        )

    def write(self, states: range, first_pair: int, options: Options) -> None:
        tables.write_rows(self.tables.given, states, first_pair, options.target)

    def restrict(self, *_: Any) -> None:
        raise AssertionError("only Gymnasium has masks, and it can't be sampled")

    @property
    def taken(self) -> Ints:
        """How often each action of each state has been sampled."""
        return np.array(self.tables.states["taken"][: self.world.states.count], np.int64)

    @property
    def is_exhausted(self) -> bool:
        """Whether it has run out of steps, or of room for states."""
        cursor = self.cursor
        return cursor.is_spent or cursor.steps >= cursor.most_steps or self.world.states.is_full

    def sample(self, wanted: Ints, least: int, most_pairs: int, progress: Progress) -> None:
        """Samples each state as often as is `wanted`, unless the steps run out.

        The states of the first `most_pairs` get at `least` so many samples, and so do those that
        are found meanwhile.
        """
        world = self.world
        cursor = self.cursor
        self.tables.states["wanted"][: len(wanted)] = wanted
        cursor.state = 0
        cursor.known_states = world.states.count
        cursor.least = least
        cursor.most_pairs = most_pairs
        loop = _loop(world.kind)
        while cursor.state < cursor.known_states and not cursor.is_spent:
            before = cursor.steps
            with self._pace.timing() as work:
                world.run(loop, self.tables, world.measures, cursor, work, stop=progress.stop)
            progress.advance(cursor.steps - before)
            if cursor.tallies == TALLIES:
                self.counts()
            if progress.stop.requested:
                return

    def measure(self, choice: Ints, wanted: Ints, progress: Progress) -> None:
        """Forgets all samples, and takes fresh ones of the pair that each state has chosen."""
        own = self.tables
        chosen = np.flatnonzero(choice != NONE)
        own.states["taken"] = 0
        own.states["wanted"] = 0
        own.states["measured"][chosen] = choice[chosen] - own.given.rows["first_pair"][chosen]
        self.tables = own._replace(pairs=PairSums.array(len(own.pairs)))
        self._counts = csr_array(self._counts.shape, dtype=np.int32)
        cursor = self.cursor
        cursor.tallies = 0
        cursor.is_measuring = True
        cursor.is_spent = False
        cursor.origin = ~cursor.origin
        self.world.spread_evenly(cursor.origin)
        self.sample(wanted, 0, 0, progress)

    def has_seen_an_ending(self) -> bool:
        return bool((self.counts().indices == ENDING).any())

    def counts(self) -> Any:
        """Returns a sparse matrix with a row for each pair, and a column for each outcome."""
        states = self.world.states
        shape = states.pairs, states.count + 1
        new = self.tables.tallies[: self.cursor.tallies]
        new = new[new["column"] < shape[1]]  # a full table has no number for its last state
        self._counts.resize(shape)
        if len(new):
            self._counts += csr_array((new["count"], (new["pair"], new["column"])), shape=shape)
        self.cursor.tallies = 0
        return self._counts


@cache
def _loop(_world: type) -> Kernel[..., None]:
    def sample(
        world: RepeatingHandle, own: SampleTables, measures: Floats, cursor: Cursor, work: int
    ) -> None:
        pause = cursor.steps + work
        while cursor.state < cursor.known_states:
            state = own.states[cursor.state]
            row = own.given.rows[cursor.state]
            wanted = state.wanted
            if row.first_pair < cursor.most_pairs:
                wanted = max(wanted, cursor.least)
            more = wanted - state.taken
            first_pair = row.first_pair + state.measured
            actions = 1 if cursor.is_measuring else row.actions
            is_beginning = cursor.action == 0 and cursor.sample == 0
            if is_beginning and more > 0 and cursor.steps + more * actions > cursor.most_steps:
                cursor.is_spent = True
                return

            while more > 0 and cursor.action < actions:
                pair = first_pair + cursor.action
                while cursor.sample < more:
                    if cursor.steps >= pause or cursor.tallies == len(own.tallies):
                        return
                    if not _take_step(world, own, measures, cursor, pair, state.taken):
                        return
                    cursor.sample += 1
                cursor.sample = 0
                cursor.action += 1
            state.taken = max(state.taken, wanted)
            cursor.action = 0
            cursor.state += 1

    return kernel(sample)


@inline
def _take_step(
    world: RepeatingHandle,
    own: SampleTables,
    measures: Floats,
    cursor: Cursor,
    pair: int,
    earlier: int,
) -> bool:
    """Counts one sample. Returns false if it must be taken again, once the world has room."""
    world.place(cursor.state)
    number = np.uint64(earlier + cursor.sample)
    if cursor.is_measuring:  # flipping bits picks another block, which is as even as the first
        number ^= bits(cursor.origin + np.uint64(cursor.state) * STRIDE) % np.uint64(SOBOL_POINTS)
    world.seek(cursor.origin + number * STEP_STRIDE)
    reward, next_state, status = world.step(pair, cursor.rng)
    if status == FAILED or world.needs_room():
        return False
    cursor.steps += 1
    sums = own.pairs[pair]
    sums.reward += reward
    sums.duration += 1.0 if cursor.duration == NONE else measures[cursor.duration]

    column = ENDING
    reached = own.states[len(own.states) - 1]
    if status == GOES_ON:
        column = next_state + 1
        reached = own.states[next_state]
        cursor.known_states = max(cursor.known_states, next_state + 1)
    tally = own.tallies[reached.tally]
    if reached.tally < cursor.tallies and tally.pair == pair and tally.column == column:
        tally.count += 1
        return True
    reached.tally = cursor.tallies
    cursor.tallies += 1
    tally = own.tallies[reached.tally]
    tally.pair = pair
    tally.column = column
    tally.count = 1
    return True
