"""A policy in the form that kernels draw actions from."""

from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Records
from mcrun.episodes.steps import NONE
from mcrun.jit import inline
from mcrun.mdp.space import Space

ROW = np.dtype(
    [
        ("first_pair", np.uint32),
        ("actions", np.int32),
        ("choices", np.int32),  # how many of the actions are allowed
        ("only_pair", np.int32),  # the one that has all the probability, or NONE
    ]
)


class Actor(NamedTuple):
    """Each array has one more entry, for an ending."""

    rows: Records  # [states + 1]
    probability: Floats  # [pairs + 1]
    allowed: Bools  # [pairs + 1]: false once a simulator's mask has ruled a pair out


def actor_for(space: Space, policy: Floats) -> Actor:
    rows = np.empty(space.states + 1, ROW)
    rows["first_pair"], rows["only_pair"] = space.first_pair, NONE
    rows["actions"] = rows["choices"] = np.append(np.diff(space.first_pair), 1)
    certain = np.flatnonzero(policy == 1)
    rows["only_pair"][space.pair_state[certain]] = certain
    return Actor(rows, np.append(policy, 1.0), np.ones(space.pairs + 1, np.bool_))


@inline
def pairs_of(actor: Actor, state: Any) -> range:
    row = actor.rows[np.uint64(state)]
    first = np.int64(row.first_pair)
    return range(first, first + row.actions)


@inline
def policy_pair(actor: Actor, state: int, u: float) -> int:
    """The policy's choice, given a uniform random number. NONE if it has none for the state."""
    chosen: int = actor.rows[np.uint64(state)].only_pair
    if chosen == NONE:
        for pair in pairs_of(actor, state):
            if actor.probability[pair] > 0:
                chosen, u = pair, u - actor.probability[pair]
                if u < 0:
                    break
    return chosen


@inline
def random_pair(actor: Actor, state: int, u: float) -> int:
    """Any allowed pair of the state, given a uniform random number."""
    row = actor.rows[np.uint64(state)]
    skipped = min(int(u * row.choices), row.choices - 1)
    if row.choices == row.actions:
        return int(row.first_pair + skipped)
    pair: int = row.first_pair
    while skipped or not actor.allowed[pair]:
        skipped -= actor.allowed[pair]
        pair += 1
    return pair
