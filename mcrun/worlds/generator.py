"""The `rng` of a simulator's functions: NumPy's own `Generator`, on mcrun's random bits.

Its whole state is one counter. So a stream can be split, and a step can be made again. NumPy finds
the counter by its address, as its guide to extending `numpy.random` describes.
"""

import ctypes
import math
import threading
from functools import cache
from typing import Any

import numpy as np
from numba import types

from mcrun.arrays import Struct, UInt64
from mcrun.compiling.helpers import word_at
from mcrun.compiling.kernels import DISABLED, c_function
from mcrun.compiling.memory import address_of_record, record_reader
from mcrun.episodes.rng import SOBOL_POINTS, STEP_BITS, STRIDE, Counter, Rng, random_bits, uniform
from mcrun.jit import inline

MEMO_BITS = 12  # of the number of draws that are remembered
BINOMIAL_WORDS = 20  # more than NumPy's `binomial_t` takes
SOBOL_DRAWS = 16  # so many first draws of a step can be spread evenly
MOST_INVERTED = 100  # the mean of a Poisson number that is then drawn by inversion
PER_STRIDE = np.uint64(pow(int(STRIDE), -1, 2**64))  # multiplying by it divides by the stride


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
    points: int  # the address of the Sobol points, or 0
    first_point: UInt64  # the counter at which those begin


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
    """Returns the next 64 bits. Where the counter is at a Sobol point, that gives the first 32."""
    bits = bits_at(address)
    if not bits.points:
        return random_bits(bits.luck)
    number = (bits.luck.counter - bits.first_point) * PER_STRIDE
    step = number >> np.uint64(STEP_BITS)
    draw = number & np.uint64(2**STEP_BITS - 1)
    word = random_bits(bits.luck)
    if step >= SOBOL_POINTS or draw >= SOBOL_DRAWS:
        return word
    point = word_at(bits.points, np.int64(step) * SOBOL_DRAWS + np.int64(draw))
    return np.uint64(point) << np.uint64(32) | word >> np.uint64(32)


@inline
def next_uint32(address: int) -> Any:
    return next_uint64(address) >> np.uint64(32)


@inline
def next_double(address: int) -> float:
    return uniform(next_uint64(address))


@cache
def _c_function(function: Any, returns: str) -> Any:
    if DISABLED:
        prototype = ctypes.CFUNCTYPE(getattr(ctypes, f"c_{returns}"), ctypes.c_int64)
        return prototype(np.errstate(over="ignore")(function))
    signature = getattr(types, returns)(types.int64)
    compiled = c_function(lambda address: function(address), signature, cached_as=function.__name__)
    return compiled.ctypes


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


@inline
def poisson_quantile(u: float, lam: float) -> int:
    """Returns the Poisson number that a uniform one stands for, by inversion."""
    count = 0
    probability = math.exp(-lam)
    while u >= probability > 0:
        u -= probability
        count += 1
        probability *= lam / count
    return count


class EvenGenerator(Generator):
    """Draws Poisson numbers from one uniform number each, so that they are spread as evenly."""

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        if size is None and isinstance(lam, int | float | np.integer | np.floating):
            if 0 < lam < MOST_INVERTED:
                return poisson_quantile(self.random(), float(lam))
            return super().poisson(lam)
        means = np.asarray(lam) if size is None else np.broadcast_to(lam, size)
        drawn = [self.poisson(mean) for mean in means.ravel().tolist()]
        return np.array(drawn, np.int64).reshape(means.shape)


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

    def spread_evenly(self, origin: Counter) -> None:
        """Lets the steps from this counter on draw a scrambled Sobol sequence, a point for each.

        Each step's draws are still independent and uniform. But together, the first 2, 4, 8 or more
        steps cover the possible draws far more evenly than chance would.
        """
        from scipy.stats import qmc  # here, since it takes half a second

        sequence = qmc.Sobol(SOBOL_DRAWS, bits=32, seed=int(origin))
        self._points = (sequence.random(SOBOL_POINTS) * 2**32).astype(np.int64, order="C")
        self._bits.points = self._points.ctypes.data
        self._bits.first_point = origin
        self.expect_repeats()  # any draws that it remembers were made otherwise

    def generator(self) -> Any:
        """Returns the `rng` that a simulator's functions get in Python."""
        bits: Any = self
        return EvenGenerator(bits) if self._bits.points else Generator(bits)
