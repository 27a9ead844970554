"""A config: keys from a file and from flags, merged, checked and given their defaults."""

import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mcrun.algorithms.registry import Algorithm, find_algorithm
from mcrun.errors import InputError, shown, suggest
from mcrun.experiment.keys import COMMAND_KEYS, COMMANDS, KEYS, parse_policy, spelled
from mcrun.files import values, yaml_io
from mcrun.files.inputs import Inputs, name_of


def plain_defaults() -> dict[str, Any]:
    """The defaults that depend on no other key."""
    numbers = {"episodes": 500_000, "seed": 0, "runs": 1, "gamma": 1.0, "checkpoints": 50}
    return {"env": {"name": "blackjack"}, **numbers}


@dataclass(frozen=True)
class Request:
    """What the user asked for, as typed. `origins` says where each key was given."""

    given: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    name: str = ""
    overrides: dict[str, Any] = field(default_factory=dict)  # the flags, by dotted key
    saved_in: Path | None = None  # the folder of a config.yaml, which may hold its results

    @classmethod
    def from_file(cls, path: Path) -> "Request":
        path = values.path(path)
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
        """The request with one key changed. A dotted key reaches inside a mapping."""
        key, _, rest = spelled(dotted).partition(".")
        if key not in KEYS:
            flag = key in ("out", "format", "jobs", "force", "json", "quiet", "plot")
            advice = f"Give it as the flag --{key}." if flag else suggest(key, KEYS)
            raise InputError(f"{origin or 'the call'}: unknown key {shown(key)}. {advice}")
        if rest:
            value = _nested(
                key, self.given.get(key), [rest] if key == "sweep" else rest.split("."), value
            )
            origin = " and ".join(filter(None, (self.origins.get(key), origin)))
        return replace(self, given=self.given | {key: value}, origins=self.origins | {key: origin})

    def override(self, dotted: str, value: Any, origin: str) -> "Request":
        """`set`, for a flag: it also wins over the file's lists for what it gives."""
        dotted, swept = spelled(dotted), self.parsed("sweep") or {}
        request = replace(
            self.set(dotted, value, origin), overrides=self.overrides | {dotted: value}
        )
        given = _leaves(dotted, value)
        if dotted.partition(".")[0] == "sweep" or not given & swept.keys():
            return request
        kept = {key: options for key, options in swept.items() if key not in given}
        return request.set("sweep", kept, self.origins["sweep"])

    def about(self, key: str) -> AbstractContextManager[None]:
        origin = self.origins.get(key, "")
        return values.about(origin if origin.startswith("--") else f"{origin}: {key}".lstrip(": "))

    def parsed(self, key: str) -> Any:
        value = self.given.get(key)
        if value is None or (key in ("cut", "step_size", "log") and value == "none"):
            return None
        with self.about(key):
            if isinstance(value, str) and not value.strip():
                raise InputError("it has no value. Give one, or remove the key.")
            return KEYS[key].parse(value)


def _leaves(dotted: str, value: Any) -> set[str]:
    """A dotted key, with those of everything inside its value."""
    inner = value.items() if isinstance(value, Mapping) else ()
    return {dotted}.union(*(_leaves(f"{dotted}.{key}", item) for key, item in inner))


def _nested(key: str, current: Any, path: list[str], value: Any) -> dict[str, Any]:
    if not isinstance(current, Mapping):
        # The short forms `env: gridworld` and `policy: optimal` stand for mappings.
        short = {"env": "name", "policy": "base", "behavior": "base", "base": "base"}.get(key)
        short = "file" if short == "base" and path[0] == "seed" else short
        current = current or {"env": "blackjack"}.get(key)
        current = {short: current} if short and current else {}
    head, *rest = path
    return {**current, head: _nested(head, current.get(head), rest, value) if rest else value}


@dataclass(frozen=True)
class Config:
    """The keys that one command uses, parsed. What needs the problem is filled in by a plan."""

    command: str
    settings: dict[str, Any]
    request: Request
    unused: tuple[str, ...] = ()

    def __getitem__(self, key: str) -> Any:
        """None for a key that isn't set."""
        return self.settings.get(key)

    @property
    def algorithm(self) -> Algorithm:
        return find_algorithm(self.command, self["algo"])

    def having(self, **settings: Any) -> "Config":
        merged = self.settings | settings
        ordered = {key: merged[key] for key in KEYS if merged.get(key) is not None}
        return replace(self, settings=ordered)

    def about(self, key: str) -> AbstractContextManager[None]:
        return self.request.about(key)

    def refuse(self, key: str, problem: str) -> None:
        with self.about(key):
            raise InputError(problem)

    def mention_unused(self) -> None:
        for key in self.unused:
            user = "a log" if self["log"] and key in _NOT_WITH_LOG else self["algo"] or self.command
            user = "a log that has no `env`" if key == "start" else user
            advice = " To run it, use `mcrun sweep`." if key == "sweep" else ""
            logging.getLogger("mcrun").warning("`%s` isn't used with %s.%s", key, user, advice)


_NOT_WITH_LOG = ("runs", "max_steps", "epsilon")


def configure(command: str, request: Request) -> Config:
    candidates = request.given.get("policy") if command == "evaluate" else None
    plain = request.set("policy", None, "") if command == "evaluate" else request
    given = {key: value for key in KEYS if (value := plain.parsed(key)) is not None}
    if candidates is not None:
        with request.about("policy"):
            several = isinstance(candidates, list | tuple)
            given["policy"] = [
                parse_policy(one) for one in (candidates if several else [candidates])
            ]
    config = Config(command, given, request)
    if command in COMMANDS and given.pop("command", command) != command:
        stated = request.parsed("command")
        config.refuse(
            "command", f"this config is for `mcrun {stated}`. Run that, or remove the key."
        )
    given.pop("command", None)

    used, logged = set(COMMAND_KEYS[command]), "log" in given and "log" in COMMAND_KEYS[command]
    defaults = plain_defaults()
    if logged:
        del defaults["env"], defaults["episodes"]
    if "algo" in used:
        algorithm = _algorithm(config, logged)
        given["algo"] = algorithm.name
        used |= set(algorithm.keys)
        defaults |= {"visit": algorithm.visit, "epsilon": algorithm.epsilon}
        defaults |= {"recency": 0.0 if logged else 3.0, "rounds": 20}
        if command == "predict" and not logged:
            defaults["behavior"] = "uniform"
        if not algorithm.off_policy and command == "control":
            defaults["initial_value"] = 0.0
        if "step_size" in given:
            used.discard("recency")
        if "behavior" in given and algorithm.off_policy:
            used.discard("epsilon")
    if logged:
        used = (used - set(_NOT_WITH_LOG)) | {"behavior"}
    else:
        used.discard("bandit")
    if "env" not in given and logged:
        used.discard("start")

    settings = {key: value for key, value in (defaults | given).items() if key in used}
    unused = tuple(key for key in given if key not in used)
    config = Config(command, {}, request, unused).having(**settings)
    _check(config)
    return config


def _algorithm(config: Config, logged: bool) -> Algorithm:
    default = "first-visit" if config.command == "predict" else "exploring-starts"
    if logged and (config.command == "control" or config["policy"]):
        default = "offpolicy-weighted"
    with config.about("algo"):
        algorithm = find_algorithm(config.command, config["algo"] or default)
        if logged and (
            algorithm.exploring or (config.command == "control" and not algorithm.off_policy)
        ):
            raise InputError(
                f"{algorithm.name} chooses its own actions, so it can't learn from a log. "
                "Use offpolicy-weighted."
            )
        if logged and config["policy"] and not algorithm.off_policy:
            raise InputError(
                f"with a log, {algorithm.name} gives the logging policy's values, not those of "
                "`policy`. Use offpolicy-weighted, or remove `policy`."
            )
    return algorithm


def _check(config: Config) -> None:
    """What is wrong only together with other keys."""
    if config["behavior"] == "estimate" and not config["log"]:
        config.refuse(
            "behavior", "`estimate` counts the actions in a log. Give `log`, or a policy."
        )
    if config["epsilon"] == 0 and config.algorithm.off_policy:
        config.refuse("epsilon", "with 0 the behavior never tries other actions. Use more than 0.")
    if config["rounds"] and config["rounds"] > config["episodes"]:
        config.refuse(
            "rounds", f"{config['rounds']} rounds need as many episodes. Use fewer rounds."
        )
    if config.command == "evaluate" and not config["log"]:
        raise InputError("evaluate needs a log. Give its path.")
    if config.command == "evaluate" and not config["policy"]:
        raise InputError("evaluate needs a candidate. Give one or more with --policy.")
