"""This module makes a problem of a user's simulator or model that is written in Python.

That may be a function in their file or an object, and it may give a model, a Gymnasium environment
or a simulator's plain functions.
"""

import copy
import inspect
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import gymnasium

from mcrun.errors import InputError, SimulatorError
from mcrun.files.inputs import Inputs, name_of
from mcrun.mdp import lookup
from mcrun.mdp.space import Space, column_names
from mcrun.parsers import Function, typed
from mcrun.problems.gym.build import made_by, with_registered_limit
from mcrun.problems.gym.spaces import Bins
from mcrun.problems.problem import Problem
from mcrun.problems.registry import env_title
from mcrun.user_code.function import Scope
from mcrun.user_code.objects import UserObject
from mcrun.user_code.origin import reported
from mcrun.user_code.workspace import Workspace
from mcrun.worlds.functions import Functions, FunctionSimulator
from mcrun.worlds.generator import BitGenerator
from mcrun.worlds.states import Actions

LIMIT = "max_episode_steps"  # Gymnasium's name for a limit on an episode's steps
HIDDEN = "Remove `observe`, which hides what the rest of the state would be"


def function_problem(functions: Functions, name: str, scope: Scope, bins: object) -> Problem:
    """Returns the problem of a simulator's plain functions. Its first state names the columns."""
    if bins:
        raise InputError(
            f"`bins` are for Gymnasium's spaces. Remove them, and let {name}'s `observe` round "
            "the state."
        )
    start = functions.start
    observe = functions.observe
    actions = functions.actions
    example = start(BitGenerator().generator()) if callable(start) else start
    names = lookup.state_names(column_names(observe(example) if observe else example))
    simulator = FunctionSimulator(
        name=name,
        scope=scope,
        space=Space.empty(names, Actions(actions).labels if isinstance(actions, tuple) else ()),
        why_not_placed=HIDDEN if observe else "",
        hides_state=bool(observe),
        functions=functions,
        example=example,
    )
    return Problem(simulator.space, simulator=simulator)


def scripted(
    where: Function | UserObject,
    parameters: Mapping[str, Any],
    inputs: Inputs,
    bins: Bins,
    label: str | None,
) -> Problem:
    """Returns the problem that a user's function or object stands for.

    The `parameters` are passed to it.
    """
    if isinstance(where, UserObject):
        name = env_title({"name": where})
        workspace = None
        factory = _factory(where.value)
    else:
        name = name_of(where.file)
        workspace = Workspace(where.file.parent, inputs)
        with reported(name, SimulatorError):
            factory = _factory(workspace.function(where, (Functions, Problem)))
    signature = inspect.signature(factory)
    arguments = dict(parameters)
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
    """Returns a function that makes the environment anew at each call."""
    if callable(value):
        return value
    if isinstance(value, Problem | Functions):
        return lambda: value
    return lambda: with_registered_limit(copy.deepcopy(value))
