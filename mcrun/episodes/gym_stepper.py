"""Stepping a Gymnasium-style environment."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from mcrun.episodes.found import Acting, Actions
from mcrun.episodes.gym_states import GymStates, Numbers, key_of
from mcrun.episodes.masks import MASK, Masks, OnMask, unsteady_mask
from mcrun.episodes.seeding import block_seed, seed_simulator
from mcrun.episodes.simulator import (
    GymSimulator,
    checked_reset,
    uncovered,
)
from mcrun.episodes.stepper import AFTER, PLACE, REQUEST, RESET, REWARD, STATE, Stepper
from mcrun.episodes.steps import ENDED, GOES_ON, NO_STATE
from mcrun.episodes.wrappers import outermost
from mcrun.errors import InputError
from mcrun.parsers import MAX_REWARD
from mcrun.progress import Progress, Stopped
from mcrun.user_code.running import seeded_globally


class GymStepper(Stepper):
    def __init__(
        self,
        simulator: GymSimulator,
        acting: Acting,
        progress: Progress,
        env: Any,
        seed: int,
        truncation: int,
        on_mask: OnMask,
    ) -> None:
        """`truncation` is what comes after a step at the simulator's own time limit."""
        super().__init__(simulator, acting, progress)
        self.simulator, self.env, self._truncation = simulator, env, truncation
        self.masks, self._actions = Masks(simulator, on_mask), simulator.actions
        self._seeds, self._random = self._seeds_from(seed), random.Random(f"starts {seed}")
        self._step, self._has_begun, self._masked = simulator.step_of(env), False, False
        self._read = GymStates(simulator)
        self._mask = self._read.mask
        self._taken, self._ending = self.masks.taken.data, simulator.space.states or NO_STATE
        self._states: dict[Any, int] = {}  # by observation
        if self.found:
            self._actions, self._own = [], list[Actions]()  # by pair, and by state

    @contextmanager
    def seeded(self, seed: int, block: int) -> Iterator[None]:
        seed = block_seed(seed, block)
        self._seeds = self._seeds_from(seed)
        self._random.seed(f"starts {seed}")
        seed_simulator(self.env, seed)
        with seeded_globally(seed):
            yield

    def _seeds_from(self, seed: int) -> Iterator[int | None]:
        """For the resets. None is spelled out, since `reset` may have a default of its own."""
        yield seed
        later, wanted = random.Random(f"resets {seed}"), self.simulator.seeds_each_episode
        while True:
            yield later.getrandbits(31) if wanted else None

    def _serve(self, _: int) -> None:
        """A step of Gymnasium takes microseconds, so the usual case calls nothing else."""
        call, numbers = self._views
        if self._stop.requested:
            raise Stopped
        if (pair := call[REQUEST]) < 0:
            if pair not in (RESET, PLACE):
                raise uncovered(self.simulator.space.name_state(call[STATE]))
            call[STATE] = self._reset() if pair == RESET else self._explore(call[STATE])
            call[AFTER] = GOES_ON
            return
        if not self.found:
            self._taken[pair] = True
        result = self._step(self._actions[pair % len(self._actions)])
        try:
            observation, numbers[REWARD], ended, truncated, info = result
        except (TypeError, ValueError):
            raise self._read.bad_step(result) from None
        if not -MAX_REWARD <= numbers[REWARD] <= MAX_REWARD:
            raise self._read.bad_step(result, numbers[REWARD])
        if ended or truncated:
            call[STATE] = self._ending if ended else self._last_state(observation, info)
            call[AFTER] = ENDED if ended else self._truncation
            return
        try:
            call[STATE] = self._states[observation]
        except (KeyError, TypeError):
            call[STATE] = self._state(observation, info)
        if info and self.simulator.allowed_by:
            self._note_mask(call[STATE], info)

    def _last_state(self, observation: Any, info: Any) -> int:
        """A truncated episode may show no state, or none whose actions are known."""
        with suppress(InputError):
            if not (self.found and self._masked and self._mask(info) is None):
                return self._state(observation, info)
        return self._ending

    def _reset(self) -> int:
        self.progress.has_results |= self._has_begun  # the next step may block
        self._has_begun, given = True, self.simulator.given
        first, info = checked_reset(self.simulator.name, self.env.reset(seed=next(self._seeds)))
        self._masked = self._mask(info) is not None
        if not (given and self.found):
            self._first = self._state(first, info)
            self._note_mask(self._first, info)
        if given:
            start = self._random.choices(given.states, given.probability.tolist())[0]
            info = self._place(numbers := (*start, *[0] * bool(self.simulator.horizon)))
            self._first = self._number(numbers, info)
            self._note_mask(self._first, info)
            if self._masked and self._mask(info) is None and self._first not in self.masks.known:
                raise InputError(
                    f"{self.simulator.name} has action masks, and gives none for the start. Let "
                    f"`set_state` return an info with {MASK!r}, as `reset` does."
                )
        return self._first

    def _explore(self, state: int) -> int:
        """A listed state can be a start only once its mask is known."""
        self._note_mask(state, self._place(self._numbers_of(state)))
        if self.found or not self._masked or state in self.masks.known:
            return state
        self._place(self._numbers_of(self._first))
        return self._first

    def _numbers_of(self, state: int) -> Numbers:
        if self.found:
            return self.found.entries[state].cells
        return tuple(column.item(state) for column in self.simulator.space.columns.values())

    def _place(self, numbers: Sequence[int]) -> Any:
        return outermost(self.env, "set_state")(self.simulator.observation(numbers))

    def _note_mask(self, state: int, info: Any) -> None:
        if (mask := self._mask(info)) is None:
            return
        if not self.found:
            self.masks.note(state, mask)
        elif self._read.actions(numbers := self._numbers_of(state), mask) is not self._own[state]:
            raise unsteady_mask(self.simulator, self._read.name(numbers))

    def _state(self, observation: Any, info: Any) -> int:
        if self.simulator.borders:
            return self._number(self._read.numbers(observation), info)
        if (key := key_of(observation)) not in self._states:
            self._states[key] = self._number(self._read.numbers(observation), info)
        return self._states[key]

    def _number(self, numbers: Numbers, info: Any) -> int:
        if not self.found:
            return self.simulator.row_of(numbers)
        if numbers not in self.found.numbers:  # it has only the actions that its mask allows
            actions = self._read.actions(numbers, self._mask(info))
            self._add(self._read.seen(numbers), numbers, actions)
            self._own.append(actions)
            self._actions += actions.values
        return self.found.numbers[numbers]
