"""Policies that are Python objects: a dict, an array or a function.

An *answer* is what such a policy gives for one state: an action, a mapping from actions to
probabilities, or None.
"""

import re
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mcrun import parsers
from mcrun.errors import InputError, UserCodeError, shown
from mcrun.mdp import lookup
from mcrun.mdp.space import Space
from mcrun.problems.problem import Problem
from mcrun.user_code.origin import reported
from mcrun.user_code.purity import Watched

Row = dict[str, Any]  # of a policy file


class Order(Enum):
    """The order in which the user thinks of the actions, beside the order that mcrun has."""

    SAME = auto()
    OTHER = auto()
    NONE = auto()  # a log's actions come as its rows happen to show them


class Reading(NamedTuple):
    """One way to read an array."""

    space: Space
    answers: list[Any]  # for each of its states
    is_sound: bool  # whether all are actions of the problem, or probabilities that sum to 1


def as_answer(given: Any, actions: tuple[str, ...], order: Order) -> Any:
    """Reads a list or an array as a probability for each action, unless it spells an action.

    Anything but a list or an array stays as it is.
    """
    if not isinstance(given, list | np.ndarray):
        return given
    if np.ndim(given) != 1:
        return _plain(given)
    shares = np.asarray(given).tolist()
    spells_action = tuple(map(str, shares)) in _spellings(actions)
    are_indices = all(action.isdecimal() and int(action) < len(shares) for action in actions)
    if are_indices and order is not Order.OTHER:
        actions = tuple(map(str, range(len(shares))))
    elif len(shares) != len(actions) or (spells_action and order is not Order.SAME):
        return _plain(given)
    elif order is not Order.SAME:
        raise InputError(
            "the actions have no order that a list of probabilities could be known to follow. Give "
            "a dict from actions to probabilities."
        )
    if spells_action and len(shares) > 1:
        raise InputError(
            f"{shown(given)} may be an action, or a probability for each. Give the first as a "
            "tuple, and the second as a dict."
        )
    return {action: share for action, share in zip(actions, shares, strict=True) if share}


@lru_cache(16)
def _spellings(actions: tuple[str, ...]) -> set[tuple[str, ...]]:
    return {tuple(re.findall(r"[^\s,()\[\]]+", action)) for action in actions}


def policy_rows(policy: Any, name: str, problem: Problem) -> list[Row]:
    """Returns the rows that a policy file would have, for a problem whose states are listed."""
    if isinstance(policy, Mapping):
        return [
            row
            for state, given in policy.items()
            for row in _rows_of({"state": _plain(state)}, _answer(given, problem))
        ]
    if callable(policy):
        return _rows(problem.own_space, _ask_all(policy, name, problem))
    return _rows_of_array(policy, problem)


def _ask_all(policy: Any, name: str, problem: Problem) -> list[Any]:
    space = problem.own_space
    states = problem.states() if problem.states else _labels(space)
    if len(space.columns) > 1:
        named = namedtuple("State", list(space.columns), rename=True)  # type: ignore[misc]
        states = [named(*state) if type(state) is tuple else state for state in states]
    with reported(name, UserCodeError):
        given = Watched(policy, policy, name).of_all(states)
    answers = [_answer(one, problem) for one in given]
    if not problem.is_only_logged:  # as in a simulator, a state takes its only action in any case
        for state in np.flatnonzero(np.diff(space.first_pair) == 1):
            answers[state] = space.actions[space.pair_action[space.first_pair[state]]]
    return answers


def _answer(given: Any, problem: Problem) -> Any:
    return as_answer(given, problem.space.actions, _order_of(problem))


def _order_of(problem: Problem) -> Order:
    if problem.is_only_logged:
        return Order.NONE
    return Order.SAME if problem.actions_in_order else Order.OTHER


def _rows(space: Space, answers: Sequence[Any]) -> list[Row]:
    states = lookup.label_frame(space).iter_rows(named=True)
    return [
        row
        for state, answer in zip(states, answers, strict=True)
        for row in _rows_of(state, answer)
    ]


def _rows_of(state: Row, answer: Any) -> list[Row]:
    if answer is None:
        return []
    shares = answer if isinstance(answer, Mapping) else {_plain(answer): 1}
    return [
        state | {"action": _plain(action), "probability": _plain(share)}
        for action, share in shares.items()
    ]


def _plain(value: Any) -> Any:
    """Returns Python's own value for one of NumPy's, and the name of an enum's member."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return getattr(value, "name", value)


def _labels(space: Space) -> list[Any]:
    columns = [column.tolist() for column in space.columns.values()]
    return list(zip(*columns, strict=True)) if len(columns) > 1 else columns[0]


def _rows_of_array(policy: Any, problem: Problem) -> list[Row]:
    """An array is refused unless all sound ways to read it agree."""
    array = np.asarray(None)
    with suppress(ValueError):
        array = np.ma.asarray(policy).filled(0)
    space = problem.space
    spaces = [problem.own_space, space] if problem.extension else [space]
    readings = [reading for one in spaces for reading in _readings(array, one, problem)]
    if not readings:
        raise InputError(
            f"got {shown(policy)}; use a name, a file, a DataFrame, a dict, a function, or an "
            f"array of {space.states:,} actions or of {space.states:,} × {len(space.actions)} "
            "probabilities. On a log, an array must be indexed by the states' own numbers."
        )
    # With no sound reading, the table's own checks say what is wrong with the first.
    sound = [reading for reading in readings if reading.is_sound] or readings[:1]
    first, *others = [_rows(reading.space, reading.answers) for reading in sound]
    if any(other != first for other in others):
        raise InputError(
            f"an array of the shape {array.shape} can be read in two ways here, as actions or as "
            "probabilities, by the states' own numbers or by their rows. Give a function of the "
            "state, a dict or a DataFrame."
        )
    return first


def _readings(array: Any, space: Space, problem: Problem) -> Iterator[Reading]:
    """Yields the array as an action for each state, and as probabilities, where its shape fits."""
    actions = _by_state(array, array.ndim, space, problem)
    if actions is not None:
        yield _as_actions(actions, space, _order_of(problem) is Order.SAME)
    shares = _by_state(array, array.ndim - 1, space, problem)
    if shares is not None and array.dtype.kind in "biuf":
        answers = [_answer(row, problem) for row in shares]
        sums = shares.sum(axis=1)
        if isinstance(answers[0], Mapping):
            is_sound = (np.isclose(sums, 1, atol=0.01) | (sums == 0)).all()
            yield Reading(space, answers, bool(is_sound))


def _by_state(array: Any, axes: int, space: Space, problem: Problem) -> Any:
    """Returns each state's entry, if the first `axes` of the array can stand for the states."""
    indices = [_own_numbers(column) for column in space.columns.values()]
    if axes == len(indices) and all(index is not None for index in indices):
        fits = []
        for name, index, size in zip(space.columns, indices, array.shape, strict=False):
            # Other problems may have numbers beyond their last state, such as that of an ending.
            must_fill = name == "time" or problem.simulator or problem.original
            fits.append(index.max() == size - 1 if must_fill else index.max() < size)
        if all(fits):
            return array[tuple(indices)]
    if axes == 1 and len(array) == space.states and not problem.is_only_logged:
        return array
    return None


def _own_numbers(labels: Any) -> Any:
    """Returns the labels as indices, or None if they aren't all whole numbers from 0 up."""
    numbers = pl.Series(list(labels), strict=False).cast(pl.String).cast(pl.UInt32, strict=False)
    return None if numbers.null_count() else numbers.to_numpy()


def _as_actions(array: Any, space: Space, in_order: bool) -> Reading:
    """Where the actions have names, whole numbers stand for their places."""
    has_names = not all(parsers.NUMERAL.fullmatch(action) for action in space.actions)
    holds_places = in_order and has_names and array.dtype.kind in "iub"
    if holds_places and ((array >= 0) & (array < len(space.actions))).all():
        return Reading(space, [space.actions[int(place)] for place in array], is_sound=True)
    labels = pl.Series(list(set(map(str, array.tolist()))))
    is_sound = (lookup.find_actions(space.actions, labels) != lookup.MISSING).all()
    return Reading(space, array.tolist(), bool(is_sound))
