"""A model as a world. Its table of outcomes is inlined into the loop, so a step is one draw.

There are two ways to draw an outcome. `AliasDraws` is the quicker. `OrderedDraws` lets the same
luck lead to like outcomes whatever the action, which is what comparisons and rollouts need.
"""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mcrun.arrays import Floats, Ints, Records, Struct, UInt32, groups_of
from mcrun.episodes.rng import (
    Counter,
    Rng,
    alias_table,
    bits,
    pick,
    random_bits,
    random_number,
    uniform,
)
from mcrun.episodes.steps import ENDED, GOES_ON, NONE
from mcrun.jit import inline
from mcrun.mdp.model import END, Model
from mcrun.mdp.space import Space
from mcrun.worlds.states import StateTable
from mcrun.worlds.world import Outcome, World


class ListedOutcome(Struct):
    """One thing that can follow a pair. An *opening* is an outcome of no pair, and is a start."""

    state: UInt32
    pair: UInt32
    next_state: UInt32
    ends: bool
    reward: float


class Ahead(Struct):
    """Outcomes that were drawn before they were needed. Each is NONE where there is none."""

    opening: int  # of the next episode
    first_step: int  # of an exploring start, which one draw gives with its state and its action


@inline
class AliasDraws(NamedTuple):
    """An alias table with a row for each pair, and a last row for the openings."""

    rows: Records
    slots: Records
    outcomes: Records
    ahead: Ahead

    def reset(self, rng: Rng) -> Outcome:
        return _told(self.outcomes[_next_opening(self, rng)])

    def reset_anywhere(self, rng: Rng) -> tuple[Any, Any, Any]:
        drawn = _next_opening(self, rng)
        self.ahead.first_step = drawn
        outcome = self.outcomes[drawn]
        return np.int64(outcome.state), np.int64(outcome.pair), np.int64(GOES_ON)

    def step(self, pair: int, rng: Rng) -> Outcome:
        drawn = self.ahead.first_step
        self.ahead.first_step = NONE
        if drawn == NONE:
            drawn = pick(self.slots, self.rows[np.uint64(pair)], random_bits(rng))
        return _told(self.outcomes[np.uint64(drawn)])

    def needs_room(self) -> bool:
        return False


@inline
def _next_opening(draws: AliasDraws, rng: Rng) -> Any:
    """An opening doesn't depend on the policy, so it is drawn an episode early, and never waits."""
    openings = draws.rows[len(draws.rows) - 1]
    drawn = NONE
    while drawn == NONE:  # twice before the first episode
        drawn = draws.ahead.opening
        draws.ahead.opening = pick(draws.slots, openings, random_bits(rng))
    return np.uint64(drawn)


@inline
def _told(outcome: ListedOutcome) -> tuple[float, Any, Any]:
    status = ENDED if outcome.ends else GOES_ON
    return outcome.reward, np.int64(outcome.next_state), np.int64(status)


@inline
class OrderedDraws(NamedTuple):
    """Each pair's outcomes in the order in which they were listed, and then the openings."""

    first: Ints  # each pair's first outcome, then the first opening, and then their end
    below: Floats  # for each outcome, the probability of those before it
    outcomes: Records
    states: int
    luck: Rng

    def reset(self, rng: Rng) -> Outcome:
        return self.step(len(self.first) - 2, rng)

    def reset_anywhere(self, rng: Rng) -> tuple[Any, Any, Any]:
        return int(random_number(rng) * self.states), NONE, np.int64(GOES_ON)

    def step(self, pair: int, rng: Rng) -> Outcome:
        u = uniform(bits(self.luck.counter))
        drawn = self.first[pair]
        left = self.first[pair + 1] - drawn
        while left > 1:  # a binary search
            half = left // 2
            drawn += half if self.below[np.uint64(drawn + half)] <= u else 0
            left -= half
        return _told(self.outcomes[np.uint64(drawn)])

    def needs_room(self) -> bool:
        return False

    def seek(self, counter: Counter) -> None:
        self.luck.counter = counter

    def begin_again(self, rng: Rng) -> Outcome:
        return self.reset(rng)

    def place(self, state: int) -> None:
        """There is nothing to move or to save, since a pair says all about where it is taken."""

    def save(self) -> None:
        pass

    def restore(self) -> None:
        pass

    def hides_state(self) -> bool:
        return False


class ModelWorld(World):
    """Many worlds can share the arrays of one `draws`."""

    def __init__(self, space: Space, draws: AliasDraws | OrderedDraws) -> None:
        super().__init__(StateTable(space))
        if isinstance(draws, AliasDraws):
            self.handle = draws._replace(ahead=Ahead.new(opening=NONE, first_step=NONE))
        else:
            self.handle = draws._replace(luck=Rng.new())


def alias_draws(model: Model, exploring: bool) -> AliasDraws:
    """Tabulates a model. With `exploring` starts, an opening is any outcome of any pair."""
    space = model.space
    outcomes, openings = _outcomes(model)
    if exploring:
        openings = space.uniform()[model.outcome_pair] * model.probability / space.states
    probability = np.concatenate((model.probability, openings))
    rows, slots = alias_table(np.append(model.first_outcome, len(probability)), probability)
    if exploring:
        slots["choices"] %= len(model.reward)
    return AliasDraws(rows, slots, outcomes, Ahead.new())


def ordered_draws(model: Model) -> OrderedDraws:
    """Tabulates a model for play on common random numbers."""
    outcomes, openings = _outcomes(model)
    probability = np.concatenate((model.probability, openings))
    first = np.append(model.first_outcome, len(probability))
    rows = pl.DataFrame({"row": groups_of(first), "p": probability})
    below = rows.select(pl.col("p").shift(fill_value=0).cum_sum().over("row")).to_series()
    return OrderedDraws(first, below.to_numpy().copy(), outcomes, model.space.states, Rng.new())


def _outcomes(model: Model) -> tuple[Records, Floats]:
    """Returns the pairs' outcomes followed by the openings, and the openings' probabilities."""
    space = model.space
    start = model.start
    settled_probability, settled_reward = np.array(start.settled).reshape(-1, 2).T
    following = np.r_[model.next_state, start.states, [END] * len(settled_probability)]
    played = len(model.reward)

    outcomes = ListedOutcome.array(len(following))
    outcomes["state"] = space.states
    outcomes["state"][:played] = model.outcome_state
    outcomes["pair"] = space.pairs
    outcomes["pair"][:played] = model.outcome_pair
    outcomes["next_state"] = np.where(following == END, space.states, following)
    outcomes["ends"] = following == END
    outcomes["reward"] = np.r_[model.reward, np.zeros(len(start.states)), settled_reward]
    return outcomes, np.r_[start.probability[start.states], settled_probability]
