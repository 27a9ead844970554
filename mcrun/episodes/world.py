"""Episodes from a model, one at a time, for a policy that changes between them."""

from typing import NamedTuple

import numpy as np

from mcrun.arrays import Record, Records
from mcrun.episodes.acting import Actor, act
from mcrun.episodes.chance import STRIDE, alias_table, draw, uniform
from mcrun.episodes.steps import ENDED
from mcrun.jit import inline
from mcrun.mdp.model import END, Model

OUTCOME = np.dtype(
    [("state", np.uint32), ("pair", np.uint32), ("reward", np.float64), ("next_state", np.int64)]
)


class World(NamedTuple):
    """A model, ready to draw from. Each pair has a row of outcomes, and the openings have the last.

    An opening is an outcome of no pair that leads to a start state. With exploring starts it is
    an outcome of any pair instead, so that one draw gives the whole first step.
    """

    rows: Records
    slots: Records
    outcomes: Records


def world_of(model: Model, exploring: bool) -> World:
    space, start = model.space, model.start
    settled_chance, settled_reward = np.array(start.settled).reshape(-1, 2).T
    played = len(model.reward)
    outcomes = np.empty(played + len(start.states) + len(settled_chance), OUTCOME)
    outcomes["state"], outcomes["pair"] = space.states, space.pairs
    outcomes["state"][:played], outcomes["pair"][:played] = model.outcome_state, model.outcome_pair
    outcomes["next_state"] = np.r_[model.next_state, start.states, [END] * len(settled_chance)]
    outcomes["reward"] = np.r_[model.reward, np.zeros(len(start.states)), settled_reward]
    openings = np.r_[start.probability[start.states], settled_chance]
    if exploring:
        openings = space.uniform()[model.outcome_pair] * model.probability / space.states
    chance = np.concatenate((model.probability, openings))
    rows, slots = alias_table(np.append(model.first_outcome, len(chance)), chance)
    if exploring:
        slots["choices"] %= played
    return World(rows, slots, outcomes)


@inline
def draw_opening(world: World, counter: np.uint64) -> Record:
    return world.outcomes[draw(world.slots, world.rows[len(world.rows) - 1], counter)]


@inline
def play_episode(
    world: World,
    opening: Record,
    actor: Actor,
    epsilon: float,
    exploring: bool,
    counter: np.uint64,
    steps: Records,
    limit: int,
) -> tuple[int, np.uint64]:
    """Play until the episode ends or has `limit` steps. Returns its length, and the counter."""
    outcome, length = opening, 0
    if exploring or opening.next_state == END:
        _write(steps[0], opening, 1.0)
        length = 1
    while outcome.next_state != END and length < limit:
        counter += STRIDE
        pair, probability = act(actor, np.uint32(outcome.next_state), epsilon, uniform(counter))
        counter += STRIDE
        outcome = world.outcomes[draw(world.slots, world.rows[np.uint64(pair)], counter)]
        _write(steps[np.uint64(length)], outcome, probability)
        length += 1
    if not exploring:
        steps[0].counted = steps[0].pair != actor.undecided
    return length, counter


@inline
def _write(step: Record, outcome: Record, probability: float) -> None:
    step.state, step.pair, step.reward = outcome.state, outcome.pair, outcome.reward
    step.probability, step.counted = probability, True
    step.after = ENDED * (outcome.next_state == END)
