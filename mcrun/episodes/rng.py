"""Random numbers for kernels, and draws from a table in constant time.

The generator is SplitMix64 (Steele, Lea and Flood, 2014), whose n-th number is a hash of a counter.
So numbers don't wait for one another, and any part of a stream is reached by setting the counter.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Records, Struct, UInt32, UInt64, groups_of
from mcrun.jit import inline, kernel

STRIDE = np.uint64(0x9E3779B97F4A7C15)  # from the counter of one number to that of the next
STEP_BITS = 24  # where each step has numbers of its own, it has two to this power
STEP_STRIDE = np.uint64(2**STEP_BITS * int(STRIDE) % 2**64)
DRAWS_PER_BLOCK = 2**32
SOBOL_POINTS = 2**15  # so many steps in a row can have draws that are spread evenly

# Each seed has several streams, so that the draws of one part don't shift those of another.
MAIN = 0  # for a model, and for a policy's own draws
SIMULATOR = 1  # for a simulator's functions
PAIRED_WORLD = 2  # for the luck that compared policies share
PAIRED_POLICIES = 3  # for their own draws
SAMPLES = 4  # for the luck that all states and actions share, where a model is fitted
TRIES = 5  # for a policy that decides by rollouts

Counter = Any  # a whole number of 64 bits, which wraps around
SLOT = np.dtype([("threshold", np.uint64), ("choices", np.uint32, 2)])


class Rng(Struct):
    """A place in a stream of random numbers."""

    counter: UInt64


@lru_cache(4096)  # the combinations of a sweep share their seeds
def stream(seed: int, which: int = MAIN) -> int:
    """Returns the counter at which a stream begins. Neighbouring seeds begin far apart."""
    return int(np.random.SeedSequence(seed).generate_state(which + 1, np.uint64)[which])


def counter_at(origin: int, block: int) -> Counter:
    """Returns the counter at which a numbered block of a stream begins."""
    return np.uint64((origin + block * DRAWS_PER_BLOCK * int(STRIDE)) % 2**64)


@inline
def bits(counter: Counter) -> Counter:
    """Returns the 64 random bits that belong to a counter."""
    mixed = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


@inline
def random_bits(rng: Any) -> Counter:
    """Returns a stream's next 64 random bits."""
    counter = rng.counter
    rng.counter = counter + STRIDE
    return bits(counter)


@inline
def uniform(word: Counter) -> float:
    """Returns the number from 0 up to 1 that 64 random bits stand for."""
    return float(np.int64(word >> np.uint64(11)) * 2.0**-53)


@inline
def random_number(rng: Any) -> float:
    """Returns a stream's next number from 0 up to 1."""
    return uniform(random_bits(rng))


class AliasRow(Struct):
    """Where the slots of one distribution are."""

    first: UInt32
    mask: UInt32  # one less than their number, which is a power of two


class AliasTable(NamedTuple):
    """Walker's alias method: pick one of a row's slots evenly, and then one of its two choices."""

    rows: Records  # of AliasRow
    slots: Records  # of SLOT


@inline
def pick(slots: Records, row: AliasRow, word: Counter) -> int:
    """Returns the index that 64 random bits stand for, in one row of an alias table."""
    slot = slots[row.first + (word & row.mask)]
    choice: int = slot.choices[np.uint64(word >= slot.threshold)]
    return choice


def alias_table(offsets: Ints, probability: Floats) -> AliasTable:
    """Returns a table whose row i draws an index from offsets[i] up to offsets[i + 1]."""
    sizes = np.diff(offsets)
    # A power of two lets the low bits of a word pick the slot, with no bias and no division.
    widths = 1 << np.ceil(np.log2(np.maximum(sizes, 1))).astype(np.int64)
    bounds = np.concatenate(([0], np.cumsum(widths)))
    rows = AliasRow.array(len(sizes))
    rows["first"] = bounds[:-1]
    rows["mask"] = widths - 1

    row = groups_of(offsets)
    index = np.arange(len(probability))
    home = bounds[row] + index - offsets[row]
    share = np.zeros(bounds[-1])
    share[home] = probability * widths[row]
    own = np.zeros(bounds[-1], np.int64)
    own[home] = index
    # An empty slot that rounding leaves unfilled must still hold a choice of its own row.
    other = np.minimum(offsets[groups_of(bounds)], len(probability) - 1)
    other[home] = index
    _fill_slots(bounds, share, own, other, np.empty(widths.max(), np.int64))

    slots = np.empty(bounds[-1], (np.record, SLOT))
    slots["threshold"] = np.clip(share * 2.0**64, 0, np.nextafter(2.0**64, 0))
    slots["choices"] = np.column_stack((own, other))
    return AliasTable(rows, slots)


@kernel
def _fill_slots(bounds: Ints, share: Floats, own: Ints, other: Ints, short: Ints) -> None:
    """Tops up each slot whose share is under 1 from a slot whose share is over."""
    for row in range(len(bounds) - 1):
        waiting = 0
        for slot in range(bounds[row], bounds[row + 1]):
            if share[slot] < 1:
                short[waiting] = slot
                waiting += 1
        for donor in range(bounds[row], bounds[row + 1]):
            while share[donor] >= 1 and waiting > 0:
                other[short[waiting - 1]] = own[donor]
                share[donor] -= 1 - share[short[waiting - 1]]
                if share[donor] < 1:
                    short[waiting - 1] = donor
                else:
                    waiting -= 1
