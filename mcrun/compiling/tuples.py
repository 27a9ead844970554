"""What simulators do with tuples, and Numba lacks. Its tuples have their length beforehand.

So a new tuple is taken to be as long as the old one. Where it isn't, an exception hands the call
to Python.
"""

import operator
from functools import cache
from typing import Any, NamedTuple

from numba import extending, types

OPTIONS = {"strict": False, "jit_options": {"_nrt": True, "boundscheck": True}}


class Part(NamedTuple):
    """On the way to `board[:place] + (mark,) + board[place + 1 :]`."""

    part_items: Any
    part_of: Any


@cache
def tuple_maker(length: int) -> Any:
    """To stand for `tuple`."""
    items = "".join(f"items[{place}], " for place in range(length))
    names: dict[str, Any] = {"__name__": f"{__name__}_{length}"}
    source = f"def make(items):\n if len(items) != {length}: raise ValueError\n return ({items})"
    exec(compile(source, "<mcrun>", "exec"), names)
    return extending.register_jitable(**OPTIONS["jit_options"])(names["make"])  # type: ignore[arg-type]


def _is_part(kind: Any) -> bool:
    return getattr(kind, "instance_class", None) is Part


def _slice(whole: Any, part: Any) -> Any:
    if isinstance(whole, types.UniTuple) and isinstance(part, types.SliceType):
        return lambda whole, part: Part(list(whole)[part], whole)
    return None


def _add(first: Any, second: Any) -> Any:
    if _is_part(first) and _is_part(second):
        make = tuple_maker(len(first[1]))
        return lambda first, second: make(first.part_items + second.part_items)
    if _is_part(first) and isinstance(second, types.UniTuple):
        return lambda first, second: Part(first.part_items + list(second), first.part_of)
    return None


def _count(items: Any, wanted: Any) -> Any:
    def count(items: Any, wanted: Any) -> int:
        found = 0
        for item in items:
            found += item == wanted
        return found

    return count


def _any(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def _all(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


extending.overload(operator.getitem, **OPTIONS)(_slice)
extending.overload(operator.add, **OPTIONS)(_add)
extending.overload_method(types.UniTuple, "count", **OPTIONS)(_count)
BUILTINS = {"any": extending.register_jitable(_any), "all": extending.register_jitable(_all)}
