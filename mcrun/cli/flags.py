"""This module turns a command's flags into a request. A flag's value comes as a list of texts."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mcrun import parsers
from mcrun.config import yaml_io
from mcrun.config.commands import WITH_CANDIDATES
from mcrun.config.keys import KEYS
from mcrun.config.options import flag_of
from mcrun.config.request import Request
from mcrun.config.values import parse_sweep, spelled
from mcrun.errors import InputError, shown


def request_of(command: str, flags: Mapping[str, Any]) -> Request:
    """Returns the config file's keys, overridden by the flags and then by `--set`."""
    config = only_value("config", flags["config"])
    request = Request() if config is None else Request.from_file(config)
    for key in KEYS:
        if flags[key] is not None:
            request = request.override(key, _value_of_key(command, key, flags[key]), flag_of(key))
    for key, text in _assignments(flags["set"] or []):
        request = request.override(key, _value(text, f"--set {key}"), f"--set {key}")
    return request


def only_value(name: str, given: Any) -> Any:
    """Returns the value of a flag that can have only one, and refuses two different ones."""
    if not isinstance(given, list):  # an argument, a switch, or nothing
        return given
    first, *others = dict.fromkeys(given)
    if others:
        raise _given_twice(flag_of(name), first, others[0])
    return first


def _given_twice(flag: str, first: str, second: str) -> InputError:
    return InputError(f"{flag} is given twice, as {shown(first)} and {shown(second)}. Keep one.")


def _value_of_key(command: str, key: str, texts: Any) -> Any:
    flag = flag_of(key)
    if key == "policy" and command in WITH_CANDIDATES:
        return [_value(text, flag) for text in texts]
    if key in ("sweep", "tune") and len(texts) > 1:
        return _joined_lists([_value(text, flag) for text in texts], flag)
    return _value(only_value(key, texts), flag)


def _joined_lists(sweeps: list[Any], flag: str) -> dict[str, list[Any]]:
    joined: dict[str, list[Any]] = {}
    with parsers.about(flag):
        for lists in map(parse_sweep, sweeps):
            for key in lists.keys() & joined.keys():
                raise InputError(f"`{key}` is given twice. Put all its values into one list.")
            joined |= lists
    return joined


def _assignments(texts: list[str]) -> Iterator[tuple[str, str]]:
    """Yields the key and the value of each `--set`."""
    earlier: dict[str, str] = {}
    for assignment in texts:
        key, equals, text = assignment.partition("=")
        key = key.strip()
        if not equals:
            raise InputError(f"--set: got {shown(assignment)}; use KEY=VALUE, as in env.slip=0.2.")
        first = earlier.setdefault(spelled(key), text)
        if first != text:
            raise _given_twice(f"--set {key}", first, text)
        yield key, text


def _value(text: str, flag: str) -> Any:
    """Returns the text as it is, unless it is YAML's null, or a list, mapping or quotation."""
    if text.startswith(("[", "{", '"', "'")) or text in yaml_io.NULLS:
        return yaml_io.Document(text, flag, Path()).value
    return parsers.Text(text)
