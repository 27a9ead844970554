"""What the user asked for: keys from a file and from flags, merged, with where each was given."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mcrun import parsers
from mcrun.config import yaml_io
from mcrun.config.algo import is_function
from mcrun.config.keys import KEYS
from mcrun.config.options import OPTIONS, flag_of
from mcrun.config.values import spelled
from mcrun.errors import InputError, shown, suggest
from mcrun.files.inputs import Inputs, name_of
from mcrun.user_code.objects import refuse_placeholder

# `env: gridworld` stands for `env: {name: gridworld}`, and so on.
_SHORT_FORMS = {
    "env": "name",
    "algo": "name",
    "explore": "name",
    "policy": "base",
    "behavior": "base",
    "base": "base",
    "otherwise": "base",
}


@dataclass(frozen=True)
class Request:
    """What the user asked for, as typed. `origins` says where each key was given."""

    given: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    name: str = ""
    overrides: dict[str, Any] = field(default_factory=dict)  # the flags, by dotted key
    saved_in: Path | None = None  # the folder of a config.yaml, which may hold its results

    @classmethod
    def from_file(cls, path: Any) -> "Request":
        """Returns the request that a YAML config makes."""
        path = parsers.path(path)
        name = name_of(path)
        document = yaml_io.Document(Inputs().read(path, yaml_io.MAX_BYTES), name, path.parent)
        if not isinstance(document.value, dict):
            problem = "is empty" if document.value is None else "isn't a config"
            raise InputError(f"{name} {problem}. Write one `key: value` on each line.")
        request = cls(saved_in=path.parent) if path.stem == "config" else cls(name=path.stem)
        for key, value in document.value.items():
            origin = f"{name}, line {document.lines.get(key, 1)}"
            if spelled(key) in request.given:
                raise InputError(f"{origin}: {shown(key)} is given twice. Keep one.")
            request = request.set(key, value, origin)
        return request

    def set(self, dotted: str, value: Any, origin: str) -> "Request":
        """Returns the request with one key changed. A dotted key reaches inside a mapping."""
        key, _, rest = spelled(dotted).partition(".")
        if key not in KEYS:
            advice = suggest(key, KEYS)
            if origin and key in OPTIONS:  # a call in Python has no origin
                advice = f"Give it as the flag {flag_of(key)}."
            raise InputError(f"{origin or 'the call'}: unknown key {shown(key)}. {advice}")
        if rest and key == "policy" and isinstance(several := self.given.get(key), list | tuple):
            value = _within_candidates(several, rest.split("."), value)
            origin = " and ".join(dict.fromkeys(filter(None, (self.origins.get(key), origin))))
        elif rest:
            path = [rest] if key in ("sweep", "tune") else rest.split(".")
            value = _nested(key, self.given.get(key), path, value)
            origin = " and ".join(filter(None, (self.origins.get(key), origin)))
        return replace(self, given=self.given | {key: value}, origins=self.origins | {key: origin})

    def override(self, dotted: str, value: Any, origin: str) -> "Request":
        """Sets a key as a flag does, which also wins over the sweep's list for that key."""
        dotted = spelled(dotted)
        swept = self.parsed("sweep") or {}
        request = replace(
            self.set(dotted, value, origin), overrides=self.overrides | {dotted: value}
        )
        given = _leaves(dotted, value)
        if dotted.partition(".")[0] == "sweep" or not given & swept.keys():
            return request
        kept = {key: options for key, options in swept.items() if key not in given}
        return request.set("sweep", kept, self.origins["sweep"])

    def only(self, *keys: str) -> "Request":
        """Returns a request with just these of its keys."""
        kept = [key for key in keys if key in self.given]
        return Request({key: self.given[key] for key in kept}, {k: self.origins[k] for k in kept})

    def about(self, key: str) -> AbstractContextManager[None]:
        """Returns a context in which an error says where this key was given."""
        origin = self.origins.get(key, "")
        return parsers.about(origin if origin.startswith("--") else f"{origin}: {key}".lstrip(": "))

    def parsed(self, key: str) -> Any:
        """Returns a key's value, parsed and checked, or None if it wasn't given."""
        value = self.given.get(key)
        if value is None or (key in ("cut", "step_size", "log") and str(value) == "none"):
            return None
        with self.about(key):
            if isinstance(value, str) and not value.strip():
                raise InputError("it has no value. Give one, or remove the key.")
            for leaf in parsers.parts_of(value):
                refuse_placeholder(leaf)
            return KEYS[key].parse(value)


def _leaves(dotted: str, value: Any) -> set[str]:
    """Returns a dotted key, together with those of everything inside its value."""
    inner = value.items() if isinstance(value, Mapping) else ()
    return {dotted}.union(*(_leaves(f"{dotted}.{key}", item) for key, item in inner))


def _within_candidates(policies: Sequence[Any], path: list[str], value: Any) -> list[Any]:
    """Sets a part of each policy. A function's parameter goes only to the functions, if any."""

    def takes_it(policy: Any) -> bool:
        named = policy.get("name", policy.get("base")) if isinstance(policy, Mapping) else policy
        return path[0] in ("epsilon", "otherwise", "seed") or is_function(named)

    some = any(map(takes_it, policies))
    return [_nested("policy", p, path, value) if takes_it(p) or not some else p for p in policies]


def _nested(key: str, current: Any, path: list[str], value: Any) -> dict[str, Any]:
    """Returns `current` as a mapping, with a value set at the end of a `path` of keys."""
    if not isinstance(current, Mapping):
        short = _SHORT_FORMS.get(key)
        if short == "base":
            if is_function(current) and path[0] != "rollouts":
                short = "name"
            elif path[0] == "seed":
                short = "file"
        if key == "env":
            current = current or KEYS["env"].default
        current = {short: current} if short and current else {}
    head, *rest = path
    return {**current, head: _nested(head, current.get(head), rest, value) if rest else value}
