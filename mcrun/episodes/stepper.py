"""A simulator as the loop plays it: each reset and each step is a call through a pointer.

Behind it stands Python or the user's compiled functions, so one loop serves all simulators. Machine
code asks Python for help only with a state that is new, and after an exception.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Ints, Record, record
from mcrun.compiling.callbacks import callback
from mcrun.episodes.found import Acting, Actions, Entry, FoundStates
from mcrun.episodes.rng import random_bits, uniform
from mcrun.episodes.simulator import Simulator
from mcrun.episodes.steps import GOES_ON, NO_STATE, NONE, PAUSED
from mcrun.jit import inline
from mcrun.mdp.labels import Cells
from mcrun.progress import Progress

RESET, PLACE, MARK, BACK, NOTHING = range(-2, -7, -1)  # requests, as a pair is
REPEAT, FIND = range(2)  # what Python helps machine code with
STARTS = 1 << 16

CALL = np.dtype(
    [
        ("request", np.int64),
        ("state", np.int64),
        ("after", np.int64),
        ("reward", np.float64),
        ("states", np.int64),  # how many there are so far
        ("resets", np.int64),  # in `starts`
        ("moved", np.int64),  # some table has grown, so the loop must be called anew
        ("answered", np.int64),  # the request whose answer waits for that
        ("hides", np.int64),  # states with one number may differ
        # For machine code: where this record is, and where it finds its other arguments.
        *((name, np.int64) for name in ("address", "rng", "words", "horizon")),
        *((name, np.int64) for name in ("slots", "size", "slot", "keys")),  # see `machine_code`
        ("actions", np.int64),  # where the present state's actions would begin, were it the first
        ("counter", np.uint64),  # of `rng`, before the call
    ]
)
REQUEST, STATE, AFTER, REWARD, STATES, _, MOVED = range(7)  # as places among its numbers


@inline
class Stepped(NamedTuple):
    """The kernel's side of a `Stepper`."""

    serve: Any
    help: Any
    call: Record
    starts: Ints  # where episodes were reset to, which an exploring start hides
    luck: Any  # the counter of a function's `rng`

    def reset(self, rng: Record) -> tuple[float, int, int]:
        call = self.call
        if call.resets == len(self.starts):
            return 0.0, NO_STATE, PAUSED
        _, state, after = self.step(RESET, rng)
        self.starts[np.uint64(call.resets)] = state
        call.resets += after == GOES_ON
        return 0.0, state, after

    def reset_anywhere(self, rng: Record) -> tuple[int, int, int]:
        """A real reset comes first, or no other start would ever be found."""
        _, state, after = self.reset(rng)
        if after == GOES_ON:
            self.call.state = int(uniform(random_bits(rng)) * self.call.states)
            _, state, after = self.step(PLACE, rng)
        return state, NONE, after

    def seek(self, counter: np.uint64) -> None:
        """Let the next call draw from this place in the random stream."""
        self.luck[0] = counter

    def mark(self, rng: Record) -> bool:
        """Keep the present state, to come `back` to it. Returns whether its number says all."""
        return bool(self.step(MARK, rng)[2] == GOES_ON and not self.call.hides)

    def back(self, rng: Record) -> None:
        self.step(BACK, rng)

    def step(self, pair: int, rng: Record) -> tuple[float, int, int]:
        call = self.call
        if call.answered == pair:
            call.answered = NOTHING
        else:
            call.request, call.answered = pair, NOTHING
            if not (self.serve(call.address) or (call.words and self.help(REPEAT))):
                return 0.0, NO_STATE, PAUSED
            if call.state == NONE and not self.help(FIND):
                return 0.0, NO_STATE, PAUSED
            if call.moved:
                call.moved, call.answered = False, pair
                return 0.0, NO_STATE, PAUSED
        return call.reward, call.state, call.after


class Stepper:
    """A subclass answers the requests. `found` is None where the states are listed beforehand."""

    def __init__(self, simulator: Simulator, acting: Acting, progress: Progress) -> None:
        self.progress, self._stop, self.acting = progress, progress.stop, acting
        self.found = FoundStates(list(simulator.space.columns)) if simulator.finds_states else None
        self.call = call = record(CALL, states=simulator.space.states, answered=NOTHING)
        call["address"] = call.base.ctypes.data
        # Views read and write plain Python numbers, without NumPy's cost.
        self._views: Any = call.base.view(np.int64).data, call.base.view(np.float64).data
        serve, starts = callback(self._serve), np.empty(STARTS, np.int64)
        self.source = Stepped(serve, serve, call, starts, np.zeros(1, np.uint64))
        self._actions: list[Any] = []  # by pair, as the simulator takes them

    def _serve(self, _: int) -> None:
        raise NotImplementedError

    @contextmanager
    def seeded(self, seed: int, block: int) -> Iterator[None]:
        """Let the next episodes depend on these two alone."""
        raise NotImplementedError
        yield

    def _add(self, seen: Any, cells: Cells, actions: Actions) -> int:
        """A new state, which policies get as `seen`."""
        found = self.found
        assert found
        state = found.add(Entry(cells, actions.labels, *self.acting(seen, cells, actions)))
        call = self._views[0]
        call[STATES], call[MOVED], found.moved = state + 1, found.moved, False
        return state

    def forget_episode(self) -> None:
        """One that an error or a limit has broken off."""
        self.call["answered"], self.call["resets"] = NOTHING, 0

    def take_starts(self) -> Ints:
        """Those since the last call."""
        resets, self.call["resets"] = self.call["resets"], 0
        return self.source.starts[:resets].copy()
