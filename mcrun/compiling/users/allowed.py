"""The operations that are compiled, and the types that each may have. All else is an obstacle.

Numba gives a variable one type. So a whole number may be held as a float, and a truth value as a
whole number. That changes no result, since `checks.py` keeps all whole numbers small enough. No
value is ever held in a type that could lose something of it.
"""

import math
import operator
import random
from collections.abc import Iterable
from typing import Any

import numpy as np
from numba import types

from mcrun.compiling.users import containers
from mcrun.compiling.users.containers import FREEZE, Frozen, type_of_tuple

# A type's *family* is how a message calls it. These are sets of families.
BOOL = {"a truth value"}
INT = {"a whole number"}
FLOAT = {"a float"}
TEXT = {"text"}
NONE = {"None"}
TUPLE = {"a tuple"}
LIST = {"a list"}
RANGE = {"a range"}
SLICE = {"a slice"}
BOOLS = {"an array of truth values"}
INTS = {"an array of whole numbers"}
FLOATS = {"an array of floats"}
PIECE = {"a tuple of varying length"}
CONSTANT_LIST = {"a constant list"}
SET = {"a constant set"}
DICT = {"a constant dict"}
EPISODE = {"an episode"}
ITERATOR = {"an iterator"}
DTYPE = {"a dtype"}
RNG = {"`rng`"}
OURS = {"an object of mcrun's"}  # such as a step, or a table of averages

WHOLE = BOOL | INT
REAL = INT | FLOAT
NUMBER = BOOL | REAL
REALS = INTS | FLOATS
ARRAY = BOOLS | REALS
SHAPE = INT | TUPLE
FROZEN = PIECE | CONSTANT_LIST | SET | DICT
SEQUENCE = TUPLE | LIST | RANGE | ARRAY | EPISODE
ANY = NUMBER | TEXT | NONE | SEQUENCE | FROZEN | SLICE | ITERATOR | DTYPE | RNG | OURS

Forms = list[tuple[set[str], ...]]  # each form has the families of each argument


def _each(keys: Iterable[Any], allowed: Any) -> dict[Any, Any]:
    return dict.fromkeys(keys, allowed)


_ARITHMETIC: Forms = [(NUMBER, NUMBER)]
_ON_ARRAYS: Forms = [(REALS, NUMBER | ARRAY), (NUMBER | ARRAY, REALS), (BOOLS, REAL), (REAL, BOOLS)]
BITS: Forms = [(WHOLE, WHOLE), (BOOLS, BOOLS)]
ORDER: Forms = [(NUMBER | ARRAY, NUMBER | ARRAY), (TUPLE, TUPLE)]
LISTS = LIST | CONSTANT_LIST
OPERATORS: dict[Any, Forms] = {
    operator.add: [*_ARITHMETIC, *_ON_ARRAYS, (TUPLE | PIECE, TUPLE | PIECE), (LISTS, LISTS)],
    operator.sub: [*_ARITHMETIC, *_ON_ARRAYS],
    operator.mul: [*_ARITHMETIC, *_ON_ARRAYS, (LIST, INT), (INT, LIST), (OURS, NUMBER)],
    operator.truediv: [*_ARITHMETIC, *_ON_ARRAYS],
    operator.floordiv: _ARITHMETIC,
    operator.mod: _ARITHMETIC,
    operator.pow: [*_ARITHMETIC, (FLOATS, REAL)],
    **_each((operator.and_, operator.or_, operator.xor), BITS),
    **_each((operator.lshift, operator.rshift), [(INT, INT)]),
    **_each((operator.lt, operator.le, operator.gt, operator.ge), ORDER),
    **_each((operator.eq, operator.ne), [*ORDER, (TEXT, TEXT), (TUPLE | PIECE, TUPLE | PIECE)]),
    **_each((operator.is_, operator.is_not), [(ANY, NONE)]),
    operator.neg: [(NUMBER | REALS,)],
    operator.pos: [(REAL,)],
    operator.invert: [(INT | BOOLS,)],
    operator.not_: [(BOOL,)],
}

# `checks.py` hands over where one of these gives no finite number.
REAL_FUNCTIONS = (
    *(math.sqrt, math.exp, math.expm1, math.log, math.log2, math.log10, math.log1p),
    *(math.sin, math.cos, math.tan, math.asin, math.acos, math.atan),
    *(math.sinh, math.cosh, math.tanh, math.erf, math.erfc, math.degrees, math.radians),
)
ROUNDINGS = (int, round, math.floor, math.ceil, math.trunc)
GLOBAL_DRAWS = (random.random, np.random.random, np.random.rand)
ALWAYS_FLOATS = (np.zeros, np.ones, np.exp, np.log, np.sqrt, np.tanh, operator.truediv)
_SUMMARIES = ("sum", "mean", "min", "max", "argmin", "argmax", "any", "all", "copy", "cumsum")

FUNCTIONS: dict[Any, Forms] = {
    **_each((*REAL_FUNCTIONS, math.fabs, math.isnan, math.isinf, math.isfinite), [(REAL,)]),
    **_each((math.hypot, math.pow), [(REAL, REAL)]),
    **_each(ROUNDINGS, [(REAL,)]),
    **_each((int, float), [(NUMBER,)]),
    **_each(GLOBAL_DRAWS, [()]),
    bool: [(NUMBER | NONE | TUPLE | LIST | FROZEN,)],
    abs: [(REAL | REALS,)],
    len: [(SEQUENCE | FROZEN,)],
    range: [(INT,), (INT, INT), (INT, INT, INT)],
    slice: [(INT | NONE,) * 2, (INT | NONE,) * 3],
    enumerate: [(SEQUENCE | ITERATOR,), (SEQUENCE | ITERATOR, INT)],
    zip: [(SEQUENCE | ITERATOR,) * count for count in range(1, 6)],
    containers.backward: [(SEQUENCE | PIECE | CONSTANT_LIST,)],
    **_each((containers.items_of, containers.unpacked, containers.indexed), [(ANY,)]),
    containers.in_order: [(NUMBER | NONE | SEQUENCE | PIECE | CONSTANT_LIST,)],
    containers.of_list_or_tuple: [(TUPLE | PIECE | LISTS,)],
    containers.sliced: [(TUPLE | PIECE | LISTS | ARRAY | EPISODE, SLICE)],
    containers.as_tuple: [(SEQUENCE | FROZEN | ITERATOR,)],
    containers.as_index: [(ANY, ANY)],
    containers.as_number: [(ANY,)],
    containers.of_list: [(LIST,)],
    containers.of_dict: [(DICT,)],
    **_each(FREEZE.values(), [(TUPLE | LIST, TUPLE | NONE)]),
    **_each((np.zeros, np.ones), [(SHAPE,), (SHAPE, DTYPE)]),
    np.full: [(SHAPE, NUMBER), (SHAPE, NUMBER, DTYPE)],
    np.arange: [(INT,), (INT, INT), (INT, INT, INT)],
    **_each((np.array, np.asarray), [(TUPLE | LIST | ARRAY,), (TUPLE | LIST, DTYPE)]),
    **_each((np.zeros_like, np.ones_like), [(ARRAY,)]),
    **_each((np.exp, np.log, np.sqrt, np.tanh, np.abs, np.sign), [(REAL | REALS,)]),
    **_each((np.isnan, np.isinf, np.isfinite, np.floor, np.ceil), [(FLOAT | FLOATS,)]),
    **_each((np.minimum, np.maximum), [(REAL | REALS, REAL | REALS)]),
    np.where: [(BOOLS, REAL | REALS, REAL | REALS)],
    np.flatnonzero: [(ARRAY,)],
    **{getattr(np, name): [(ARRAY,)] for name in _SUMMARIES},
}
LIST_METHODS: dict[str, Forms] = {
    "append": [(ANY,)],
    "insert": [(INT, ANY)],
    "extend": [(LIST,)],
    "pop": [(), (INT,)],
    **_each(("copy", "clear", "reverse"), [()]),
}
FIELDS = {
    **_each(ARRAY, ("shape", "size", "ndim", *_SUMMARIES)),
    **_each(LIST, tuple(LIST_METHODS)),
    **_each(RANGE, ("start", "stop", "step")),
    **_each(DICT, ("frozen_values",)),
}

PLAIN_OPERATOR = {getattr(operator, f"i{f.__name__.strip('_')}", None): f for f in OPERATORS}
RANKS = (types.boolean, types.int32, types.int64, types.float64)  # each holds those before it
_BY_CONTAINER: dict[type, set[str]] = {tuple: PIECE, list: CONSTANT_LIST, set: SET, dict: DICT}
_BY_CLASS = {
    types.UnicodeType: TEXT,
    types.NoneType: NONE,
    types.RangeType: RANGE,
    types.SliceType: SLICE,
    types.Record: OURS,
    types.NumberClass: DTYPE,
    types.IteratorType: ITERATOR,
    types.Pair: ITERATOR,
}


def is_callable(function: Any) -> bool:
    """Says whether any call of a function from outside is compiled."""
    return any(function is allowed for allowed in FUNCTIONS)


def plain(kind: Any) -> Any:
    """Returns a type without a literal's value. Where it may be None, a use of None hands over."""
    return types.unliteral(kind.type if isinstance(kind, types.Optional) else kind)


def family(kind: Any) -> set[str]:
    """Returns the set that has only a type's family. It is empty for a type that has none."""
    if isinstance(kind, types.LiteralList):
        return set()
    kind = plain(kind)
    if kind in RANKS:
        return (BOOL, INT, INT, FLOAT)[RANKS.index(kind)]
    if isinstance(kind, types.BaseTuple):
        return OURS if type_of_tuple(kind).__module__.startswith("mcrun.") else TUPLE
    if isinstance(kind, types.List):
        return LIST if family(kind.dtype) else set()
    if isinstance(kind, types.Array):
        if isinstance(kind.dtype, types.Record):
            return EPISODE
        by_dtype = {types.boolean: BOOLS, types.int64: INTS, types.float64: FLOATS}
        return by_dtype.get(kind.dtype, set()) if kind.ndim else set()
    if isinstance(kind, Frozen):
        return _BY_CONTAINER[kind.container]
    if kind.name == "rng":
        return RNG
    return next((found for own, found in _BY_CLASS.items() if isinstance(kind, own)), set())


def is_in(kind: Any, families: set[str]) -> bool:
    return bool(family(kind) & families)


def has_form(kinds: list[Any], forms: Forms) -> bool:
    """Says whether the types of some arguments fit any of the forms."""
    return any(len(form) == len(kinds) and all(map(is_in, kinds, form)) for form in forms)


def in_words(*kinds: Any) -> str:
    """Returns how a message calls some types."""
    return " and ".join(min(family(kind), default="a value of another kind") for kind in kinds)


def are_comparable(first: Any, second: Any, in_order: bool) -> bool:
    """Says whether two values can be compared for equality, or with `in_order` for size."""
    if types.Optional in (type(first), type(second)):
        return False
    if is_in(first, TUPLE) and is_in(second, TUPLE):
        pairs = zip(plain(first), plain(second), strict=False)
        return all(are_comparable(*pair, in_order) for pair in pairs)
    return has_form([first, second], [(NUMBER, NUMBER), *([] if in_order else [(TEXT, TEXT)])])
