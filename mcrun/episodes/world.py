"""Episodes from a model, one at a time, for a policy that changes between them."""

from typing import NamedTuple

import numpy as np

from mcrun.arrays import Records
from mcrun.episodes.acting import Actor, act
from mcrun.episodes.chance import STRIDE, alias_table, draw, uniform
from mcrun.episodes.steps import ENDED, GOES_ON
from mcrun.jit import inline
from mcrun.mdp.model import END, Model, Start

OUTCOME = np.dtype([("next_state", np.int64), ("reward", np.float64)])


class World(NamedTuple):
    """A model, ready to draw from. Each pair has a row of outcomes, and the start has the last."""

    rows: Records
    slots: Records
    outcomes: Records


def world_of(model: Model, exploring: bool) -> World:
    states = model.space.states
    start = Start(np.full(states, 1 / states)) if exploring else model.start
    settled_chance, settled_reward = np.array(start.settled).reshape(-1, 2).T
    chance = np.concatenate((model.probability, start.probability[start.states], settled_chance))
    outcomes = np.zeros(len(chance), OUTCOME)
    outcomes["next_state"] = np.r_[model.next_state, start.states, [END] * len(start.settled)]
    outcomes["reward"] = np.r_[model.reward, np.zeros(len(start.states)), settled_reward]
    return World(*alias_table(np.append(model.first_outcome, len(chance)), chance), outcomes)


@inline
def play_episode(
    world: World, actor: Actor, epsilon: float, exploring: bool, counter: np.uint64, steps: Records
) -> tuple[int, np.uint64]:
    """Play until the episode ends or `steps` is full. Returns its length, and the counter."""
    counter += STRIDE
    outcome = world.outcomes[draw(world.slots, world.rows[len(world.rows) - 1], counter)]
    if outcome.next_state == END:
        step = steps[0]
        step.state, step.pair = len(actor.first_pair) - 1, len(world.rows) - 1
        step.reward, step.probability, step.after = outcome.reward, 1.0, ENDED
        return 1, counter
    randomness = 1.0 if exploring else epsilon
    for t in range(len(steps)):
        step = steps[t]
        step.state, step.counted, step.after = outcome.next_state, True, GOES_ON
        counter += STRIDE
        step.pair, step.probability = act(actor, step.state, randomness, uniform(counter))
        counter += STRIDE
        outcome = world.outcomes[draw(world.slots, world.rows[step.pair], counter)]
        step.reward, randomness = outcome.reward, epsilon
        if outcome.next_state == END:
            step.after = ENDED
            return t + 1, counter
    return len(steps), counter
