"""A model as the loop plays it, one step at a time."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mcrun.arrays import Floats, Ints, Record, Records, groups_of, record
from mcrun.episodes.rng import alias_table, bits, pick, random_bits, uniform
from mcrun.episodes.steps import ENDED, GOES_ON, NONE
from mcrun.jit import inline
from mcrun.mdp.model import END, Model

# Outcomes that were drawn early, or NONE.
AHEAD = np.dtype([("opening", np.int64), ("step", np.int64)])
OUTCOME = np.dtype(
    [
        *((name, np.uint32) for name in ("state", "pair", "next_state", "after")),
        ("reward", np.float64),
    ]
)


@inline
class ModelSampler(NamedTuple):
    """A model, ready to draw from. Each pair has a row of outcomes, and the openings have the last.

    An opening is an outcome of no pair that leads to a start state. With exploring starts it is
    an outcome of any pair instead, so that one draw gives the whole first step.
    """

    rows: Records
    slots: Records
    outcomes: Records
    ahead: Record

    def reset(self, rng: Record) -> tuple[float, Any, Any]:
        outcome = self.outcomes[_opening(self, rng)]
        return outcome.reward, np.int64(outcome.next_state), np.int64(outcome.after)

    def reset_anywhere(self, rng: Record) -> tuple[Any, Any, Any]:
        self.ahead.step = drawn = _opening(self, rng)
        outcome = self.outcomes[drawn]
        return np.int64(outcome.state), np.int64(outcome.pair), np.int64(GOES_ON)

    def step(self, pair: int, rng: Record) -> tuple[float, Any, Any]:
        drawn, self.ahead.step = self.ahead.step, NONE
        if drawn == NONE:
            drawn = pick(self.slots, self.rows[np.uint64(pair)], random_bits(rng))
        outcome = self.outcomes[np.uint64(drawn)]
        return outcome.reward, np.int64(outcome.next_state), np.int64(outcome.after)


@inline
def _opening(sampler: ModelSampler, rng: Record) -> np.uint64:
    """It doesn't depend on the policy, so it is drawn while the episode before it is played."""
    drawn, ahead, row = NONE, sampler.ahead, sampler.rows[len(sampler.rows) - 1]
    while drawn == NONE:
        drawn, ahead.opening = ahead.opening, pick(sampler.slots, row, random_bits(rng))
    return np.uint64(drawn)


def for_one_run(sampler: ModelSampler) -> ModelSampler:
    return sampler._replace(ahead=record(AHEAD, opening=NONE, step=NONE))


def _outcomes(model: Model) -> tuple[Records, Floats]:
    """The openings come last, and these are their probabilities."""
    space, start = model.space, model.start
    settled_probability, settled_reward = np.array(start.settled).reshape(-1, 2).T
    played = len(model.reward)
    outcomes = np.empty(played + len(start.states) + len(settled_probability), OUTCOME)
    outcomes["state"], outcomes["pair"] = space.states, space.pairs
    outcomes["state"][:played], outcomes["pair"][:played] = model.outcome_state, model.outcome_pair
    following = np.r_[model.next_state, start.states, [END] * len(settled_probability)]
    outcomes["next_state"] = np.where(following == END, space.states, following)
    outcomes["after"] = np.where(following == END, ENDED, GOES_ON)
    outcomes["reward"] = np.r_[model.reward, np.zeros(len(start.states)), settled_reward]
    return outcomes, np.r_[start.probability[start.states], settled_probability]


def model_sampler(model: Model, exploring: bool) -> ModelSampler:
    (outcomes, openings), space, played = _outcomes(model), model.space, len(model.reward)
    if exploring:
        openings = space.uniform()[model.outcome_pair] * model.probability / space.states
    probability = np.concatenate((model.probability, openings))
    rows, slots = alias_table(np.append(model.first_outcome, len(probability)), probability)
    if exploring:
        slots["choices"] %= played
    return ModelSampler(rows, slots, outcomes, None)


@inline
class OrderedSampler(NamedTuple):
    """A model in which the same luck leads to like outcomes, whatever the state and the action.

    It goes through a row's outcomes in the order in which they were listed. An alias table is
    quicker, but would scramble them.
    """

    first: Ints  # [pairs + 2]: each pair's first outcome, and then the first opening
    below: Floats  # for each outcome: the probability of its row's earlier ones
    outcomes: Records
    luck: Any

    def seek(self, counter: np.uint64) -> None:
        self.luck[0] = counter

    def mark(self, rng: Record) -> bool:
        return True

    def back(self, rng: Record) -> None:
        pass

    def reset(self, rng: Record) -> tuple[float, Any, Any]:
        return self.step(len(self.first) - 2, rng)

    def reset_anywhere(self, rng: Record) -> tuple[Any, Any, Any]:
        state = int(uniform(random_bits(rng)) * self.outcomes[len(self.outcomes) - 1].state)
        return state, NONE, np.int64(GOES_ON)

    def step(self, pair: int, rng: Record) -> tuple[float, Any, Any]:
        drawn, count = self.first[pair], self.first[pair + 1] - self.first[pair]
        u = uniform(bits(self.luck[0]))
        while count > 1:
            half = count // 2
            drawn, count = drawn + half * (self.below[np.uint64(drawn + half)] <= u), count - half
        outcome = self.outcomes[np.uint64(drawn)]
        return outcome.reward, np.int64(outcome.next_state), np.int64(outcome.after)


def ordered_sampler(model: Model) -> OrderedSampler:
    outcomes, openings = _outcomes(model)
    probability = np.concatenate((model.probability, openings))
    first = np.append(model.first_outcome, len(probability))
    rows = pl.DataFrame({"row": groups_of(first), "p": probability})
    below = rows.select(pl.col("p").shift(fill_value=0).cum_sum().over("row")).to_series()
    return OrderedSampler(first, below.to_numpy().copy(), outcomes, np.zeros(1, np.uint64))
