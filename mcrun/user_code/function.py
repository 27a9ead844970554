"""A user's function, from their file or as an object."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcrun.errors import UserCodeError
from mcrun.files.inputs import Inputs, name_of
from mcrun.parsers import Function
from mcrun.user_code.objects import Carried
from mcrun.user_code.origin import reported
from mcrun.user_code.workspace import Workspace

Scope = Callable[[], AbstractContextManager[None]]  # in which the user's imports work


@dataclass(frozen=True)
class UserFunction:
    name: str
    value: Any
    reload: Callable[[], "UserFunction"]  # a file runs again, so its globals begin afresh
    scope: Scope = nullcontext
    sources: tuple[Path, ...] = ()  # the user's modules that it imports


def load_function(where: Function | Carried, inputs: Inputs) -> UserFunction:
    def reload() -> UserFunction:
        return load_function(where, inputs)

    if isinstance(where, Carried):
        return UserFunction(where.name, where.value, reload)
    name, workspace = name_of(where.file), Workspace(where.file.parent, inputs)
    with reported(name, UserCodeError):
        value = workspace.function(where)
    return UserFunction(
        f"{name}:{where.name}", value, reload, workspace.active, workspace.sources()
    )
