"""The quick way through a block of episodes, for rules of ours that only add to averages.

Nothing in them depends on the order of the episodes, which the driver uses.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Records
from mcrun.episodes.steps import GOES_ON, PAIR_COUNTS, PAUSED, STATE_COUNTS
from mcrun.jit import Kernel, by_name, inline, kernel, lowest_bit
from mcrun.learning.averages import add_plain
from mcrun.learning.value_averages import FIRST_STATE, START, BlockAverages, Target

NO_BITS, BIT, WINDOW = np.uint64(0), np.uint64(1), 64  # steps, one for each bit of a word
# To look these up is quicker than a branch, which would often be mispredicted.
UNLESS_COUNTED = np.array([np.nan, 0.0, 0.0])
IF_IT_GOES_ON = 1.0 * (np.arange(PAUSED) == GOES_ON)


class BlockTables(NamedTuple):
    values: Records
    weights: Records
    target: Floats  # [pairs + 1]
    first_pair: int  # its place in `values`
    gamma: float
    earlier: int  # the steps that these tables have learned from
    clusters: Ints  # [steps], from 1. Empty where each episode is a unit of sampling


@kernel
def mark_visits(steps: Records, seen: Ints, episode: int, first_pair: int, every: bool) -> None:
    """Say which visits count. `seen` has each place's latest episode, up to this `episode`."""
    for step in steps:
        episode += step.opens
        state, pair = np.uint32(FIRST_STATE + step.state), np.uint32(first_pair + step.pair)
        new_state = step.counted & (every | (seen[state] != episode))
        new_pair = step.counted & (every | (seen[pair] != episode))
        step.visit = STATE_COUNTS * new_state + PAIR_COUNTS * new_pair
        seen[state] = seen[pair] = episode


@kernel
def note_extremes(
    steps: Records, gamma: float, first_pair: int, marked: bool, seen: Floats
) -> None:
    """`seen` has the lowest and the highest return of each average, and last of all a reward's."""
    G, last = 0.0, len(seen) - 1
    whole, rewards = (seen[START, 0], seen[START, 1]), (seen[last, 0], seen[last, 1])
    for t in range(len(steps) - 1, -1, -1):
        step = steps[np.uint64(t)]
        G = step.reward + G * (gamma * IF_IT_GOES_ON[step.after])
        counts = step.visit if marked else STATE_COUNTS + PAIR_COUNTS
        _widen(seen[np.uint64(FIRST_STATE + step.state)], G, counts & STATE_COUNTS)
        _widen(seen[np.uint64(first_pair + step.pair)], G, counts & PAIR_COUNTS)
        whole = _wider(whole[0], whole[1], G + UNLESS_COUNTED[step.opens])
        rewards = _wider(rewards[0], rewards[1], step.reward)
    seen[START, 0], seen[START, 1] = whole
    seen[last, 0], seen[last, 1] = rewards


@inline
def _widen(ends: Floats, number: float, counts: int) -> None:
    ends[0], ends[1] = _wider(ends[0], ends[1], number + UNLESS_COUNTED[np.uint64(counts)])


@inline
def _wider(low: float, high: float, number: float) -> tuple[float, float]:
    """NaN changes neither."""
    return number if number < low else low, number if number > high else high


@inline
def _openings(steps: Records, begin: int) -> np.uint64:
    """A bit for each step of a window, set where an episode begins."""
    opens, left = NO_BITS, len(steps) - begin
    for t in range(WINDOW if left > WINDOW else left):  # `min` takes longer to compile
        opens |= np.uint64(steps[np.uint64(begin + t)].opens) << np.uint64(t)
    return opens


@inline
def _shifted(opens: np.uint64, following: np.uint64, by: int) -> np.uint64:
    """The bits of a window that begins some steps later."""
    return opens >> np.uint64(by) | following << np.uint64(WINDOW - by)


@cache
def driver(rule: Any, revisits: bool, average: str, marked: bool) -> Kernel[..., float]:
    """A kernel for each rule, with the branches that it doesn't need compiled away.

    In playing order, the processor would mispredict where most episodes end, and that costs more
    than their updates. So in each window of steps, the short episodes are taken by length, each
    length in a loop of its own. The bits of a word say where episodes begin.
    """
    call = inline(by_name(inline(rule), "episode, V, Q, target, gamma"))
    plain, ordinary = average == "plain", average == "ordinary"
    variant = f"_{rule.__module__}_{rule.__name__}_{revisits}_{average}_{marked}"

    def learn_chosen(
        steps: Records, tables: BlockTables, begin: int, chosen: np.uint64, length: int
    ) -> float:
        """Returns the sum of the returns. A `length` of 0 is unknown."""
        values, weights, clusters = tables.values, tables.weights, tables.clusters
        total, gamma = 0.0, tables.gamma
        while chosen:
            first = last = begin + lowest_bit(chosen)
            chosen &= chosen - BIT
            G, discount = steps[np.uint64(first)].reward, gamma
            while last + 1 < first + length if length else steps[np.uint64(last)].after == GOES_ON:
                last += 1
                G, discount = G + discount * steps[np.uint64(last)].reward, discount * gamma
            if revisits:  # an episode is known by its first step, unless it has a cluster
                unit = clusters[first] if len(clusters) else tables.earlier + first + 1
            else:
                unit = None
            V = BlockAverages(values, weights, FIRST_STATE, unit, True, marked, ordinary)
            Q = BlockAverages(values, weights, tables.first_pair, unit, False, marked, ordinary)
            call(steps[np.uint64(first) : np.uint64(last + 1)], V, Q, Target(tables.target), gamma)
            if plain:
                add_plain(values[START], G, unit)
            total += G
        return total

    each = inline(learn_chosen, variant)

    def learn(steps: Records, tables: BlockTables) -> float:
        """Returns the sum of the episodes' returns."""
        total, following = 0.0, _openings(steps, 0)
        gathers = NO_BITS if len(tables.clusters) else ~NO_BITS  # a cluster must stay together
        for begin in range(0, len(steps), WINDOW):
            # Found one window ahead, so that the loops below never wait for it.
            opens, following = following, _openings(steps, begin + WINDOW)
            ones = gathers & opens & _shifted(opens, following, 1)
            twos = gathers & opens & ~ones & _shifted(opens, following, 2)
            total += each(steps, tables, begin, ones, 1)
            total += each(steps, tables, begin, twos, 2)
            total += each(steps, tables, begin, opens & ~ones & ~twos, 0)
        return total

    return kernel(learn, variant)
