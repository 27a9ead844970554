"""This module loads a user's function, from their file or as an object, and makes fresh copies."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mcrun.errors import UserCodeError
from mcrun.files.inputs import Inputs, name_of
from mcrun.parsers import Function
from mcrun.user_code.objects import UserObject, copied
from mcrun.user_code.origin import reported
from mcrun.user_code.workspace import Workspace

Scope = Callable[[], AbstractContextManager[None]]  # in which the user's imports work


@dataclass(frozen=True)
class UserFunction:
    """A loaded function, with what it takes to call it and to load it again."""

    name: str  # as messages show it
    value: Any  # the function itself
    source: tuple[Function | UserObject, Inputs] | None = None  # None for one of ours
    scope: Scope = nullcontext
    sources: tuple[Path, ...] = ()  # the user's modules that it imports
    machines: dict[str, Any] = field(default_factory=dict, compare=False)  # by how it is called

    @property
    def plain(self) -> Any:
        """Returns the plain Python function, even if the user has compiled it with Numba."""
        return getattr(self.value, "py_func", self.value)


def in_scope(function: Any, scope: Scope) -> Callable[[Any], Any]:
    """Returns the function in a form that enters the scope only after an import has failed.

    This suits a quick function that any thread may call. A scope is slow, and only imports need it.
    """

    def call(argument: Any) -> Any:
        try:
            return function(argument)
        except ImportError:
            with scope():
                return function(argument)

    return call


def own_function(function: Any) -> UserFunction:
    """Wraps a function of ours, so that it is called as a user's is. It must keep no state."""
    return UserFunction(function.__name__, function)


def load_function(
    where: Function | UserObject, inputs: Inputs, workspace: Workspace | None = None
) -> UserFunction:
    """Returns the function that `where` names. If that is in a file, the file is run."""
    if isinstance(where, UserObject):
        return UserFunction(where.name, where.value, (where, inputs))
    name = name_of(where.file)
    workspace = workspace or Workspace(where.file.parent, inputs)
    with reported(name, UserCodeError):
        value = workspace.function(where)
    return UserFunction(
        f"{name}:{where.name}", value, (where, inputs), workspace.active, workspace.sources()
    )


def afresh(functions: list[UserFunction]) -> list[UserFunction]:
    """Returns the functions without any state that earlier calls have left in them.

    A file runs again, and an object is copied. What they shared before, they share anew.
    """
    sources = [function.source for function in functions if function.source]
    copies = iter(copied([where for where, _ in sources if isinstance(where, UserObject)]))
    workspaces = {
        where.file.parent: Workspace(where.file.parent, inputs)
        for where, inputs in sources
        if isinstance(where, Function)
    }

    def again(function: UserFunction) -> UserFunction:
        if not function.source:
            return function
        where, inputs = function.source
        if isinstance(where, UserObject):
            return replace(function, value=next(copies))
        return load_function(where, inputs, workspaces[where.file.parent])

    return list(map(again, functions))
