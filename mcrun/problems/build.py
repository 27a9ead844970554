"""This module builds the problem that the parsed `env` key names."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from mcrun.files.inputs import Inputs
from mcrun.parsers import Function
from mcrun.problems.problem import Problem
from mcrun.problems.registry import ENVIRONMENTS, GYM
from mcrun.user_code.objects import UserObject


def build_problem(
    env: Mapping[str, Any], inputs: Inputs, columns: Mapping[str, Any], bins: Any
) -> Problem:
    """Returns the problem that `env` names. Only the reader that it needs is imported."""
    parameters = dict(env)
    name = parameters.pop("name", None)
    label = parameters.pop("label", None)
    if isinstance(file := env.get("file"), Path) and file.suffix.lower() == ".npz":
        from mcrun.problems.array_model import read_arrays

        return read_arrays(file, inputs)
    if name is None:
        from mcrun.problems.table_model import read_model

        return read_model(env, inputs, columns)
    if isinstance(name, Function | UserObject):
        from mcrun.problems.script import scripted

        return scripted(name, parameters, inputs, bins, label)
    if name.startswith(GYM):
        from mcrun.problems.gym.build import registered

        return registered(name.removeprefix(GYM), parameters, inputs, bins)

    from mcrun.problems.maps import read_drawing

    module, function = ENVIRONMENTS[name].builder.split(":")
    for key, value in parameters.items():
        if isinstance(value, Path | list):
            parameters[key] = read_drawing(key, value, inputs)
    problem: Problem = getattr(import_module(f"mcrun.problems.{module}"), function)(**parameters)
    return problem
