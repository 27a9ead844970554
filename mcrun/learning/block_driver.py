"""The quick way through a block of episodes, for rules of ours that only add to averages.

In playing order, the processor would guess wrong about where most short episodes end, and that
costs more than their updates. But averages don't care about order. So in each *window* of 64 steps,
the episodes of one step are taken first, then those of two, and then the rest. A word with one bit
for each step says where the episodes begin.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Records
from mcrun.compiling.helpers import lowest_bit
from mcrun.episodes.steps import FAILED, FOR_PAIR, FOR_STATE, GOES_ON
from mcrun.jit import Kernel, by_name, inline, kernel
from mcrun.learning.averages import (
    FIRST_STATE,
    START,
    AverageTables,
    BlockAverages,
    Target,
    add_plain,
)

WINDOW = 64
NO_BITS = np.uint64(0)
BIT = np.uint64(1)
ANY_LENGTH = 0
# To look these up is quicker than a branch, which would often be guessed wrong.
NAN_UNLESS_COUNTED = np.array([np.nan, 0.0, 0.0])
ONE_IF_IT_GOES_ON = 1.0 * (np.arange(FAILED) == GOES_ON)


class BlockTables(NamedTuple):
    """What the driver needs beside the steps."""

    averages: AverageTables
    target: Floats  # its probability of each pair
    gamma: float
    earlier_steps: int  # that these averages have learned from
    clusters: Ints  # of each step, from 1. It is empty where each episode is a unit of sampling


@cache
def driver(rule: Any, revisits: bool, average: str, is_marked: bool) -> Kernel[..., float]:
    """Returns a kernel that calls a rule for each episode, and gives the sum of their returns.

    Args:
        revisits: Whether one episode or cluster may add to an average several times.
        average: What the rule's tables make of its returns, as in `Method.average`.
        is_marked: Whether `mark_visits` has said which visits count. Otherwise all do.
    """
    call = inline(by_name(inline(rule), "episode, V, Q, target, gamma"))
    is_plain = average == "plain"
    is_ordinary = average == "ordinary"
    variant = f"_{rule.__module__}_{rule.__name__}_{revisits}_{average}_{is_marked}"

    def learn_chosen(
        steps: Records, tables: BlockTables, begin: int, chosen: np.uint64, length: int
    ) -> float:
        """Learns from the episodes whose bits are `chosen`, which all have this `length`."""
        gamma = tables.gamma
        total = 0.0
        while chosen:
            first = last = begin + lowest_bit(chosen)
            chosen &= chosen - BIT
            G = steps[np.uint64(first)].reward
            discount = gamma
            while last + 1 < first + length if length else steps[np.uint64(last)].status == GOES_ON:
                last += 1
                G += discount * steps[np.uint64(last)].reward
                discount *= gamma
            if revisits:  # an episode is known by its first step, unless it has a cluster
                clusters = tables.clusters
                unit = clusters[first] if len(clusters) else tables.earlier_steps + first + 1
            else:
                unit = None
            V = BlockAverages(tables.averages, unit, True, is_marked, is_ordinary)
            Q = BlockAverages(tables.averages, unit, False, is_marked, is_ordinary)
            call(steps[np.uint64(first) : np.uint64(last + 1)], V, Q, Target(tables.target), gamma)
            if is_plain:
                add_plain(tables.averages.values[START], G, unit)
            total += G
        return total

    learn_each = inline(learn_chosen)

    def learn(steps: Records, tables: BlockTables) -> float:
        total = 0.0
        following = _openings(steps, 0)
        may_reorder = NO_BITS if len(tables.clusters) else ~NO_BITS  # a cluster must stay together
        for begin in range(0, len(steps), WINDOW):
            opens = following
            following = _openings(steps, begin + WINDOW)  # early, so that nothing waits for it
            ones = may_reorder & opens & _shifted(opens, following, 1)
            twos = may_reorder & opens & ~ones & _shifted(opens, following, 2)
            total += learn_each(steps, tables, begin, ones, 1)
            total += learn_each(steps, tables, begin, twos, 2)
            total += learn_each(steps, tables, begin, opens & ~ones & ~twos, ANY_LENGTH)
        return total

    return kernel(learn, variant)


@inline
def _openings(steps: Records, begin: int) -> np.uint64:
    """Returns a bit for each step of a window, which is set where an episode begins."""
    opens = NO_BITS
    left = len(steps) - begin
    for t in range(WINDOW if left > WINDOW else left):  # `min` takes longer to compile
        opens |= np.uint64(steps[np.uint64(begin + t)].opens) << np.uint64(t)
    return opens


@inline
def _shifted(opens: np.uint64, following: np.uint64, by: int) -> np.uint64:
    """Returns the bits of a window that begins some steps later."""
    return opens >> np.uint64(by) | following << np.uint64(WINDOW - by)


@kernel
def mark_visits(steps: Records, latest: Ints, episode: int, first_pair: int, every: bool) -> None:
    """Says which visits count. `latest` has each average's latest episode, up to this `episode`."""
    for step in steps:
        episode += step.opens
        state = np.uint32(FIRST_STATE + step.state)
        pair = np.uint32(first_pair + step.pair)
        for_state = step.counted & (every | (latest[state] != episode))
        for_pair = step.counted & (every | (latest[pair] != episode))
        step.counts_for = FOR_STATE * for_state + FOR_PAIR * for_pair
        latest[state] = latest[pair] = episode


@kernel
def note_extremes(
    steps: Records, gamma: float, first_pair: int, is_marked: bool, extremes: Floats
) -> None:
    """Widens the lowest and the highest return of each average, and last of all of the rewards."""
    last = len(extremes) - 1
    of_episodes = extremes[START, 0], extremes[START, 1]
    of_rewards = extremes[last, 0], extremes[last, 1]
    G = 0.0
    for t in range(len(steps) - 1, -1, -1):
        step = steps[np.uint64(t)]
        G = step.reward + G * (gamma * ONE_IF_IT_GOES_ON[step.status])
        counts_for = step.counts_for if is_marked else FOR_STATE + FOR_PAIR
        _widen(extremes[np.uint64(FIRST_STATE + step.state)], G, counts_for & FOR_STATE)
        _widen(extremes[np.uint64(first_pair + step.pair)], G, counts_for & FOR_PAIR)
        of_episodes = _wider(of_episodes[0], of_episodes[1], G + NAN_UNLESS_COUNTED[step.opens])
        of_rewards = _wider(of_rewards[0], of_rewards[1], step.reward)
    extremes[START, 0], extremes[START, 1] = of_episodes
    extremes[last, 0], extremes[last, 1] = of_rewards


@inline
def _widen(ends: Floats, number: float, counts: int) -> None:
    ends[0], ends[1] = _wider(ends[0], ends[1], number + NAN_UNLESS_COUNTED[np.uint64(counts)])


@inline
def _wider(low: float, high: float, number: float) -> tuple[float, float]:
    """NaN changes neither end."""
    return number if number < low else low, number if number > high else high
