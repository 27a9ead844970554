"""A policy that is a dict, an array or a function, as the rows of a policy file."""

import re
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from mcrun import parsers
from mcrun.envs.problem import Problem
from mcrun.episodes import lookup
from mcrun.errors import InputError, UserCodeError, shown
from mcrun.mdp.space import Space
from mcrun.user_code.origin import reported
from mcrun.user_code.purity import Watched

Row = dict[str, Any]
Choice = Any  # an action, or a mapping of actions to probabilities. None where there is neither


def policy_rows(policy: Any, name: str, problem: Problem) -> list[Row]:
    space, base = problem.space, problem.extension.base if problem.extension else problem.space
    if isinstance(policy, Mapping):
        return [
            row
            for state, choice in policy.items()
            for row in _of({"state": _plain(state)}, _by_action(choice, problem))
        ]
    if callable(policy):
        kind = namedtuple("State", list(base.columns), rename=True)  # type: ignore[misc]
        states = problem.states() if problem.states else _labels(base)
        if len(base.columns) > 1:
            states = [kind(*state) if type(state) is tuple else state for state in states]
        with reported(name, UserCodeError):
            chosen = Watched(policy, policy, name).of_all(states)
        return _rows(base, [_by_action(choice, problem) for choice in chosen])

    array = np.asarray(None)
    with suppress(ValueError):
        array = np.ma.asarray(policy).filled(0)
    spaces = [space] if base is space else [base, space]
    readings = [(s, *reading) for s in spaces for reading in _readings(array, s, problem)]
    if not readings:
        raise InputError(
            f"got {shown(policy)}; use a name, a file, a DataFrame, a dict, a function, or an "
            f"array of {space.states:,} actions or of {space.states:,} × {len(space.actions)} "
            "probabilities. On a log, an array must be indexed by the states' own numbers."
        )
    # With no sound reading, the table's own checks say what is wrong with the first.
    first, *others = [_rows(s, choices) for s, choices, sound in readings if sound] or [
        _rows(*readings[0][:2])
    ]
    if any(other != first for other in others):
        raise InputError(
            f"an array of the shape {array.shape} can be read in two ways here, as actions or as "
            "probabilities, by the states' own numbers or by their rows. Give a function of the "
            "state, a dict or a DataFrame."
        )
    return first


def _rows(space: Space, choices: Sequence[Choice]) -> list[Row]:
    states = lookup.label_frame(space).iter_rows(named=True)
    return [
        row for state, choice in zip(states, choices, strict=True) for row in _of(state, choice)
    ]


def _of(state: Row, choice: Choice) -> list[Row]:
    chances = choice if isinstance(choice, Mapping) else {_plain(choice): 1}
    return [
        state | {"action": _plain(action), "probability": _plain(chance)}
        for action, chance in chances.items()
        if choice is not None
    ]


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return (
        tuple(map(_plain, value))
        if isinstance(value, list | tuple)
        else getattr(value, "name", value)
    )


def _labels(space: Space) -> list[Any]:
    columns = [column.tolist() for column in space.columns.values()]
    return list(zip(*columns, strict=True)) if len(columns) > 1 else columns[0]


def _own_numbers(labels: Any) -> Any:
    """The labels as indices, or None if they aren't all whole numbers from 0 up."""
    numbers = pl.Series(list(labels), strict=False).cast(pl.String).cast(pl.UInt32, strict=False)
    return None if numbers.null_count() else numbers.to_numpy()


def _has_order(problem: Problem) -> bool:
    """A log's actions, and its states too, come as its rows happen to show them."""
    return bool(problem.model or problem.simulator) and problem.actions_in_order


@lru_cache(1)
def _spellings(actions: tuple[str, ...]) -> set[tuple[str, ...]]:
    return {tuple(re.findall(r"[^\s,()\[\]]+", action)) for action in actions}


def _by_action(choice: Any, problem: Problem) -> Choice:
    """A list or an array has the probability of each action, unless it spells one."""
    if not isinstance(choice, list | np.ndarray) or np.ndim(choice) != 1:
        return choice
    actions, ordered = problem.space.actions, _has_order(problem)
    spells = tuple(map(str, np.asarray(choice).tolist())) in _spellings(actions)
    numbered = all(action.isdecimal() and int(action) < len(choice) for action in actions)
    if numbered and problem.actions_in_order:
        actions = tuple(map(str, range(len(choice))))
    elif len(choice) != len(actions) or (spells and not ordered):
        return choice
    elif not ordered:
        raise InputError(
            "the actions have no order that a list of probabilities could be known to follow. Give "
            "a dict from actions to probabilities."
        )
    if spells and len(choice) > 1:
        raise InputError(
            f"{shown(choice)} may be an action, or a probability for each. Give the first as a "
            "tuple, and the second as a dict."
        )
    return {action: chance for action, chance in zip(actions, choice, strict=True) if chance}


def _readings(array: Any, space: Space, problem: Problem) -> Iterator[tuple[list[Choice], bool]]:
    """Each state's choice, and whether all are sound: as actions, and as rows of probabilities."""
    indices = [_own_numbers(column) for column in space.columns.values()]
    # Other problems may have numbers beyond their last state, such as that of an ending.
    whole = [
        name == "time" or bool(problem.simulator or problem.original) for name in space.columns
    ]
    for extra in (0, 1):
        if array.ndim == len(indices) + extra and all(
            index is not None and (index.max() == size - 1 if exact else index.max() < size)
            for index, size, exact in zip(indices, array.shape, whole, strict=False)
        ):
            by_state = array[tuple(indices)]
        elif (
            array.ndim == 1 + extra
            and len(array) == space.states
            and (problem.model or problem.simulator)
        ):
            by_state = array
        else:
            continue
        if not extra:
            yield _as_actions(by_state, space, _has_order(problem))
        elif array.dtype.kind in "biuf":
            choices = [_by_action(row, problem) for row in by_state]
            sums = by_state.sum(axis=1)
            if isinstance(choices[0], Mapping):
                yield choices, bool((np.isclose(sums, 1, atol=0.01) | (sums == 0)).all())


def _as_actions(array: Any, space: Space, ordered: bool) -> tuple[list[Choice], bool]:
    named = ordered and not all(parsers.NUMERAL.fullmatch(action) for action in space.actions)
    if named and array.dtype.kind in "iub" and ((array >= 0) & (array < len(space.actions))).all():
        return [space.actions[int(place)] for place in array], True
    labels = pl.Series(list(set(map(str, array.tolist()))))
    return array.tolist(), bool(
        (lookup.find_actions(space.actions, labels) != lookup.MISSING).all()
    )
