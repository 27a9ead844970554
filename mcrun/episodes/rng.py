"""Random numbers for kernels, and draws from a table in constant time."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Record, Records, groups_of
from mcrun.jit import inline, kernel

# SplitMix64 (Steele, Lea and Flood, 2014): the n-th number is a hash of a counter. Numbers don't
# wait for one another, and a stream splits into blocks by jumping the counter.
STRIDE = np.uint64(0x9E3779B97F4A7C15)
DRAWS_PER_BLOCK = 2**32
STEP_STRIDE = np.uint64(2**24 * int(STRIDE) % 2**64)  # where each step has draws of its own

RNG = np.dtype([("counter", np.uint64)])
ROW = np.dtype([("first", np.uint32), ("mask", np.uint32)])
SLOT = np.dtype([("threshold", np.uint64), ("choices", np.uint32, 2)])


@lru_cache(64)
def stream(seed: int, which: int = 0) -> int:
    """Where the counter of a run begins. Neighbouring seeds begin far apart.

    A simulator's functions have stream 1, so that a policy's own draws don't shift theirs.
    """
    return int(np.random.SeedSequence(seed).generate_state(which + 1, np.uint64)[which])


def counter_at(origin: int, block: int) -> np.uint64:
    return np.uint64((origin + block * DRAWS_PER_BLOCK * int(STRIDE)) % 2**64)


@inline
def bits(counter: np.uint64) -> np.uint64:
    """64 random bits. Add STRIDE to the counter before each call."""
    mixed = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


@inline
def random_bits(rng: Record) -> np.uint64:
    counter = rng.counter
    rng.counter = counter + STRIDE
    return bits(counter)


@inline
def uniform(word: np.uint64) -> float:
    """The number from 0 up to 1 that 64 random bits stand for."""
    return np.int64(word >> np.uint64(11)) * 2.0**-53


class AliasTable(NamedTuple):
    """Walker's alias method: pick one of a row's slots evenly, then one of its two choices."""

    rows: Records
    slots: Records


@inline
def pick(slots: Records, row: Record, word: np.uint64) -> int:
    """The index that 64 random bits stand for, in one row of an alias table."""
    slot = slots[row.first + (word & row.mask)]
    choice: int = slot.choices[np.uint64(word >= slot.threshold)]
    return choice


def alias_table(offsets: Ints, probability: Floats) -> AliasTable:
    """A table whose row i draws an index from offsets[i] up to offsets[i + 1]."""
    sizes = np.diff(offsets)
    # A power of two lets the low bits of a word pick the slot, with no bias and no division.
    widths = 1 << np.ceil(np.log2(np.maximum(sizes, 1))).astype(np.int64)
    bounds = np.concatenate(([0], np.cumsum(widths)))
    rows = np.empty(len(sizes), ROW)
    rows["first"], rows["mask"] = bounds[:-1], widths - 1

    row = groups_of(offsets)
    index = np.arange(len(probability))
    home = bounds[row] + index - offsets[row]
    share, own = np.zeros(bounds[-1]), np.zeros(bounds[-1], np.int64)
    share[home], own[home] = probability * widths[row], index
    # An empty slot that rounding leaves unfilled must still hold a choice of its own row.
    other = np.minimum(offsets[groups_of(bounds)], len(probability) - 1)
    other[home] = index
    _fill_slots(bounds, share, own, other, np.empty(widths.max(), np.int64))

    slots = np.empty(bounds[-1], SLOT)
    slots["threshold"] = np.clip(share * 2.0**64, 0, np.nextafter(2.0**64, 0))
    slots["choices"] = np.column_stack((own, other))
    return AliasTable(rows, slots)


@kernel
def _fill_slots(bounds: Ints, share: Floats, own: Ints, other: Ints, short: Ints) -> None:
    """Top up each slot whose share is under 1 from a slot whose share is over."""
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
