"""`rng` in machine code. It draws the very numbers that `Generator` does from the same bits.

Most methods call NumPy's own samplers, which are in C. Where one raises an exception, the step is
made again in Python, so that NumPy itself says what is wrong.
"""

import ctypes
import inspect
import math
from typing import Any

import numpy as np
from numba import extending, types

from mcrun.compiling.kernels import external_function
from mcrun.compiling.memory import TYPES
from mcrun.episodes.rng import STRIDE
from mcrun.worlds.generator import (
    MEMO_BITS,
    MOST_INVERTED,
    Draw,
    bits_at,
    draw_at,
    next_double,
    next_uint32,
    poisson_quantile,
)

NUMPY = ctypes.CDLL(vars(np.random)["_generator"].__file__)  # as in NumPy's example for CFFI
LOW_BITS = np.uint64(2**32 - 1)
MOST_WITHOUT_REPLACEMENT = 10_000  # past that, NumPy has another method
INLINED = {"forceinline": True, "boundscheck": True, "_nrt": True}

# For each of NumPy's samplers: its parameters, their conditions, and what it returns.
SAMPLERS = {
    "normal": ("loc=0.0, scale=1.0", "scale > 0", float),
    "standard_normal": ("", "True", float),
    "lognormal": ("mean=0.0, sigma=1.0", "sigma > 0", float),
    "exponential": ("scale=1.0", "scale > 0", float),
    "gamma": ("shape, scale=1.0", "shape > 0 and scale > 0", float),
    "beta": ("a, b", "a > 0 and b > 0", float),
    "weibull": ("a", "a > 0", float),
    "triangular": ("left, mode, right", "left <= mode <= right and left < right", float),
    "geometric": ("p", "0 < p <= 1", int),
    "negative_binomial": ("n, p", "0 < n < 1e9 and 1e-6 < p <= 1", int),
}
SAMPLER = """
def draw(rng, {parameters} size=None):
    if not ({condition}):
        raise ValueError
    return sampler(address_in(rng), {names})
"""


class RngType(types.Type):  # type: ignore[misc]
    """The type of `rng` in machine code, where its value is the address of some `Bits`."""

    bitwidth = 64


RNG = RngType("rng")
extending.register_model(RngType)(extending.models.IntegerModel)
rng_at = extending.intrinsic(lambda _, address: (RNG(types.int64), lambda *call: call[3][0]))
address_in = extending.intrinsic(lambda _, rng: (types.int64(RNG), lambda *call: call[3][0]))
_jitable = extending.register_jitable(**INLINED)


def _from_numpy(name: str, returns: type, *takes: type) -> Any:
    """Returns one of NumPy's C samplers, whose first argument is the address of the bits."""
    signature = TYPES[returns](TYPES[int], *(TYPES[kind] for kind in takes))
    return external_function(NUMPY[f"random_{name}"], f"mcrun_random_{name}", signature)


_uniform = _from_numpy("uniform", float, float, float)
_poisson = _from_numpy("poisson", int, float)
_binomial = _from_numpy("binomial", int, float, int, int)
_bounded = _from_numpy("bounded_uint64", int, int, int, int, int)
_interval = _from_numpy("interval", int, int)


def _given(kind: Any) -> bool:
    return isinstance(kind, types.Type) and not isinstance(kind, types.NoneType | types.Omitted)


@_jitable  # type: ignore[untyped-decorator]
def _counted(size: int) -> int:
    if size < 0:
        raise ValueError
    return size


def _offer(name: str, choose: Any) -> None:
    """Gives `rng` a method, which also takes a `size`.

    `choose` gets the types of a call. It returns the function for one draw, or None if there is
    none.
    """
    signature = inspect.signature(choose)

    def typed(*kinds: Any, **named: Any) -> Any:
        draw, size = choose(*kinds, **named), signature.bind(*kinds, **named).arguments.get("size")
        if _given(size) and not isinstance(size, types.Integer):
            return None
        if not (draw and _given(size)) or getattr(draw, "takes_size", False):
            return draw
        plain = str(signature.replace(return_annotation=signature.empty)).replace(": Any", "")
        call = f"np.array([one({', '.join(signature.parameters)}) for _ in range(counted(size))])"
        names = {"np": np, "one": _jitable(draw), "counted": _counted}
        return eval(f"lambda {plain[1:-1]}: {call}", names)

    vars(typed)["__signature__"] = signature
    extending.overload_method(RngType, name, jit_options=INLINED, strict=False)(typed)


def _offer_function(name: str, draw: Any, *whole: str) -> None:
    """Gives `rng` a method that is one function. It takes only integers for those named `whole`."""

    def choose(*kinds: Any, **named: Any) -> Any:
        given = inspect.signature(draw).bind(*kinds, **named).arguments
        wrong = [
            n for n in whole if _given(given.get(n)) and not isinstance(given[n], types.Integer)
        ]
        return None if wrong else draw

    vars(choose)["__signature__"] = inspect.signature(draw)
    _offer(name, choose)


@_jitable  # type: ignore[untyped-decorator]
def _below(rng: Any, bound: int) -> Any:
    """Draws by Lemire's method, spelled out so that a constant bound costs one multiplication."""
    if bound < 1:
        raise ValueError
    if not 1 < bound < 2**32:
        return _bounded(address_in(rng), 0, bound - 1, 0, 0)
    size = np.uint64(bound)
    product = next_uint32(address_in(rng)) * size
    while product & LOW_BITS < size and product & LOW_BITS < np.uint64(2**32) % size:
        product = next_uint32(address_in(rng)) * size
    return np.int64(product >> np.uint64(32))


def _random(rng: Any, size: Any = None) -> Any:
    return next_double(address_in(rng))


def _between(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    if not 0 <= high - low < np.inf:
        raise ValueError
    return _uniform(address_in(rng), low, high - low)


def _remembering(sampler: Any) -> Any:
    """Lets a sampler of two arguments look up its draw, if it has had the same luck before."""
    size = Draw.layout.itemsize
    shift = np.uint64(64 - MEMO_BITS)

    def draw(rng: Any, a: Any, b: Any) -> Any:
        bits = bits_at(address_in(rng))
        if not bits.memo:
            return sampler(rng, a, b)
        luck = bits.luck
        old = draw_at(bits.memo + size * np.int64(luck.counter * STRIDE >> shift))
        if not (old.before == luck.counter and old.a == a and old.b == b):
            old.before = luck.counter
            old.a = a
            old.b = b
            old.drawn = sampler(rng, a, b)
            old.after = luck.counter
        luck.counter = old.after
        return old.drawn

    return _jitable(draw)


@_remembering
@_jitable  # type: ignore[untyped-decorator]
def _drawn_binomial(rng: Any, n: Any, p: Any) -> Any:
    return _binomial(address_in(rng), p, n, bits_at(address_in(rng)).binomial_notes)


@_remembering
@_jitable  # type: ignore[untyped-decorator]
def _drawn_poisson(rng: Any, lam: Any, _: Any) -> Any:
    """Draws by Knuth's method for a small mean. Spelled out, that takes half of NumPy's time."""
    if bits_at(address_in(rng)).points and 0 < lam < MOST_INVERTED:  # as in `EvenGenerator`
        return poisson_quantile(next_double(address_in(rng)), lam)
    if not 0 < lam < 10:
        return _poisson(address_in(rng), lam)
    count = 0
    product = next_double(address_in(rng))
    least = math.exp(-lam)
    while product > least:
        count += 1
        product *= next_double(address_in(rng))
    return count


def _successes(rng: Any, n: Any, p: Any, size: Any = None) -> Any:
    if not (0 <= n < 2**53 and 0 <= p <= 1):
        raise ValueError
    return _drawn_binomial(rng, n, p)


def _arrivals(rng: Any, lam: Any = 1.0, size: Any = None) -> Any:
    if not 0 <= lam < 2**53:
        raise ValueError
    return _drawn_poisson(rng, lam, -1.0)  # which is no binomial's probability


def _integers(
    rng: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = None, endpoint: Any = False
) -> Any:
    if dtype is not None:
        raise ValueError
    if high is None:
        return _below(rng, low + endpoint)
    return low + _below(rng, high + endpoint - low)


def _count(options: Any) -> Any:
    """Returns how many options `choice` has, given a number, a range or a sequence."""


def _item(options: Any, place: int) -> Any:
    """Returns one of the options of `choice`."""


@extending.overload(_count, jit_options=INLINED, strict=False)  # type: ignore[untyped-decorator]
def _compiled_count(options: Any) -> Any:
    if isinstance(options, types.Integer):
        return lambda options: options
    return lambda options: len(options)


@extending.overload(_item, jit_options=INLINED, strict=False)  # type: ignore[untyped-decorator]
def _compiled_item(options: Any, place: Any) -> Any:
    if isinstance(options, types.RangeType):
        return lambda options, place: options.start + place * options.step
    if isinstance(options, types.Integer):
        return lambda options, place: place
    return lambda options, place: options[place]


def _choose_choice(rng: Any, a: Any, size: Any = None, replace: Any = None, p: Any = None) -> Any:
    if _given(replace):
        return None if _given(p) or not _given(size) else _several
    return _weighted if _given(p) else _even


def _even(rng: Any, a: Any, size: Any = None, replace: Any = None, p: Any = None) -> Any:
    return _item(a, _below(rng, _count(a)))


def _weighted(rng: Any, a: Any, size: Any = None, replace: Any = None, p: Any = None) -> Any:
    total = 0.0
    for probability in p:
        total += probability if probability >= 0 else np.nan
    if len(p) != _count(a) or not abs(total - 1) < 1e-8:
        raise ValueError
    u = next_double(address_in(rng))
    below = 0.0
    place = 0
    for probability in p:
        below += probability
        place += below / total <= u
    return _item(a, place)


def _several(rng: Any, a: Any, size: Any = None, replace: Any = None, p: Any = None) -> Any:
    """Draws several options. Without replacement it is Floyd's method, and then a shuffle."""
    count, places = _count(a), [0] * size
    if size < 0 or not (replace or size <= count <= MOST_WITHOUT_REPLACEMENT):
        raise ValueError
    for n in range(size):
        last = count - 1 if replace else count - size + n
        places[n] = _below(rng, last + 1)
        for earlier in range(0 if replace else n):
            if places[earlier] == places[n]:
                places[n] = last
    for n in range(0 if replace else size - 1, 0, -1):
        other = _below(rng, n + 1)
        places[n], places[other] = places[other], places[n]
    return np.array([_item(a, place) for place in places])


vars(_several)["takes_size"] = True


def _shuffle(rng: Any, x: Any) -> None:
    for n in range(len(x) - 1, 0, -1):
        other = _interval(address_in(rng), n)
        x[n], x[other] = x[other], x[n]


def _choose_shuffle(rng: Any, x: Any) -> Any:
    return _shuffle if getattr(x, "ndim", 1) == 1 else None


def _permutation(rng: Any, x: Any) -> Any:
    items = np.array([_item(x, place) for place in range(_count(x))])
    rng.shuffle(items)
    return items


for _name, (_parameters, _condition, _returns) in SAMPLERS.items():
    _names = [part.partition("=")[0] for part in _parameters.split(", ") if part]
    _made = {"address_in": address_in, "__name__": f"{__name__}_{_name}"}
    _made["sampler"] = _from_numpy(_name, _returns, *[float] * len(_names))
    _leading = f"{_parameters}," if _names else ""
    exec(SAMPLER.format(parameters=_leading, condition=_condition, names=",".join(_names)), _made)
    _offer_function(_name, _made["draw"])
_offer_function("random", _random)
_offer_function("uniform", _between)
_offer_function("poisson", _arrivals)
_offer_function("binomial", _successes, "n")
_offer_function("integers", _integers, "low", "high")
_offer_function("permutation", _permutation)
_offer("choice", _choose_choice)
_offer("shuffle", _choose_shuffle)
