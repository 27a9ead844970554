"""A name of ours or a user's function, with its parameters: `algo`, `explore` or a policy."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mcrun import parsers
from mcrun.errors import InputError
from mcrun.parsers import Function
from mcrun.user_code.objects import UserObject


class Algo(NamedTuple):
    """What is to be called, with its parameters. A `label` replaces its name in the results."""

    name: str | Function | UserObject
    parameters: Mapping[str, Any]  # as typed
    label: str = ""

    def __str__(self) -> str:
        if self.label:
            return self.label
        if isinstance(self.name, Function):
            return f"{self.name.file.name}:{self.name.name}"
        return self.name if isinstance(self.name, str) else self.name.name

    def stated(self) -> Any:
        """Returns it as a config would state it: a mapping, or the name if there is no more."""
        more = {**self.parameters, **({"label": self.label} if self.label else {})}
        return {"name": self.name, **more} if more else self.name


def parse_algo(value: Any, example: str = "{name: mine.py:learn, alpha: 0.1}") -> Algo:
    """Parses a name, a function, or a mapping with `name`. An error shows the `example`."""
    given = dict(value) if isinstance(value, Mapping) else {"name": value}
    name = given.pop("name", None)
    label = parsers.label(given.pop("label", None) or "")
    parameters = {str(key): item for key, item in given.items() if item is not None}
    if name is None:
        raise InputError(f"give its name too, as in {example}.")
    if isinstance(name, UserObject):
        return Algo(name, parameters, label)
    if callable(name):
        return Algo(UserObject.of(name), parameters, label)
    return Algo(parsers.function_in(name, "learn") or parsers.label(name), parameters, label)


def is_function(value: Any) -> bool:
    """Says whether a value is a function, or names one as in mine.py:learn."""
    if isinstance(value, str):
        return bool(parsers.function_in(value))
    return callable(value.value if isinstance(value, UserObject) else value)
