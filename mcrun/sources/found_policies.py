"""Policies for states that are found as play goes on. Each is asked once about each state."""

import math
import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from mcrun.config.algo import Algo
from mcrun.config.policy import always_action, policy_file, policy_name
from mcrun.envs.problem import Problem
from mcrun.episodes import lookup
from mcrun.episodes.found import Actions, Row, even_row
from mcrun.errors import InputError, UserCodeError, shown, suggest
from mcrun.files import cells as text_cells
from mcrun.files.frames import is_frame
from mcrun.files.probabilities import FLOAT_ERROR, check_sums, read_probabilities
from mcrun.files.table import Table
from mcrun.mdp.labels import NUMBERS, Cells, name_of_state, text_of
from mcrun.sources.policies import Policies
from mcrun.user_code.function import UserFunction, in_scope
from mcrun.user_code.origin import reported
from mcrun.user_code.purity import Watched

# From a state as policies see it, its cells and its actions. None where it has no action.
Policy = Callable[[Any, Cells, Actions], Row | None]


def found_policy(spec: Any, policies: Policies, problem: Problem) -> Policy:
    plain, epsilon = _plain(spec, policies, problem), policies.epsilon(spec)
    given = spec.get("otherwise") if isinstance(spec, Mapping) else None
    otherwise = found_policy(given, policies, problem) if given else None
    if not (epsilon or otherwise):
        return plain

    def policy(seen: Any, cells: Cells, actions: Actions) -> Row | None:
        row = plain(seen, cells, actions) or (otherwise and otherwise(seen, cells, actions))
        if not (row and epsilon):
            return row or None
        return Row.of((1 - epsilon) * row.probability + epsilon / len(actions.labels))

    return policy


def _plain(spec: Any, policies: Policies, problem: Problem) -> Policy:
    if isinstance(spec, Mapping) and "base" in spec:
        return found_policy(spec["base"], policies, problem)
    if file := policy_file(spec):
        source = file[0]
        if isinstance(source, Algo):
            choose = _asking(policies.function(source), policies.parameters(source))
        elif isinstance(source, Path) or is_frame(source.value):
            choose = _looking_up(policies.table(file, problem), problem, policies.notes)
        elif callable(source.value):
            choose = _asking(UserFunction(source.name, source.value), {})
        elif isinstance(by_state := source.value, Mapping):
            choose = lambda seen, cells: by_state.get(seen, by_state.get(cells))  # noqa: E731
        else:
            raise InputError(
                f"got {shown(source.value)}, but this simulator's states have no numbers before "
                "they are found. Give a function of the state, a dict, a file or a DataFrame."
            )
    elif (action := always_action(spec)) is not None:
        choose = lambda seen, cells: action  # noqa: E731
    else:
        policies.resolve(spec, problem)  # refuses all but `uniform`
        return lambda seen, cells, actions: even_row(len(actions.labels))

    def policy(seen: Any, cells: Cells, actions: Actions) -> Row | None:
        choice = choose(seen, cells)
        if type(choice) in (int, str) and (row := actions.rows.get(choice)):
            return row
        if choice is None or len(actions.labels) == 1:
            return even_row(1) if len(actions.labels) == 1 else None
        try:
            row = row_of(choice, actions)
            return actions.rows.setdefault(choice, row) if type(choice) in (int, str) else row
        except InputError as error:
            state = name_of_state(problem.space.columns, cells)
            raise InputError(f"in {state}, {policy_name(spec)} {error}") from None

    return policy


def row_of(choice: Any, actions: Actions) -> Row:
    """From an action, a mapping of actions to probabilities, or a probability for each."""
    if isinstance(choice, np.ndarray | list):
        choice = np.asarray(choice).tolist()
    if isinstance(choice, list):
        spells, fits = text_of(tuple(choice)) in actions.labels, len(choice) == len(actions.labels)
        if spells == fits:
            raise InputError(
                f"gives {shown(choice)}. Give an action of several numbers as a tuple, and "
                "probabilities as a dict from actions."
            )
        choice = tuple(choice) if spells else dict(zip(actions.labels, choice, strict=True))
    key = tuple(choice.items()) if isinstance(choice, Mapping) else ((choice, 1.0),)
    try:
        return actions.rows[key]
    except KeyError:
        pass
    except TypeError:
        raise InputError(f"gives {shown(choice)}, which is no action.") from None
    probability = np.zeros(len(actions.labels))
    for action, share in key:
        if not (isinstance(share, NUMBERS) and share >= 0):
            raise InputError(f"gives {shown(action)} the probability {shown(share)}.")
        if share:
            probability[_place(action, actions)] += share
    if not abs(probability.sum() - 1) <= 10 * FLOAT_ERROR:
        raise InputError(f"gives probabilities that sum to {probability.sum():.8g}, and not to 1.")
    return actions.rows.setdefault(key, Row.of(probability / probability.sum()))


def _place(action: Any, actions: Actions) -> int:
    if (label := text_of(action)) in actions.labels:
        return actions.labels.index(label)
    if (place := lookup.find_actions(actions.labels, pl.Series([label]))[0]) != lookup.MISSING:
        return int(place)
    shown_as = shown(action) if isinstance(action, str) else label
    raise InputError(
        f"takes the action {shown_as}, which that state lacks. {suggest(label, actions.labels)}"
    )


def _asking(function: UserFunction, parameters: Mapping[str, Any]) -> Callable[[Any, Cells], Any]:
    ask = in_scope(partial(function.plain, **parameters), function.scope)
    watched = Watched(ask, function.plain, function.name)

    def choose(seen: Any, cells: Cells) -> Any:
        try:
            return watched(seen)
        except (Exception, SystemExit):
            with reported(function.name, UserCodeError):
                raise

    return choose


def _looking_up(table: Table, problem: Problem, notes: list[str]) -> Callable[[Any, Cells], Any]:
    names = list(problem.space.columns)
    present = [name for name in names if name in table.frame]
    places, groups = [names.index(name) for name in present], table.distinct(present)[0]
    twice = ~pl.Series(table.distinct([*present, "action"])[0]).is_first_distinct()
    table.refuse(twice, "It is listed twice. Keep one.", *present, "action")
    notes += check_sums(table, groups, lambda _: "the actions of this state")
    shares = read_probabilities(table)
    shares = (shares / np.bincount(groups, shares)[groups]).tolist()

    @cache
    def choices(are_text: tuple[bool, ...]) -> dict[Cells, dict[str, float]]:
        """The label 1.0 is the number 1, but is not the name `1`."""
        columns = [
            typed_cells(table, name) if not text else table.frame[name].cast(pl.String).to_list()
            for name, text in zip(present, are_text, strict=True)
        ]
        for name, cells, text in zip(present, columns, are_text, strict=True):
            if not text:  # such a row would match no state, and `otherwise` would hide that
                spoilt = pl.Series([_is_spoilt(cell) for cell in cells])
                table.refuse(spoilt, "The states have numbers there, such as 2 or 0.5.", name)
        found: dict[Cells, dict[str, float]] = {}
        labels = table.frame["action"].cast(pl.String)
        for key, action, share in zip(zip(*columns, strict=True), labels, shares, strict=True):
            found.setdefault(key, {})[action] = share
        return found

    def choose(seen: Any, cells: Cells) -> Any:
        key = tuple([cells[place] for place in places])
        return choices(tuple([isinstance(cell, str) for cell in key])).get(key)

    return choose


def _is_spoilt(cell: Any) -> bool:
    """A name or a tuple may stand beside numbers, but not `0,5`, `12 kg` or NaN."""
    if isinstance(cell, str):
        return bool(re.match(r"-?\d", cell) and re.search(r"[^-0-9.e ()]", cell))
    return bool(math.isnan(cell))


def typed_cells(table: Table, column: str) -> list[Any]:
    """Each as the number that it spells, if it spells one."""
    texts = table.frame[column].cast(pl.String)
    spelled = text_cells.spellings(texts)
    kinds = (spelled.cast(kind, strict=False).to_list() for kind in (pl.Int64, pl.Float64))
    return [next(c for c in row if c is not None) for row in zip(*kinds, texts, strict=True)]
