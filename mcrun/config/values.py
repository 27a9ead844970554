"""This module parses the values that are more than a number or a word. `keys.py` has the keys."""

from collections.abc import Mapping
from typing import Any

from mcrun import parsers
from mcrun.config.algo import Algo, parse_algo
from mcrun.errors import InputError, shown
from mcrun.parsers import fields, label, labels, number, one_of, whole_number
from mcrun.user_code.objects import UserObject

MAX_EPISODES = 10**12
MAX_CHECKPOINTS = 100_000
MAX_TUNED = 20  # parameters
FILE_COLUMNS = (
    *("episode", "step", "action", "probability"),
    *("reward", "cost", "done", "truncated", "counted", "cluster"),
)

parse_episodes = whole_number(1, MAX_EPISODES)
parse_fraction = number(0, 1)


def parse_table(value: Any) -> Any:
    return value if isinstance(value, UserObject) else parsers.path(value)


def parse_bins(value: Any) -> list[list[float]]:
    rows = value if isinstance(value, list | tuple) else []
    if not rows or not all(isinstance(row, list | tuple) and len(row) == 3 for row in rows):
        raise InputError("give [low, high, count] for each number, as in [[-1, 1, 6], [0, 5, 10]].")
    bins = [
        [number()(low), number()(high), whole_number(1, 10**6)(count)] for low, high, count in rows
    ]
    if any(low >= high for low, high, _ in bins):
        raise InputError("each `low` must be below its `high`.")
    return bins


def parse_epsilon(value: Any) -> Any:
    if not isinstance(value, Mapping):
        word = str(value).replace(" ", "").lower()
        return word if word in ("1/n", "auto") else parse_fraction(value)
    if "visits" in value:
        return fields(value, {"visits": number(1e-9, 1e15)}, ["visits"])
    decay = one_of("geometric", "linear")
    epsilon = fields(
        value, {"start": parse_fraction, "end": parse_fraction, "decay": decay}, ["start", "end"]
    )
    if epsilon.get("decay") != "linear" and min(epsilon["start"], epsilon["end"]) < 1e-9:
        raise InputError("a geometric decay can't begin or end at 0. Add `decay: linear`.")
    return epsilon


def parse_recency(value: Any) -> Any:
    return "auto" if str(value).strip().lower() == "auto" else number(0, 8)(value)


def parse_start(value: Any) -> Any:
    """Parses `{file}`, or a list of states, each of which is a label or a mapping of labels."""
    if isinstance(value, Mapping) and "file" in value:
        return fields(value, {"file": parse_table}, ["file"])
    states = value if isinstance(value, list | tuple) else [value]
    if not states:
        raise InputError("the list is empty. Name a state.")
    return list(map(_state, states))


def _state(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return label(value)
    return dict(sorted((label(column), label(cell)) for column, cell in value.items()))


def parse_checkpoints(value: Any) -> int | list[int]:
    if not isinstance(value, list | tuple | range):
        return whole_number(1, MAX_CHECKPOINTS)(value)
    if len(value) > MAX_CHECKPOINTS:
        raise InputError(f"the limit is {MAX_CHECKPOINTS:,} checkpoints. List fewer.")
    return sorted(set(map(parse_episodes, value)))


def _state_columns(value: Any) -> str | list[str]:
    names = labels(value)
    if not names or len(set(map(parsers.normalise_name, names))) < len(names):
        raise InputError("list one or more different columns.")
    return names if len(names) > 1 else names[0]


def parse_columns(value: Any) -> Any:
    states = dict.fromkeys(("state", "next_state"), _state_columns)
    columns = fields(value, states | dict.fromkeys(FILE_COLUMNS, label))
    if "reward" in columns and "cost" in columns:
        raise InputError("name either `reward` or `cost`, not both.")
    return columns


def spelled(dotted: str) -> str:
    """Returns a dotted key with underscores for the hyphens that its flag has.

    What follows the first dot is left as it is.
    """
    key, dot, rest = dotted.partition(".")
    return key.replace("-", "_") + dot + rest


def parse_sweep(value: Any) -> dict[str, list[Any]]:
    """Parses the lists of a sweep. Nested mappings become dotted keys."""
    if not isinstance(value, Mapping):
        raise InputError(f"got {shown(value)}; map each key to a list, as in {{gamma: [0.9, 1]}}.")
    grid: dict[str, list[Any]] = {}
    for key, options in value.items():
        if isinstance(options, Mapping):
            grid |= {f"{key}.{inner}": found for inner, found in parse_sweep(options).items()}
        elif isinstance(options, list | tuple | range) and options:
            grid[spelled(str(key))] = list(options)
        else:
            raise InputError(f"{key}: got {shown(options)}; use a list of one or more values.")
    return grid


def parse_tune(value: Any) -> dict[str, list[float]]:
    """Parses the lowest and the highest value of each parameter. Two ints mean whole numbers."""
    if not isinstance(value, Mapping) or not 0 < len(value) <= MAX_TUNED:
        raise InputError(
            f"got {shown(value)}; map 1 to {MAX_TUNED} parameters to their lowest and highest "
            "values, as in {policy.level: [10, 50]}."
        )
    bounds = {}
    for key, ends in sorted(parse_sweep(value).items()):
        if not key.startswith("policy."):
            raise InputError(f"only a policy's parameters are tuned. Write `policy.{key}`.")
        with parsers.about(key):
            if len(ends) != 2 or number()(ends[0]) >= number()(ends[1]):
                raise InputError(f"got {shown(ends)}; give a low value, and then a higher one.")
        are_whole = all(type(end) is int for end in parsers.typed(ends))
        bounds[key] = parsers.typed(ends) if are_whole else list(map(number(), ends))
    return bounds


def parse_explore(value: Any) -> Algo:
    return parse_algo(value, "{name: softmax, temperature: 0.5}")
