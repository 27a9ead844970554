"""The states of a simulator, numbered as play reaches them."""

from array import array
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats
from mcrun.episodes.steps import EVEN, NONE
from mcrun.errors import TooManyStates
from mcrun.mdp import space
from mcrun.mdp.labels import Cells, column_of, name_of_state, text_of
from mcrun.mdp.space import Space


class Row(NamedTuple):
    """What a policy does in one state."""

    probability: Floats  # of each of its actions
    only: int  # the one that has it all, or EVEN, or NONE

    @classmethod
    def of(cls, probability: Floats) -> "Row":
        return cls(probability, int(probability.argmax()) if probability.max() == 1 else NONE)

    def drawn(self, u: float) -> int:
        """As `policy_pair` draws."""
        if self.only == EVEN:
            return min(int(u * len(self.probability)), len(self.probability) - 1)
        for place, share in enumerate(self.probability.tolist()):
            if share > 0:
                chosen, u = place, u - share
                if u < 0:
                    break
        return chosen


@cache
def even_row(actions: int) -> Row:
    return Row(np.full(actions, 1 / actions), EVEN if actions > 1 else 0)


class Actions:
    """Those of a state. All states with the same actions share one."""

    def __init__(self, values: Sequence[Any], labels: Sequence[str] = ()) -> None:
        self.values, self.labels = list(values), tuple(labels or map(text_of, values))
        self.rows: dict[Any, Row] = {}  # by a policy's choice, for policies to keep


class Entry(NamedTuple):
    """All that a learner is told of a state. It holds no object of the user's."""

    cells: Cells
    actions: tuple[str, ...]
    target: Row
    behavior: Row


# From a state as policies see it, its cells and its actions: the target's row and the behavior's.
Acting = Callable[[Any, Cells, Actions], tuple[Row, Row]]
# Told of a new state and its first pair. It says whether its tables have moved, to make room.
OnState = Callable[[int, int, Entry], bool]


class Full(BaseException):
    """The tables would pass their limit."""


def too_many_states() -> TooManyStates:
    return TooManyStates(
        f"play has found more states than tables can hold: the limit is {space.MAX_PAIRS:,} "
        "state-action pairs. Make the states coarser, with `observe` in mcrun.simulator or with "
        "`bins` for Gymnasium."
    )


class FoundStates:
    def __init__(self, columns: Sequence[str]) -> None:
        self.columns, self.numbers = columns, dict[Cells, int]()
        self.entries, self.first_pair = list[Entry](), array("q", [0])
        self.on_state: OnState = lambda *_: False
        self.moved = self.full = False
        self._space = Space.empty(columns, ())

    def add(self, entry: Entry) -> int:
        state = len(self.entries)
        first = self.first_pair[state]
        try:
            if first + len(entry.actions) > space.MAX_PAIRS:
                raise Full
            self.moved |= self.on_state(state, first, entry)
        except Full:
            self.full = True
            raise
        self.first_pair.append(first + len(entry.actions))
        self.numbers[entry.cells] = state
        self.entries.append(entry)  # last, since Ctrl-C may come at any time
        return state

    def keep(self, states: int) -> None:
        """Once it is full: the others came only in an episode that was broken off."""
        del self.entries[states:]

    def name(self, cells: Cells) -> str:
        return name_of_state(self.columns, cells)

    def space(self) -> Space:
        """As it is now, with no labels: a learner needs none."""
        if self._space.states != len(self.entries):
            first_pair = np.array(self.first_pair[: len(self.entries) + 1])
            self._space = Space({}, (), first_pair, np.broadcast_to(0, first_pair[-1]))
        return self._space

    def labelled(self, states: Sequence[int]) -> Space:
        entries = [self.entries[state] for state in states]
        lists = dict.fromkeys(entry.actions for entry in entries)
        place = {label: n for n, label in enumerate(dict.fromkeys(chain.from_iterable(lists)))}
        places = {own: array("q", map(place.__getitem__, own)).tobytes() for own in lists}
        columns = enumerate(self.columns)
        return Space(
            {name: column_of([entry.cells[n] for entry in entries]) for n, name in columns},
            tuple(place),
            np.cumsum([0, *(len(entry.actions) for entry in entries)]),
            np.frombuffer(b"".join(places[entry.actions] for entry in entries), np.int64),
        )
