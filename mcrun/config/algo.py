"""The keys `algo` and `explore`: a name of ours or a user's function, with its parameters."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mcrun import parsers
from mcrun.errors import InputError
from mcrun.parsers import Function
from mcrun.user_code.objects import UserObject


class Algo(NamedTuple):
    name: str | Function | UserObject
    parameters: Mapping[str, Any]  # as typed

    def __str__(self) -> str:
        if isinstance(self.name, Function):
            return f"{self.name.file.name}:{self.name.name}"
        return self.name if isinstance(self.name, str) else self.name.name

    def stated(self) -> Any:
        return {"name": self.name, **self.parameters} if self.parameters else self.name


def parse_algo(value: Any, example: str = "{name: mine.py:learn, alpha: 0.1}") -> Algo:
    given = dict(value) if isinstance(value, Mapping) else {"name": value}
    name = given.pop("name", None)
    parameters = {str(key): item for key, item in given.items() if item is not None}
    if name is None:
        raise InputError(f"give its name too, as in {example}.")
    if callable(name):
        return Algo(UserObject.of(name), parameters)
    return Algo(parsers.function_in(name, "learn") or parsers.label(name), parameters)
