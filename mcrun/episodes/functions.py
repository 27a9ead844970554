"""A simulator that is a few plain functions, and what they may return."""

import copy
import inspect
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

from mcrun.episodes.found import Actions
from mcrun.episodes.simulator import Simulator
from mcrun.errors import InputError, shown
from mcrun.mdp.labels import NUMBERS, cells_of
from mcrun.parsers import MAX_REWARD, Text, typed
from mcrun.user_code.function import in_scope
from mcrun.user_code.purity import generators_of

WHOLE = {int, bool}


@dataclass(frozen=True)
class Functions:
    """What `mcrun.simulator` returns."""

    step: Callable[..., Any]
    start: Any
    actions: Any
    observe: Callable[[Any], Any] | None


def checked_functions(step: Any, start: Any, actions: Any, observe: Any) -> Functions:
    for name, function, arguments in (
        ("step", step, "state, action, rng"),
        *([("start", start, "rng")] * callable(start)),
        *([("actions", actions, "state")] * callable(actions)),
        *([("observe", observe, "state")] * (observe is not None)),
    ):
        try:
            with suppress(ValueError):  # some built-in functions don't say what they take
                inspect.signature(function).bind(*arguments.split())
        except TypeError:
            raise InputError(f"`{name}` must be a function {name}({arguments}).") from None
    if not callable(actions):
        actions = tuple(actions_from(actions, "`actions` is").values)
    return Functions(step, start, actions, observe)


@dataclass(frozen=True, kw_only=True)
class FunctionSimulator(Simulator):
    functions: Functions
    example: Any  # a first state

    @cached_property
    def begin(self) -> Callable[[Any], Any]:
        """`start`, as a function of `rng` in any case."""
        start = self.functions.start
        if self.given:
            states, probability = tuple(self.given.states), self.given.probability
            return lambda rng: states[rng.choice(len(states), p=probability)]
        if callable(start):
            return start  # type: ignore[no-any-return]
        # `step` may change a list or an array.
        return (lambda rng: start) if is_hashable(start) else lambda rng: copy.deepcopy(start)

    def seen(self, state: Any) -> Any:
        return self.functions.observe(state) if self.functions.observe else state

    @cached_property
    def _seen_example(self) -> Any:
        with self.scope():
            return self.seen(self.example)

    def state_of(self, cells: Sequence[Any]) -> Any:
        """As policies see it. It is made like the example."""

        def like(example: Any, cell: Any) -> Any:
            if not isinstance(example, tuple):
                if isinstance(example, Enum):
                    cell = type(example).__members__.get(str(cell), cell)
                elif isinstance(example, str) or (type(example) is bool and cell in (0, 1)):
                    cell = type(example)(cell)
                if not isinstance(cell, NUMBERS if isinstance(example, NUMBERS) else type(example)):
                    raise ValueError
                return cell
            items = cell if isinstance(cell, list) else [typed(Text(w)) for w in str(cell).split()]
            examples = example if len(example) == len(items) else items
            return getattr(example, "_make", tuple)(map(like, examples, items))

        example = self._seen_example
        return like(example, list(cells) if isinstance(example, tuple) and example else cells[0])

    def generators(self) -> dict[str, Any]:
        """Any that the functions use in place of `rng`."""
        functions = filter(callable, vars(self.functions).values())
        return {name: found for f in functions for name, found in generators_of(f).items()}

    def refuse(self, problem: str) -> InputError:
        return InputError(f"{self.name}: {problem}")

    def outcome(self, result: Any, state: Any, action: Any) -> tuple[Any, float, bool]:
        """What `step` returned, checked. Of a named tuple, the first field is the reward."""
        if not (isinstance(result, tuple | list) and len(result) == 3):
            problem = "It must return the next state, the reward, and whether the episode has ended"
        else:
            following, reward, ended = result
            parts = reward if hasattr(reward, "_fields") and reward else [reward]
            if not isinstance(ended, NUMBERS) or ended not in (0, 1) or _swapped(reward, ended):
                problem = "The last says whether the episode has ended, so it is True or False"
            elif not all(isinstance(n, NUMBERS) and abs(n) <= MAX_REWARD for n in parts):
                problem = f"The second is the reward, so it is a number within ±{MAX_REWARD:g}"
            elif following is None and not ended:
                problem = "The next state can be None only where the episode has ended"
            else:
                return following, float(parts[0]), bool(ended)
        raise self.refuse(
            f"step({shown(state)}, {shown(action)}, rng) returned {shown(result)}. {problem}."
        )

    def cells(self, seen: Any, time: int) -> tuple[Any, ...]:
        cells = tuple(seen) if isinstance(seen, tuple) else (seen,)
        columns = len(self.space.columns) - bool(self.horizon)
        if len(cells) != columns or not WHOLE.issuperset(map(type, cells)):
            if _has_nan(seen):
                raise self.refuse(f"it came to {shown(seen)}, and NaN can't be in a state.")
            if any(map(_is_anonymous, cells)):
                raise self.refuse(
                    f"{shown(seen)} equals nothing but itself, so no state would come twice. Use a "
                    "named tuple or a frozen dataclass, or let `observe` make one."
                )
            cells = cells_of(seen, columns)
        return (*cells, time) if self.horizon else cells

    def unhashable(self, seen: Any) -> InputError:
        return self.refuse(
            f"{shown(seen)} can't be a state, since it can change. Use numbers and tuples in place "
            "of lists, arrays and dicts, or let `observe` make those of it."
        )


class ActionLists:
    def __init__(self, simulator: FunctionSimulator) -> None:
        given = simulator.functions.actions
        self._name = simulator.name
        self._made = dict[Any, Actions]()
        self._same = None if callable(given) else Actions(given)
        self._ask = in_scope(given, simulator.scope)

    def of(self, state: Any) -> Actions:
        if self._same:
            return self._same
        given = self._ask(state)
        given = list(given) if isinstance(given, Iterator) else given
        try:
            return self._made[given if isinstance(given, range) else tuple(given)]
        except (KeyError, TypeError):
            made = actions_from(given, f"{self._name}: the actions of {shown(state)} are")
            return self._made.setdefault(given if isinstance(given, range) else tuple(given), made)


def _swapped(reward: Any, ended: Any) -> bool:
    return [type(value).__name__ == "bool" for value in (reward, ended)] == [True, False]


def _is_anonymous(value: Any) -> bool:
    kind: Any = type(value)
    return kind.__eq__ is object.__eq__ and kind.__repr__ is object.__repr__


def _has_nan(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_has_nan, value))
    return isinstance(value, NUMBERS) and not isinstance(value, int) and math.isnan(value)


def is_hashable(value: Any) -> bool:
    return all(map(is_hashable, value)) if isinstance(value, tuple) else isinstance(value, Hashable)


def actions_from(given: Any, whose: str) -> Actions:
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise InputError(f"{whose} {shown(given)}. Give a list or a range of numbers or names.")
    values = given.tolist() if hasattr(given, "tolist") else list(given)
    if not values:
        raise InputError(f"{whose} empty. Give an action, or let `step` end the episode there.")
    if not all(map(is_hashable, values)) or len(set((made := Actions(values)).labels)) < len(
        values
    ):
        raise InputError(f"{whose} {shown(values)}. Each must be another number, name or tuple.")
    return made
