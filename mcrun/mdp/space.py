"""A `Space` has the states of a problem and the actions that each allows.

This module also turns a user's states and actions, which may be tuples, sets or enums, into the
cells of a table and into the names that messages use.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcrun.arrays import Bools, Floats, Ints, groups_of, totals
from mcrun.errors import InputError, shown

MAX_PAIRS = 5_000_000

Cells = tuple[Any, ...]  # a state, as a number or a text for each column

NUMBERS: Any = (int, float, np.bool_, Real)  # the first two are the quickest to check


def text_of(value: Any, inner: bool = False) -> str:
    """Returns a state or an action as text. An `inner` tuple or set gets parentheses.

    Equal values get the same text: 1, 1.0 and True agree, and a set has no order.
    """
    if isinstance(value, Enum):
        return str(value.name)
    if isinstance(value, tuple | frozenset):
        texts = [text_of(part, True) for part in value]
        text = " ".join(texts if isinstance(value, tuple) else sorted(texts))
        return f"({text})" if inner or not text else text
    if isinstance(value, NUMBERS) and value % 1 == 0:
        return str(int(value))
    text = str(value)
    return text if text and text == text.strip() else f'"{text}"'  # a reader drops bare blanks


def column_names(state: Any) -> list[str]:
    """Returns the names of the columns for states like this one."""
    if not (isinstance(state, tuple) and state):
        return ["state"]
    return list(getattr(state, "_fields", (f"state_{index}" for index in range(len(state)))))


def cells_of(state: Any, columns: int) -> Cells:
    """Returns a state's cells. Where a tuple has grown, the last column holds the rest."""
    parts = state if isinstance(state, tuple) else (state,)
    if len(parts) != columns:
        last = columns - 1
        padding = [()] * (last - len(parts))
        parts = (*parts[:last], *padding, parts[last:])
    return tuple([part if isinstance(part, NUMBERS) else text_of(part) for part in parts])


def column_of(cells: Sequence[Any]) -> Any:
    """Returns an array of whole numbers if all cells are, else of numbers, else of text."""
    if all(issubclass(kind, NUMBERS) for kind in set(map(type, cells))):
        numbers = np.array(cells, np.float64)
        if (numbers % 1).any():
            return numbers
        if np.abs(numbers).max(initial=0) < 2**63 - 1024:
            return np.array(cells, np.int64)
    return np.array(list(map(text_of, cells)), object)


def name_of_state(columns: Iterable[str], cells: Iterable[Any]) -> str:
    """Returns a state's name for a message, such as "state 3" or "state (row 1, column 2)"."""
    texts = [repr(cell[:77]) if isinstance(cell, str) else text_of(cell) for cell in cells]
    if len(texts) == 1:
        return f"state {texts[0]}"
    return f"state ({', '.join(map(' '.join, zip(columns, texts, strict=True)))})"


@dataclass(frozen=True)
class Space:
    """States and their actions, with no dynamics: all that a learner may know of a problem.

    A *pair* is a state with one of its actions. Pairs are numbered state by state, and a policy
    is an array with one probability for each.
    """

    columns: dict[str, NDArray[Any]]  # each [states]: numbers, or text as objects
    actions: tuple[str, ...]
    first_pair: Ints  # [states + 1]
    pair_action: Ints  # [pairs], an index into `actions`

    @classmethod
    def full(cls, columns: dict[str, NDArray[Any]], actions: Sequence[str]) -> "Space":
        """Returns a space in which every state has every action."""
        states = len(next(iter(columns.values())))
        check_size(states * len(actions))
        first_pair = np.arange(states + 1) * len(actions)
        return cls(columns, tuple(actions), first_pair, np.tile(np.arange(len(actions)), states))

    @classmethod
    def empty(cls, columns: Sequence[str], actions: Sequence[str]) -> "Space":
        """Returns a space with no states yet, for a simulator whose states are found in play."""
        return cls.full(dict.fromkeys(columns, np.zeros(0, np.int64)), actions)

    @classmethod
    def unlabelled(cls, first_pair: Ints) -> "Space":
        """Returns a space whose states and actions are only numbers."""
        return cls({}, (), first_pair, np.broadcast_to(0, first_pair[-1]))

    @property
    def states(self) -> int:
        return len(self.first_pair) - 1

    @property
    def pairs(self) -> int:
        return len(self.pair_action)

    @cached_property
    def width(self) -> int:
        """The most actions that one state has."""
        return int(np.diff(self.first_pair).max(initial=0))

    @cached_property
    def pair_state(self) -> Ints:
        """The state that each pair belongs to."""
        return groups_of(self.first_pair)

    @cached_property
    def cells(self) -> tuple[Ints, Ints]:
        """Where each pair is in an array like `Q[state, action]`."""
        return self.pair_state, np.arange(self.pairs) - self.first_pair[self.pair_state]

    def per_state(self, by_pair: NDArray[Any]) -> Floats:
        """Returns the sum over each state's pairs."""
        return totals(self.pair_state, by_pair, self.states)

    def covered(self, policy: NDArray[Any]) -> Bools:
        """Returns for each pair whether a policy has any action for that pair's state."""
        return np.asarray(self.per_state(policy)[self.pair_state] > 0)

    def uniform(self) -> Floats:
        """Returns the policy that takes each of a state's actions equally often."""
        return 1.0 / np.diff(self.first_pair)[self.pair_state]

    def deterministic(self, chosen_pairs: Ints) -> Floats:
        """Returns the policy that always takes the chosen pairs."""
        policy = np.zeros(self.pairs)
        policy[chosen_pairs] = 1.0
        return policy

    def best(self, by_pair: Floats) -> Bools:
        """Returns for each pair whether it is the first of its state's with the highest number."""
        by_pair = np.nan_to_num(by_pair, nan=-np.inf, posinf=np.inf, neginf=-np.inf)
        return self.deterministic(self.first_among(by_pair == self.highest(by_pair))) > 0

    def highest(self, by_pair: Floats) -> Floats:
        """Returns for each pair the highest number among its state's pairs."""
        return np.asarray(np.maximum.reduceat(by_pair, self.first_pair[:-1])[self.pair_state])

    def first_among(self, marked: Bools) -> Ints:
        """Returns each state's first pair that is marked. Every state must have one."""
        pairs = np.flatnonzero(marked)
        return pairs[np.searchsorted(pairs, self.first_pair[:-1])]

    def softened(self, policy: Floats, epsilon: float) -> Floats:
        """Returns `policy`, but with a uniformly random action a share `epsilon` of the time."""
        return (1 - epsilon) * policy + epsilon * self.uniform()

    def name_state(self, state: int) -> str:
        return name_of_state(self.columns, [column.item(state) for column in self.columns.values()])

    def name_pair(self, pair: int) -> str:
        action = self.actions[self.pair_action[pair]]
        return f"action {shown(action)} in {self.name_state(self.pair_state[pair])}"


def check_size(pairs: int) -> None:
    """Refuses a problem with more than `MAX_PAIRS` pairs."""
    if pairs > MAX_PAIRS:
        raise InputError(
            f"the problem has {pairs:,} state-action pairs or more, and the limit is "
            f"{MAX_PAIRS:,}. Use fewer or coarser states."
        )
