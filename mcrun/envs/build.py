"""From the parsed `env` key to a problem."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from mcrun.envs.problem import Problem
from mcrun.envs.registry import ENVIRONMENTS, GYM
from mcrun.files.inputs import Inputs
from mcrun.parsers import Function
from mcrun.user_code.objects import UserObject


def build_problem(
    env: Mapping[str, Any], inputs: Inputs, columns: Mapping[str, Any], bins: Any
) -> Problem:
    parameters = dict(env)
    name, label = parameters.pop("name", None), parameters.pop("label", None)
    if isinstance(file := env.get("file"), Path) and file.suffix.lower() == ".npz":
        from mcrun.envs.array_model import read_arrays

        return read_arrays(file, inputs)
    if name is None:
        from mcrun.envs.table_model import read_model

        return read_model(env, inputs, columns)
    if isinstance(name, Function | UserObject):
        from mcrun.envs.script import scripted

        return scripted(name, parameters, inputs, bins, label)
    if name.startswith(GYM):
        from mcrun.envs import gym

        return gym.registered(name.removeprefix(GYM), parameters, inputs, bins)

    from mcrun.envs.maps import read_drawing

    module, function = ENVIRONMENTS[name].builder.split(":")
    for key, value in parameters.items():
        if isinstance(value, Path | list):
            parameters[key] = read_drawing(key, value, inputs)
    problem: Problem = getattr(import_module(f"mcrun.envs.{module}"), function)(**parameters)
    return problem
