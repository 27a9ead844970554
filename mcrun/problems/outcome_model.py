"""This module makes a user's model from a function that lists a state and action's outcomes."""

import numbers
from array import array
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from mcrun.arrays import offsets_of, totals
from mcrun.errors import InputError, UserCodeError, shown, suggest
from mcrun.mdp import lookup
from mcrun.mdp.model import END, Start, from_rows
from mcrun.mdp.space import MAX_PAIRS, Space, check_size
from mcrun.parsers import MAX_REWARD
from mcrun.problems.array_model import TOLERANCE
from mcrun.problems.problem import Problem
from mcrun.user_code.origin import reported

MAX_STATES = 1_000_000
MAX_OUTCOMES = 20_000_000


def outcome_model(outcomes: Any, actions: Any, start: Any, terminal: Any) -> Problem:
    """Returns the problem whose states are all those that `outcomes` leads to from `start`."""
    if (
        not callable(outcomes)
        or start is None
        or not (callable(actions) or isinstance(actions, Iterable))
    ):
        raise InputError(
            "give `outcomes` as a function, `actions` as a list or a function of the state, and "
            "`start` as a state, a list of states or a mapping of states to probabilities."
        )
    several = start if isinstance(start, list | range | set) else [start]
    same = None if callable(actions) else _listed(actions)
    search = _Search(outcomes, actions if same is None else lambda _: same, terminal)
    with reported("the model's function", UserCodeError):
        starts: Iterable[tuple[Any, float]]
        if isinstance(start, Mapping):
            starts = start.items()
        else:
            starts = [(state, 1 / len(several)) for state in several]
        opening = [(search.number(state), chance) for state, chance in starts]
        search.finish()
    return search.problem(opening)


def _listed(values: Any) -> list[Any]:
    """Returns one value or several as a list. A name is one value, and not its letters."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [] if values is None else [values]
    return list(islice(values, MAX_PAIRS + 1))


class _Search:
    """Finds the states, and numbers them as they come."""

    def __init__(self, outcomes: Any, actions: Any, terminal: Any) -> None:
        self.outcomes = outcomes
        self.actions_of = actions
        self.numbers: dict[Any, int] = {None: END}
        self.terminal = terminal
        self.pairs = 0
        try:
            self.endings = dict.fromkeys(_listed(terminal))
        except TypeError:
            raise InputError("`terminal` must list states: numbers, names or tuples.") from None
        self.states: list[Any] = []
        self.choices: list[list[Any]] = []
        self.pair = array("q")
        self.following = array("q")
        self.chance = array("d")
        self.reward = array("d")

    def number(self, state: Any) -> int:
        """Returns a state's number, or END for an ending. A new state gets the next number."""
        try:
            return self.numbers[state]
        except KeyError:
            pass
        except TypeError:
            raise InputError(
                f"{shown(state)} can't be a state. Use a number, a name or a tuple."
            ) from None
        if len(self.states) == MAX_STATES:
            raise InputError(
                f"it leads to more than {MAX_STATES:,} states, such as {shown(state)}. Bound them."
            )
        choices = [] if state in self.endings else _listed(self.actions_of(state))
        choices = list(dict.fromkeys(choices))
        self.pairs += len(choices)
        check_size(self.pairs)
        if choices:
            self.numbers[state] = len(self.states)
            self.states.append(state)
            self.choices.append(choices)
        else:  # with nothing to do, the episode has ended
            self.numbers[state] = END
        return self.numbers[state]

    def finish(self) -> None:
        """Asks for the outcomes of every state and action, until no new state turns up."""
        pair = 0
        for state, choices in zip(self.states, self.choices, strict=True):  # both grow meanwhile
            for action in choices:
                self._add(pair, state, action)
                pair += 1
        self._check_terminal()

    def _check_terminal(self) -> None:
        if isinstance(self.terminal, tuple) and self.terminal in self.numbers:
            raise InputError(
                f"`terminal` is {shown(self.terminal)}, which may be one state or several. Give "
                f"a list, such as [{shown(self.terminal)}]."
            )
        for state in self.endings:
            if state not in self.numbers:
                raise InputError(
                    f"`terminal` has {shown(state)}, but no outcome leads to such a state. Correct "
                    f"or remove it. {suggest(state, map(str, self.states[:5000]))}"
                )

    def _add(self, pair: int, state: Any, action: Any) -> None:
        """Checks and records the outcomes of one state and action."""
        total = 0.0
        call = f"outcomes({shown(state)}, {shown(action)})"
        for row in self.outcomes(state, action) or ():
            try:
                chance, following, reward = row
                valid = chance >= 0 and abs(reward) <= MAX_REWARD
            except (TypeError, ValueError):
                valid = False
            if not valid:
                raise InputError(
                    f"{call} gave {shown(row)}. Yield (probability, next state or None, reward)."
                )
            if chance:
                total += chance
                self.pair.append(pair)
                self.following.append(self.number(following))
                self.chance.append(chance)
                self.reward.append(reward)
                if len(self.pair) > MAX_OUTCOMES:
                    raise InputError(f"it has more than the limit of {MAX_OUTCOMES:,} outcomes.")
            elif isinstance(following, Hashable) and following in self.endings:
                self.number(following)  # it is no typo, although it can't come
        if not abs(total - 1) <= TOLERANCE:
            raise InputError(
                f"the probabilities of {call} sum to {float(total):.8g}, and not to 1."
            )

    def problem(self, opening: list[tuple[int, float]]) -> Problem:
        """Returns the problem, with its states sorted. `opening` has the starts' probabilities."""
        first, chances = np.array(opening, float).reshape(-1, 2).T
        if not self.states or (chances < 0).any() or not abs(chances.sum() - 1) <= TOLERANCE:
            raise InputError(
                "`start` needs a state that has actions, and probabilities that sum to 1."
            )
        order = list(range(len(self.states)))
        with suppress(TypeError):  # states of several kinds stay as they came
            order = sorted(order, key=self.states.__getitem__)
        rank = np.append(np.argsort(order), END)
        states = [self.states[index] for index in order]
        actions = list(dict.fromkeys(action for choices in self.choices for action in choices))
        if all(isinstance(action, numbers.Real) for action in actions):
            actions.sort()
        place = {action: index for index, action in enumerate(actions)}
        codes = np.array(
            [rank[s] * len(place) + place[a] for s, own in enumerate(self.choices) for a in own]
        )
        pairs, pair = np.unique(codes, return_inverse=True)
        first_pair = offsets_of(pairs // len(place), len(states))
        space = Space(_columns(states), _labels("actions", actions), first_pair, pairs % len(place))

        begins = totals(rank[first.astype(np.int64)] + 1, chances / chances.sum(), len(states) + 1)
        start = Start(begins[1:], ((begins[0], 0.0),) if begins[0] else ())
        rows = (
            pair[np.asarray(self.pair)],
            np.asarray(self.chance),
            rank[np.asarray(self.following)],
        )
        model = from_rows(space, *rows, np.asarray(self.reward), start)
        in_order = bool((np.diff(codes) > 0)[np.diff(codes // len(place)) == 0].all())
        return Problem(
            space, model, states=lambda: states, actions=actions, actions_in_order=in_order
        )


def _labels(what: str, values: list[Any]) -> tuple[str, ...]:
    """Returns the values as text, and refuses two different ones that are written alike."""
    texts = tuple(
        " ".join(map(str, v)) if isinstance(v, tuple) else str(getattr(v, "name", v))
        for v in values
    )
    if len(set(texts)) < len(set(values)):
        raise InputError(f"two {what} are written alike, such as 1 and '1'. Rename one.")
    return texts


def _columns(states: list[Any]) -> dict[str, Any]:
    """Returns the states as columns: one for each field of a tuple, or else a single one."""
    size = len(states[0]) if isinstance(states[0], tuple) else 0
    if not size or any(not isinstance(state, tuple) or len(state) != size for state in states):
        names = ["state"]
        parts = [states]
    else:
        fields = next(filter(None, (getattr(state, "_fields", None) for state in states)), None)
        names = lookup.state_names(fields or [f"state_{index}" for index in range(size)])
        parts = list(map(list, zip(*states, strict=True)))
    return {name: _column(part) for name, part in zip(names, parts, strict=True)}


def _column(values: list[Any]) -> Any:
    """Returns an array of whole numbers if all values are such, and otherwise one of labels."""
    if all(
        isinstance(value, numbers.Integral | np.bool_) and abs(int(value)) < 2**63
        for value in values
    ):
        return np.array(values, np.int64)
    return np.array(_labels("states", values), object)
