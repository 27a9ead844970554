"""A config: a request's keys, parsed, checked and given their defaults."""

import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from mcrun.config.algo import Algo
from mcrun.config.candidates import candidates_in
from mcrun.config.keys import COMMAND_KEYS, COMMANDS, KEYS, WITH_CANDIDATES
from mcrun.config.request import Request
from mcrun.errors import InputError
from mcrun.files.frames import File
from mcrun.methods import find_method, keys_of
from mcrun.methods.method import Method

# Those that depend on no other key.
DEFAULTS = {
    "env": {"name": "blackjack"},
    "episodes": 500_000,
    "seed": 0,
    "runs": 1,
    "gamma": 1.0,
    "checkpoints": 50,
}
NOT_WITH_LOG = ("runs", "max_steps", "explore", "epsilon", "test_episodes", "precision")


@dataclass(frozen=True)
class Config:
    """Each key is a field, and one that isn't `stated` has the value given here."""

    command: str
    request: Request
    stated: Mapping[str, Any]  # the keys in use, as they are hashed and saved
    unused: tuple[str, ...] = ()

    env: Mapping[str, Any] = field(default_factory=dict)
    log: File | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    bandit: bool = False
    horizon: int = 0
    bins: list[list[float]] | None = None
    algo: Algo | None = None
    book: bool = False
    episodes: int = 0
    seed: int = 0
    runs: int = 1
    gamma: float = 1.0
    policy: Any = None  # in `evaluate` and `compare`, a list
    behavior: Any = None
    visit: str | None = None
    explore: Algo | None = None
    epsilon: float | str | Mapping[str, Any] = 0.0
    recency: float | str = 0.0
    step_size: float = 0.0
    initial_value: float | None = None
    rounds: int = 0
    test_episodes: int | None = None
    precision: float = 0.0
    warmup: int = 0
    measures: list[str] = field(default_factory=list)
    start: Any = None
    max_steps: int = 0
    checkpoints: int | list[int] = 1
    cut: str | None = None

    def having(self, **keys: Any) -> "Config":
        """Returns the config with these keys changed. None takes a key out."""
        merged = {**self.stated, **keys}
        stated = {key: merged[key] for key in KEYS if merged.get(key) is not None}
        return Config(self.command, self.request, stated, self.unused, **stated)

    def using(self, method: Method) -> "Config":
        """Returns the config with a method's defaults, and without the keys that it ignores."""
        used = set(method.parameters)
        defaults = dict(method.parameters)
        if self.log:  # its episodes come from one policy, so none is more recent than another
            used = (used - set(NOT_WITH_LOG)) | {"behavior"}
            defaults |= {"behavior": None, "recency": 0.0}
        if self.step_size and "step_size" in used and self.stated.get("recency") != 0:
            used.discard("recency")  # 0 stays, since it also asks for the book's rule
        if self.behavior and "behavior" in used:
            used -= {"explore", "epsilon"}
        unused = [key for key in self.stated if key in keys_of(self.command) - used]
        keys = {key: self.stated.get(key, defaults.get(key)) for key in used}
        config = self.having(**keys, **dict.fromkeys(unused))
        return replace(config, unused=(*self.unused, *unused))

    def about(self, key: str) -> AbstractContextManager[None]:
        """Returns a context in which an error says where this key was given."""
        return self.request.about(key)

    def refuse(self, key: str, problem: str) -> NoReturn:
        """Raises an error about a key, which says where the key was given."""
        with self.about(key):
            raise InputError(problem)

    def mention_unused(self) -> None:
        """Logs a warning for each key that was given but has no effect."""
        for key in self.unused:
            advice = " To run it, use `mcrun sweep`." if key in ("sweep", "rank_by") else ""
            logging.getLogger("mcrun").warning(
                "`%s` isn't used with %s.%s", key, self._why(key), advice
            )

    def _why(self, unused: str) -> object:
        """Returns the thing that an unused key isn't used with."""
        if unused in ("start", "bins"):
            return "a log that has no `env`"
        if self.log and unused in NOT_WITH_LOG:
            return "a log"
        if self.behavior and unused in ("explore", "epsilon"):
            return "`behavior`"
        explores = self.explore and unused.startswith(("explore.", "epsilon"))
        return self.explore if explores else self.algo or self.command


def configure(command: str, request: Request) -> Config:
    """Returns a config with all that can be settled without the problem. A plan does the rest."""
    given = _parsed(command, request)
    if (stated := given.pop("command", command)) != command and command in COMMANDS:
        with request.about("command"):
            raise InputError(f"this config is for `mcrun {stated}`. Run that, or remove the key.")

    used = {*COMMAND_KEYS[command], *keys_of(command)}
    defaults = dict(DEFAULTS)
    if command == "play":
        defaults |= {"episodes": 3, "max_steps": 200}
    if command == "compare" and "precision" not in given:
        defaults["episodes"] = 10_000
    if "log" in given and "log" in used:
        used -= set(NOT_WITH_LOG)
        if "env" not in given:
            used -= {"start", "bins"}
        del defaults["env"], defaults["episodes"]
    else:
        used.discard("bandit")
        if command == "control":
            used.discard("cut")
    unused = tuple(key for key in given if key not in used)
    if command == "play" and "episodes" not in request.overrides and given.get("episodes", 0) > 100:
        del given["episodes"]  # a config's count is for learning
    keys = {key: value for key, value in (defaults | given).items() if key in used}
    config = Config(command, request, {}, unused).having(**keys)

    if config.algo and isinstance(config.algo.name, str):
        with config.about("algo"):
            config = config.having(
                algo=config.algo._replace(name=find_method(command, config.algo.name).name)
            )
    if command == "evaluate" and not config.log:
        raise InputError("evaluate needs a log. Give its path.")
    if command in WITH_CANDIDATES and not config.policy:
        raise InputError(f"{command} needs a candidate. Give one or more with --policy.")
    return config


def _parsed(command: str, request: Request) -> dict[str, Any]:
    several = command in WITH_CANDIDATES
    plain = request.set("policy", None, "") if several else request
    given = {key: value for key in KEYS if (value := plain.parsed(key)) is not None}
    if several and (candidates := candidates_in(request, swept=command == "compare")):
        given["policy"] = candidates
    if command == "compare":
        given.pop("sweep", None)
    return given
