"""Looking into a user's objects, of any class: what they hold, and whether two are alike."""

import copy
import types
from collections import ChainMap, deque
from collections.abc import Iterator
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from mcrun.user_code.objects import is_users_module, names_in
from mcrun.user_code.origin import is_installed

ATOMS = frozenset({int, bool, float, str, bytes, range, type(None)})
MOST_REACHED = 200_000  # objects


def is_immutable(value: Any) -> bool:
    """Says whether a value is known never to change. To be hashable proves nothing."""
    kind = type(value)
    if kind in ATOMS or isinstance(value, np.number | np.bool_ | Enum):
        return True
    if isinstance(value, tuple | frozenset):
        return ATOMS.issuperset(map(type, value)) or all(map(is_immutable, value))
    if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        return all(is_immutable(getattr(value, name)) for name in kind.__dataclass_fields__)
    return False


def own_copy(value: Any, shared: dict[int, Any]) -> Any:
    """Returns a copy that no change of the value can reach, but for what is `shared`, by id."""
    memo: Any = ChainMap({}, shared)
    return value if is_immutable(value) else copy.deepcopy(value, memo if shared else None)


def are_alike(first: Any, second: Any) -> bool:
    """Says whether two values hold the same, even if their class has no `==`."""
    return not difference(first, second)


def difference(first: Any, second: Any) -> tuple[Any, ...]:
    """Returns a part of each value in which the two differ, or nothing if they are alike."""
    met = {}  # the pairs that have been looked at. They are kept, so that no id is used twice
    waiting = [(first, second)]
    while waiting:
        one, other = waiting.pop()
        if one is other or (id(one), id(other)) in met:
            continue
        met[id(one), id(other)] = one, other
        if type(one) in ATOMS or isinstance(one, np.generic):
            if not (one == other or (one != one and other != other)):
                return one, other
            continue
        ours = _parts(one)
        theirs = _parts(other)
        if type(one) is not type(other) or len(ours) != len(theirs):
            return one, other
        waiting += zip(ours, theirs, strict=True)
    return ()


def _parts(value: Any) -> list[Any]:
    """Returns what `copy` would make a value of. There is nothing where that isn't known."""
    if type(value) in (tuple, list):
        return list(value)
    if type(value) is dict:
        return list(value.items())
    if isinstance(value, set | frozenset):  # its order may change in a copy
        return [len(value), sum(hash(item) for item in value if is_immutable(item))]
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # any object may refuse, each in its own way
        return []
    return [list(part) if isinstance(part, Iterator) else part for part in recipe[1:]]


def reached_from(function: Any) -> Iterator[tuple[str, Any]]:
    """Yields the objects that a function can come to by itself, each with the way there."""
    met: dict[int, Any] = {}
    waiting = deque([("", function, frozenset[str]())])
    while waiting and len(met) < MOST_REACHED:
        name, value, mentioned = waiting.popleft()
        if type(value) in ATOMS or id(value) in met:
            continue
        met[id(value)] = value
        yield name, value
        if isinstance(value, types.FunctionType):
            mentioned = frozenset(names_in(value.__code__))
        for step, inner in _held_by(value, mentioned):
            waiting.append((f"{name}.{step}" if name else str(step), inner, mentioned))


def _held_by(value: Any, mentioned: frozenset[str]) -> list[tuple[Any, Any]]:
    """Returns what an object holds. Of a module, that is only what the code has `mentioned`."""
    if isinstance(value, types.FunctionType):
        if is_installed(value.__code__.co_filename):
            return [("", value.__wrapped__)] if hasattr(value, "__wrapped__") else []
        cells = [cell.cell_contents for cell in value.__closure__ or () if _is_filled(cell)]
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        named = [item for item in value.__globals__.items() if item[0] in mentioned]
        return [*named, *enumerate(cells + defaults)]
    if isinstance(value, types.ModuleType):
        names = vars(value) if is_users_module(value) else {}
        return [item for item in names.items() if item[0] in mentioned]
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        return [("", value.__self__), ("", getattr(value, "__func__", None))]
    if isinstance(value, partial):
        return [("", value.func), *enumerate(value.args), *value.keywords.items()]
    if isinstance(value, dict):
        return list(enumerate([*value, *value.values()]))
    if isinstance(value, tuple | list | set | frozenset | deque):
        return list(enumerate(value))
    if isinstance(value, type):
        return list(vars(value).items())
    return [*getattr(value, "__dict__", {}).items(), ("", type(value))]


def _is_filled(cell: types.CellType) -> bool:
    try:
        return cell.cell_contents is cell.cell_contents
    except ValueError:
        return False
