"""This module lists the built-in environments, and parses the `env` key.

It is plain data: nothing here loads NumPy or Numba.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from mcrun import parsers
from mcrun.errors import InputError, shown
from mcrun.files.frames import is_frame
from mcrun.parsers import Function, Parser, function_in, number, whole_number
from mcrun.user_code.objects import UserObject

GYM = "gym:"
AS_THEY_ARE: Any = ()  # in place of `bins`: observations that aren't whole numbers are no states
TRACKS = ("bend", "hook")


class Parameter(NamedTuple):
    """One setting of a built-in environment, which is given under `env`."""

    default: Any
    parse: Parser
    help: str


@dataclass(frozen=True)
class Environment:
    """A built-in environment, as it is listed and built."""

    builder: str  # module:function in this package, which takes the parameters
    summary: str
    policies: str = ""  # the names of its own policies, as text to show
    parameters: dict[str, Parameter] = field(default_factory=dict)


def drawing(value: Any) -> Path | list[str]:
    """Parses a map, and returns its rows or the file that holds them."""
    if isinstance(value, list | tuple):
        return [str(row) for row in value]
    if isinstance(value, str) and ("\n" in value or re.fullmatch(r"[.#A-Z ]+", value)):
        return value.splitlines()
    return parsers.path(value)


def track(value: Any) -> Path | list[str] | str:
    """Parses a track, which is the name of a built-in one or else a map."""
    if isinstance(value, str) and re.fullmatch(r"(?![SF]+$)[\w-]+", value):
        return parsers.one_of(*TRACKS)(value)
    return drawing(value)


ENVIRONMENTS = {
    "blackjack": Environment(
        "blackjack:build",
        "Example 5.1, with an infinite deck",
        "stick-12 ... stick-21 (default stick-20)",
    ),
    "infinite-variance": Environment(
        "chains:infinite_variance",
        "Example 5.5, where ordinary importance sampling has infinite variance",
        "left (default), right",
    ),
    "random-walk": Environment(
        "chains:random_walk",
        "a walk from the middle of a line; leaving on the right pays 1",
        parameters={"size": Parameter(5, whole_number(1, 1_000_000), "number of states")},
    ),
    "gridworld": Environment(
        "gridworld:build",
        "moves on a text map; by default Example 4.1",
        "up, right, down, left",
        {
            "map": Parameter(
                ["G...", "....", "....", "...G"],
                drawing,
                "text or a file: . floor, # wall, S start, G goal, P pit, C cliff",
            ),
            "slip": Parameter(0.0, number(0, 1), "chance of moving to one side instead"),
            "step_reward": Parameter(-1.0, number(), "for an ordinary move"),
            "goal_reward": Parameter(None, number(), "for a move to a goal, if not step_reward"),
            "pit_reward": Parameter(-100.0, number(), "for a move into a pit, which ends it"),
            "cliff_reward": Parameter(-100.0, number(), "for a fall, back to a start"),
        },
    ),
    "racetrack": Environment(
        "racetrack:build",
        "Exercise 5.12: drive to the finish in few steps",
        parameters={
            "track": Parameter(TRACKS[0], track, f"{' or '.join(TRACKS)}, or text or a file"),
            "noise": Parameter(0.1, number(0, 1), "chance that the velocity doesn't change"),
        },
    ),
}

OWN_PROBLEMS = {
    "model.csv": "a table of state, action, next_state, probability, reward",
    "model.npz": "the arrays P and R, and any start and terminal",
    "gym:Taxi-v4": "a Gymnasium environment with discrete observations and actions",
    "sim.py:name": "your mcrun.simulator(...), a Gymnasium-style environment or a model",
}


def parse_env(value: Any) -> dict[str, Any]:
    """Returns the `env` key as a mapping with `name`, `file` or `transitions`, and parameters."""
    given = dict(value) if isinstance(value, Mapping) else {"name": value}
    if (label := given.pop("label", None)) is not None:
        return parse_env(given) | {"label": parsers.label(label)}
    kinds = [key for key in ("name", "file", "transitions") if key in given]
    if not kinds or isinstance(given.get("name"), Mapping | list):
        raise InputError("use a name, or a mapping with `name`, `file` or `transitions`.")
    source = given.pop(kinds[0])
    given = dict(sorted(given.items(), key=lambda item: str(item[0])))  # for the hash
    table_keys: dict[str, Parser] = {"terminal": parsers.labels}
    if kinds[0] == "transitions":
        return {"transitions": _transitions(source), **parsers.fields(given, table_keys)}
    if isinstance(source, UserObject) and is_frame(source.value):
        return {"file": source, **parsers.fields(given, table_keys)}
    if isinstance(source, Function | UserObject):
        return {"name": source, **parsers.typed(given)}
    if str(source).lower().startswith(GYM):
        return {"name": GYM + str(source)[len(GYM) :].strip(), **parsers.typed(given)}
    if function := function_in(source, "make_env"):
        return {"name": function, **parsers.typed(given)}
    if kinds[0] == "file" or parsers.looks_like_path(source):
        return {"file": parsers.path(source), **parsers.fields(given, table_keys)}
    if re.search(r"-v\d+$", str(source)):
        raise InputError(f"{shown(source)} is unknown. For Gymnasium's, write {GYM}{source}.")
    name = parsers.one_of(*ENVIRONMENTS)(source)
    parameters = ENVIRONMENTS[name].parameters
    defaults = {key: p.default for key, p in parameters.items() if p.default is not None}
    parsed = parsers.fields(given, {key: p.parse for key, p in parameters.items()})
    return {"name": name, **defaults, **parsed}


def _transitions(rows: Any) -> list[dict[str, str]]:
    """Parses the rows of a model that is written out in a config."""
    columns = ("state", "action", "next_state", "probability", "reward")
    if not isinstance(rows, list | tuple) or not rows:
        raise InputError(f"`transitions` must be a list of rows, each [{', '.join(columns)}].")
    keys = dict.fromkeys((*columns, "cost", "done"), parsers.label)
    records = []
    for index, row in enumerate(rows, 1):
        with parsers.about(f"transitions, row {index}"):
            if isinstance(row, list | tuple) and len(row) in (4, 5):  # a chain has no action
                names = [name for name in columns if len(row) == 5 or name != "action"]
                row = dict(zip(names, row, strict=True))
            elif isinstance(row, Mapping) and not {"next_state", "done"} & row.keys():
                raise InputError("`next_state` is missing. Use null to end the episode.")
            records.append({"next_state": "", **parsers.fields(row, keys)})
    return records


def is_code(env: Mapping[str, Any]) -> bool:
    """Says whether Python other than mcrun's own makes the problem."""
    return "name" in env and str(env["name"]) not in ENVIRONMENTS


def env_title(env: Mapping[str, Any]) -> str:
    """Returns a short name of the environment, for summaries and folders."""
    name = env.get("name")
    if "label" in env:
        return str(env["label"])
    if isinstance(name, Function):
        return f"{name.file.name}:{name.name}"
    if isinstance(name, UserObject):
        return name.name
    return str(name or (env["file"].name if "file" in env else "transitions"))
