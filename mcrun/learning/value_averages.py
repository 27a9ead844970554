"""V and Q as a prediction rule sees them, and the driver that calls it on a block of episodes."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Record, Records
from mcrun.episodes.steps import GOES_ON
from mcrun.jit import Kernel, by_name, inline, kernel, lowest_bit, stretch
from mcrun.learning.averages import add, add_plain
from mcrun.learning.weights import Weight

# One array holds the averages: whole episodes', then the states', then the pairs'.
# What doesn't count goes to a spare average, so no branch is needed. Sharing one would queue them.
SPARE_STATE, SPARE_PAIR, START, FIRST_STATE = range(4)
STATE_COUNTS, PAIR_COUNTS = 1, 2  # the bits of a step's `visit`

NONE, BIT, WINDOW = np.uint64(0), np.uint64(1), 64  # steps, one for each bit of a word


class Tables(NamedTuple):
    values: Records
    weights: Records  # the ordinary forms divide by the visits, so keep their weights apart
    target: Floats  # [pairs + 1]
    first_pair: int  # its place in `values`
    gamma: float
    earlier: int  # the steps that these tables have learned from
    clusters: Ints  # [steps], from 1. Empty where each episode is a unit of sampling


@inline
class Recorder(NamedTuple):
    """Adds one episode's returns to the average at some place."""

    values: Records
    weights: Records
    episode: int | None  # its number, if it may add to one average several times
    ordinary: bool

    def plain(self, place: int, G: float) -> None:
        add_plain(self.values[place], G, self.episode)

    def weighted(self, place: int, G: float, W: Weight) -> None:
        if self.ordinary:
            self.product(place, W.times(G), W)
        else:
            add(self.values[place], G, W, self.episode)

    def product(self, place: int, WG: float, W: Weight) -> None:
        add_plain(self.values[place], WG, self.episode)
        add(self.weights[place], 0.0, W, self.episode)


@inline
class StateAverages(NamedTuple):
    """An episode's first step also adds to the average of whole episodes, unless the driver can."""

    recorder: Recorder
    marked: bool  # otherwise every visit counts

    def place(self, step: Record) -> Any:
        counts = step.visit & STATE_COUNTS or not self.marked
        return np.uint32(FIRST_STATE + step.state if counts else SPARE_STATE)

    def add(self, step: Record, G: float) -> None:
        self.recorder.plain(self.place(step), G)

    def add_weighted(self, step: Record, G: float, W: Weight) -> None:
        self.recorder.weighted(self.place(step), G, W)
        if step.opens:
            self.recorder.weighted(START, G, W)

    def add_product(self, step: Record, WG: float, W: Weight) -> None:
        self.recorder.product(self.place(step), WG, W)
        if step.opens:
            self.recorder.product(START, WG, W)


@inline
class PairAverages(NamedTuple):
    recorder: Recorder
    marked: bool
    first: int

    def place(self, step: Record) -> Any:
        counts = step.visit & PAIR_COUNTS or not self.marked
        return np.uint32(self.first + step.pair if counts else SPARE_PAIR)

    def add(self, step: Record, G: float) -> None:
        self.recorder.plain(self.place(step), G)

    def add_weighted(self, step: Record, G: float, W: Weight) -> None:
        self.recorder.weighted(self.place(step), G, W)

    def add_product(self, step: Record, WG: float, W: Weight) -> None:
        self.recorder.product(self.place(step), WG, W)


@inline
class Target(NamedTuple):
    probability: Floats

    def chance(self, step: Record) -> float:
        chance: float = self.probability[step.pair]
        return chance


@kernel
def mark_visits(steps: Records, seen: Ints, first_pair: int, every: bool) -> None:
    """Say which visits count. `seen` has a 0 for each place."""
    episode = 0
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
    G = 0.0
    for step in steps[::-1]:
        G = step.reward + gamma * G * (step.after == GOES_ON)
        counts = step.visit if marked else STATE_COUNTS + PAIR_COUNTS
        _widen(seen[FIRST_STATE + step.state if counts & STATE_COUNTS else SPARE_STATE], G)
        _widen(seen[first_pair + step.pair if counts & PAIR_COUNTS else SPARE_PAIR], G)
        _widen(seen[START if step.opens else SPARE_STATE], G)
        _widen(seen[-1], step.reward)


@inline
def _widen(extremes: Floats, number: float) -> None:
    extremes[0], extremes[1] = min(extremes[0], number), max(extremes[1], number)


@inline
def _openings(steps: Records, begin: int) -> np.uint64:
    """A bit for each step of a window, set where an episode begins."""
    opens, left = NONE, len(steps) - begin
    for t in range(WINDOW if left > WINDOW else left):  # `min` takes longer to compile
        opens |= np.uint64(steps[np.uint64(begin + t)].opens) << np.uint64(t)
    return opens


@inline
def _shifted(opens: np.uint64, following: np.uint64, by: int) -> np.uint64:
    """The bits of a window that begins some steps later."""
    return opens >> np.uint64(by) | following << np.uint64(WINDOW - by)


@cache
def driver(rule: Any, revisits: bool, average: str | None, marked: bool) -> Kernel[..., float]:
    """A kernel for each rule, with the branches that it doesn't need compiled away.

    In playing order, the processor would mispredict where most episodes end, and that costs more
    than their updates. So in each window of steps, the short episodes are taken by length, each
    length in a loop of its own. The bits of a word say where episodes begin.
    """
    call = inline(by_name(inline(rule), ("episode", "V", "Q", "target", "gamma")))
    plain, ordinary = average == "plain", average == "ordinary"
    variant = f"_{rule.__module__}_{rule.__name__}_{revisits}_{average}_{marked}"

    def learn_chosen(
        steps: Records, tables: Tables, begin: int, chosen: np.uint64, length: int
    ) -> float:
        """Returns the sum of the returns. A `length` of 0 is unknown."""
        total, gamma = 0.0, tables.gamma
        while chosen:
            first = last = begin + lowest_bit(chosen)
            chosen &= chosen - BIT
            G, discount = steps[np.uint64(first)].reward, gamma
            while last + 1 < first + length if length else steps[np.uint64(last)].after == GOES_ON:
                last += 1
                G, discount = G + discount * steps[np.uint64(last)].reward, discount * gamma
            if revisits:  # an episode is known by its first step, unless it has a cluster
                unit = (
                    tables.clusters[first] if len(tables.clusters) else tables.earlier + first + 1
                )
                recorder = Recorder(tables.values, tables.weights, unit, ordinary)
            else:
                recorder = Recorder(tables.values, tables.weights, None, ordinary)
            V, Q = (
                StateAverages(recorder, marked),
                PairAverages(recorder, marked, tables.first_pair),
            )
            call(stretch(steps, first, last + 1 - first), V, Q, Target(tables.target), gamma)
            if plain:
                recorder.plain(START, G)
            total += G
        return total

    each = inline(learn_chosen, variant)

    def learn(steps: Records, tables: Tables) -> float:
        """Returns the sum of the episodes' returns."""
        total, following = 0.0, _openings(steps, 0)
        gathers = NONE if len(tables.clusters) else ~NONE  # a cluster must stay together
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
