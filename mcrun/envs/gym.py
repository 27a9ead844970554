"""Gymnasium environments: as a model where their table `P` can be trusted, else stepped."""

import math
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs import registration

from mcrun.envs import gym_blackjack, gym_table, gym_wrappers
from mcrun.envs.gym_spaces import Bins, axes_of, binned, is_discrete, member_of
from mcrun.envs.problem import Problem
from mcrun.episodes.simulator import Simulator, layers
from mcrun.errors import InputError, SimulatorError, suggest
from mcrun.files.inputs import Inputs, digests_of
from mcrun.mdp.space import Space, check_size
from mcrun.user_code.function import Scope
from mcrun.user_code.objects import Carried, content_hash
from mcrun.user_code.origin import reported
from mcrun.user_code.running import running
from mcrun.user_code.workspace import Workspace, data_files

BINNED = (
    "Binned states don't hold everything: a value is a mean over its bin, and depends on the "
    "policy. `policy_value` is still what the policy is worth."
)


def registered(name: str, parameters: Mapping[str, Any], inputs: Inputs, bins: Bins) -> Problem:
    """`name` is an id, or `module:id` where importing that module registers it."""
    module, _, env_id = name.rpartition(":")
    workspace = Workspace(inputs.home, inputs)
    scope: Scope = workspace.active if module else nullcontext
    with data_files() as data:
        with reported(name, SimulatorError), scope(), warnings.catch_warnings(action="ignore"):
            if module:
                _import(module, name)
            spec = inputs.objects[name].value if name in inputs.objects else _find(env_id)
        if not module and name not in inputs.objects:
            inputs.objects[name] = Carried.of(spec)  # a worker's registry may not have it
        problem = _made(name, spec, parameters, scope, bins)
    own: dict[Path | str, str] = {} if module else {f"gym:{name}": inputs.objects[name].digest}
    digests = own | digests_of(data)
    if problem.model:
        digests = {f"gym:{name}": problem.model.digest()}
    return replace(problem, sources=workspace.sources(), digests=digests)


def _import(module: str, name: str) -> None:
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise InputError(
            f"Gymnasium can't make {name}: there is no module {module!r}, installed or in the "
            "working directory."
        ) from None


def _find(env_id: str) -> dict[str, Any]:
    """The registration's fields, with the class or function in place of its name."""
    try:
        namespace, name, version = registration.parse_env_id(env_id)
        version = registration.find_highest_version(namespace, name) if version is None else version
        spec = gymnasium.registry[registration.get_env_id(namespace, name, version)]
    except (gymnasium.error.Error, KeyError):
        near = suggest(env_id, gymnasium.registry)
        raise InputError(
            f"Gymnasium can't make {env_id}: it knows no such id. "
            f"{near + ' ' if near.startswith('Did') else ''}If a package or a file of yours "
            f"registers it, name that module too: gym:module:{env_id}."
        ) from None
    creator: Any = spec.entry_point
    if isinstance(creator, str) and not creator.startswith("gymnasium."):
        creator = registration.load_env_creator(creator)
    fields = ("id", "kwargs", "max_episode_steps", "additional_wrappers")
    return {field: getattr(spec, field) for field in fields} | {"entry_point": creator}


def _made(
    name: str, spec: Mapping[str, Any], parameters: Mapping[str, Any], scope: Scope, bins: Bins
) -> Problem:
    unlimited = replace(registration.EnvSpec(**spec), max_episode_steps=None)

    def make() -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):
                return gymnasium.make(unlimited, **parameters)
        except (gymnasium.error.Error, ImportError, TypeError, KeyError, ValueError) as error:
            cause = str(error).split(" was raised from the environment creator")[0]
            raise InputError(
                f"Gymnasium can't make {name}: {type(error).__name__}: {cause.rstrip('.')}. "
                "Check its id and parameters."
            ) from None

    removed = None if "max_episode_steps" in parameters else spec["max_episode_steps"]
    return made_by(make, name, scope, bins, removed)


def made_by(
    make: Callable[[], Any], name: str, scope: Scope, bins: Bins, removed: int | None = None
) -> Problem:
    """What `make` returns: a model, or an environment, with its table if that can be trusted.

    `removed` is a registered time limit that `make` has left out already.
    """
    problem = _stepped(make, name, scope, bins, removed)
    if not (simulator := problem.simulator):
        return problem
    with simulator.opened(0) as env:
        problem = replace(problem, layout=gym_table.layout_of(env))
        if gym_blackjack.is_blackjack(env):
            problem = gym_blackjack.graded_blackjack(problem, env)
        else:
            problem = replace(problem, model=gym_table.faithful_model(env, simulator))
    return replace(problem, simulator=None, original=simulator) if problem.model else problem


def _stepped(
    make: Callable[[], Any], name: str, scope: Scope, bins: Bins, removed: int | None
) -> Problem:
    with running(name, SimulatorError, scope, 0):
        env, found = gym_wrappers.made_bare(make)
        if isinstance(env, Problem):
            return env
        for part in ("observation_space", "action_space", "reset", "step"):
            if not hasattr(env, part):
                raise InputError(
                    f"{name} gives no model and no Gymnasium-style environment: it lacks `{part}`."
                )
        env = binned(env, bins, name)
        axes = axes_of(env.observation_space, f"{name}'s observations")
        choices = axes_of(env.action_space, f"{name}'s actions")
        check_size(math.prod(map(len, axes + choices)))
        unplaceable, core = gym_wrappers.why_not_placed(env), layers(env)[-1]
        getattr(env, "close", lambda: None)()
    if gym_table.has_table(core):
        _refuse_random_table(make, name, scope, core)

    single = is_discrete(env.observation_space)
    names = ["state"] if single else [f"state_{index}" for index in range(len(axes))]
    labels = np.indices([len(axis) for axis in axes]).reshape(len(axes), -1)
    columns = {n: label + axis.start for n, label, axis in zip(names, labels, axes, strict=True)}
    actions = list(product(*choices))

    def observation(state: int) -> Any:
        return member_of(env.observation_space, [int(column[state]) for column in columns.values()])

    simulator = Simulator(
        name=name,
        make=lambda: binned(gym_wrappers.made_bare(make)[0], bins, name),
        scope=scope,
        space=Space.full(columns, [" ".join(map(str, action)) for action in actions]),
        axes=axes,
        actions=[member_of(env.action_space, list(action)) for action in actions],
        observation=observation,
        unplaceable=unplaceable,
        time_limit=gym_wrappers.time_limit(env),
        reads_masks=not gym_table.has_table(core),
    )
    notes = [BINNED] if bins else []
    if (removed := removed or found) and not simulator.time_limit:
        notes.append(
            f"{name}'s registered time limit of {removed:,} steps was removed, so episodes are "
            "played to their end. To keep one, set `env.max_episode_steps`."
        )
    return Problem(simulator.space, simulator=simulator, notes=tuple(notes))


def _refuse_random_table(make: Callable[[], Any], name: str, scope: Scope, first: Any) -> None:
    with running(name, SimulatorError, scope, 0):
        again = make()
        table = layers(again)[-1].P
        same = isinstance(table, dict) and repr(table) == repr(first.P)  # far quicker than a hash
        same = same or content_hash(table) == content_hash(first.P)
        getattr(again, "close", lambda: None)()
    if not same:
        raise InputError(
            f"{name} is another problem each time that it is made, as with a random map. Give it "
            "a fixed one, such as FrozenLake's `desc`."
        )
