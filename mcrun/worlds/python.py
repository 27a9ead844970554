"""A simulator as a world. Each reset and each step is a call of a function, by its address.

In a `PythonWorld` those functions are Python's. In a `CompiledWorld` they are machine code. Both
have the same handle, so the loops are compiled once and serve every simulator.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Ints, Struct, as_bytes
from mcrun.compiling.helpers import FAILURE, Callback, call
from mcrun.episodes.rng import Counter, Rng, random_number
from mcrun.episodes.steps import FAILED, GOES_ON, NO_STATE, NONE, TRUNCATED
from mcrun.errors import InputError
from mcrun.jit import inline
from mcrun.progress import Progress, Stopped
from mcrun.worlds.simulator import Key, Simulation, Simulator
from mcrun.worlds.states import Options, State, StateTable, uncovered
from mcrun.worlds.world import Outcome, World

Describe = Callable[[State], Options]  # asks the policies about a new state

MOST_STARTS = 1 << 16  # that a kernel notes before it must return


class Mailbox(Struct):
    """What a simulator tells a kernel, beside the number of the state that it has come to."""

    reward: float
    status: int
    states: int  # how many have a number so far
    starts: int  # how many are in the handle's `starts`
    needs_room: bool
    largest_reward: float  # so far, without its sign
    large_rewards: int  # how many have been about as large


# The places of the first two fields, for Python's quick way to write them.
REWARD = 0
STATUS = 1


class Calls(NamedTuple):
    """The addresses of a simulator's functions. The first three return a state, or FAILURE."""

    reset: int  # it takes 1 where the episode only goes on from an ending, and otherwise 0
    step: int  # it takes a pair
    place: int  # it takes a state
    save: int
    restore: int
    memory: int  # where machine code finds its data


@inline
class SimulatorHandle(NamedTuple):
    """Keeps to `RepeatingHandle`, by calling a simulator's functions."""

    calls: Calls
    mailbox: Mailbox
    starts: Ints  # where the latest episodes were reset to, which an exploring start hides
    luck: Rng
    hides: bool

    def reset(self, rng: Rng) -> Outcome:
        mailbox = self.mailbox
        state = call(self.calls.reset, 0, self.calls.memory)
        if state == FAILURE:
            return 0.0, NO_STATE, FAILED
        self.starts[np.uint64(mailbox.starts)] = state
        mailbox.starts += 1
        if mailbox.starts == len(self.starts):
            mailbox.needs_room = True
        return 0.0, state, GOES_ON

    def reset_anywhere(self, rng: Rng) -> tuple[Any, Any, Any]:
        _, state, status = self.reset(rng)  # without it, no other start would ever be found
        if status == GOES_ON:
            wanted = int(random_number(rng) * self.mailbox.states)
            state = call(self.calls.place, wanted, self.calls.memory)
        return state, NONE, FAILED if state == FAILURE else status

    def step(self, pair: int, rng: Rng) -> Outcome:
        self.mailbox.status = GOES_ON  # so the usual step needn't write it
        state = call(self.calls.step, pair, self.calls.memory)
        if state == FAILURE:
            return 0.0, NO_STATE, FAILED
        mailbox = self.mailbox
        size = abs(mailbox.reward)
        if size > mailbox.largest_reward:
            if size > 2 * mailbox.largest_reward:
                mailbox.large_rewards = 0
            mailbox.largest_reward = size
        mailbox.large_rewards += 2 * size >= mailbox.largest_reward
        return mailbox.reward, state, mailbox.status

    def needs_room(self) -> bool:
        return self.mailbox.needs_room

    def seek(self, counter: Counter) -> None:
        self.luck.counter = counter

    def begin_again(self, rng: Rng) -> Outcome:
        state = call(self.calls.reset, 1, self.calls.memory)
        if state == FAILURE:
            return 0.0, NO_STATE, FAILED
        return 0.0, state, GOES_ON

    def place(self, state: int) -> None:
        call(self.calls.place, state, self.calls.memory)

    def save(self) -> None:
        call(self.calls.save, 0, self.calls.memory)

    def restore(self) -> None:
        call(self.calls.restore, 0, self.calls.memory)

    def hides_state(self) -> bool:
        return self.hides


class SimulatorWorld(World):
    """What the worlds of a simulator share. A subclass gives the five functions of `Calls`."""

    def __init__(
        self,
        simulator: Simulator,
        simulation: Simulation,
        states: StateTable,
        describe: Describe,
        progress: Progress,
    ) -> None:
        super().__init__(states)
        self.simulator = simulator
        self.simulation = simulation
        self.describe = describe
        self.progress = progress
        self._callbacks: list[Callback] = []

    def connect(self, calls: Calls, mailbox: Mailbox) -> None:
        """Makes the handle."""
        self._mailbox = mailbox
        mailbox.states = self.states.count
        starts = np.empty(MOST_STARTS, np.int64)
        hides = self.simulator.hides_state
        self.handle = SimulatorHandle(calls, mailbox, starts, self.simulation.luck, hides)

    def callback(self, function: Callable[[int], int]) -> int:
        """Returns an address at which a kernel can call a function, while this world lives."""
        self._callbacks.append(Callback(function))
        return self._callbacks[-1].address

    def add(self, state: State) -> int:
        """Asks the policies about a new state, and returns the number that it gets."""
        states = self.states
        number = states.add(state.cells, states.usual or self.describe(state))
        if states.needs_room():
            self._mailbox.needs_room = True
        return number

    @property
    def largest_reward(self) -> tuple[float, int]:
        return float(self._mailbox.largest_reward), self._mailbox.large_rewards

    def spread_evenly(self, origin: Counter) -> None:
        self.simulation.spread_evenly(origin)

    def catch_up(self) -> None:
        mailbox = self._mailbox
        self.latest_starts = self.handle.starts[: mailbox.starts].copy()
        mailbox.starts = 0
        mailbox.needs_room = False
        self.states.make_room()


class PythonWorld(SimulatorWorld):
    """Plays a `Simulation`, and finds the number of each state by its key."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._stop = self.progress.stop
        self._simulate = self.simulation.step
        self._numbers: dict[Key, int] = {}
        self._met: dict[int, State] = {}  # each state as it first came
        self._actions: list[Any] = []  # for each pair, as the simulator takes it
        self._present = NONE  # the number of the present state
        self._saved: Any = None
        self.measures = np.zeros(len(self.simulation.measures))
        self._has_measures = bool(self.simulation.measures)
        self._has_begun = False
        if all_actions := self.simulator.listed_actions:
            self._actions = all_actions * self.states.count

        mailbox = Mailbox.new()
        # These views write plain Python numbers, at a tenth of NumPy's cost.
        self._floats: Any = as_bytes(mailbox).view(np.float64).data
        self._ints: Any = as_bytes(mailbox).view(np.int64).data
        functions = self._reset, self._step, self._place, self._save, self._restore
        self.connect(Calls._make([*map(self.callback, functions), 0]), mailbox)

    def _reset(self, _: int) -> int:
        if self._stop.requested:
            raise Stopped
        if self._has_begun:  # the next step may block, and Ctrl-C must then keep the episodes
            self.progress.has_results = True
        self._has_begun = True
        return self._number(self.simulation.reset())

    def _step(self, pair: int) -> int:
        if self._stop.requested:
            raise Stopped
        if pair == NONE:
            raise uncovered(self.states.name(self.states.cells[self._present]))
        key, self._floats[REWARD], status = self._simulate(self._actions[pair])
        if self._has_measures:
            self.measures[:] = self.simulation.measures
        if status != GOES_ON:
            self._ints[STATUS] = status
            return self._last_number(key, status)
        try:  # as in `_number`, but this is the usual case, and a call would take as long
            self._present = self._numbers[key]
        except (KeyError, TypeError):
            return self._number(key)
        return self._present

    def _last_number(self, key: Key, status: int) -> int:
        """A truncated episode stops in a state that a rule may look at, if it can be known."""
        if status == TRUNCATED and key is not None:
            with suppress(InputError):
                return self._number(key)
        return NO_STATE

    def _number(self, key: Key) -> int:
        try:
            self._present = self._numbers[key]
        except (KeyError, TypeError):
            self._present = self._meet()
            with suppress(TypeError):
                self._numbers[self.simulation.lasting(key)] = self._present
        return self._present

    def _meet(self) -> int:
        """Returns the number of the present state, whose key is new."""
        state = self.simulation.state()
        self.simulation.check_listable(state)
        number = self.states.numbers.get(state.cells)
        if number is None:
            number = self.add(state)
            self._actions += state.actions.values
            self._mailbox.states = number + 1
        elif number in self._met:
            self.simulation.check_same(state, self._met[number])
        elif state.actions.masked_from:
            self.states.restrict(number, state.actions.among_all(), self.describe(state))
        self._met.setdefault(number, state)
        return number

    def _place(self, state: int) -> int:
        value = self._met[state].value if state in self._met else None
        return self._number(self.simulation.place(value, self.states.cells[state]))

    def _save(self, _: int) -> int:
        self._saved = self.simulation.save()
        return 0

    def _restore(self, _: int) -> int:
        self.simulation.restore(self._saved)
        return 0
