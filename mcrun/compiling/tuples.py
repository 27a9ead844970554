"""What simulators do with tuples, and Numba lacks.

Numba must know a tuple's length beforehand. So a tuple that is built from a list, or from slices,
is taken to be as long as the state's. Where it isn't, an exception hands the call to Python.
"""

import operator
from functools import cache
from typing import Any, NamedTuple

from numba import extending, types

CHECKED: Any = {"_nrt": True, "boundscheck": True}
TUPLE_MAKER = """
def make(items):
    if len(items) != {length}:
        raise ValueError
    return ({items})
"""


class Part(NamedTuple):
    """A slice of a tuple, on the way to `board[:place] + (mark,) + board[place + 1 :]`."""

    part_items: Any  # a list
    part_of: Any  # the whole tuple


@cache
def tuple_maker(length: int) -> Any:
    """Returns a function that stands in for `tuple`."""
    items = "".join(f"items[{place}], " for place in range(length))
    names: dict[str, Any] = {"__name__": f"{__name__}_{length}"}
    exec(compile(TUPLE_MAKER.format(length=length, items=items), "<mcrun>", "exec"), names)
    return extending.register_jitable(**CHECKED)(names["make"])


def sliced(whole: Any, part: Any) -> Any:
    """Stands in for `whole[part]`, so that slices change only in the functions that we compile."""
    return whole[part]


def _compiled_sliced(whole: Any, part: Any) -> Any:
    if isinstance(whole, types.UniTuple):
        return lambda whole, part: Part(list(whole)[part], whole)
    return sliced


def _is_part(kind: Any) -> bool:
    return getattr(kind, "instance_class", None) is Part


def _compiled_add(first: Any, second: Any) -> Any:
    if _is_part(first) and _is_part(second):
        make = tuple_maker(len(first[1]))
        return lambda first, second: make(first.part_items + second.part_items)
    if _is_part(first) and isinstance(second, types.UniTuple):
        return lambda first, second: Part(first.part_items + list(second), first.part_of)
    return None


def _compiled_count(items: Any, wanted: Any) -> Any:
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


extending.overload(sliced, jit_options=CHECKED, strict=False)(_compiled_sliced)
extending.overload(operator.add, jit_options=CHECKED, strict=False)(_compiled_add)
extending.overload_method(types.UniTuple, "count", jit_options=CHECKED, strict=False)(
    _compiled_count
)
BUILTINS = {"any": extending.register_jitable(_any), "all": extending.register_jitable(_all)}
