"""Python's own functions, written out in the little that is compiled.

Each is flattened into its caller as a user's helper is, so it gets the same checks. A `raise` hands
the call over to Python. Items are compared inside tuples, because that hands over at a NaN, which
Python's containers treat in their own way.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from mcrun.compiling.users.containers import FREEZE, items_of, of_dict, of_list, of_list_or_tuple

MOST_SORTED = 200  # items. Python sorts more of them sooner


def _itself(value: Any) -> Any:
    return value


def least(items: Any, *, key: Any = _itself) -> Any:
    is_first = True
    for item in items:
        rank = key(item)
        if is_first:  # noqa: SIM114 (Numba must see a variable set before it is read)
            best, lowest = item, rank
        elif rank < lowest:
            best, lowest = item, rank
        is_first = False
    return best


def greatest(items: Any, *, key: Any = _itself) -> Any:
    is_first = True
    for item in items:
        rank = key(item)
        if is_first:  # noqa: SIM114 (Numba must see a variable set before it is read)
            best, highest = item, rank
        elif rank > highest:
            best, highest = item, rank
        is_first = False
    return best


def lesser(first: Any, second: Any) -> Any:
    return second if second < first else first


def greater(first: Any, second: Any) -> Any:
    return second if second > first else first


def _plain_sum(items: Any, start: Any = 0) -> Any:
    total = start
    for item in items:
        total = total + item
    return total


def _compensated_sum(items: Any, start: Any = 0) -> Any:
    """From Python 3.12 on, a sum keeps track of what rounding has lost (Neumaier's method)."""
    total = start
    lost = 0
    for item in items:
        rounded = total + item
        if abs(total) >= abs(item):
            lost += (total - rounded) + item
        else:
            lost += (item - rounded) + total
        total = rounded
    return total + lost if abs(lost) < math.inf else total


def _product(items: Any) -> Any:
    product = 1
    for item in items:
        product = product * item
    return product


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


def _list(items: Any) -> Any:
    made = []
    for item in items:
        made.append(item)
    return made


def _sorted(items: Any, *, key: Any = _itself, reverse: bool = False) -> Any:
    """Sorts by insertion, which keeps ties in their order."""
    made = _list(items)
    ranks = [(key(item),) for item in made]
    if len(made) > MOST_SORTED:
        raise ValueError
    for last in range(1, len(made)):
        for place in range(last, 0, -1):
            earlier = ranks[place - 1]
            later = ranks[place]
            if not (earlier < later if reverse else later < earlier):
                break
            ranks[place - 1], ranks[place] = later, earlier
            made[place - 1], made[place] = made[place], made[place - 1]
    return made


def _sort(items: Any, *, key: Any = _itself, reverse: bool = False) -> None:
    for place, item in enumerate(_sorted(of_list(items), key=key, reverse=reverse)):
        items[place] = item


def contains(items: Any, wanted: Any) -> bool:
    for item in items:  # noqa: SIM110
        if (item,) == (wanted,):
            return True
    return False


def _place(items: Any, wanted: Any) -> int:
    for place, item in enumerate(items):
        if (item,) == (wanted,):
            return place
    return -1


def _index(items: Any, wanted: Any) -> int:
    place = _place(of_list_or_tuple(items), wanted)
    if place < 0:
        raise ValueError
    return place


def _count(items: Any, wanted: Any) -> int:
    count = 0
    for item in of_list_or_tuple(items):
        if (item,) == (wanted,):
            count += 1
    return count


def _remove(items: Any, wanted: Any) -> None:
    items.pop(_index(items, wanted))


def _get(mapping: Any, key: Any, default: Any = None) -> Any:
    place = _place(of_dict(mapping), key)
    return default if place < 0 else mapping.frozen_values[place]


def _keys(mapping: Any) -> Any:
    return of_dict(mapping)


def _values(mapping: Any) -> Any:
    return mapping.frozen_values


def _items(mapping: Any) -> Any:
    return [pair for pair in zip(of_dict(mapping), mapping.frozen_values)]  # noqa: B905, C416


def _clip(a: Any, a_min: Any, a_max: Any) -> Any:
    return np.minimum(np.maximum(a, a_min), a_max)


def _divmod(first: Any, second: Any) -> Any:
    return first // second, first % second


def _pow(base: Any, exponent: Any) -> Any:
    return base**exponent


def log_to_base(number: Any, base: Any) -> Any:
    return math.log(number) / math.log(base)


def round_to_digits(number: Any, ndigits: Any) -> Any:
    scaled = number * 10.0**ndigits
    if ndigits & 15 != ndigits or abs(scaled % 1 - 0.5) <= 1e-12 * abs(scaled):
        raise ValueError  # a near tie, which only exact arithmetic settles
    rounded = round(scaled) / 10.0**ndigits
    return number if rounded == number else rounded


# What a `Frozen` does. These are chosen by type, so `compiler.py` compiles each by itself.


def value_at(mapping: Any, key: Any) -> Any:
    place = _place(mapping, key)
    if place < 0:
        raise KeyError
    return mapping.frozen_values[place]


def item_at(items: Any, place: Any) -> Any:
    return items_of(items)[place]


def tuple_of_items(items: Any) -> Any:
    return FREEZE[tuple](_list(items), None)


def same_tuple(items: Any) -> Any:
    return items[:]


def part_of(items: Any, part: Any) -> Any:
    return items[part]


def part_of_list(items: Any, part: Any) -> Any:
    return _list(items)[part]


def part_of_tuple(items: Any, part: Any) -> Any:
    return FREEZE[tuple](_list(items)[part], None)


def joined_lists(first: Any, second: Any) -> Any:
    return _list(first) + _list(second)


def joined_tuples(first: Any, second: Any) -> Any:
    return FREEZE[tuple](_list(first) + _list(second), None)


def are_equal(first: Any, second: Any) -> Any:
    if len(first) != len(second):
        return False
    return all((one,) == (other,) for one, other in zip(first, second))  # noqa: B905


def are_unequal(first: Any, second: Any) -> Any:
    return not are_equal(first, second)


def length(items: Any) -> Any:
    return len(items_of(items))


def truth(items: Any) -> Any:
    return len(items_of(items)) > 0


def reversed_range(numbers: Any) -> Any:
    last = numbers.start + (len(numbers) - 1) * numbers.step
    return range(last, numbers.start - numbers.step, -numbers.step)


def reversed_items(items: Any) -> Any:
    return items[::-1]


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    min: least,
    max: greatest,
    sum: _compensated_sum if sys.version_info >= (3, 12) else _plain_sum,
    math.prod: _product,
    any: _any,
    all: _all,
    list: _list,
    sorted: _sorted,
    divmod: _divmod,
    pow: _pow,
    np.clip: _clip,
}
WITH_TWO_ARGUMENTS: dict[Any, Callable[..., Any]] = {
    min: lesser,
    max: greater,
    math.log: log_to_base,
    round: round_to_digits,
}
METHODS: dict[str, Callable[..., Any]] = {
    "count": _count,
    "index": _index,
    "remove": _remove,
    "sort": _sort,
    "get": _get,
    "keys": _keys,
    "values": _values,
    "items": _items,
}
