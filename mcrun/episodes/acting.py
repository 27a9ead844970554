"""A policy in the form that kernels draw actions from."""

from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Records, with_room
from mcrun.episodes.found import Row
from mcrun.episodes.steps import EVEN, NONE
from mcrun.jit import inline
from mcrun.mdp.space import Space

ROW = np.dtype(
    [
        ("first_pair", np.uint32),
        ("actions", np.int32),
        ("choices", np.int32),  # how many of the actions are allowed
        ("only_pair", np.int32),  # the one that has all the probability, or EVEN, or NONE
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


def grown_actor(actor: Actor, states: int, pairs: int) -> Actor:
    """With room for so many. A state that is still to be found has no actions."""
    rows = with_room(actor.rows, states)
    rows["first_pair"][-1] = pairs
    return Actor(rows, with_room(actor.probability, pairs), with_room(actor.allowed, pairs, True))


def room_for(actor: Actor, state: int, pairs: int) -> tuple[int, int] | None:
    """The states and pairs to make room for, if this state or so many pairs don't fit."""
    states_now, pairs_now = len(actor.rows) - 1, len(actor.allowed) - 1
    if state < states_now and pairs <= pairs_now:
        return None
    return max(states_now, state * 3 // 2 + 256), max(pairs_now, pairs * 3 // 2 + 1024)


def write_row(actor: Actor, state: int, first: int, row: Row) -> None:
    actions = len(row.probability)
    actor.rows[state] = first, actions, actions, row.only + first * (row.only >= 0)
    actor.probability[first : first + actions] = row.probability


@inline
def pairs_of(actor: Actor, state: Any) -> range:
    row = actor.rows[np.uint64(state)]
    first = np.int64(row.first_pair)
    return range(first, first + row.actions)


@inline
def policy_pair(actor: Actor, state: int, u: float) -> int:
    """The policy's choice, given a uniform random number. NONE if it has none for the state."""
    chosen: int = actor.rows[np.uint64(state)].only_pair
    if chosen == EVEN:
        chosen = random_pair(actor, state, u)
    elif chosen == NONE:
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
