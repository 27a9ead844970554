"""A user's simulator or model: from a function in their Python file, or as an object."""

import copy
import inspect
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import gymnasium

from mcrun.envs.function_problem import function_problem
from mcrun.envs.gym import made_by
from mcrun.envs.gym_spaces import Bins
from mcrun.envs.gym_wrappers import with_registered_limit
from mcrun.envs.problem import Problem
from mcrun.envs.registry import env_title
from mcrun.episodes.functions import Functions
from mcrun.errors import InputError, SimulatorError
from mcrun.files.inputs import Inputs, name_of
from mcrun.parsers import Function, typed
from mcrun.user_code.objects import UserObject
from mcrun.user_code.origin import reported
from mcrun.user_code.workspace import Workspace

LIMIT = "max_episode_steps"


def scripted(
    where: Function | UserObject,
    parameters: Mapping[str, Any],
    inputs: Inputs,
    bins: Bins,
    label: str | None,
) -> Problem:
    if isinstance(where, UserObject):
        name, workspace, factory = env_title({"name": where}), None, _factory(where.value)
    else:
        name, workspace = name_of(where.file), Workspace(where.file.parent, inputs)
        with reported(name, SimulatorError):
            factory = _factory(workspace.function(where, (Functions, Problem)))
    signature, arguments = inspect.signature(factory), dict(parameters)
    if label is not None and "label" in signature.parameters:
        arguments["label"] = label
    open_ended = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    limit = None if open_ended or LIMIT in signature.parameters else arguments.pop(LIMIT, None)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(f"{name}: {where.name}() {error}. Check the keys under `env`.") from None

    scope = workspace.active if workspace else nullcontext

    def make() -> Any:
        env = factory(**typed(arguments))  # a fresh copy of any list, which it may change
        if limit is not None and isinstance(env, Functions):
            raise InputError(f"{LIMIT} is Gymnasium's. Use the key `horizon` or `max_steps`.")
        if isinstance(env, Functions):
            return function_problem(env, name, scope, bins)
        if limit is not None and not isinstance(env, gymnasium.Env):
            raise InputError(
                f"{LIMIT} needs a gymnasium.Env. Let {name}'s class derive from it, and its "
                "reset() take `options=None` too."
            )
        return env if limit is None else gymnasium.wrappers.TimeLimit(env, limit)

    problem = made_by(make, name, scope, bins)
    return replace(problem, sources=workspace.sources() if workspace else ())


def _factory(value: Any) -> Any:
    if callable(value):
        return value
    if isinstance(value, Problem | Functions):
        return lambda: value
    return lambda: with_registered_limit(copy.deepcopy(value))
