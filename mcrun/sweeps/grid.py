"""From a config with a `sweep` key to its combinations."""

import itertools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mcrun.errors import InputError
from mcrun.experiment.config import Config, Request, configure
from mcrun.experiment.identity import with_paths
from mcrun.experiment.keys import KEYS
from mcrun.files import values

MAX_COMBINATIONS = 10_000
NOT_SWEPT = {
    "seed": "Use `runs` for several seeds.",
    "runs": "Give it once; all combinations share their seeds.",
    "command": "Write a sweep for each command.",
    "sweep": "List all keys in the one sweep.",
}


@dataclass(frozen=True)
class Combination:
    values: dict[str, Any]  # each swept key's value, as a number or as text
    config: Config

    @property
    def title(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.values.items()) or "the config"


@dataclass(frozen=True)
class Grid:
    command: str
    lists: dict[str, list[Any]]  # as typed
    combinations: list[Combination]

    def fixed(self) -> dict[str, Any]:
        """The settings that were given and aren't swept."""
        request = self.combinations[0].config.request
        keys = [key for key in KEYS if key not in ("sweep", "command")]
        given = {key: value for key in keys if (value := request.parsed(key)) is not None}
        for dotted in self.lists:
            given = _without(given, dotted.split("."))
        return given

    def resolved_lists(self) -> dict[str, list[Any]]:
        """The lists with their paths parsed, so that they can be saved elsewhere."""
        request = self.combinations[0].config.request
        return {
            dotted: [_resolved(request, dotted, value) for value in options]
            for dotted, options in self.lists.items()
        }


def expand(request: Request) -> Grid:
    command, lists = request.parsed("command") or "predict", request.parsed("sweep") or {}
    lists = {_spelled(dotted): options for dotted, options in lists.items()}
    with request.about("sweep"):
        for key in lists.keys() & NOT_SWEPT:
            raise InputError(f"`{key}` can't be swept. {NOT_SWEPT[key]}")
        if (count := math.prod(map(len, lists.values()))) > MAX_COMBINATIONS:
            raise InputError(
                f"it has {count:,} combinations, and the limit is {MAX_COMBINATIONS:,}. Use fewer."
            )
        labels = {dotted: _labels(dotted, options) for dotted, options in lists.items()}
    origin = f"{request.origins.get('sweep') or 'the call'}: sweep"
    combinations = []
    for picks in itertools.product(*(range(len(options)) for options in lists.values())):
        chosen = dict(zip(lists, picks, strict=True))
        one = request.set("sweep", None, "")
        for dotted in sorted(chosen, key=lambda key: key.count(".")):  # `env` before `env.slip`
            one = one.set(dotted, lists[dotted][chosen[dotted]], origin)
        shown = {dotted: labels[dotted][pick] for dotted, pick in chosen.items()}
        combinations.append(Combination(shown, configure(command, one)))
    return Grid(command, lists, combinations)


def _spelled(dotted: str) -> str:
    key, dot, rest = dotted.partition(".")
    return key.replace("-", "_") + dot + rest


def _labels(key: str, options: list[Any]) -> list[Any]:
    """The values for a table's column: all whole numbers, all numbers, or all text."""
    typed = [values.typed(option) for option in options]
    if all(type(value) in (int, float) for value in typed):
        whole = all(value == int(value) and abs(value) < 2**63 for value in typed)
        shown: list[Any] = list(map(int if whole else float, typed))
    else:
        shown = [
            json.dumps(with_paths(value, str), ensure_ascii=False).replace('"', "")
            if isinstance(option, Mapping | list | tuple | bool | None)
            else str(option)
            for option, value in zip(options, typed, strict=True)
        ]
    if len(set(shown)) < len(shown):
        raise InputError(f"{key} lists a value twice. Keep one.")
    return shown


def _without(settings: Any, path: list[str]) -> Any:
    if not isinstance(settings, Mapping) or path[0] not in settings:
        return settings
    rest = {key: value for key, value in settings.items() if key != path[0]}
    return rest | ({path[0]: _without(settings[path[0]], path[1:])} if path[1:] else {})


def _resolved(request: Request, dotted: str, value: Any) -> Any:
    key, *path = dotted.split(".")
    found = request.set(dotted, value, "").parsed(key)
    for part in path:
        if not isinstance(found, Mapping) or part not in found:
            return values.typed(value)
        found = found[part]
    return found
