"""V and Q as a prediction rule sees them, and the driver that calls it on a block of episodes."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Record, Records
from mcrun.episodes.steps import GOES_ON
from mcrun.jit import Kernel, by_name, inline, kernel, stretch
from mcrun.learning.averages import add, add_plain
from mcrun.learning.weights import Weight

# One array holds the averages: whole episodes', then the states', then the pairs'.
# What doesn't count goes to a spare average, so no branch is needed. Sharing one would queue them.
SPARE_STATE, SPARE_PAIR, START, FIRST_STATE = range(4)
STATE_COUNTS, PAIR_COUNTS = 1, 2  # the bits of a step's `visit`


class Tables(NamedTuple):
    values: Records
    weights: Records  # the ordinary forms divide by the visits, so keep their weights apart
    target: Floats  # [pairs + 1]
    first_pair: int  # its place in `values`
    gamma: float


@inline
class Recorder(NamedTuple):
    """Adds one episode's returns to the average at some place."""

    values: Records
    weights: Records
    episode: int
    revisits: bool  # an episode may add to one average several times
    ordinary: bool

    def plain(self, place: int, G: float) -> None:
        add_plain(self.values[place], G, self.episode, self.revisits)

    def weighted(self, place: int, G: float, W: Weight) -> None:
        if self.ordinary:
            self.product(place, W.times(G), W)
        else:
            add(self.values[place], G, W, self.episode, self.revisits)

    def product(self, place: int, WG: float, W: Weight) -> None:
        add_plain(self.values[place], WG, self.episode, self.revisits)
        add(self.weights[place], 0.0, W, self.episode, self.revisits)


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
def extreme_returns(
    steps: Records, gamma: float, lowest: float, highest: float
) -> tuple[float, float]:
    """The lowest and the highest of those given and of all that follow a counted step."""
    G = 0.0
    for step in steps[::-1]:
        G = step.reward + gamma * G * (step.after == GOES_ON)
        if step.counted:
            lowest, highest = min(lowest, G), max(highest, G)
    return lowest, highest


@cache
def driver(rule: Any, revisits: bool, average: str | None, marked: bool) -> Kernel[..., float]:
    """A kernel for each rule, with the branches that it doesn't need compiled away."""
    call = inline(by_name(inline(rule), ("episode", "V", "Q", "target", "gamma")))
    plain, ordinary = average == "plain", average == "ordinary"

    def learn(steps: Records, tables: Tables, number: int, clusters: Ints) -> float:
        """Returns the sum of the episodes' returns. `number` is one that no episode has had yet.

        With `clusters`, those are the episodes' numbers instead.
        """
        total, gamma, stop, left = 0.0, tables.gamma, len(steps), len(clusters)
        while stop:
            first = stop - 1
            G = steps[np.uint64(first)].reward
            while not steps[np.uint64(first)].opens:
                first -= 1
                G = gamma * G + steps[np.uint64(first)].reward
            if revisits and left:
                left -= 1
                number = clusters[left]
            recorder = Recorder(tables.values, tables.weights, number, revisits, ordinary)
            V, Q = (
                StateAverages(recorder, marked),
                PairAverages(recorder, marked, tables.first_pair),
            )
            call(stretch(steps, first, stop - first), V, Q, Target(tables.target), gamma)
            if plain:
                recorder.plain(START, G)
            total, number, stop = total + G, number + 1, first
        return total

    return kernel(learn, f"_{rule.__module__}_{rule.__name__}_{revisits}_{average}_{marked}")
