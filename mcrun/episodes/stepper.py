"""A Python simulator as the loop plays it: each reset and each step is a call back into Python."""

import copy
import math
import random
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Record
from mcrun.compiling.callbacks import callback
from mcrun.episodes.masks import MASK, Masks, OnMask
from mcrun.episodes.seeding import seed_simulator
from mcrun.episodes.simulator import OLD_GYM, Borders, Simulator, checked_reset, flatten, uncovered
from mcrun.episodes.steps import ENDED, GOES_ON, NONE, PAUSED
from mcrun.episodes.wrappers import outermost
from mcrun.errors import InputError, shown
from mcrun.jit import inline
from mcrun.mdp.model import Start
from mcrun.parsers import MAX_REWARD
from mcrun.progress import Progress, Stopped
from mcrun.user_code.running import seeded_globally

RESET, RESET_ANYWHERE = -2, -3  # requests, as a pair is


@inline
class Stepped(NamedTuple):
    """The kernel's side of a `Stepper`, which leaves its answers in these arrays."""

    request: Any
    reward: Floats
    outcome: Ints  # the state, and what comes after

    def reset(self, rng: Record) -> tuple[float, int, int]:
        _, state, after = _ask(self, RESET)
        return 0.0, state, after

    def reset_anywhere(self, rng: Record) -> tuple[int, int, int]:
        _, state, after = _ask(self, RESET_ANYWHERE)
        return state, NONE, after

    def step(self, pair: int, rng: Record) -> tuple[float, int, int]:
        return _ask(self, pair)


@inline
def _ask(stepped: Stepped, request: int) -> tuple[float, int, int]:
    succeeded = stepped.request(request)
    return stepped.reward[0], stepped.outcome[0], stepped.outcome[1] if succeeded else PAUSED


class Stepper:
    def __init__(
        self,
        simulator: Simulator,
        env: Any,
        seed: int,
        progress: Progress,
        truncation: int,
        on_mask: OnMask,
    ) -> None:
        """`truncation` is what comes after a step at the simulator's own time limit."""
        self.simulator, self.env, self._truncation = simulator, env, truncation
        self.progress, self._stop = progress, progress.stop
        self.masks, self._actions = Masks(simulator, on_mask), simulator.actions
        self.source = Stepped(callback(self._serve), np.zeros(1), np.zeros(2, np.int64))
        self.starts: list[int] = []  # where episodes were reset to, which an exploring start hides
        self._seeds, self._random = self._seeds_from(seed), random.Random(f"starts {seed}")
        self._step, self._has_begun = env.step, False
        if any(not isinstance(action, int) for action in simulator.actions):
            self._step = lambda action: env.step(copy.deepcopy(action))  # it may change them
        # Views read and write plain Python numbers, without NumPy's cost.
        self._views: Any = self.source.reward.data, self.source.outcome.data, self.masks.taken.data
        self._states: dict[Any, int] = {}  # by observation
        if start := simulator.start:
            self._given = start.states.tolist(), start.probability[start.states].cumsum().tolist()

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Let the next episodes depend on this seed alone."""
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

    def _serve(self, pair: int) -> None:
        """A step of Gymnasium takes microseconds, so the usual case calls nothing else."""
        reward, outcome, taken = self._views
        if self._stop.requested:
            raise Stopped
        if pair < 0:
            if pair == NONE:
                raise uncovered(self.simulator.space, outcome[0])
            outcome[0], outcome[1] = self._reset(pair == RESET_ANYWHERE), GOES_ON
            return
        taken[pair] = True
        result = self._step(self._actions[pair % len(self._actions)])
        try:
            observation, reward[0], ended, truncated, info = result
        except (TypeError, ValueError):
            raise self._bad_step(
                shown(result), isinstance(result, tuple) and len(result) == 4
            ) from None
        if not -MAX_REWARD <= reward[0] <= MAX_REWARD:
            raise self._bad_step(f"a reward of size {abs(reward[0])}")
        if ended or truncated:
            outcome[0] = self._last_state(observation, ended)
            outcome[1] = ENDED if ended else self._truncation
            return
        try:
            outcome[0] = self._states[observation]
        except (KeyError, TypeError):
            outcome[0] = self._state(observation)
        if info and self.simulator.allowed_by:
            self._note_mask(outcome[0], info)

    def _last_state(self, observation: Any, ended: bool) -> int:
        """One past the last state stands for an ending, and for an observation that is no state."""
        if not ended:
            with suppress(InputError):
                return self._state(observation)
        return self.simulator.space.states

    def _bad_step(self, what: str, old: bool = False) -> InputError:
        return InputError(
            f"{self.simulator.name}: step() returned {what}. It must return "
            f"(observation, a finite reward, terminated, truncated, info). {OLD_GYM * old}".strip()
        )

    def _reset(self, exploring: bool) -> int:
        self.progress.has_results |= self._has_begun  # the next step may block
        self._has_begun = True
        result = checked_reset(self.simulator.name, self.env.reset(seed=next(self._seeds)))
        state = own = self._state(result[0])
        masked = self._note_mask(state, result[1])
        if self.simulator.start:
            state = self._random.choices(self._given[0], cum_weights=self._given[1])[0]
        self.starts.append(state)
        if exploring:
            state = self._random.randrange(self.simulator.space.states)
        if not (exploring or self.simulator.start):
            return state
        self._place(state)
        if not masked or state in self.masks.known:
            return state
        if exploring:  # it will be a start once play has shown its mask
            self._place(own)
            return own
        raise InputError(
            f"{self.simulator.name} has action masks, and gives none for the start. Let "
            f"`set_state` return an info with {MASK!r}, as `reset` does."
        )

    def _place(self, state: int) -> None:
        self._note_mask(state, outermost(self.env, "set_state")(self.simulator.observation(state)))

    def _note_mask(self, state: int, info: Any) -> bool:
        """Whether there is one."""
        masked = bool(self.simulator.allowed_by) and isinstance(info, dict) and MASK in info
        if masked:
            self.masks.note(state, info[MASK])
        return masked

    def _state(self, observation: Any) -> int:
        try:
            if self.simulator.borders:
                return self._number(
                    starmap(_bin, zip(flatten(observation), self.simulator.borders, strict=True))
                )
            key = _key(observation)
            if key not in self._states:
                self._states[key] = self._number(flatten(observation))
            return self._states[key]
        except (TypeError, ValueError):
            raise InputError(
                f"{self.simulator.name}: the observation {shown(observation)} isn't in its "
                "observation_space. Correct one of the two."
            ) from None

    def _number(self, numbers: Iterable[Any]) -> int:
        state = 0
        for number, axis in zip(numbers, self.simulator.axes, strict=True):
            state = state * len(axis) + axis.index(number)
        return state


def _bin(number: Any, borders: Borders) -> Any:
    """What lies beyond the bins falls into the outermost. NaN falls into none."""
    return number if borders is None or math.isnan(number) else bisect(borders, number)


def _key(observation: Any) -> Any:
    """The observation itself, wherever it can be a key."""
    try:
        hash(observation)
    except TypeError:
        return tuple(flatten(observation))
    return observation


class StartCounts:
    """How a simulator's episodes begin, as far as play has shown."""

    def __init__(self, simulator: Simulator) -> None:
        self._given, self._counts = simulator.start, np.zeros(simulator.space.states)

    def add(self, states: list[int]) -> None:
        np.add.at(self._counts, states, 1)

    def start(self) -> Start:
        return self._given or Start(self._counts / max(self._counts.sum(), 1))
