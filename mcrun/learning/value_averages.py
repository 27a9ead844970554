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
class BlockAverages(NamedTuple):
    """V or Q for a rule of ours. The last four are constants, so their branches compile away."""

    values: Records
    weights: Records  # the ordinary forms divide by the visits, so keep their weights apart
    first: int  # the place of the first state's or pair's average
    episode: int | None  # its number, if it may add to one average several times
    by_state: bool
    marked: bool  # otherwise every visit counts
    ordinary: bool

    def add(self, step: Record, G: float) -> None:
        """The driver itself adds to the average of whole episodes."""
        add_plain(self.values[_place(self, step)], G, self.episode)

    def add_weighted(self, step: Record, G: float, W: Weight) -> None:
        if self.ordinary:
            self.add_product(step, W.times(G), W)
            return
        add(self.values[_place(self, step)], G, W, self.episode)
        if self.by_state and step.opens:
            add(self.values[START], G, W, self.episode)

    def add_product(self, step: Record, WG: float, W: Weight) -> None:
        _add_product(self, _place(self, step), WG, W)
        if self.by_state and step.opens:
            _add_product(self, np.uint32(START), WG, W)


@inline
def _place(table: BlockAverages, step: Record) -> Any:
    if table.by_state:
        counts = step.visit & STATE_COUNTS or not table.marked
        return np.uint32(table.first + step.state if counts else SPARE_STATE)
    counts = step.visit & PAIR_COUNTS or not table.marked
    return np.uint32(table.first + step.pair if counts else SPARE_PAIR)


@inline
def _add_product(table: BlockAverages, place: Any, WG: float, W: Weight) -> None:
    add_plain(table.values[place], WG, table.episode)
    add(table.weights[place], 0.0, W, table.episode)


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
