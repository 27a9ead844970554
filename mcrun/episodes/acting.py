"""Choosing an action, one step at a time."""

from typing import NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Ints
from mcrun.jit import inline
from mcrun.mdp.space import Space


class Actor(NamedTuple):
    """A policy that can change between episodes."""

    first_pair: Ints  # [states + 1]
    probability: Floats  # [pairs + 1]: the policy
    only_action: Ints  # [states + 1]: the pair that has all the probability, or `undecided`
    undecided: int  # the number of pairs
    allowed: Bools  # [pairs]: false once a simulator's mask has ruled a pair out
    choices: Ints  # [states]: how many are allowed
    exploration: Floats  # [states + 1]: a factor on epsilon


def actor_for(space: Space, policy: Floats) -> Actor:
    only_action = np.full(space.states + 1, space.pairs)
    certain = np.flatnonzero(policy == 1)
    only_action[space.pair_state[certain]] = certain
    allowed, choices = np.ones(space.pairs, np.bool_), np.diff(space.first_pair)
    probability, exploration = np.append(policy, 1.0), np.ones(space.states + 1)
    return Actor(
        space.first_pair, probability, only_action, space.pairs, allowed, choices, exploration
    )


@inline
def act(actor: Actor, state: int, epsilon: float, chance: float) -> tuple[int, float]:
    """An epsilon-soft choice, from a uniform random `chance`: the pair, and its probability."""
    pair = actor.only_action[state]
    if epsilon == 0 and pair != actor.undecided:
        return pair, 1.0
    first, epsilon = actor.first_pair[state], epsilon * actor.exploration[state]
    actions, choices = actor.first_pair[state + 1] - first, actor.choices[state]
    if chance < epsilon:
        pair = first + min(int(chance / epsilon * choices), choices - 1)
        if choices < actions:
            pair = _allowed_pair(actor, first, pair - first)
    elif pair == actor.undecided:
        left = (chance - epsilon) / (1 - epsilon)
        for candidate in range(first, first + actions):
            if actor.probability[candidate] > 0:
                pair, left = candidate, left - actor.probability[candidate]
                if left < 0:
                    break
    return pair, epsilon / choices + (1 - epsilon) * actor.probability[pair]


@inline
def _allowed_pair(actor: Actor, pair: int, skipped: int) -> int:
    """The first allowed pair from this one on, after some that are skipped."""
    while skipped or not actor.allowed[pair]:
        skipped -= actor.allowed[pair]
        pair += 1
    return pair
