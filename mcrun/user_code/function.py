"""A user's function, from their file or as an object."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcrun.errors import UserCodeError
from mcrun.files.inputs import Inputs, name_of
from mcrun.parsers import Function
from mcrun.user_code.objects import UserObject
from mcrun.user_code.origin import reported
from mcrun.user_code.workspace import Workspace

Scope = Callable[[], AbstractContextManager[None]]  # in which the user's imports work


@dataclass(frozen=True)
class UserFunction:
    name: str
    value: Any
    afresh: Callable[[], "UserFunction"]  # a file runs again, and an object is copied
    scope: Scope = nullcontext
    sources: tuple[Path, ...] = ()  # the user's modules that it imports

    @property
    def plain(self) -> Any:
        """The user may have compiled it."""
        return getattr(self.value, "py_func", self.value)


def own_function(function: Any) -> UserFunction:
    """One of ours that is called as a user's is. It keeps no state."""
    return UserFunction(function.__name__, function, lambda: own_function(function))


def load_function(where: Function | UserObject, inputs: Inputs) -> UserFunction:
    def afresh() -> UserFunction:
        return load_function(where.copy() if isinstance(where, UserObject) else where, inputs)

    if isinstance(where, UserObject):
        return UserFunction(where.name, where.value, afresh)
    name, workspace = name_of(where.file), Workspace(where.file.parent, inputs)
    with reported(name, UserCodeError):
        value = workspace.function(where)
    return UserFunction(
        f"{name}:{where.name}", value, afresh, workspace.active, workspace.sources()
    )
