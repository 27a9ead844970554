"""Values in raw memory, where both Python and machine code can read them.

A user's states and actions have types that aren't known beforehand, so a kernel can't hold them in
a typed array. They are kept as *words* of 8 bytes, one word for each item. The *shape* of a value
says how to read the words: it is a tuple like the value, with `bool`, `int`, `float` or `str` in
place of each item. For example, the shape of `(3, (0.5, True))` is `(int, (float, bool))`.
"""

import ctypes
import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import extending, types

from mcrun.arrays import Ints, Struct, as_bytes
from mcrun.compiling.users.allowed import in_words, plain
from mcrun.compiling.users.body import DTYPES, LARGEST_WHOLE, is_named_tuple
from mcrun.compiling.users.containers import Frozen, is_frozen, type_of_tuple
from mcrun.compiling.users.obstacles import NOWHERE, Obstacle, Trait, findings

Shape = Any

USE_NUMBERS = "Use numbers, in a tuple or a NamedTuple"
WORD = 8  # bytes
NUMBERS = [bool, int, float]  # each can hold those before it
TYPES = {bool: types.boolean, int: types.int64, float: types.float64, str: types.unicode_type}
FORMATS = {bool: "?7x", int: "q", float: "d", str: "q"}  # for the module `struct`
FAMILIES = {
    types.Boolean: bool,
    types.Integer: int,
    types.Float: float,
    types.UnicodeType: str,
    types.NoneType: None,
}


class Varying(NamedTuple):
    """In place of a shape: a tuple of such items, whose length only play will show."""

    item: Shape


def shape_of(kind: Any, what: str) -> Shape:
    """Returns the shape of one of Numba's types. `what` names the value in a refusal."""
    kind = plain(kind)
    if isinstance(kind, types.BaseTuple):
        return _tuple(type_of_tuple(kind), [shape_of(item, what) for item in kind])
    if is_frozen(kind, tuple):
        return Varying(shape_of(kind.items.dtype, what))
    for numba_class, shape in FAMILIES.items():
        if isinstance(kind, numba_class):
            return shape
    raise Obstacle(f"{what} holds {in_words(kind)}. {USE_NUMBERS}")


def shape_of_value(value: Any, what: str) -> Shape:
    """Returns the shape of one of Python's values."""
    kind = type(value)
    if kind in DTYPES:
        findings().note(NOWHERE, Trait.USES_NUMPY)
        return shape_of_value(value.item(), what)
    if kind is int and abs(value) >= LARGEST_WHOLE:
        raise Obstacle(f"{what} holds a whole number from 2**53 on")
    if kind in TYPES:
        return kind
    if kind is tuple or is_named_tuple(kind):
        return _tuple(kind, [shape_of_value(item, what) for item in value])
    raise Obstacle(f"{what} holds a value of the class {kind.__name__}. {USE_NUMBERS}")


def joined(one: Shape, other: Shape, what: str) -> Shape:
    """Returns the shape that can hold the values of both. Only `other` may be `Varying`."""
    if one in NUMBERS and other in NUMBERS:
        if one is not other and bool in (one, other):
            findings().note(NOWHERE, Trait.COUNTS_TRUTHS)
        if one is not other and float in (one, other):
            findings().note(NOWHERE, Trait.MIXES_NUMBERS)
        return max(one, other, key=NUMBERS.index)
    if isinstance(other, Varying) and type(one) is tuple:
        other = (other.item,) * len(one)
    if isinstance(one, tuple) and type(one) is type(other) and len(one) == len(other):
        return _tuple(type(one), [joined(*both, what) for both in zip(one, other, strict=True)])
    if one is str and other is str:
        return str
    raise Obstacle(f"{what} isn't always a number, or a tuple of one kind and length")


def _tuple(kind: Any, items: Any) -> Any:
    return getattr(kind, "_make", tuple)(items)


def items_of(value: Any) -> list[Any]:
    """Returns the items of a shape or a value as one flat list."""
    if not isinstance(value, tuple):
        return [value]
    return [item for part in value for item in items_of(part)]


def filled(shape: Shape, items: Iterator[Any]) -> Any:
    """Returns the value of this shape that has these items, which is the inverse of `items_of`."""
    if isinstance(shape, tuple):
        return _tuple(type(shape), [filled(part, items) for part in shape])
    return next(items)


def is_flat(shape: Shape) -> bool:
    """Says whether a shape is a tuple with no tuple inside it."""
    return isinstance(shape, tuple) and not any(isinstance(part, tuple) for part in shape)


def numba_type(shape: Shape) -> Any:
    """Returns the type that machine code gives to a value of this shape."""
    if isinstance(shape, tuple):
        return types.BaseTuple.from_types(list(map(numba_type, shape)), type(shape))
    return TYPES[shape]


# For Python.


def packing(shape: Shape) -> struct.Struct:
    """Returns what turns words into a value's items, and back."""
    return struct.Struct("".join(FORMATS[item] for item in items_of(shape)))


def reader(shape: Shape, words: Ints) -> Callable[[], Any]:
    """Returns a function that gives the value which is now in these words. It reads no text."""
    unpack = packing(shape).unpack_from
    memory = words.data
    if is_flat(shape):
        return lambda: tuple.__new__(type(shape), unpack(memory))
    if isinstance(shape, tuple):
        return lambda: filled(shape, iter(unpack(memory)))
    return lambda: unpack(memory)[0]


def as_words(shape: Shape, value: Any) -> Ints:
    """Returns a value's words, or raises NotCompiled if it has another shape.

    Text becomes the address of its length and its characters.
    """
    if joined(shape, shape_of_value(value, "it"), "it") != shape:
        raise Obstacle("it doesn't fit")
    items = []
    for kind, item in zip(items_of(shape), items_of(value), strict=True):
        if kind is str:
            items.append(_characters(str.__str__(item)).ctypes.data)
        else:
            items.append(item + 0)  # this turns -0.0 into 0.0, so that equal states look equal
    return np.frombuffer(packing(shape).pack(*items), np.int64)


@cache
def _characters(text: str) -> Any:
    return np.array([len(text), *map(ord, text), 0], np.uint32)


def address_of_record(record: Struct) -> int:
    """Returns where a record is, for as long as it lives."""
    return int(as_bytes(record).ctypes.data)


# For machine code.


def loader(shape: Shape) -> Any:
    """Returns `load(address, word)`, which gives the value that begins so many words further on."""
    kind = numba_type(shape)

    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        places = _places(builder, *arguments)

        def load(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, list(map(load, kind)))
            if kind == types.unicode_type:
                return _text_at(context, builder, builder.load(next(places)))
            return _load(context, builder, kind, next(places))

        return load(kind)

    signature = kind(types.int64, types.int64)
    return extending.intrinsic(lambda context, address, word: (signature, lower))


def _text_at(context: Any, builder: Any, address: Any) -> Any:
    """Makes Numba's kind of text from the array that `_characters` gave."""
    length = builder.inttoptr(address, address.type.as_pointer())
    text = context.make_helper(builder, types.unicode_type)
    text.length = builder.zext(_load(context, builder, types.int32, length), address.type)
    text.data = builder.inttoptr(builder.add(address, address.type(4)), text.data.type)
    text.kind = context.get_constant(types.int32, 4)  # bytes for each character
    text.hash = address.type(-1)  # not yet worked out
    return text._getvalue()


def storer(shape: Shape) -> Any:
    """Returns `store(address, word, value)`, which writes a value of numbers there.

    Where the value is None, `store` returns false or raises an exception, and writes nothing.
    """

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = _places(builder, *arguments[:2])

        def store(shape: Shape, kind: Any, value: Any) -> None:
            if isinstance(kind, types.Optional):
                store(shape, kind.type, context.cast(builder, value, kind, kind.type))
            elif isinstance(kind, Frozen):
                fixed = numba_type(shape)
                store(shape, fixed, context.cast(builder, value, kind, fixed))
            elif isinstance(shape, tuple):
                for place, part in enumerate(shape):
                    store(part, kind[place], builder.extract_value(value, place))
            else:
                wide = types.float64 if shape is float else types.int64
                word = context.cast(builder, value, kind, wide)
                if shape is float:
                    word = builder.fadd(word, word.type(0))  # as in `as_words`
                builder.store(word, builder.bitcast(next(places), word.type.as_pointer()))

        is_none = signature.args[2] == types.none
        if not is_none:
            store(shape, signature.args[2], arguments[2])
        return context.get_constant(types.boolean, not is_none)

    def typed(context: Any, address: Any, word: Any, value: Any) -> Any:
        return types.boolean(types.int64, types.int64, value), lower

    return extending.intrinsic(typed)


def _places(builder: Any, address: Any, first: Any) -> Iterator[Any]:
    """Yields a pointer to each word from the `first` on."""
    pointer = builder.gep(builder.inttoptr(address, address.type.as_pointer()), [first])
    while True:
        yield pointer
        pointer = builder.gep(pointer, [address.type(1)])


def _load(context: Any, builder: Any, kind: Any, pointer: Any) -> Any:
    typed_pointer = builder.bitcast(pointer, context.get_data_type(kind).as_pointer())
    return context.unpack_value(builder, kind, typed_pointer)


def record_reader(layout: np.dtype[Any]) -> Any:
    """Returns a function from an address to the record there, for Python and for machine code."""
    kind = numba.from_dtype(layout)

    def record_at(address: int) -> Any:
        memory: Any = (ctypes.c_char * layout.itemsize).from_address(address)
        return np.frombuffer(memory, layout)[0]

    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(kind))

    extending.type_callable(record_at)(lambda context: lambda address: kind)
    extending.lower_builtin(record_at, types.int64)(lower)
    return record_at
