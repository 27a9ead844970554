"""A simulator's compiled functions as a world.

`machine_code.py` does the usual work. This file owns its memory, and leaves three things to Python:

- It asks the policies about a new state.
- It makes a call that machine code has handed over, with the same state and random numbers. Its
  answer stands, or else its exception shows the user's line.
- It witnesses some calls, by making them too. If the answers differ, the run is done in Python.
"""

from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mcrun.arrays import Ints, copied
from mcrun.compiling import memory
from mcrun.compiling.helpers import FAILURE
from mcrun.compiling.memory import WORD, Shape, items_of
from mcrun.episodes.steps import GOES_ON
from mcrun.errors import NotCompiled, shown
from mcrun.mdp.space import Cells
from mcrun.progress import Progress, Stopped
from mcrun.user_code.witness import are_close
from mcrun.worlds.functions import FunctionSimulation, FunctionSimulator
from mcrun.worlds.machine_code import FRAME_BYTES, Frame, Machine, fill_index, place_save_restore
from mcrun.worlds.python import Calls, Describe, SimulatorWorld
from mcrun.worlds.states import Actions, State, StateTable

SMALL_INDEX = 2**14  # states


class CompiledWorld(SimulatorWorld):
    """Plays a `Machine`. `measures` are the fields of its reward that a comparison wants."""

    simulator: FunctionSimulator
    simulation: FunctionSimulation

    def __init__(
        self,
        simulator: FunctionSimulator,
        machine: Machine,
        states: StateTable,
        describe: Describe,
        progress: Progress,
        measures: Sequence[str] | None = None,
    ) -> None:
        simulation = FunctionSimulation(simulator, measures, only_rng=True)
        super().__init__(simulator, simulation, states, describe, progress)
        self._machine = machine
        self._shapes = machine.shapes
        self._layout = layout = machine.layout

        block = np.zeros(FRAME_BYTES // WORD + layout.end, np.int64)
        self._frame = frame = np.frombuffer(block, Frame.layout, count=1)[0]
        self._words = words = block[FRAME_BYTES // WORD :]
        self._read_seen = memory.reader(machine.shapes.seen, words)
        self._read_state = memory.reader(machine.shapes.state, words[layout.state :])
        self.measures = words[layout.saved - len(measures or ()) : layout.saved].view(np.float64)

        frame.rng = simulation.bits.address
        frame.horizon = simulator.horizon
        frame.saved = words[layout.saved :].ctypes.data
        frame.state_words = layout.reward
        frame.python.reset = self.callback(self._reset_in_python)
        frame.python.step = self.callback(self._step_in_python)
        frame.python.witness_reset = self.callback(self._witness_reset)
        frame.python.witness_step = self.callback(self._witness_step)
        self._address = block.ctypes.data
        self._until_witness = 0  # as the frame had it when the calls were last counted
        self._count_calls()
        if not states.usual:
            frame.python.meet = self.callback(self._meet)

        self._listed: dict[Actions, tuple[Ints, range]] = {}  # their words, and each one's address
        self._actions_of: list[Actions] = []  # for each state, where they depend on it
        self._action_addresses = array("q")  # for each pair, likewise
        if simulator.same_actions:
            frame.actions = self._addresses_of(simulator.same_actions).start

        frame.index.width = layout.time + 1 if simulator.horizon else layout.time
        self._keys = np.zeros((0, frame.index.width), np.int64)
        self._slots = np.zeros((0, 1 + frame.index.width), np.int64)
        functions = machine.reset, machine.step, *place_save_restore()
        addresses = [function.address for function in functions]
        self.connect(Calls._make([*addresses, block.ctypes.data]), frame.mailbox)
        self._grow_index()

    def enter(self, state: State) -> None:
        """Moves to a state that needn't have a number, so that a kernel can save it."""
        self.simulation.present = state.value
        self._write_state()

    def catch_up(self) -> None:
        try:
            self._count_calls()
            numbered = self._mailbox.states
            if self.states.usual and self.states.count < numbered and not self.states.is_full:
                self.states.add_usual(self._cells_of(self._keys[self.states.count : numbered]))
        finally:
            super().catch_up()
            self._grow_index()

    def _cells_of(self, keys: Ints) -> list[Cells]:
        """Returns the cells of many states at once."""
        shape = self._shapes.seen
        if set(shape if memory.is_flat(shape) else [shape]) <= {int, bool} and shape != ():
            return list(zip(*keys.T.tolist(), strict=True))
        unpack = memory.packing(shape).unpack_from
        cells = []
        for key in keys:
            seen = memory.filled(shape, iter(unpack(key.data)))
            cells.append(self.simulator.cells(seen, key.item(-1)))
        return cells

    def _grow_index(self) -> None:
        """Gives the hash table room for as many states as the other tables have."""
        index = self._frame.index
        index.room = room = max(self.states.room.states, 1)
        if room <= len(self._keys):
            return
        capacity = 1 << (room - 1).bit_length()
        self._keys = copied(self._keys, capacity)
        # Few searches should go past their first slot. A large table waits for memory anyway.
        slots = capacity * (8 if capacity < SMALL_INDEX else 2)
        self._slots = np.zeros((slots, self._slots.shape[1]), np.int64)
        index.keys = self._keys.ctypes.data
        index.slots = self._slots.ctypes.data
        index.mask = slots - 1
        fill_index.quickly(index, self._mailbox.states)

    def _meet(self, _: int) -> int:
        """Adds the present state to the table, before machine code gives it the same number."""
        if self.progress.stop.requested:
            raise Stopped
        simulator = self.simulator
        seen = self._read_seen()
        time = self._words.item(self._layout.time) if simulator.horizon else 0
        cells = simulator.cells(seen, time)
        if simulator.same_actions:
            return self.add(State(seen, cells, simulator.same_actions))

        actions = self.simulation.actions_of(self._read_state() if simulator.hides_state else seen)
        addresses = self._addresses_of(actions)
        number = self.add(State(seen, cells, actions))
        self._actions_of.append(actions)
        self._action_addresses.extend(addresses)
        self._frame["actions"] = self._action_addresses.buffer_info()[0]  # it may have moved
        return number

    def _addresses_of(self, actions: Actions) -> range:
        """Returns where machine code finds each action: the length of its list, and its words."""
        if actions not in self._listed:
            shape = (int, self._shapes.action)
            count = len(actions.values)
            rows = np.array([_as_words(shape, (count, a), a) for a in actions.values])
            first = rows.ctypes.data
            self._listed[actions] = rows, range(first, first + rows.nbytes, rows[0].nbytes)
        return self._listed[actions][1]

    # A call that is handed over.

    def _reset_in_python(self, _: int) -> int:
        self._rewind()
        self.simulation.reset()
        self._write_state()
        return 0

    def _step_in_python(self, pair: int) -> int:
        self._rewind()
        reward, status = self._simulate(pair)
        if status == GOES_ON:
            self._write_state()
        self._mailbox.reward = reward
        self._mailbox.status = status
        self.measures[:] = self.simulation.measures
        return 0

    def _simulate(self, pair: int) -> tuple[float, int]:
        """Lets Python take a step from the state that is in the words."""
        self.simulation.restore((self._read_state(), self._words.item(self._layout.time)))
        return self.simulation.step(self._action(pair))[1:]

    def _rewind(self) -> None:
        if self.progress.stop.requested:
            raise Stopped
        self._count_calls()
        self._machine.witness.count_hand_over(self.simulator.name)
        self.simulation.luck.counter = self._frame.luck_before

    def _action(self, pair: int) -> Any:
        """Returns a pair's action, and refuses a state that has other actions than its twin had."""
        if same := self.simulator.same_actions:
            return same.values[pair % len(same.values)]
        state = int(np.searchsorted(self.states.first_pair, pair, "right")) - 1
        earlier = State(None, self.states.cells[state], self._actions_of[state])
        actions = self.simulation.actions_of(self.simulation.present)
        self.simulation.check_same(earlier._replace(actions=actions), earlier)
        return earlier.actions.values[pair - self.states.first_pair[state]]

    def _write_state(self) -> None:
        state = self.simulation.present
        seen = self.simulator.seen(state)
        layout = self._layout
        self._words[: layout.time] = _as_words(self._shapes.seen, seen, seen)
        self._words[layout.time] = self.simulation.time
        words = _as_words(self._shapes.state, state, state)
        self._words[layout.state : layout.state + len(words)] = words

    # A call that is witnessed.

    def _count_calls(self) -> None:
        """Tells the witness of the latest calls, and learns when it wants the next."""
        until = self._machine.witness.count(self._until_witness - self._frame.until_witness)
        self._frame.until_witness = self._until_witness = until

    def _witness_reset(self, _: int) -> int:
        def in_python() -> list[Any]:
            self.simulation.reset()
            return self._pythons_state()

        return self._witness(in_python, self._machine.reset, 0, self._compiled_state)

    def _witness_step(self, pair: int) -> int:
        def in_python() -> list[Any]:
            reward, status = self._simulate(pair)
            state = self._pythons_state() if status == GOES_ON else []
            return [status, reward, *self.simulation.measures, *state]

        def compiled() -> list[Any]:
            status = self._mailbox.status
            state = self._compiled_state() if status == GOES_ON else []
            return [status, self._mailbox.reward, *self.measures, *state]

        return self._witness(in_python, self._machine.step, pair, compiled)

    def _pythons_state(self) -> list[Any]:
        state = self.simulation.present
        return items_of((state, self.simulator.seen(state)))

    def _compiled_state(self) -> list[Any]:
        return items_of((self._read_state(), self._read_seen()))

    def _witness(
        self,
        in_python: Callable[[], list[Any]],
        function: Any,
        argument: int,
        compiled: Callable[[], list[Any]],
    ) -> int:
        """Makes a call in Python, and then by the C `function`. The other two give the answers."""
        witness = self._machine.witness
        luck = self.simulation.luck
        self._count_calls()
        before = luck.counter
        expected = in_python()
        after = luck.counter

        luck.counter = before
        self._frame.until_witness = self._until_witness = -1  # so it never comes to 0
        state: int = function.ctypes(argument, self._address)
        if state != FAILURE and not (luck.counter == after and are_close(expected, compiled())):
            witness.object(self.simulator.name)
        witness.wait()
        self._count_calls()
        return state


def _as_words(shape: Shape, value: Any, what: Any) -> Ints:
    try:
        return memory.as_words(shape, value)
    except NotCompiled:
        why = f"it came to {shown(what)}, which is too large or not of the kind that came first"
        raise NotCompiled(why) from None
