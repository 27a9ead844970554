"""Running weighted averages that also know their own standard error, and V and Q made of them.

An average keeps sums, so its size doesn't grow with the episodes and two can be merged. The sums
are of distances from the first value seen, so rewards of 1e9 ± 1 lose no precision. What is squared
is each episode's subtotal, because the visits within one episode are correlated.
"""

from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Records, Struct
from mcrun.compiling.helpers import as_pair
from mcrun.episodes.steps import FOR_PAIR, FOR_STATE
from mcrun.jit import inline, kernel
from mcrun.learning.weights import ONE, Weight, rescaled

# The places in a predictor's one array of averages. The states' come next, and then the pairs'.
# What doesn't count goes to a spare, so no branch is needed. V and Q have a spare each, since two
# additions to the same one would have to wait for each other.
SPARE_STATE, SPARE_PAIR, START, FIRST_STATE = range(4)


class Average(Struct):
    """Each visit has a weight w, and adds x = w * (value - origin)."""

    origin: float
    visits: int
    x: float  # the sum of x
    xx: float  # this and the next two sum the products of an episode's subtotals
    wx: float
    ww: float
    w: float  # the sum of w
    scale: int  # of the weights, as in a `Weight`
    episode: int  # the latest one to visit
    episode_w: float  # its subtotals
    episode_x: float


class AverageTables(NamedTuple):
    """All the averages of a predictor."""

    values: Records
    weights: Records  # the ordinary forms divide by the visits, so they keep their weights apart
    first_pair: int  # the place of the first pair's average


NO_AVERAGES = AverageTables(Average.array(0), Average.array(0), 0)


@inline
def add(average: Average, value: float, weight: Weight, episode: int | None) -> None:
    """Adds one visit's value. An `episode` that may add several gives its number."""
    w = weight.size
    if average.w == 0:
        average.origin = value
        average.scale = weight.scale
    if weight.scale != average.scale:
        _raise_scale(average, weight.scale if w else average.scale)
        w = rescaled(w, weight.scale - average.scale)
    x = w * (value - average.origin)
    average.visits += 1
    average.w += w
    average.x += x
    average.ww += w * w
    average.wx += w * x
    average.xx += x * x
    if episode is not None:
        is_same = average.episode == episode  # as a factor it takes no branch
        earlier_w = is_same * average.episode_w
        earlier_x = is_same * average.episode_x
        average.ww += 2 * w * earlier_w
        average.wx += w * earlier_x + x * earlier_w
        average.xx += 2 * x * earlier_x
        average.episode = episode
        average.episode_w = earlier_w + w
        average.episode_x = earlier_x + x


@inline
def add_plain(average: Average, value: float, episode: int | None) -> None:
    """Adds a value of weight 1. With no `episode`, it skips the sums that `complete` can infer."""
    if episode is not None:
        add(average, value, ONE, episode)
        return
    if average.visits == 0:
        average.origin = value
    x = value - average.origin
    average.visits += 1
    average.x += x
    average.xx += x * x


def complete(averages: Records) -> None:
    """Fills in the sums that `add_plain` has skipped."""
    averages["w"] = averages["ww"] = averages["visits"]
    averages["wx"] = averages["x"]


@inline
def _raise_scale(average: Average, scale: int) -> None:
    if scale > average.scale:
        factor = rescaled(1.0, average.scale - scale)
        average.scale = scale
        average.w *= factor
        average.x *= factor
        average.episode_w *= factor
        average.episode_x *= factor
        average.ww *= factor * factor
        average.wx *= factor * factor
        average.xx *= factor * factor


@kernel
def merge(averages: Records, others: Records, weighted: bool | None) -> None:
    """Adds to `averages` all that `others` saw in other episodes.

    Where all weights are 1, a `weighted` of None saves compiling the scales.
    """
    for index in range(len(averages)):
        average = averages[index]
        other = others[index]
        average.visits += other.visits
        if other.w == 0:
            continue
        if average.w == 0:
            average.origin = other.origin
            average.scale = other.scale
        factor = 1.0
        if weighted is not None:
            _raise_scale(average, other.scale)
            factor = rescaled(1.0, other.scale - average.scale)
        shift = other.origin - average.origin
        average.w += factor * other.w
        average.x += factor * (other.x + shift * other.w)
        average.ww += factor * factor * other.ww
        average.wx += factor * factor * (other.wx + shift * other.ww)
        average.xx += factor * factor * (other.xx + shift * (2 * other.wx + shift * other.ww))


@np.errstate(all="ignore")
def means(averages: Records) -> Floats:
    """Returns each mean, or NaN where there is no weight yet or it is too large for a float."""
    mean = averages["origin"] + averages["x"] / averages["w"]
    return np.where(np.isfinite(mean), mean, np.nan)


@np.errstate(all="ignore")
def effective_sizes(averages: Records) -> Floats:
    """Returns how many equally weighted episodes would be as informative: (Σw)² / Σw²."""
    return np.where(averages["w"] > 0, averages["w"] ** 2 / averages["ww"], 0.0)


@np.errstate(all="ignore")
def standard_errors(averages: Records) -> Floats:
    """Uses the delta method for a ratio of sums. With equal weights that is the usual s / √n."""
    shift = averages["x"] / averages["w"]
    spread = averages["xx"] - shift * (2 * averages["wx"] - shift * averages["ww"])
    spread[spread < 1e-11 * averages["xx"]] = 0  # what is left of equal episodes is rounding
    size = effective_sizes(averages)
    error = np.sqrt(spread * size / (size - 1)) / averages["w"]
    return np.where(np.isfinite(error), error, np.nan)


# V and Q as a rule of prediction sees them. Both classes keep to `methods.arguments.Averages`.


@inline
class Target(NamedTuple):
    """The policy whose values are learned."""

    probability: Floats

    def probability_of(self, step: Any) -> float:
        probability: float = self.probability[step.pair]
        return probability


@inline
class BlockAverages(NamedTuple):
    """V or Q for a rule of ours. The last four are constants, so their branches compile away."""

    tables: AverageTables
    episode: int | None  # its number, if it may add to one average several times
    by_state: bool
    is_marked: bool  # whether the steps say which visits count. Otherwise all do
    is_ordinary: bool

    def add(self, step: Any, G: float) -> None:
        """The driver itself adds to the average of whole episodes."""
        add_plain(self.tables.values[_place(self, step)], G, self.episode)

    def add_weighted(self, step: Any, G: float, W: Weight) -> None:
        if self.is_ordinary:
            self.add_product(step, W.times(G), W)
            return
        add(self.tables.values[_place(self, step)], G, W, self.episode)
        if self.by_state and step.opens:
            add(self.tables.values[START], G, W, self.episode)

    def add_product(self, step: Any, WG: float, W: Weight) -> None:
        _add_product(self, _place(self, step), WG, W)
        if self.by_state and step.opens:
            _add_product(self, np.uint32(START), WG, W)


@inline
def _place(table: BlockAverages, step: Any) -> Any:
    if table.by_state:
        counts = step.counts_for & FOR_STATE or not table.is_marked
        return np.uint32(FIRST_STATE + step.state if counts else SPARE_STATE)
    counts = step.counts_for & FOR_PAIR or not table.is_marked
    return np.uint32(table.tables.first_pair + step.pair if counts else SPARE_PAIR)


@inline
def _add_product(table: BlockAverages, place: Any, WG: float, W: Weight) -> None:
    add_plain(table.tables.values[place], WG, table.episode)
    add(table.tables.weights[place], 0.0, W, table.episode)


@inline
class GeneralAverages(NamedTuple):
    """V or Q for a user's rule, which may add to them in any of the ways, and at any time."""

    tables: AverageTables
    unit: int  # the number of the episode, or of its cluster
    by_state: bool

    def add(self, step: Any, G: float) -> None:
        _add_visit(self, step, G, ONE, ONE)

    def add_weighted(self, step: Any, G: float, W: Weight) -> None:
        _add_visit(self, step, G, Weight(*as_pair(W)), Weight(*as_pair(W)))

    def add_product(self, step: Any, WG: float, W: Weight) -> None:
        _add_visit(self, step, WG, ONE, Weight(*as_pair(W)))


@inline
def _add_visit(table: GeneralAverages, step: Any, G: float, share: Weight, W: Weight) -> None:
    """G counts with its `share`, and W measures the sample size."""
    tables = table.tables
    if not step.counts_for & (FOR_STATE if table.by_state else FOR_PAIR):
        return
    place = FIRST_STATE + step.row if table.by_state else tables.first_pair + step.pair
    # A first step adds to the average of whole episodes too. A loop compiles `add` only once.
    for _ in range(2 if table.by_state and step.opens else 1):
        add(tables.values[place], G, share, table.unit)
        add(tables.weights[place], 0.0, W, table.unit)
        place = START


@inline
def add_settled(tables: AverageTables, G: float, unit: int) -> None:
    """Adds an episode with no decision to the start value, since a user's rule never sees it."""
    add(tables.values[START], G, ONE, unit)
    add(tables.weights[START], 0.0, ONE, unit)
