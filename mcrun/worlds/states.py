"""The table that gives each state its number, whether it was listed beforehand or found in play.

A state is known by its *cells*, which are the numbers or texts in its row of the results. All other
tables go by the states' numbers. They *follow* this one, which tells them when to grow and what to
write in a new state's row.
"""

import copy
import weakref
from array import array
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np

from mcrun.arrays import Bools
from mcrun.episodes.policy_table import Choice, even_choice
from mcrun.errors import InputError, TooManyStates
from mcrun.mdp import space
from mcrun.mdp.space import Cells, Space, column_of, name_of_state, text_of

SPARE_STATES = 256
SPARE_PAIRS = 1024


class Actions:
    """The legal actions of a state. All states with the same actions share one of these."""

    def __init__(
        self,
        values: Sequence[Any],
        labels: Sequence[str] = (),
        masked_from: "Actions | None" = None,
    ) -> None:
        self.values = list(values)  # as the simulator takes them
        self.labels = tuple(labels or map(text_of, values))  # as tables show them
        self.masked_from = masked_from  # all of a Gymnasium space, where a mask has left only these
        self.choices: dict[Any, Choice] = {}  # which policies keep here, by what they answered

    def among_all(self) -> Bools:
        """Returns whether each action of the whole space is one of these."""
        return np.isin((self.masked_from or self).labels, self.labels)


class State(NamedTuple):
    """A state as a policy is asked about it."""

    value: Any  # as the user's function gets it
    cells: Cells
    actions: Actions


class Options(NamedTuple):
    """All that a learner is told of a state. It holds no object of the user's."""

    actions: tuple[str, ...]
    target: Choice  # of the policy to evaluate, or to begin with
    behavior: Choice  # of the policy that acts


def uniform_options(state: State) -> Options:
    """Returns the options of a state in which each action is taken equally often."""
    even = even_choice(len(state.actions.labels))
    return Options(state.actions.labels, even, even)


class Room(NamedTuple):
    """How large the tables that follow must be."""

    states: int
    pairs: int
    width: int  # the most actions of one state


class Follower(Protocol):
    """Tables that have a row for each state."""

    def resize(self, room: Room) -> None:
        """Grows the tables. It is never called while a kernel runs."""

    def write(self, states: range, first_pair: int, options: Options) -> None:
        """Fills the rows of new states, which all have the same options."""

    def restrict(self, state: int, legal: Bools, options: Options) -> None:
        """Leaves a listed state only the `legal` actions that its mask has shown."""


class TableFull(BaseException):
    """A new state would take the tables past their limit."""


def too_many_states() -> TooManyStates:
    """Returns the error for a run that `TableFull` has ended."""
    return TooManyStates(
        f"play has found more states than tables can hold: the limit is {space.MAX_PAIRS:,} "
        "state-action pairs. Make the states coarser, with `observe` in mcrun.simulator or with "
        "`bins` for Gymnasium."
    )


def uncovered(state: str, who: str = "the policy") -> InputError:
    """Returns the refusal of a policy that has no action for a state which it comes to."""
    return InputError(
        f"{who} has no action for {state}. Add a row for it, or say who acts there: "
        "{file: PATH, otherwise: uniform}."
    )


class StateTable:
    """The states of one run, or of one thread.

    Args:
        listed: The states that are known beforehand. If there are none, play finds them.
        usual: The options of every state that play may find, where all are known to be the same.
            The followers' spare rows are then filled in advance, and a new state costs no Python.
        most: The highest number of states that may be found.
    """

    def __init__(self, listed: Space, usual: Options | None = None, most: int = 2**31) -> None:
        self.listed = listed
        self.finds_states = not listed.states
        self.usual = usual
        self.count = listed.states
        self.first_pair: Any = array("q", [0]) if self.finds_states else listed.first_pair
        self.options: dict[int, Options] = {}  # of masked states, and found ones unless `usual`
        self.legal: dict[int, Bools] = {}  # of the listed states that a mask has restricted
        self.is_full = False
        self.room = Room(listed.states, listed.pairs, listed.width)
        self._most = most
        self._cells: list[Cells] = []
        self._numbers: dict[Cells, int] = {}
        self._written = self.count  # the states whose rows the follower has
        # A follower knows this table too, and a cycle would keep a run's tables after its end.
        self._follower: Callable[[], Follower | None] = lambda: None
        self._space = listed

    @property
    def pairs(self) -> int:
        return int(self.first_pair[self.count])

    @property
    def cells(self) -> list[Cells]:
        """The cells of each state."""
        if len(self._cells) < self.listed.states:
            columns = [column.tolist() for column in self.listed.columns.values()]
            self._cells = list(zip(*columns, strict=True))
        return self._cells

    @property
    def numbers(self) -> dict[Cells, int]:
        """The number of each state, by its cells. It is filled only once somebody asks."""
        known = len(self._numbers)
        if known < self.count:
            self._numbers.update(zip(self.cells[known:], range(known, self.count), strict=False))
        return self._numbers

    def name(self, cells: Cells) -> str:
        """Returns what a message calls a state."""
        return name_of_state(self.listed.columns, cells)

    def lead(self, follower: Follower) -> None:
        """Lets other tables follow from now on. They must have rows for the states so far."""
        self._follower = weakref.ref(follower)
        if self.finds_states:
            self._grow()

    def add(self, cells: Cells, options: Options) -> int:
        """Numbers a new state. This is safe while a kernel runs, since no table moves."""
        state = self.count
        first = self.first_pair[state]
        stop = first + len(options.actions)
        if stop > space.MAX_PAIRS or state == self._most:
            self.is_full = True
            raise TableFull
        self.first_pair.append(stop)
        self._cells.append(cells)
        is_next = self._written == state  # no earlier state is waiting for room
        fits = is_next and state < self.room.states and stop <= self.room.pairs
        if not self.usual:
            self.options[state] = options
            fits = fits and len(options.actions) <= self.room.width
            if fits and (follower := self._follower()):
                follower.write(range(state, state + 1), first, options)
        if fits:
            self._written += 1
        self.count += 1  # last, since Ctrl-C may come at any time
        return state

    def add_usual(self, cells: Sequence[Cells]) -> None:
        """Numbers many new states at once, which all have the `usual` options."""
        assert self.usual
        width = len(self.usual.actions)
        fitting = cells[: self._most_usual() - self.count]
        stop = self.pairs + width * len(fitting)
        self.first_pair.extend(range(self.pairs + width, stop + 1, width))
        self._cells += fitting
        self.count += len(fitting)
        self._written = min(self.count, self.room.states)
        if len(fitting) < len(cells):
            self.is_full = True
            raise TableFull

    def _most_usual(self) -> int:
        assert self.usual
        return min(self._most, space.MAX_PAIRS // len(self.usual.actions))

    def restrict(self, state: int, legal: Bools, options: Options) -> None:
        """Notes which actions of a listed state are legal, when its mask is first seen."""
        self.legal[state] = legal
        self.options[state] = options
        if follower := self._follower():
            follower.restrict(state, legal, options)

    def needs_room(self) -> bool:
        """Says whether the latest state has no row yet, or the next one would have none."""
        return self.finds_states and (self._written < self.count or self.count >= self.room.states)

    def make_room(self) -> None:
        """Grows the followers if they need it. No kernel may be using them."""
        if self.needs_room() and not (self.is_full and self._written == self.count):
            self._grow()

    def _grow(self) -> None:
        waiting = range(self._written, self.count)
        if self.usual:
            width = len(self.usual.actions)
            # One state past the limit, since machine code numbers it before Python can refuse it.
            states = min(self.count * 3 // 2 + SPARE_STATES, self._most_usual() + 1)
            room = Room(states, states * width, width)
        else:
            room = self._room_for(max((len(self.options[s].actions) for s in waiting), default=1))
        if follower := self._follower():
            self._resize_follower(follower, room, waiting)
        self.room = room
        self._written = self.count

    def _room_for(self, actions: int) -> Room:
        width = self.room.width
        if actions > width:
            width = max(actions, width + width // 4)
        return Room(self.count * 3 // 2 + SPARE_STATES, self.pairs * 3 // 2 + SPARE_PAIRS, width)

    def _resize_follower(self, follower: Follower, room: Room, waiting: range) -> None:
        try:
            follower.resize(room)
        except TableFull:
            self.is_full = True
            self.forget_from(waiting.start)
            raise
        if self.usual:
            first = self.first_pair[waiting.start]
            follower.write(range(waiting.start, room.states), first, self.usual)
        else:
            for state in waiting:
                follower.write(range(state, state + 1), self.first_pair[state], self.options[state])

    def forget_from(self, state: int) -> None:
        """Drops the last states of a full table, which came in an episode that was broken off."""
        for cells in self._cells[state:]:
            self._numbers.pop(cells, None)
        del self._cells[state:]
        del self.first_pair[state + 1 :]
        self.count = state
        self._written = min(self._written, state)

    def frozen(self) -> "StateTable":
        """Returns a view of the states so far, which leaves out any that are found later."""
        view = copy.copy(self)
        view._numbers = {}
        return view

    def space(self) -> Space:
        """Returns the states so far. Found ones have no labels here, since a learner needs none."""
        if self._space.states != self.count:
            self._space = Space.unlabelled(np.array(self.first_pair[: self.count + 1]))
        return self._space

    def labelled(self, states: range) -> Space:
        """Returns some of the states that were found, with the labels that results give them."""
        cells = self._cells[states.start : states.stop]
        columns = {
            name: column_of([own[place] for own in cells])
            for place, name in enumerate(self.listed.columns)
        }
        if self.usual:
            return Space.full(columns, self.usual.actions)
        first_pair = np.array(self.first_pair[states.start : states.stop + 1])
        labels, pair_action = _numbered(self.options[state].actions for state in states)
        return Space(columns, labels, first_pair - first_pair[0], pair_action)


def _numbered(actions: Iterable[tuple[str, ...]]) -> tuple[tuple[str, ...], Any]:
    """Returns all the labels in some states' actions, and each pair's place among those."""
    by_state = list(actions)
    distinct = dict.fromkeys(by_state)
    labels = tuple(dict.fromkeys(chain.from_iterable(distinct)))
    place = {label: number for number, label in enumerate(labels)}
    places = {own: array("q", [place[label] for label in own]).tobytes() for own in distinct}
    return labels, np.frombuffer(b"".join(places[own] for own in by_state), np.int64)
