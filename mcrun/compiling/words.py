"""A user's states and actions as words of 8 bytes, which Python and machine code can both read.

The *shape* of a value is a like tuple, with `bool`, `int`, `float` or `str` for each item.
"""

import ctypes
import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import extending, types

from mcrun.errors import NotCompiled

Shape = Any

NUMBERS = [bool, int, float]  # each holds those before it
TYPES = {bool: types.boolean, int: types.int64, float: types.float64, str: types.unicode_type}
CODES = {bool: "?7x", int: "q", float: "d", str: "q"}


def shape_of(kind: Any, what: str) -> Shape:
    """Of one of Numba's types. It is None for None."""
    kind = types.unliteral(
        getattr(kind, "type", kind) if isinstance(kind, types.Optional) else kind
    )
    if isinstance(kind, types.BaseTuple):
        return _tuple(getattr(kind, "instance_class", tuple), [shape_of(k, what) for k in kind])
    for family, shape in (
        *((types.Boolean, bool), (types.Integer, int), (types.Float, float)),
        *((types.UnicodeType, str), (types.NoneType, None)),
    ):
        if isinstance(kind, family):
            return shape
    raise NotCompiled(f"{what} holds {kind}, and only numbers and tuples of them are compiled")


def joined(one: Shape, other: Shape, what: str) -> Shape:
    """The shape that holds both."""
    if one in NUMBERS and other in NUMBERS:
        return max(one, other, key=NUMBERS.index)
    if isinstance(one, tuple) and type(one) is type(other) and len(one) == len(other):
        return _tuple(type(one), [joined(*both, what) for both in zip(one, other, strict=True)])
    if one is other is str:
        return str
    raise NotCompiled(f"{what} isn't always a number, or a tuple of one kind and length")


def _tuple(kind: Any, items: Any) -> Any:
    return getattr(kind, "_make", tuple)(items)


def items_of(value: Any) -> list[Any]:
    """Of a shape or a value, with its tuples undone."""
    return [i for part in value for i in items_of(part)] if isinstance(value, tuple) else [value]


def filled(shape: Shape, items: Iterator[Any]) -> Any:
    """The inverse of `items_of`."""
    if isinstance(shape, tuple):
        return _tuple(type(shape), [filled(part, items) for part in shape])
    return next(items)


def numba_type(shape: Shape) -> Any:
    if isinstance(shape, tuple):
        return types.BaseTuple.from_types(list(map(numba_type, shape)), type(shape))
    return TYPES[shape]


def _format(shape: Shape) -> struct.Struct:
    return struct.Struct("".join(CODES[item] for item in items_of(shape)))


def reader(shape: Shape, words: Any) -> Callable[[], Any]:
    """For Python. It reads no text."""
    unpack, memory = _format(shape).unpack_from, words.data
    if isinstance(shape, tuple) and len(shape) == len(items_of(shape)) == sum(map(callable, shape)):
        return lambda: tuple.__new__(type(shape), unpack(memory))
    return lambda: filled(shape, iter(unpack(memory)))


def as_words(shape: Shape, value: Any) -> Any:
    """Text becomes the address of its length and its characters."""
    items = [
        _text(str.__str__(item)).ctypes.data if kind is str else item + 0  # -0.0 is 0.0
        for kind, item in zip(items_of(shape), items_of(value), strict=True)
    ]
    return np.frombuffer(_format(shape).pack(*items), np.int64)


@cache
def _text(text: str) -> Any:
    return np.array([len(text), *map(ord, text), 0], np.uint32)


def loader(shape: Shape) -> Any:
    """For machine code: a function from an address to the value there."""
    kind = numba_type(shape)

    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        places = _places(builder, arguments[0])

        def load(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, list(map(load, kind)))
            if kind != types.unicode_type:
                return _load(context, builder, kind, next(places))
            length = _load(context, builder, types.int64, next(places))
            text, i32 = context.make_helper(builder, kind), types.int32
            text.length = builder.zext(_load(context, builder, i32, length), length.type)
            text.data = builder.inttoptr(builder.add(length, length.type(4)), text.data.type)
            text.kind, text.hash = context.get_constant(i32, 4), length.type(-1)
            return text._getvalue()

        return load(kind)

    return extending.intrinsic(lambda context, address: (kind(types.int64), lower))


def storer(shape: Shape) -> Any:
    """For machine code: a function of an address and a value of numbers. It refuses None."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = _places(builder, arguments[0])

        def store(shape: Shape, kind: Any, value: Any) -> None:
            if isinstance(kind, types.Optional):
                store(shape, kind.type, context.cast(builder, value, kind, kind.type))
            elif isinstance(shape, tuple):
                for place, part in enumerate(shape):
                    store(part, kind[place], builder.extract_value(value, place))
            else:
                wide = types.float64 if shape is float else types.int64
                word = context.cast(builder, value, kind, wide)
                word = builder.fadd(word, word.type(0)) if shape is float else word  # -0.0 is 0.0
                builder.store(word, builder.inttoptr(next(places), word.type.as_pointer()))

        if signature.args[1] != types.none:
            store(shape, signature.args[1], arguments[1])
        return context.get_constant(types.boolean, signature.args[1] != types.none)

    return extending.intrinsic(lambda _, address, value: (types.boolean(address, value), lower))


def _places(builder: Any, address: Any) -> Iterator[Any]:
    while True:
        yield address
        address = builder.add(address, address.type(8))


def _load(context: Any, builder: Any, kind: Any, address: Any) -> Any:
    pointer = builder.inttoptr(address, context.get_data_type(kind).as_pointer())
    return context.unpack_value(builder, kind, pointer)


def record_reader(dtype: np.dtype[Any]) -> Any:
    """A function from an address to the record there, for Python and for machine code."""
    kind = numba.from_dtype(dtype)

    def record_at(address: int) -> Any:
        memory: Any = (ctypes.c_char * dtype.itemsize).from_address(address)
        return np.frombuffer(memory, dtype).view(np.recarray)[0]

    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(kind))

    extending.type_callable(record_at)(lambda context: lambda address: kind)
    extending.lower_builtin(record_at, types.int64)(lower)
    return record_at
