"""Stepping a simulator's functions as machine code. Python only meets new states, and errors."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mcrun.compiling import words
from mcrun.compiling.callbacks import callback
from mcrun.episodes.found import Acting, Actions
from mcrun.episodes.function_stepper import FunctionStepper
from mcrun.episodes.functions import FunctionSimulator
from mcrun.episodes.machine_code import LOOK_UP, OBSERVE, Machine, move_slots
from mcrun.episodes.rng import counter_at, stream
from mcrun.episodes.stepper import CALL, FIND, RESET, STATE
from mcrun.episodes.steps import ENDED, NO_STATE
from mcrun.errors import NotCompiled, shown
from mcrun.progress import Progress, Stopped

FIRST_ROOM = 1024  # states
SLOTS, SLOT, ACTIONS = map((CALL.names or ()).index, ("slots", "slot", "actions"))


class CompiledStepper(FunctionStepper):
    def __init__(
        self,
        simulator: FunctionSimulator,
        acting: Acting,
        progress: Progress,
        seed: int,
        machine: Machine,
    ) -> None:
        super().__init__(simulator, acting, progress, seed)
        self._machine, (self._time_at, own, _, end) = machine, machine.places
        self._words = memory = np.zeros(2 * end, np.int64)
        self.rewards = memory[machine.places[2] : end].view(np.float64)
        self._read_seen = words.reader(machine.seen, memory)
        self._read_state = words.reader(machine.state, memory[own:])
        self._addresses: dict[Actions, tuple[int, Any]] = {}
        self._stride = 8 * (1 + len(words.items_of(machine.action)))
        call, self._key = self.call, memory[: machine.width]
        call["rng"], call["words"] = self._bits.address, memory.ctypes.data
        call["horizon"] = self._horizon
        self.source = self.source._replace(serve=machine.pointer, help=callback(self._help))
        self._slots, self._keys = (np.zeros((0, machine.width + n), np.int64) for n in (2, 0))
        self._make_room(FIRST_ROOM)

    @contextmanager
    def seeded(self, seed: int, block: int) -> Iterator[None]:
        self._bits.counter[0] = counter_at(stream(seed, 1), block)
        yield

    def _help(self, need: int) -> None:
        if self._stop.requested:
            raise Stopped
        if need != FIND:
            return self._repeat()
        assert self.found
        seen, call, key = self._read_seen(), self._views[0], self._key.tolist()
        state = self._read_state() if self._checks_actions else seen
        number = self._find(state, seen, key[-1] if self._horizon else 0)
        first = self._address_of(self._places[number][2])
        call[STATE], call[ACTIONS] = number, first - self._stride * self.found.first_pair[number]
        row = (call[SLOT] - call[SLOTS]) // self._slots.strides[0]
        self._slots[row], self._keys[number] = [*key, number + 1, call[ACTIONS]], key
        if number + 1 == len(self._keys):
            self._make_room(2 * len(self._keys))
        return None

    def _make_room(self, states: int) -> None:
        old, call = self._slots, self.call
        # Few searches should go past their first slot. A large table waits for memory anyway.
        self._slots = np.zeros((states * (8 if states < 2**14 else 2), old.shape[1]), np.int64)
        self._keys = np.resize(self._keys, (states, self._machine.width))
        call["slots"], call["keys"] = self._slots.ctypes.data, self._keys.ctypes.data
        call["size"] = len(self._slots)
        if len(old):
            move_slots(old, old.ctypes.data, self._slots.ctypes.data, len(self._slots))

    def _address_of(self, actions: Actions) -> int:
        """Each action has the length of its list, and then its own words."""
        if actions not in self._addresses:
            shape, size = (int, self._machine.action), len(actions.values)
            rows = np.array([self._as_words(shape, (size, a), a) for a in actions.values])
            self._addresses[actions] = rows.ctypes.data, rows
        return self._addresses[actions][0]

    def _as_words(self, shape: words.Shape, value: Any, what: Any) -> Any:
        try:
            return words.as_words(shape, value)
        except (struct.error, TypeError, ValueError):
            why = f"{shown(what)} isn't of the kind that the first states and actions were"
            raise NotCompiled(why) from None

    def _repeat(self) -> None:
        """Machine code keeps no line numbers. Python gets the same state and the same bits, and
        so raises the same exception. If it raises none, its answer stands."""
        assert self.found
        call, memory, machine, simulator = self.call, self._words, self._machine, self.simulator
        state, time, (_, own, _, _) = self._read_state(), 0, machine.places
        with simulator.scope():
            if call.request != OBSERVE:
                self._bits.counter[0], ended = call.counter, False
            if call.request == RESET:
                state = simulator.begin(self._rng)
            elif call.request == OBSERVE:
                time, ended = memory.item(self._time_at), False
            else:
                number = int(np.searchsorted(self.found.first_pair, call.request, "right")) - 1
                if self._checks_actions:
                    self._check_actions(state, number)
                action = self._places[number][2].values[
                    call.request - self.found.first_pair[number]
                ]
                result = self._step(state, action, self._rng)
                state, call.reward, ended = simulator.outcome(result, state, action)
                self.rewards[:] = result[1]
                time = memory.item(self._time_at) + 1
            if ended or time == self._horizon > 0:
                call.state, call.after = NO_STATE, ENDED
                return
            seen = simulator.seen(state)
        memory[: self._time_at] = self._as_words(machine.seen, seen, seen)
        written = self._as_words(machine.state, state, state)
        memory[self._time_at], memory[own : own + len(written)] = time, written
        call.request = LOOK_UP
        machine.pointer(call.address)
