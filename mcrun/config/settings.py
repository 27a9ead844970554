"""A config: a request's keys, parsed, checked and given their defaults."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from mcrun.config.candidates import candidates_in
from mcrun.config.commands import SWEPT, WITH_CANDIDATES
from mcrun.config.keys import KEYS, Keys, defaults_for, keys_for
from mcrun.config.policy import PolicySpec
from mcrun.config.request import Request
from mcrun.errors import InputError
from mcrun.messages import Message
from mcrun.methods import find_method, keys_of
from mcrun.methods.method import Method

NOT_WITH_LOG = {name for name, key in KEYS.items() if not key.with_log}
NOT_WITH_PER = {"gamma", "max_steps", "cut"}


@dataclass(frozen=True, kw_only=True)
class Config(Keys):
    """The keys of one experiment, each of which is a field."""

    request: Request
    stated: Mapping[str, Any]  # the keys in use, as they are hashed and saved
    unused: tuple[str, ...] = ()  # those that were given, but have no effect

    @property
    def candidates(self) -> list[PolicySpec]:
        """All that `policy` gives. Only in `evaluate` and `compare` can that be more than one."""
        return [self.policy] if self.policy else list(self.stated.get("policy", ()))

    def with_keys(self, **keys: Any) -> "Config":
        """Returns the config with these keys changed. None takes a key out."""
        merged = {**self.stated, **keys}
        stated = {key: merged[key] for key in KEYS if merged.get(key) is not None}
        values = dict(stated)
        if self.command in WITH_CANDIDATES:
            values.pop("policy", None)
        return Config(
            command=self.command, request=self.request, stated=stated, unused=self.unused, **values
        )

    def for_method(self, method: Method) -> "Config":
        """Returns the config with a method's defaults, and without the keys that it ignores."""
        used = set(method.parameters)
        given = method.parameters.items()
        defaults = {key: KEYS[key].parse(value) for key, value in given if value is not None}
        if self.log:  # its episodes come from one policy, so none is more recent than another
            used = (used - NOT_WITH_LOG) | {"behavior"}
            defaults |= {"behavior": None, "recency": 0.0}
        if self.step_size and "step_size" in used and self.stated.get("recency") != 0:
            used.discard("recency")  # 0 stays, since it also asks for the book's rule
        if self.behavior and "behavior" in used:
            used -= {"explore", "epsilon"}
        unused = [key for key in self.stated if key in keys_of(self.command) - used]
        keys = {key: self.stated.get(key, defaults.get(key)) for key in used}
        config = self.with_keys(**keys, **dict.fromkeys(unused))
        return replace(config, unused=(*self.unused, *unused))

    def about(self, key: str) -> AbstractContextManager[None]:
        """Returns a context in which an error says where this key was given."""
        return self.request.about(key)

    def refuse(self, key: str, problem: str) -> NoReturn:
        """Raises an error about a key, which says where the key was given."""
        with self.about(key):
            raise InputError(problem)

    def unused_warnings(self) -> list[Message]:
        """Returns a warning for each key that was given but has no effect."""
        messages = []
        for key in self.unused:
            advice = " To run it, use `mcrun sweep`." if key in ("sweep", "rank_by") else ""
            messages.append(Message("unused", f"`{key}` isn't used with {self._why(key)}.{advice}"))
        return messages

    def _why(self, unused: str) -> object:
        """Returns the thing that an unused key isn't used with."""
        if unused in ("start", "bins"):
            return "a log that has no `env`"
        if self.per and unused in NOT_WITH_PER:
            return "`per`"
        if self.log and unused in NOT_WITH_LOG:
            return "a log"
        if self.behavior and unused in ("explore", "epsilon"):
            return "`behavior`"
        explores = self.explore and unused.startswith(("explore.", "epsilon"))
        return self.explore if explores else self.algo or self.command


def configure(command: str, request: Request) -> Config:
    """Returns a config with all that can be settled without the problem. A plan does the rest."""
    given = _parsed(command, request)
    if (stated := given.pop("command", command)) != command and command in SWEPT:
        with request.about("command"):
            raise InputError(f"this config is for `mcrun {stated}`. Run that, or remove the key.")

    used = set(keys_for(command))
    defaults = defaults_for(command)
    if command == "compare" and "precision" in given:  # then `episodes` is only a limit
        defaults["episodes"] = KEYS["episodes"].default
    if "log" in given and "log" in used:
        used -= NOT_WITH_LOG
        if "env" not in given:
            used -= {"start", "bins"}
        defaults.pop("env", None)
        defaults.pop("episodes", None)
    else:
        used -= {"bandit", "markov"}
        if command == "control":
            used.discard("cut")
    if "per" in given and "per" in used:
        _check_long_run(command, request, given)
        used -= NOT_WITH_PER
    unused = tuple(key for key in given if key not in used)
    if command == "play" and "episodes" not in request.overrides and given.get("episodes", 0) > 100:
        del given["episodes"]  # a config's count is for learning
    keys = {key: value for key, value in (defaults | given).items() if key in used}
    config = Config(command=command, request=request, stated={}, unused=unused).with_keys(**keys)

    if config.algo and isinstance(config.algo.name, str):
        with config.about("algo"):
            config = config.with_keys(
                algo=config.algo._replace(name=find_method(command, config.algo.name).name)
            )
    if command == "evaluate" and not config.log:
        raise InputError("evaluate needs a log. Give its path.")
    if command in WITH_CANDIDATES and not config.candidates:
        raise InputError(f"{command} needs a candidate. Give one or more with --policy.")
    return config


def _check_long_run(command: str, request: Request, given: Mapping[str, Any]) -> None:
    """Refuses the keys that contradict `per`."""
    with request.about("per"):
        if "log" in given and command == "control":
            raise InputError("a log's episodes don't show the long run. Use a `gamma` instead.")
        if "horizon" in given and command != "compare":
            raise InputError("the long run has no `horizon`. Remove one of the two.")


def _parsed(command: str, request: Request) -> dict[str, Any]:
    several = command in WITH_CANDIDATES
    plain = request.set("policy", None, "") if several else request
    given = {key: value for key in KEYS if (value := plain.parsed(key)) is not None}
    if several and (candidates := candidates_in(request, swept=command == "compare")):
        given["policy"] = candidates
    if command == "compare" and given.pop("sweep", None) and "tune" in given:
        with request.about("tune"):
            raise InputError("it takes the place of `sweep`. Remove one of the two.")
    return given
