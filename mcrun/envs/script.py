"""A user's simulator, from a function in their Python file."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium

from mcrun.envs.gym import stepped
from mcrun.envs.problem import Problem
from mcrun.errors import InputError, SimulatorError
from mcrun.files.inputs import Inputs, digests_of, name_of
from mcrun.parsers import Function
from mcrun.user_code.origin import reported
from mcrun.user_code.workspace import Workspace, data_files

LIMIT = "max_episode_steps"


def scripted(function: Function, parameters: Mapping[str, Any], inputs: Inputs) -> Problem:
    name, workspace = name_of(function.file), Workspace(function.file.parent, inputs)
    with data_files() as data:
        with reported(name, SimulatorError):
            factory = workspace.function(function)
        signature, arguments = inspect.signature(factory), dict(parameters)
        open_ended = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
        limit = None if open_ended or LIMIT in signature.parameters else arguments.pop(LIMIT, None)
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise InputError(
                f"{name}: {function.name}() {error}. Check the keys under `env`."
            ) from None

        def make() -> Any:
            env = factory(**arguments)
            if limit is not None and not isinstance(env, gymnasium.Env):
                raise InputError(
                    f"{LIMIT} needs a gymnasium.Env. Let {name}'s class derive from it."
                )
            return env if limit is None else gymnasium.wrappers.TimeLimit(env, limit)

        problem = stepped(make, name, workspace.active)
    return replace(problem, sources=workspace.sources(), digests=digests_of(data))
