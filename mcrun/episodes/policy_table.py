"""A policy as a table, which is the form that kernels draw actions from.

A *pair* is a state together with one of its actions. Pairs are numbered state by state, so the
pairs of one state are neighbours.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Int32, Ints, Records, Struct, UInt32, with_room
from mcrun.episodes.steps import NONE
from mcrun.jit import inline, kernel
from mcrun.mdp.space import Space

# In place of the only action that a policy takes in a state.
MIXED = -1  # it takes several, or none at all
EVEN = -2  # it takes all the legal ones equally often


class Choice(NamedTuple):
    """What a policy does in one state."""

    probability: Floats  # of each of the state's actions
    only: int  # the place of the action that has all the probability, or MIXED, or EVEN

    @classmethod
    def of(cls, probability: Floats) -> "Choice":
        return cls(probability, int(probability.argmax()) if probability.max() == 1 else MIXED)

    def draw(self, u: float) -> int:
        """Returns the place of the action that `PolicyTable.draw` would take."""
        if self.only == EVEN:
            return min(int(u * len(self.probability)), len(self.probability) - 1)
        for place, share in enumerate(self.probability.tolist()):
            if share > 0:
                chosen = place
                u -= share
                if u < 0:
                    break
        return chosen


@cache
def even_choice(actions: int) -> Choice:
    """Returns the choice that takes each of so many actions equally often."""
    return Choice(np.full(actions, 1 / actions), EVEN if actions > 1 else 0)


class Row(Struct):
    """Where a state's pairs are in a `PolicyTable`."""

    first_pair: UInt32
    actions: Int32
    legal_actions: Int32  # fewer than `actions` where a Gymnasium mask has ruled some out
    only_pair: Int32  # the pair that has all the probability, or MIXED, or EVEN


@inline
class PolicyTable(NamedTuple):
    """Each array may have room for states that are still to be found, and ends with an ending."""

    rows: Records  # a Row for each state
    probability: Floats  # for each pair
    legal: Bools  # for each pair

    def pairs_of(self, state: Any) -> range:
        row = self.rows[np.uint64(state)]  # an index without a sign saves a test for negative ones
        first = np.int64(row.first_pair)
        return range(first, first + row.actions)

    def draw(self, state: int, u: float) -> int:
        """Returns the policy's pair for a uniform random number, or NONE if it has none there."""
        only: int = self.rows[np.uint64(state)].only_pair
        if only >= 0:
            return only
        if only == EVEN:
            return self.draw_any(state, u)
        chosen = NONE
        for pair in self.pairs_of(state):
            if self.probability[pair] > 0:
                chosen = pair
                u -= self.probability[pair]
                if u < 0:
                    break
        return chosen

    def draw_any(self, state: int, u: float) -> int:
        """Returns any legal pair of the state, for a uniform random number."""
        row = self.rows[np.uint64(state)]
        skipped = min(int(u * row.legal_actions), row.legal_actions - 1)
        pair: int = row.first_pair
        if row.legal_actions == row.actions:
            return pair + skipped
        while skipped or not self.legal[pair]:
            if self.legal[pair]:
                skipped -= 1
            pair += 1
        return pair


def policy_table(space: Space, probability: Floats) -> PolicyTable:
    """Returns the table of a policy that has a probability for each pair of a space."""
    places = space.pairs + 1
    table = PolicyTable(Row.array(space.states + 1), np.ones(places), np.ones(places, np.bool_))
    table.probability[:-1] = probability
    _find_rows(table.rows, space.first_pair, table.probability)
    return table


@kernel
def _find_rows(rows: Records, first_pair: Ints, probability: Floats) -> None:
    for state in range(len(rows)):
        row = rows[state]
        row.first_pair = first_pair[state]
        row.only_pair = MIXED
        if state == len(rows) - 1:  # the ending
            row.actions = row.legal_actions = 1
            continue
        row.actions = row.legal_actions = first_pair[state + 1] - first_pair[state]
        for pair in range(first_pair[state], first_pair[state + 1]):
            if probability[pair] == 1:
                row.only_pair = pair


def grown(table: PolicyTable, states: int, pairs: int) -> PolicyTable:
    """Returns a copy with room for so many states and pairs. The new rows have no actions yet."""
    rows = with_room(table.rows, states)
    rows["first_pair"][-1] = pairs
    return PolicyTable(
        rows, with_room(table.probability, pairs), with_room(table.legal, pairs, filler=True)
    )


def write_rows(table: PolicyTable, states: range, first_pair: int, choice: Choice) -> None:
    """Gives one choice to each of some neighbouring states, whose pairs begin at `first_pair`."""
    _write_rows.quickly(*table[:2], states.start, states.stop, first_pair, *choice)


@kernel
def _write_rows(
    rows: Records, probability: Floats, first: int, stop: int, pair: int, shares: Floats, only: int
) -> None:
    for state in range(first, stop):
        row = rows[state]
        row.first_pair = pair
        row.actions = row.legal_actions = len(shares)
        row.only_pair = pair + only if only >= 0 else only
        for share in shares:
            probability[pair] = share
            pair += 1


def restrict_row(table: PolicyTable, state: int, legal: Bools, choice: Choice) -> None:
    """Leaves a state only its `legal` actions, each in its place. `choice` is among those."""
    row = table.rows[state]
    pairs = row.first_pair + np.flatnonzero(legal)
    table.probability[row.first_pair : row.first_pair + row.actions] = 0
    table.probability[pairs] = choice.probability
    table.legal[row.first_pair : row.first_pair + row.actions] = legal
    row.legal_actions = len(pairs)
    row.only_pair = pairs[choice.only] if choice.only >= 0 else MIXED
