"""A policy that is a dict, an array or a function, as the rows of a policy file."""

from collections import namedtuple
from collections.abc import Mapping
from typing import Any

import numpy as np

from mcrun import parsers
from mcrun.errors import InputError, UserCodeError, shown
from mcrun.mdp.space import Space
from mcrun.user_code.origin import reported

Row = dict[str, Any]


def dict_rows(policy: Mapping[Any, Any]) -> list[Row]:
    """Each state has an action, or a mapping of actions to probabilities."""
    return [
        {"state": _plain(state), "action": _plain(action), "probability": _plain(chance)}
        for state, choice in policy.items()
        for action, chance in (
            choice if isinstance(choice, Mapping) else {_plain(choice): 1}
        ).items()
    ]


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return (
        tuple(map(_plain, value))
        if isinstance(value, list | tuple)
        else getattr(value, "name", value)
    )


def choices(policy: Any, name: str, space: Space, own_states: list[Any] | None) -> dict[Any, Any]:
    """What a function or an array does in each state, by the state's labels."""
    labels = list(zip(*(column.tolist() for column in space.columns.values()), strict=True))
    keys = labels if len(space.columns) > 1 else [label for (label,) in labels]
    if not callable(policy):
        return dict(zip(keys, _array_choices(policy, space), strict=True))
    kind = namedtuple("State", list(space.columns), rename=True)  # type: ignore[misc]
    typed = [
        [parsers.typed(parsers.Text(x)) if isinstance(x, str) else x for x in row] for row in labels
    ]
    states = own_states or [kind(*row) if len(row) > 1 else row[0] for row in typed]
    with reported(name, UserCodeError):
        found = {key: policy(state) for key, state in zip(keys, states, strict=True)}
    return {key: _by_action(choice, space) for key, choice in found.items() if choice is not None}


def _by_action(choice: Any, space: Space) -> Any:
    """A list or an array has the probability of each action, unless it spells one."""
    if isinstance(choice, list | np.ndarray) and np.shape(choice) == (len(space.actions),):
        return {action: p for action, p in zip(space.actions, choice, strict=True) if p}
    return choice


def _array_choices(policy: Any, space: Space) -> list[Any]:
    try:
        array = np.asarray(policy)
    except ValueError:
        array = np.asarray(None)
    columns = list(space.columns.values())
    numbered = all(c.dtype != object and c.min() >= 0 for c in columns) and array.ndim - len(
        columns
    ) in (0, 1)
    if numbered and all(c.max() < size for c, size in zip(columns, array.shape, strict=False)):
        array = array[tuple(columns)]  # indexed by the state's own numbers
    if array.shape == (space.states, len(space.actions)):
        return [_by_action(row, space) for row in array]
    if array.shape != (space.states,):
        raise InputError(
            f"got {shown(policy)}; use a name, a file, a DataFrame, a dict, a function, or an "
            f"array of {space.states:,} actions or of {space.states:,} × {len(space.actions)} "
            "probabilities."
        )
    named = not all(parsers.NUMERAL.fullmatch(action) for action in space.actions)
    if named and array.dtype.kind in "iub" and ((array >= 0) & (array < len(space.actions))).all():
        return [space.actions[int(place)] for place in array]
    return list(array.tolist())
