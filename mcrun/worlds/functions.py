"""A simulator that is a few plain functions, as `mcrun.simulator` makes one."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from mcrun.episodes.rng import SIMULATOR, Counter, counter_at, stream
from mcrun.episodes.steps import ENDED, GOES_ON
from mcrun.errors import InputError, SimulatorError, shown
from mcrun.mdp.space import NUMBERS, Cells, Space, cells_of, name_of_state
from mcrun.parsers import MAX_REWARD, Text, typed
from mcrun.user_code.function import in_scope
from mcrun.user_code.purity import generators_of
from mcrun.user_code.running import (
    generators_restored,
    reseed_globally,
    running,
    seed_each,
    seeded_globally,
)
from mcrun.user_code.values import own_copy, reached_from
from mcrun.worlds.contract import Contract
from mcrun.worlds.generator import BitGenerator
from mcrun.worlds.simulator import Key, Simulation, Simulator, block_seed, is_hashable
from mcrun.worlds.states import Actions, State

WHOLE = {int, bool}
FLAGS = (bool, np.bool_)
FIRST_BLOCK_STEPS = 1024
MOST_BLOCK_STEPS = 2**18
BLOCK_GROWTH = 1.06
MOST_ACTIONS = 500_000
UNLISTED = Actions(["any"])  # stands for the actions of a simulator that has no list of them


@dataclass(frozen=True)
class Functions:
    """What `mcrun.simulator` returns: its arguments, checked."""

    step: Callable[..., Any]
    start: Any  # a state, or a function of `rng`
    actions: Any  # a tuple, a function of the state, or None where anything goes
    observe: Callable[[Any], Any] | None


def checked_functions(step: Any, start: Any, actions: Any, observe: Any) -> Functions:
    """Refuses arguments of `mcrun.simulator` that can't be right."""
    _check_takes("step", step, "state, action, rng")
    if callable(start):
        _check_takes("start", start, "rng")
    if callable(actions):
        _check_takes("actions", actions, "state")
    elif actions is not None:
        actions = tuple(_checked_actions(actions, "`actions` is").values)
    if observe is not None:
        _check_takes("observe", observe, "state")
    return Functions(step, start, actions, observe)


def _check_takes(name: str, function: Any, arguments: str) -> None:
    try:
        with suppress(ValueError):  # some built-in functions don't say what they take
            inspect.signature(function).bind(*arguments.split())
    except TypeError:
        raise InputError(f"`{name}` must be a function {name}({arguments}).") from None


def _checked_actions(given: Any, whose: str) -> Actions:
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise InputError(f"{whose} {shown(given)}. Give a list or a range of numbers or names.")
    if isinstance(given, Sized) and len(given) > MOST_ACTIONS:
        raise InputError(
            f"{whose} {len(given):,} actions, and the limit is {MOST_ACTIONS:,}. Use coarser ones."
        )
    values = given.tolist() if hasattr(given, "tolist") else list(given)
    if not values:
        raise InputError(f"{whose} empty. Give an action, or let `step` end the episode there.")
    actions = Actions(values)
    if not all(map(is_hashable, values)) or len(set(actions.labels)) < len(values):
        raise InputError(f"{whose} {shown(values)}. Each must be another number, name or tuple.")
    return actions


@dataclass(frozen=True, kw_only=True)
class FunctionSimulator(Simulator):
    """The user's functions, with a first state that shows what the states are like."""

    how_to_seed = "Draw only from `rng`"

    functions: Functions
    example: Any

    @cached_property
    def same_actions(self) -> Actions | None:
        if not self.lists_actions:
            return UNLISTED
        return None if callable(self.functions.actions) else Actions(self.functions.actions)

    @property
    def lists_actions(self) -> bool:
        return self.functions.actions is not None

    def folded(self, step: Callable[..., Any], actions: tuple[Any, ...]) -> "FunctionSimulator":
        """Returns a simulator with another step and other actions, whose states all look alike.

        Such a step chooses the real action by itself, so no table of states is needed.
        """
        return replace(
            self,
            functions=replace(self.functions, step=step, actions=actions, observe=_the_one_state),
            space=Space.empty(["state"], ()),
            hides_state=True,
            horizon=0,  # a stop rule keeps to it
        )

    @property
    def is_folded(self) -> bool:
        return self.functions.observe is _the_one_state

    @cached_property
    def begin(self) -> Callable[[Any], Any]:
        """How an episode starts, as a function of `rng` in every case."""
        start: Any = self.functions.start
        if self.given_starts:
            states = tuple(self.given_starts.states)
            probability = tuple(self.given_starts.probability.tolist())
            return lambda rng: states[rng.choice(len(states), p=probability)]
        if callable(start):
            return start  # type: ignore[no-any-return]
        return lambda rng: start

    def fresh_start(self, rng: Any) -> Any:
        """Returns a first state that `step` may change, even if `start` hands out only one."""
        state = self.begin(rng)
        try:
            return self.copy(state)
        except Exception:  # any object may refuse, each in its own way
            if not callable(self.functions.start):
                raise self.refusal("`start` can't be copied. Give a function.") from None
            return state

    def copy(self, state: Any) -> Any:
        """Returns a state that stays as it is, whatever `step` does to this one."""
        return own_copy(state, self._surroundings)

    @cached_property
    def _surroundings(self) -> dict[int, Any]:
        """The objects that the functions know by their identity, such as the nodes of a map.

        A state may point to them, but they are no part of it.
        """
        functions = self.functions
        found = reached_from([functions.step, functions.actions, functions.observe])
        return {id(value): value for _, value in found if _has_identity(value)}

    @cached_property
    def contract(self) -> Contract:
        return Contract(self.name, self.generators, self.copy)

    def seen(self, state: Any) -> Any:
        """Returns what policies and tables see of a state."""
        return self.functions.observe(state) if self.functions.observe else state

    @cached_property
    def generators(self) -> dict[str, Any]:
        """Any generators that the functions use in place of `rng`."""
        functions = filter(callable, vars(self.functions).values())
        return {name: found for f in functions for name, found in generators_of(f).items()}

    @contextmanager
    def opened(
        self, seed: int, measures: Sequence[str] | None = None
    ) -> Iterator["FunctionSimulation"]:
        simulation = FunctionSimulation(self, measures)
        with (
            running(self.name, SimulatorError, self.scope, seed),
            generators_restored(self.generators),
            simulation.seeded(seed, 0),
        ):
            yield simulation

    @property
    def has_whole_states(self) -> bool:
        return not self.hides_state

    def first_actions(self) -> list[Any]:
        if self.same_actions:
            return self.same_actions.values
        with self.opened(0) as simulation:
            return simulation.actions_of(self.example).values

    def measures(self, wanted: Sequence[str], act: Callable[[State], Any]) -> list[str] | None:
        fields = self._reward_fields(act)
        if "reward" in fields[1:]:
            raise self.refusal("a reward's first field is the reward. Put `reward` first.")
        if not set(wanted) <= {"reward", *fields}:
            return None
        return [name for name in fields if name != "reward"]

    def _reward_fields(self, act: Callable[[State], Any]) -> tuple[str, ...]:
        """Returns the names in a reward that is a named tuple, as a first step shows them."""
        simulation = FunctionSimulation(self, None)
        with running(self.name, SimulatorError, self.scope, 0):
            state = self.fresh_start(simulation.rng)
            if self.lists_actions:
                action = simulation.actions_of(state).values[0]
            else:
                action = act(simulation.look_at(state, 0, None))
            result = self.functions.step(state, action, simulation.rng)
        self.outcome(result, state, action)
        return tuple(getattr(result[1], "_fields", ()))

    def steps_in(self, block: int) -> int:
        return min(int(FIRST_BLOCK_STEPS * BLOCK_GROWTH ** min(block, 1000)), MOST_BLOCK_STEPS)

    def state_of(self, cells: Sequence[Any]) -> Any:
        example = self._seen_example
        if isinstance(example, tuple) and example:
            return _made_like(example, list(cells))
        return _made_like(example, cells[0])

    @cached_property
    def _seen_example(self) -> Any:
        with self.scope():
            return self.seen(self.example)

    def outcome(self, result: Any, state: Any, action: Any) -> tuple[Any, float, bool]:
        """Checks what `step` returned. Of a named tuple, the first field is the reward."""
        if problem := _problem_with(result):
            call = f"step({shown(state)}, {shown(action)}, rng)"
            raise self.refusal(f"{call} returned {shown(result)}. {problem}.")
        following, reward, ended = result
        return following, float(_fields_of(reward)[0]), bool(ended)

    def cells(self, seen: Any, time: int) -> Cells:
        """Returns a state's row in the results. With a horizon, the time is its last cell."""
        cells = tuple(seen) if isinstance(seen, tuple) else (seen,)
        columns = len(self.space.columns)
        if self.horizon:
            columns -= 1
        if len(cells) != columns or not WHOLE.issuperset(map(type, cells)):
            if _has_nan(seen):
                raise self.refusal(f"it came to {shown(seen)}, and NaN can't be in a state.")
            if any(map(_is_anonymous, cells)):
                raise self.refusal(
                    f"{shown(seen)} equals nothing but itself, so no state would come twice. Use a "
                    "named tuple or a frozen dataclass, or let `observe` make one."
                )
            cells = cells_of(seen, columns)
        return (*cells, time) if self.horizon else cells


class FunctionSimulation(Simulation):
    """Calls the user's functions, and holds the state between two calls.

    Args:
        measures: The fields that a comparison wants of each reward, or None outside one.
        only_rng: Whether the functions are known to draw from nothing but `rng`.
    """

    def __init__(
        self, simulator: FunctionSimulator, measures: Sequence[str] | None, only_rng: bool = False
    ) -> None:
        functions = simulator.functions
        self.simulator = simulator
        self.bits = BitGenerator()
        self.luck = self.bits.luck
        self.rng = self.bits.generator()
        self.present: Any = None  # the whole state, with whatever `observe` hides
        self.time = 0  # it is counted only under a horizon
        self._seen: Any = None
        self._step = functions.step
        self.measures = [0.0] * len(measures or ())
        self._wanted = measures
        self._only_rng = only_rng
        self._contract = None if only_rng else simulator.contract
        self._generators = {} if only_rng else simulator.generators
        self._is_own_key = not (functions.observe or simulator.horizon)
        self._ask_actions = in_scope(functions.actions, simulator.scope)
        self._known_actions: dict[Any, Actions] = {}

    def reset(self) -> Key:
        self.present = self._call("start", self.simulator.fresh_start)
        self.time = 0
        return self._key()

    def step(self, action: Any) -> tuple[Key, float, int]:
        contract = self._contract
        if contract and contract.until > 1:  # as in `_call`, which would take as long as the step
            contract.until -= 1
            result = self._step(self.present, action, self.rng)
        else:
            result = self._call("step", self._step, self.present, action)
        try:  # the usual result is checked here, since one more call would take as long
            state, reward, ended = result
            is_usual = type(ended) in FLAGS and -MAX_REWARD <= reward <= MAX_REWARD
        except (TypeError, ValueError):
            is_usual = False
        if not is_usual or state is None or self._wanted:
            state, reward, ended = self.simulator.outcome(result, self.present, action)
            self._take_measures(result[1])
        if ended:
            return None, reward, ENDED
        self.present = state
        if self._is_own_key:
            return state, reward, GOES_ON
        self.time += 1
        if self.time == self.simulator.horizon:
            return None, reward, ENDED
        return self._key(), reward, GOES_ON

    def _call(self, name: str, function: Any, *arguments: Any) -> Any:
        if contract := self._contract:
            contract.until -= 1
            if contract.until <= 0:
                return contract.witness(name, function, arguments, self.rng, self.luck)
        return function(*arguments, self.rng)

    def _take_measures(self, reward: Any) -> None:
        if self._wanted is None:
            return
        fields = getattr(reward, "_fields", ())
        if len(fields) - fields.count("reward") != len(self._wanted):
            raise self.simulator.refusal(
                f"the reward {shown(reward)} has other fields than the first step's. Return the "
                "same named tuple at every step, with 0 where a measure gains nothing."
            )
        if self._wanted:
            self.measures = reward[-len(self._wanted) :]

    def _key(self) -> Key:
        if self._is_own_key:
            return self.present
        simulator = self.simulator
        self._seen = simulator.seen(self.present)
        time = self.time if simulator.horizon else 0
        # Two states that look alike must have the same actions, so any others must be noticed.
        actions = self.actions_of(self.present) if simulator.hides_state else None
        return self._seen, time, actions

    def state(self) -> State:
        seen = self.present if self._is_own_key else self._seen
        cells = self.simulator.cells(seen, self.time)
        return State(self._kept(seen), cells, self.actions_of(self.present))

    def look_at(self, value: Any, time: int, info: Any) -> State:
        example = self.simulator.example
        if type(value) is tuple and hasattr(example, "_fields") and len(value) == len(example):
            value = example._make(value)  # the user's functions read it by its names
        self.present = value
        self.time = time
        self._key()
        return self.state()

    def lasting(self, key: Key) -> Key:
        return self._kept(key) if self._is_own_key else (self._kept(key[0]), *key[1:])

    def _kept(self, seen: Any) -> Any:
        """No table keeps a value that has no hash, so that needs no copy."""
        return self.simulator.copy(seen) if is_hashable(seen) else seen

    def actions_of(self, state: Any) -> Actions:
        """Returns the actions of a whole state, and checks a list that hasn't come before."""
        if same := self.simulator.same_actions:
            return same
        given = self._ask_actions(state)
        if isinstance(given, Iterator):
            given = list(given)
        try:
            return self._known_actions[given if isinstance(given, range) else tuple(given)]
        except (KeyError, TypeError):
            whose = f"{self.simulator.name}: the actions of {shown(state)} are"
            actions = _checked_actions(given, whose)
        self._known_actions[given if isinstance(given, range) else tuple(given)] = actions
        return actions

    def place(self, value: Any, cells: Cells) -> Key:
        self.present = self.simulator.copy(value)
        self.time = cells[-1] if self.simulator.horizon else 0
        return self._key()

    def save(self) -> Any:
        return self.simulator.copy(self.present), self.time

    def restore(self, saved: Any) -> None:
        state, self.time = saved
        self.present = self.simulator.copy(state)

    def check_same(self, state: State, earlier: State) -> None:
        name = name_of_state(self.simulator.space.columns, state.cells)
        if state.value != earlier.value:
            raise self.simulator.refusal(
                f"{shown(state.value)} and another state are both written as {name}. "
                "Let them differ in a number or a name."
            )
        if state.actions.labels != earlier.actions.labels:
            raise self.simulator.refusal(
                f"{name} has had the actions {shown(earlier.actions.values)}, and now has "
                f"{shown(state.actions.values)}. Let `observe` show all that `actions` depends on."
            )

    def check_listable(self, state: State) -> None:
        try:
            hash(state.value)
        except TypeError:
            raise self.simulator.refusal(
                f"{shown(state.value)} can't be a state, since it can change. Use numbers and "
                "tuples in place of lists, arrays and dicts, or let `observe` make those of it. "
                "A dataclass needs `frozen=True`."
            ) from None

    @contextmanager
    def seeded(self, seed: int, block: int) -> Iterator[None]:
        self.luck.counter = counter_at(stream(seed, SIMULATOR), block)
        if self._only_rng:
            yield
            return
        seed_each(self._generators, block_seed(seed, block))
        with seeded_globally(block_seed(seed, block)):
            yield

    def spread_evenly(self, origin: Counter) -> None:
        self.bits.spread_evenly(origin)
        self.rng = self.bits.generator()

    def seed_episode(self, episode: int, stream: int, goes_on: bool) -> None:
        if not (self._only_rng or goes_on):
            seed = int(self.luck.counter) >> 32
            reseed_globally(seed)
            seed_each(self._generators, seed)


def _the_one_state(state: Any) -> int:
    return 0


def _problem_with(result: Any) -> str:
    """Returns what is wrong with a result of `step`, or nothing."""
    if not (isinstance(result, tuple | list) and len(result) == 3):
        return "It must return the next state, the reward, and whether the episode has ended"
    following, reward, ended = result
    are_swapped = isinstance(reward, FLAGS) and not isinstance(ended, FLAGS)
    if not isinstance(ended, NUMBERS) or ended not in (0, 1) or are_swapped:
        return "The last says whether the episode has ended, so it is True or False"
    for number in _fields_of(reward):
        if not (isinstance(number, NUMBERS) and abs(number) <= MAX_REWARD):
            return f"The second is the reward, so it is a number within ±{MAX_REWARD:g}"
    if following is None and not ended:
        return "The next state can be None only where the episode has ended"
    return ""


def _fields_of(reward: Any) -> Any:
    return reward if hasattr(reward, "_fields") and reward else [reward]


def _made_like(example: Any, cell: Any) -> Any:
    """Returns a table's cell, or a list of cells, as a value of the same kinds as `example`."""
    if isinstance(example, tuple):
        items = cell if isinstance(cell, list) else [typed(Text(w)) for w in str(cell).split()]
        examples = example if len(example) == len(items) else items
        return getattr(example, "_make", tuple)(map(_made_like, examples, items))
    if isinstance(example, Enum):
        cell = type(example).__members__.get(str(cell), cell)
    elif isinstance(example, str) or (type(example) is bool and cell in (0, 1)):
        cell = type(example)(cell)
    if not isinstance(cell, NUMBERS if isinstance(example, NUMBERS) else type(example)):
        raise ValueError
    return cell


def _has_identity(value: Any) -> bool:
    kind: Any = type(value)
    return kind.__eq__ is object.__eq__


def _is_anonymous(value: Any) -> bool:
    kind: Any = type(value)
    return kind.__eq__ is object.__eq__ and kind.__repr__ is object.__repr__


def _has_nan(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_has_nan, value))
    return isinstance(value, NUMBERS) and not isinstance(value, int) and math.isnan(value)
