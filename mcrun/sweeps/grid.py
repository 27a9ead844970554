"""The combinations that a config with a `sweep` key stands for."""

import json
import math
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mcrun import parsers
from mcrun.config.grid import combinations, swept_lists
from mcrun.config.identity import fingerprint, in_one_order, with_paths
from mcrun.config.keys import KEYS, MEASURES, defaults_for
from mcrun.config.request import Request
from mcrun.config.settings import Config, configure
from mcrun.errors import InputError
from mcrun.files.inputs import Inputs
from mcrun.user_code.objects import UserObject, title_of

MAX_COMBINATIONS = 10_000
RANKED_BY = {
    "predict": ("mse", "rmse", "q_rmse", "start_value", "mean_rmse", "mean_return"),
    "control": MEASURES,
    "solve": ("start_value",),
}
NOT_SWEPT = {
    "seed": "Use `runs` for several seeds.",
    "runs": "Give it once; all combinations share their seeds.",
    "command": "Write a sweep for each command.",
    "rank_by": "Give it once.",
    "sweep": "List all keys in the one sweep.",
}


@dataclass(frozen=True)
class Combination:
    """One choice of a value for each swept key, and the config that it gives."""

    values: dict[str, Any]  # each swept key's value, as a number or as text
    config: Config

    @property
    def title(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.values.items()) or "the config"


@dataclass(frozen=True)
class Grid:
    """All the combinations of a sweep, and what they were made from."""

    command: str
    request: Request
    lists: dict[str, list[Any]]  # as typed
    combinations: list[Combination]

    def _unswept(self) -> dict[str, Any]:
        others = ("command", "sweep", *self.lists)
        given = self.request.given.items()
        return {key: value for key, value in given if key not in others and value is not None}

    def identity(self, inputs: Inputs) -> str:
        """Returns a hash that stays the same when `runs` or the lists grow."""
        fixed = {}
        defaults = defaults_for("sweep")
        unswept = self._unswept()
        for key in sorted(unswept, key=list(KEYS).index):
            value = unswept[key]
            if any(dotted.startswith(f"{key}.") for dotted in self.lists):
                # It may be incomplete alone, so it can't be parsed.
                fixed[key] = in_one_order(parsers.typed(_anchored(value, inputs)))
            elif key not in ("runs", "rank_by"):
                parsed = self.request.parsed(key)
                if parsed != defaults.get(key):
                    fixed[key] = parsed
        return fingerprint(["sweep", self.command, fixed, sorted(self.lists)], inputs)

    def settings(self, inputs: Inputs) -> dict[str, Any]:
        """Returns the config to save. Defaults differ by combination, so it stays as typed."""
        anchored: dict[str, Any] = _anchored({**self._unswept(), "sweep": self.lists}, inputs)
        return anchored


def expand(request: Request) -> Grid:
    """Checks the key `sweep`, and returns the grid of all its combinations."""
    command = request.parsed("command") or KEYS["command"].default
    lists = swept_lists(request, MAX_COMBINATIONS)
    if (rank_by := request.parsed("rank_by")) and rank_by not in RANKED_BY[command]:
        with request.about("rank_by"):
            raise InputError(f"{command} has no {rank_by}. Use {', '.join(RANKED_BY[command])}.")
    with request.about("sweep"):
        for key in lists.keys() & NOT_SWEPT:
            raise InputError(f"`{key}` can't be swept. {NOT_SWEPT[key]}")
        labels = {dotted: _labels(dotted, options) for dotted, options in lists.items()}
    found = []
    for places, own in combinations(request.set("rank_by", None, ""), lists):
        shown = {dotted: labels[dotted][place] for dotted, place in places.items()}
        found.append(Combination(shown, configure(command, own)))
    return Grid(command, request, lists, found)


def _labels(key: str, options: list[Any]) -> list[Any]:
    """Returns the values for a table's column: all whole numbers, all numbers, or all text."""
    typed = [parsers.typed(option) for option in options]
    if all(type(value) in (int, float) and math.isfinite(value) for value in typed):
        whole = all(value == int(value) and abs(value) < 2**63 for value in typed)
        shown: list[Any] = list(map(int if whole else float, typed))
    else:
        shown = [
            json.dumps(with_paths(_titled(value), str), ensure_ascii=False).replace('"', "")
            if isinstance(option, Mapping | list | tuple | bool | None) and not _label_of(option)
            else _label_of(option) or str(_titled(option))
            for option, value in zip(options, typed, strict=True)
        ]
    contents = [
        str(with_paths(option, str)) if _titled(option) != option else None for option in options
    ]
    if len(set(zip(shown, contents, strict=True))) < len(shown):
        raise InputError(f"{key} lists a value twice. Keep one.")
    # Objects may share a name.
    counts = Counter(shown)
    return [f"{name} {n}" if counts[name] > 1 else name for n, name in enumerate(shown, 1)]


def _label_of(option: Any) -> str:
    return str(option.get("label") or "") if isinstance(option, Mapping) else ""


def _titled(value: Any) -> Any:
    """Returns a value with each object's name in the place of that object."""
    if isinstance(value, Mapping):
        return {key: _titled(item) for key, item in value.items()}
    if isinstance(value, UserObject):
        return value.name
    return title_of(value) if callable(value) else value


def _anchored(value: Any, inputs: Inputs) -> Any:
    """Returns a setting as typed, but with a real path wherever it names a file that was read."""
    if isinstance(value, Mapping):
        return {key: _anchored(item, inputs) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_anchored(item, inputs) for item in value]
    if not isinstance(value, str | os.PathLike) or not str(value).isprintable() or not value:
        return value
    if (function := parsers.function_in(value)) and function.file in inputs.contents:
        return function
    return parsers.path(value) if parsers.path(value) in inputs.contents else value
