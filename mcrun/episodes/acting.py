"""Choosing an action, one step at a time."""

from typing import NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Ints
from mcrun.jit import inline
from mcrun.mdp.space import Space


class Actor(NamedTuple):
    """A policy that can change between episodes."""

    first_pair: Ints  # [states + 1]
    share: Floats  # [pairs + 1]: the policy
    sure: Ints  # [states + 1]: the pair that has the whole share, or `undecided`
    undecided: int  # the number of pairs
    allowed: Bools  # [pairs]: false once a simulator's mask has ruled a pair out


def actor_for(space: Space, policy: Floats) -> Actor:
    sure = np.full(space.states + 1, space.pairs)
    certain = np.flatnonzero(policy == 1)
    sure[space.pair_state[certain]] = certain
    return Actor(
        space.first_pair, np.append(policy, 1.0), sure, space.pairs, np.ones(space.pairs, np.bool_)
    )


@inline
def act(actor: Actor, state: int, epsilon: float, chance: float) -> tuple[int, float]:
    """An epsilon-soft choice, from a uniform random `chance`: the pair, and its probability."""
    pair = actor.sure[state]
    if epsilon == 0 and pair != actor.undecided:
        return pair, 1.0
    first = actor.first_pair[state]
    actions = actor.first_pair[state + 1] - first
    if chance < epsilon:
        pair = first + min(int(chance / epsilon * actions), actions - 1)
    elif pair == actor.undecided:
        left = (chance - epsilon) / (1 - epsilon)
        for candidate in range(first, first + actions):
            if actor.share[candidate] > 0:
                pair, left = candidate, left - actor.share[candidate]
                if left < 0:
                    break
    return pair, epsilon / actions + (1 - epsilon) * actor.share[pair]
