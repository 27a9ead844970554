"""A Gymnasium environment as a simulator. A state's cells are the numbers in its observation."""

import copy
import math
import random
from bisect import bisect
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, starmap
from typing import Any, Self

import numpy as np

from mcrun.arrays import Bools
from mcrun.episodes.rng import Rng
from mcrun.episodes.steps import ENDED, GOES_ON, TRUNCATED
from mcrun.errors import InputError, SimulatorError, shown, suggest
from mcrun.mdp.space import NUMBERS, Cells, Space, check_size, name_of_state
from mcrun.parsers import MAX_REWARD
from mcrun.problems.gym.layers import (
    Timed,
    close,
    outermost,
    own_generators,
    seed_environment,
    states_of_generators,
)
from mcrun.user_code.running import generators_restored, reseed_globally, running, seeded_globally
from mcrun.worlds.simulator import GivenStarts, Key, Simulation, Simulator, block_seed, is_hashable
from mcrun.worlds.states import Actions, State

Borders = list[float] | None  # between the bins of one number, if it has any

MASK = "action_mask"
MOST_BLOCK_STEPS = 16384
GROWING_BLOCKS = 512
OLD_GYM = (
    "If it is written for the old `gym` package, let reset(seed=None) return (observation, info), "
    "and step() return (observation, reward, terminated, truncated, info)."
)


@dataclass(frozen=True, kw_only=True)
class GymSimulator(Simulator):
    """How to make an environment, and what a first look at it has shown."""

    how_to_seed = "Seed each of its generators from the `seed` that reset() is given"
    why_not_restored = (
        "a Gymnasium environment can't be put back for that, as a model or a mcrun.simulator can"
    )

    make: Callable[[], Any]
    axes: list[range]  # of an observation's numbers. There are none if those aren't whole
    borders: list[Borders]  # for each of those numbers, if the key `bins` divides any
    observation: Callable[[Sequence[int]], Any]  # turns a state's cells into its observation
    actions: list[Any]  # as the environment takes them
    legal_by: Callable[[Any], Bools] | None  # reads a mask. It is None where masks are only advice
    has_masks: bool  # whether a first `reset` has shown one
    seeds_each_episode: bool

    @property
    def same_actions(self) -> None:
        """Any step may show a mask."""

    @property
    def listed_actions(self) -> list[Any]:
        return self.actions

    @property
    def learns_its_starts(self) -> bool:
        return self.finds_states or self.has_masks

    @property
    def why_no_tables(self) -> str:
        if self.axes:
            return ""
        return (
            f"{self.name}'s observations aren't whole numbers. "
            "Give the `bins` that it was made with"
        )

    @property
    def declared_states(self) -> int:
        return math.prod(map(len, self.axes))

    def listed(self) -> Self:
        """Returns the same simulator with a row for each state that it declares."""
        check_size(self.declared_states * len(self.actions))
        places = np.indices(list(map(len, self.axes))).reshape(len(self.axes), -1)
        columns = {
            name: place + axis.start
            for name, place, axis in zip(self.space.columns, places, self.axes, strict=True)
        }
        return replace(self, space=Space.full(columns, self.space.actions))

    def unlisted(self) -> Self:
        """Returns the same simulator with states that play must find."""
        return replace(self, space=Space.empty(list(self.space.columns), self.space.actions))

    def with_horizon(self, steps: int, space: Space, starts: GivenStarts | None) -> Self:
        return replace(
            super().with_horizon(steps, space, starts),
            make=lambda: Timed(self.make(), steps),
            axes=[*self.axes, range(steps)],
            borders=[*self.borders, None] if self.borders else [],
            observation=lambda cells: (self.observation(cells[:-1]), cells[-1]),
        )

    @contextmanager
    def environment(self, seed: int) -> Iterator[Any]:
        """Gives a fresh environment. Gymnasium's own generator is left to the first `reset`."""
        with running(self.name, SimulatorError, self.scope, seed):
            env = self.make()
            try:
                with generators_restored(own_generators(env)):
                    seed_environment(env, seed)
                    yield env
            finally:
                close(env)

    @contextmanager
    def opened(self, seed: int, measures: Sequence[str] | None = None) -> Iterator[Simulation]:
        with self.environment(seed) as env:
            yield GymSimulation(self, env, seed, measures or ())

    def measures(self, wanted: Sequence[str], act: Any) -> list[str]:
        return [name for name in dict.fromkeys(wanted) if name != "reward"]

    def state_of(self, cells: Sequence[Any]) -> tuple[int, ...]:
        return tuple(axis[axis.index(cell)] for cell, axis in zip(cells, self.axes, strict=False))

    def steps_in(self, block: int) -> int:
        return MOST_BLOCK_STEPS * min(block + 1, GROWING_BLOCKS) // GROWING_BLOCKS

    def cells_of(self, observation: Any) -> Cells:
        """Returns an observation's numbers, or their bins, and refuses any outside its space."""
        try:
            numbers = flatten(observation)
            if self.borders:
                numbers = list(starmap(_bin, zip(numbers, self.borders, strict=True)))
            if len(numbers) != len(self.axes):
                raise ValueError
            return self.state_of(numbers)
        except (TypeError, ValueError):
            raise self.refusal(
                f"the observation {shown(observation)} isn't in its observation_space. "
                "Correct one of the two."
            ) from None

    def value_of(self, cells: Cells) -> Any:
        """Returns a state as a policy's function gets it, which is without the time."""
        size = len(self._named._fields)
        return self._named(*cells[:size]) if size > 1 else cells[0]

    @cached_property
    def _named(self) -> Any:
        names = list(self.space.columns)
        return namedtuple("State", names[:-1] if self.horizon else names)


class GymSimulation(Simulation):
    """Steps one environment, and keeps its latest observation."""

    def __init__(
        self, simulator: GymSimulator, env: Any, seed: int, measures: Sequence[str]
    ) -> None:
        self.simulator = simulator
        self.env = env
        self.luck = Rng.new()  # only `seed_episode` uses it
        self._step = env.step
        if not all(isinstance(action, int) for action in simulator.actions):
            self._step = lambda action: env.step(copy.deepcopy(action))  # it may change an array

        self._seeds = self._seeds_from(seed)
        self._draws_starts = random.Random(f"starts {seed}")
        self._seeds_all = simulator.seeds_each_episode  # in `seed_episode`

        self._observation: Any = None
        self._mask: Any = None
        self._is_own_key = False  # whether an observation can be its own key
        self._shows_masks = False  # whether this episode's `reset` has shown one
        self._masks: dict[Cells, Any] = {}  # for where `set_state` or a last step shows none
        self._all_actions = Actions(simulator.actions, simulator.space.actions)
        self._legal_actions: dict[tuple[Any, ...], Actions] = {}  # by their mask

        self.measures = [0.0] * len(measures)
        self._wanted = measures
        self._never_given = set(measures)
        self._mentioned: set[str] = set()  # in any `info`

    def reset(self) -> Key:
        simulator = self.simulator
        result = self.env.reset(seed=next(self._seeds))
        self._see(*checked_reset(simulator.name, result))
        self._shows_masks = self._mask is not None
        is_discrete = bool(simulator.axes) and not simulator.borders
        self._is_own_key = is_discrete and is_hashable(self._observation)
        if simulator.given_starts:
            self._go_to_given_start(simulator.given_starts)
        return self._key()

    def _go_to_given_start(self, starts: GivenStarts) -> None:
        if self._shows_masks:
            self.state()  # it remembers the mask, and this may be the very start that is wanted
        cells = self._draws_starts.choices(starts.states, starts.probability.tolist())[0]
        if not self._set_state((*cells, 0) if self.simulator.horizon else cells):
            raise InputError(
                f"{self.simulator.name} has action masks, and gives none for the start. Let "
                f"`set_state` return an info with {MASK!r}, as `reset` does."
            )

    def step(self, action: Any) -> tuple[Key, float, int]:
        result = self._step(action)
        try:
            observation, reward, ended, truncated, info = result
            if type(reward) is not float and type(reward) is not int:
                reward = math.fsum((reward,))  # unlike `float`, this takes no text
        except (TypeError, ValueError):
            raise self._bad_step(shown(result), result) from None
        if not -MAX_REWARD <= reward <= MAX_REWARD:
            raise self._bad_step(f"a reward of size {abs(reward)}", result)
        if self._wanted:
            self.measures = [self._measured(name, info) for name in self._wanted]
        if ended:
            return None, reward, ENDED
        if truncated:
            return self._last_key(observation, info), reward, TRUNCATED
        if self._is_own_key and type(info) is dict and MASK not in info:  # the usual case
            self._observation = observation
            self._mask = None
            return observation, reward, GOES_ON
        self._see(observation, info)
        return self._key(), reward, GOES_ON

    def _bad_step(self, what: str, result: Any) -> InputError:
        problem = (
            f"step() returned {what}. It must return (observation, a finite reward, terminated, "
            "truncated, info)."
        )
        if isinstance(result, tuple) and len(result) == 4:
            problem += f" {OLD_GYM}"
        return self.simulator.refusal(problem)

    def _see(self, observation: Any, info: Any) -> None:
        self._observation = observation
        heeds_masks = self.simulator.legal_by and isinstance(info, dict)
        self._mask = info.get(MASK) if heeds_masks else None

    def _key(self) -> Key:
        if not self.simulator.axes:
            return None
        if self._is_own_key:
            key = self._observation
        elif self.simulator.borders:
            key = self.simulator.cells_of(self._observation)
        else:
            key = tuple(flatten(self._observation))
        return key if self._mask is None else (MASK, key, tuple(flatten(self._mask)))

    def _last_key(self, observation: Any, info: Any) -> Key:
        """A truncated episode may show no state, or one whose actions aren't known."""
        self._see(observation, info)
        try:
            return self._key() if self._knows_actions() else None
        except InputError:
            return None

    def _knows_actions(self) -> bool:
        """Looks for an earlier mask of the present state, if one is due and wasn't shown."""
        if self._shows_masks and self._mask is None and self.simulator.axes:
            self._mask = self._masks.get(self.simulator.cells_of(self._observation))
            return self._mask is not None
        return True

    def state(self) -> State:
        simulator = self.simulator
        if not simulator.axes:  # a policy gets the observation as it is
            cells = (self._observation,)
            return State(self._observation, cells, self._actions(cells))
        cells = simulator.cells_of(self._observation)
        if self._mask is not None and cells not in self._masks:
            self._masks[cells] = copy.deepcopy(self._mask)
        return State(simulator.value_of(cells), cells, self._actions(cells))

    def look_at(self, value: Any, time: int, info: Any) -> State:
        if info is None and self.simulator.has_masks:
            raise self.simulator.refusal("it has action masks. Give the step's `info` too.")
        self._see((value, time) if self.simulator.horizon else value, info)
        return self.state()

    def _actions(self, cells: Cells) -> Actions:
        """Returns the actions that the present mask allows."""
        every = self._all_actions
        if self._mask is None:
            return every
        key = tuple(flatten(self._mask))
        if key not in self._legal_actions:
            legal = self._read_mask(cells)
            values = list(compress(every.values, legal))
            labels = list(compress(every.labels, legal))
            self._legal_actions[key] = Actions(values, labels, None if legal.all() else every)
        return self._legal_actions[key]

    def _read_mask(self, cells: Cells) -> Bools:
        assert self.simulator.legal_by
        legal = self.simulator.legal_by(self._mask)
        if not legal.any():
            raise self.simulator.refusal(
                f"the {MASK} of {self._name(cells)} is {shown(self._mask)}. It needs a 1 or 0 for "
                "each action, and at least one 1. For an action of several numbers, give a mask "
                "for each number, as its space's sample() takes them."
            )
        return legal

    def _name(self, cells: Cells) -> str:
        return name_of_state(self.simulator.space.columns, cells)

    def check_same(self, state: State, earlier: State) -> None:
        shows_mask = state.actions is not self._all_actions
        if shows_mask and state.actions.labels != earlier.actions.labels:
            raise self.simulator.refusal(
                f"the {MASK} of {self._name(state.cells)} isn't always the same. Put all that it "
                "depends on into the observation, and give it in every info."
            )

    def place(self, value: Any, cells: Cells) -> Key:
        """A state can't be a start until its mask is known. Until then, the episode stays put."""
        before = self.simulator.cells_of(self._observation) if self._shows_masks else cells
        if not self._set_state(cells):
            self._set_state(before)
        return self._key()

    def _set_state(self, cells: Cells) -> bool:
        """Returns whether the actions of that state are known."""
        info = outermost(self.env, "set_state")(self.simulator.observation(cells))
        self._see(self.simulator.observation(cells), info)
        return self._knows_actions()

    def _seeds_from(self, seed: int) -> Iterator[int | None]:
        """Yields the seed of each `reset`. None is passed too, in case it has another default."""
        yield seed
        later = random.Random(f"resets {seed}")
        while True:
            yield later.getrandbits(31) if self.simulator.seeds_each_episode else None

    @contextmanager
    def seeded(self, seed: int, block: int) -> Iterator[None]:
        seed = block_seed(seed, block)
        self._seeds = self._seeds_from(seed)
        self._draws_starts.seed(f"starts {seed}")
        seed_environment(self.env, seed)
        with seeded_globally(seed):
            yield

    def seed_episode(self, episode: int, stream: int, goes_on: bool) -> None:
        if goes_on:
            seed = int(self.luck.counter) >> 33
            self._seeds = iter([seed if self.simulator.seeds_each_episode else None])
            return
        seed = (stream + episode * 0x9E3779B1) % 2**31  # no two episodes share one
        self._seeds = iter([seed])
        if self.simulator.given_starts:
            self._draws_starts.seed(int(self.luck.counter))
        if self._seeds_all:
            reseed_globally(seed)
            seed_environment(self.env, seed)

    def play_seeded(self, play: Callable[[], None]) -> None:
        """To seed all generators for each episode is slow. That begins once one of them moves."""
        if not self._seeds_all:
            before = states_of_generators(self.env)
            play()
            self._seeds_all = before != states_of_generators(self.env)
        if self._seeds_all:
            play()

    def _measured(self, name: str, info: Any) -> float:
        if name not in info:  # such a step adds nothing
            self._mentioned.update(map(str, info))
            return 0.0
        value = info[name]
        if not (isinstance(value, NUMBERS) and abs(value) <= MAX_REWARD):
            raise InputError(
                f"measures: a step's info has {shown(value)} as {shown(name)}, and no number."
            )
        self._never_given.discard(name)
        return float(value)

    def check_measured(self, zeros: Sequence[str]) -> None:
        for name in sorted(self._never_given.intersection(zeros)):
            advice = "Let step() put it there."
            if self._mentioned:
                advice = suggest(name, sorted(self._mentioned))
            raise InputError(f"measures: no step's info has {shown(name)}. {advice}")


def checked_reset(name: str, result: Any) -> tuple[Any, Any]:
    """Returns the observation and the info that `reset` gave, and refuses anything else."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise InputError(
            f"{name}: reset() returned {shown(result)}. It must return (observation, info). "
            + OLD_GYM
        )
    return result


def flatten(value: Any) -> list[Any]:
    """Returns the numbers in an observation or a mask. A dict goes by its sorted keys."""
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, tuple | list):
        return [number for part in value for number in flatten(part)]
    if isinstance(value, np.ndarray | np.generic):
        return list(value.ravel().tolist())
    return [value]


def _bin(number: Any, borders: Borders) -> Any:
    """What lies beyond the bins falls into the outermost. NaN falls into none."""
    return number if borders is None or math.isnan(number) else bisect(borders, number)
