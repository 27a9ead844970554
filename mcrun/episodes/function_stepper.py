"""Stepping a simulator's functions as plain Python."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mcrun.episodes.found import Acting, Actions
from mcrun.episodes.functions import ActionLists, FunctionSimulator, is_hashable
from mcrun.episodes.generator import Bits
from mcrun.episodes.rng import counter_at, stream
from mcrun.episodes.seeding import block_seed, seed_each
from mcrun.episodes.stepper import AFTER, MARK, PLACE, REQUEST, RESET, REWARD, STATE, Stepper
from mcrun.episodes.steps import ENDED, GOES_ON, NO_STATE
from mcrun.errors import shown
from mcrun.parsers import MAX_REWARD
from mcrun.progress import Progress, Stopped
from mcrun.user_code.running import seeded_globally

FLAGS = (bool, np.bool_)


class FunctionStepper(Stepper):
    def __init__(
        self, simulator: FunctionSimulator, acting: Acting, progress: Progress, seed: int
    ) -> None:
        super().__init__(simulator, acting, progress)
        self.simulator, self._bits, functions = simulator, Bits(), simulator.functions
        self._bits.counter[0], self.call["hides"] = stream(seed, 1), bool(functions.observe)
        self.source = self.source._replace(luck=self._bits.counter)
        self._rng = self._bits.generator()
        self._step = functions.step
        self._horizon = simulator.horizon
        self._observe, self._state, self._time = functions.observe, None, 0
        self._numbers: dict[Any, int] = {}  # by what policies see, with any time
        self._places: list[tuple[Any, int, Actions]] = []  # by number
        self._own_actions = ActionLists(simulator).of
        # Then two states may look alike, and yet have other actions.
        self._checks_actions = bool(functions.observe and callable(functions.actions))

    def expect_repeats(self) -> None:
        """Of the same luck."""
        self._bits.remember()

    @contextmanager
    def seeded(self, seed: int, block: int) -> Iterator[None]:
        self._bits.counter[0] = counter_at(stream(seed, 1), block)
        seed_each(self.simulator.generators(), block_seed(seed, block))
        with seeded_globally(block_seed(seed, block)):
            yield

    def _serve(self, _: int) -> None:
        """The usual case calls nothing but the user's functions."""
        call, numbers = self._views
        if self._stop.requested:
            raise Stopped
        if (pair := call[REQUEST]) >= 0:
            result = self._step(self._state, self._actions[pair], self._rng)
            try:
                state, numbers[REWARD], ended = result
                usual = type(ended) in FLAGS and -MAX_REWARD <= numbers[REWARD] <= MAX_REWARD
            except (TypeError, ValueError):
                usual = False
            if not usual or (state is None and not ended):
                checked = self.simulator.outcome(result, self._state, self._actions[pair])
                state, numbers[REWARD], ended = checked
            self._time += 1
            if ended or self._time == self._horizon:
                call[STATE], call[AFTER], self.progress.has_results = NO_STATE, ENDED, True
                return
        elif pair == PLACE:
            self._state, self._time, _ = self._places[call[STATE]]
            return
        elif pair != RESET:
            if pair == MARK:
                self._marked = self._state, self._time, call[STATE]
            state, self._time, call[STATE] = self._marked
            self._state = state if is_hashable(state) else copy.deepcopy(state)
            call[AFTER] = GOES_ON
            return
        else:
            state, self._time, call[AFTER] = self.simulator.begin(self._rng), 0, GOES_ON
        self._state, seen = state, self._observe(state) if self._observe else state
        key = (seen, self._time) if self._horizon else seen
        try:
            call[STATE] = self._numbers[key]
        except KeyError:
            call[STATE] = self._numbers[key] = self._find(state, seen, self._time)
            self._actions += self._places[-1][2].values
        except TypeError:
            raise self.simulator.unhashable(seen) from None
        if self._checks_actions:
            self._check_actions(state, call[STATE])

    def _find(self, state: Any, seen: Any, time: int) -> int:
        assert self.found
        if (cells := self.simulator.cells(seen, time)) in self.found.numbers:
            raise self.simulator.refuse(
                f"{shown(seen)} and another state are both written as {self.found.name(cells)}. "
                "Let them differ in a number or a name."
            )
        actions = self._own_actions(state)
        number = self._add(seen, cells, actions)
        self._places.append((None if self._observe else state, time, actions))
        return number

    def _check_actions(self, state: Any, number: int) -> None:
        ours, theirs = self._own_actions(state), self._places[number][2]
        if ours is not theirs and ours.labels != theirs.labels:
            assert self.found
            raise self.simulator.refuse(
                f"{self.found.name(self.found.entries[number].cells)} has had the actions "
                f"{shown(theirs.values)}, and now has {shown(ours.values)}. Let `observe` show all "
                "that `actions` depends on."
            )
