"""V and Q as averages, as a prediction rule sees them."""

from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Record, Records
from mcrun.episodes.steps import PAIR_COUNTS, STATE_COUNTS
from mcrun.jit import as_pair, inline
from mcrun.learning.averages import add, add_plain
from mcrun.learning.tables import Tables
from mcrun.learning.weights import ONE, Weight

# One array holds the averages: whole episodes', then the states', then the pairs'. What doesn't
# count goes to a spare average, so no branch is needed. V and Q have one each, since two additions
# to the same one would have to wait for each other.
SPARE_STATE, SPARE_PAIR, START, FIRST_STATE = range(4)


@inline
class Recorder(NamedTuple):
    """Adds one episode's returns to the average at some place."""

    values: Records
    weights: Records  # the ordinary forms divide by the visits, so keep their weights apart
    episode: int | None  # its number, if it may add to one average several times
    ordinary: bool

    def plain(self, place: Any, G: float) -> None:
        add_plain(self.values[place], G, self.episode)

    def weighted(self, place: Any, G: float, W: Weight) -> None:
        if self.ordinary:
            self.product(place, W.times(G), W)
        else:
            add(self.values[place], G, W, self.episode)

    def product(self, place: Any, WG: float, W: Weight) -> None:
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
            self.recorder.weighted(np.uint32(START), G, W)

    def add_product(self, step: Record, WG: float, W: Weight) -> None:
        self.recorder.product(self.place(step), WG, W)
        if step.opens:
            self.recorder.product(np.uint32(START), WG, W)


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

    def probability_of(self, step: Record) -> float:
        probability: float = self.probability[step.pair]
        return probability


@inline
class GeneralAverages(NamedTuple):
    """V or Q for a user's rule, which may add to them in any of the ways, and at any time."""

    values: Records
    weights: Records
    now: Record
    by_state: bool

    def add(self, step: Record, G: float) -> None:
        _add_anyhow(self, step, G, ONE, ONE)

    def add_weighted(self, step: Record, G: float, W: Weight) -> None:
        _add_anyhow(self, step, G, Weight(*as_pair(W)), Weight(*as_pair(W)))

    def add_product(self, step: Record, WG: float, W: Weight) -> None:
        _add_anyhow(self, step, WG, ONE, Weight(*as_pair(W)))


@inline
def _add_anyhow(table: GeneralAverages, step: Record, G: float, share: Weight, W: Weight) -> None:
    """G counts with its `share`, and W measures the sample size."""
    now = table.now
    place = FIRST_STATE + step.row if table.by_state else now.first_average_pair + step.pair
    if step.visit & (STATE_COUNTS if table.by_state else PAIR_COUNTS):
        for _ in range(1 + (table.by_state and step.opens)):
            add(table.values[place], G, share, now.cluster or now.episodes + 1)
            add(table.weights[place], 0.0, W, now.cluster or now.episodes + 1)
            place = START


@inline
def add_settled(tables: Tables, G: float, unit: int) -> None:
    """A user's rule sees no episode that is settled at once, but it is part of the start value."""
    add(tables.averages[START], G, ONE, unit)
    add(tables.weights[START], 0.0, ONE, unit)
