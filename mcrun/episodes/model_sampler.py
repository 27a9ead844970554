"""Episodes from a model, one at a time, for a policy that changes between them."""

from typing import NamedTuple

import numpy as np

from mcrun.arrays import Records
from mcrun.episodes.acting import Actor, act
from mcrun.episodes.rng import STRIDE, alias_table, draw, uniform
from mcrun.episodes.steps import ENDED, GOES_ON
from mcrun.jit import inline
from mcrun.mdp.model import END, Model

OUTCOME = np.dtype(
    [
        *((name, np.uint32) for name in ("state", "pair", "next_state", "after")),
        ("reward", np.float64),
    ]
)


class ModelSampler(NamedTuple):
    """A model, ready to draw from. Each pair has a row of outcomes, and the openings have the last.

    An opening is an outcome of no pair that leads to a start state. With exploring starts it is
    an outcome of any pair instead, so that one draw gives the whole first step.
    """

    rows: Records
    slots: Records
    outcomes: Records


def model_sampler(model: Model, exploring: bool) -> ModelSampler:
    space, start = model.space, model.start
    settled_chance, settled_reward = np.array(start.settled).reshape(-1, 2).T
    played = len(model.reward)
    outcomes = np.empty(played + len(start.states) + len(settled_chance), OUTCOME)
    outcomes["state"], outcomes["pair"] = space.states, space.pairs
    outcomes["state"][:played], outcomes["pair"][:played] = model.outcome_state, model.outcome_pair
    following = np.r_[model.next_state, start.states, [END] * len(settled_chance)]
    outcomes["next_state"] = np.where(following == END, space.states, following)
    outcomes["after"] = np.where(following == END, ENDED, GOES_ON)
    outcomes["reward"] = np.r_[model.reward, np.zeros(len(start.states)), settled_reward]
    openings = np.r_[start.probability[start.states], settled_chance]
    if exploring:
        openings = space.uniform()[model.outcome_pair] * model.probability / space.states
    chance = np.concatenate((model.probability, openings))
    rows, slots = alias_table(np.append(model.first_outcome, len(chance)), chance)
    if exploring:
        slots["choices"] %= played
    return ModelSampler(rows, slots, outcomes)


@inline
def draw_opening(sampler: ModelSampler, counter: np.uint64) -> tuple[int, int]:
    """With what comes after it. The sooner that is known, the less a mispredicted ending costs."""
    drawn = draw(sampler.slots, sampler.rows[len(sampler.rows) - 1], counter)
    return drawn, sampler.outcomes[drawn].after


@inline
def draw_outcome(sampler: ModelSampler, pair: int, counter: np.uint64) -> int:
    return draw(sampler.slots, sampler.rows[np.uint64(pair)], counter)


@inline
def play_episode(
    sampler: ModelSampler,
    opening: tuple[int, int],
    actor: Actor,
    first_epsilon: float,
    epsilon: float,
    exploring: bool,
    counter: np.uint64,
    steps: Records,
    limit: int,
) -> tuple[int, np.uint64]:
    """Play until the episode ends or has `limit` steps. Returns its length, and the counter."""
    (drawn, after), probability, length = opening, 1.0, 0
    if not exploring and after == GOES_ON:
        drawn, probability, counter = _move_on(sampler, drawn, actor, first_epsilon, counter)
        after = sampler.outcomes[drawn].after
    while True:
        step, outcome = steps[np.uint64(length)], sampler.outcomes[drawn]
        step.state, step.pair, step.reward = outcome.state, outcome.pair, outcome.reward
        step.probability, step.next_state, step.after = (
            probability,
            outcome.next_state,
            outcome.after,
        )
        step.counted = exploring or outcome.pair != actor.undecided
        length += 1
        if after == ENDED or length == limit:
            return length, counter
        drawn, probability, counter = _move_on(sampler, drawn, actor, epsilon, counter)
        after = sampler.outcomes[drawn].after


@inline
def _move_on(
    sampler: ModelSampler, drawn: int, actor: Actor, epsilon: float, counter: np.uint64
) -> tuple[int, float, np.uint64]:
    """Act where an outcome led: the next outcome, the action's probability, and the counter."""
    state = sampler.outcomes[drawn].next_state
    counter += STRIDE
    pair, probability = act(actor, state, epsilon, uniform(counter))
    counter += STRIDE
    return draw_outcome(sampler, pair, counter), probability, counter
