"""The `rng` of a simulator's functions: NumPy's own `Generator`, on mcrun's random bits.

Its whole state is one counter, so a stream can be split, and a step can be made again.
"""

import ctypes
import threading
from functools import cache
from typing import Any

import numpy as np
from numba import types

from mcrun.compiling.fallback import DISABLED
from mcrun.compiling.words import record_reader
from mcrun.episodes.rng import random_bits, uniform
from mcrun.jit import inline

# It begins as NumPy's `bitgen_t` does. NumPy's binomial sampler wants room for its notes.
BITS = np.dtype(
    [
        ("bitgen", np.int64, 5),
        ("counter", np.uint64),
        ("binomial", np.int64, 20),
        ("memo", np.int64),
    ]
)
# An earlier draw. Where the same luck comes again and again, the slow samplers look it up.
DRAW = np.dtype(
    [
        ("before", np.uint64),
        ("after", np.uint64),
        ("a", np.float64),
        ("b", np.float64),
        ("drawn", np.int64),
    ]
)
MEMO_BITS = 12
bits_at, draw_at = record_reader(BITS), record_reader(DRAW)


@inline
def next_uint64(address: int) -> Any:
    return random_bits(bits_at(address))


@inline
def next_uint32(address: int) -> Any:
    return random_bits(bits_at(address)) >> np.uint64(32)


@inline
def next_double(address: int) -> float:
    return uniform(random_bits(bits_at(address)))


@cache
def _c_functions() -> list[Any]:
    kinds = {next_uint64: "uint64", next_uint32: "uint32", next_double: "double"}
    if DISABLED:
        return [
            ctypes.CFUNCTYPE(getattr(ctypes, f"c_{kind}"), ctypes.c_int64)(
                np.errstate(over="ignore")(function)
            )
            for function, kind in kinds.items()
        ]
    from mcrun.compiling.kernels import c_function

    return [
        c_function(_calling(function), getattr(types, kind), f"next_{kind}", cached=True).ctypes
        for function, kind in kinds.items()
    ]


def _calling(function: Any) -> Any:
    return lambda address: function(address)


class Generator(np.random.Generator):
    """Single draws are Python's own values, as in machine code. NumPy's True + True is True."""

    def integers(self, *arguments: Any, **named: Any) -> Any:
        drawn = super().integers(*arguments, **named)
        return drawn if drawn.ndim else int(drawn)

    def choice(  # type: ignore[override]
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, **named: Any
    ) -> Any:
        if size is not None or named or not isinstance(a, list | tuple | range):
            return super().choice(a, size, replace, p, **named)
        return a[super().integers(len(a)) if a and p is None else super().choice(len(a), p=p)]


class Bits:
    """A bit generator, as NumPy's guide to extending `numpy.random` describes one."""

    def __init__(self) -> None:
        self._memory, self.lock = np.zeros(1, BITS), threading.RLock()
        self.address, self.counter = self._memory.ctypes.data, self._memory.view(np.uint64)[5:6]
        functions = [ctypes.cast(function, ctypes.c_void_p).value for function in _c_functions()]
        self._memory["bitgen"] = [self.address, *functions, functions[0]]
        kinds = ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
        new_capsule = ctypes.PYFUNCTYPE(*kinds)(("PyCapsule_New", ctypes.pythonapi))
        self.capsule = new_capsule(self.address, b"BitGenerator", None)

    def remember(self) -> None:
        self._memo = np.full(5 << MEMO_BITS, np.nan)
        self._memory["memo"] = self._memo.ctypes.data

    def generator(self) -> Any:
        bits: Any = self
        return Generator(bits)
