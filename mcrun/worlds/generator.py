"""The `rng` of a simulator's functions: NumPy's own `Generator`, on mcrun's random bits.

Its whole state is one counter. So a stream can be split, and a step can be made again. NumPy finds
the counter by its address, as its guide to extending `numpy.random` describes.
"""

import ctypes
import threading
from functools import cache
from typing import Any

import numpy as np
from numba import types

from mcrun.arrays import Struct, UInt64
from mcrun.compiling.kernels import DISABLED, c_function
from mcrun.compiling.memory import address_of_record, record_reader
from mcrun.episodes.rng import Rng, random_bits, random_number
from mcrun.jit import inline

MEMO_BITS = 12  # of the number of draws that are remembered
BINOMIAL_WORDS = 20  # more than NumPy's `binomial_t` takes


class Bits(Struct):
    """A stream of random bits. The first five fields are NumPy's `bitgen_t`."""

    own_address: int
    next_uint64: int  # the addresses of four C functions
    next_uint32: int
    next_double: int
    next_raw: int
    luck: Rng
    binomial_notes: int  # the address of some memory that NumPy's binomial sampler wants
    memo: int  # the address of an array of Draw, or 0


class Draw(Struct):
    """An earlier draw. Where the same luck comes again and again, slow samplers look it up."""

    before: UInt64  # the counter
    after: UInt64
    a: float  # the sampler's two arguments
    b: float
    drawn: int


bits_at = record_reader(Bits.layout)
draw_at = record_reader(Draw.layout)


@inline
def next_uint64(address: int) -> Any:
    return random_bits(bits_at(address).luck)


@inline
def next_uint32(address: int) -> Any:
    return random_bits(bits_at(address).luck) >> np.uint64(32)


@inline
def next_double(address: int) -> float:
    return random_number(bits_at(address).luck)


@cache
def _c_function(function: Any, returns: str) -> Any:
    if DISABLED:
        prototype = ctypes.CFUNCTYPE(getattr(ctypes, f"c_{returns}"), ctypes.c_int64)
        return prototype(np.errstate(over="ignore")(function))
    signature = getattr(types, returns)(types.int64)
    return c_function(lambda address: function(address), f"next_{returns}", True, signature).ctypes


def _address(function: Any, returns: str) -> int:
    return ctypes.cast(_c_function(function, returns), ctypes.c_void_p).value or 0


class Generator(np.random.Generator):
    """Gives single draws as Python's own values, as machine code does."""

    def __deepcopy__(self, memo: Any) -> "Generator":
        """A state may hold `rng`, and its copy must draw from the same stream."""
        return self

    def integers(self, *arguments: Any, **named: Any) -> Any:
        drawn = super().integers(*arguments, **named)
        return drawn if drawn.ndim else int(drawn)

    def choice(  # type: ignore[override]
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, **named: Any
    ) -> Any:
        if size is not None or named or not isinstance(a, list | tuple | range):
            return super().choice(a, size, replace, p, **named)
        if a and p is None:
            return a[super().integers(len(a))]
        return a[super().choice(len(a), p=p)]


class BitGenerator:
    """Owns some `Bits`, and has the `capsule` and the `lock` that NumPy asks for."""

    def __init__(self) -> None:
        self._binomial_notes = np.zeros(BINOMIAL_WORDS, np.int64)
        self._bits = Bits.new(
            next_uint64=_address(next_uint64, "uint64"),
            next_uint32=_address(next_uint32, "uint32"),
            next_double=_address(next_double, "double"),
            next_raw=_address(next_uint64, "uint64"),
            binomial_notes=self._binomial_notes.ctypes.data,
        )
        self.address = self._bits.own_address = address_of_record(self._bits)
        self.luck = self._bits.luck
        self.lock = threading.RLock()
        kinds = ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
        new_capsule = ctypes.PYFUNCTYPE(*kinds)(("PyCapsule_New", ctypes.pythonapi))
        self.capsule = new_capsule(self.address, b"BitGenerator", None)

    def expect_repeats(self) -> None:
        """Lets compiled samplers remember their draws, since the same luck will come again."""
        self._memo = Draw.array(2**MEMO_BITS)
        self._memo["a"] = np.nan  # which equals no argument
        self._bits.memo = self._memo.ctypes.data

    def generator(self) -> Any:
        """Returns the `rng` that a simulator's functions get in Python."""
        bits: Any = self
        return Generator(bits)
