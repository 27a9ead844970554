"""A Gymnasium environment becomes a model if its table can be trusted, or else a simulator."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from itertools import pairwise, product
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.envs import registration
from gymnasium.envs.toy_text import TaxiEnv

from mcrun.errors import InputError, SimulatorError, suggest
from mcrun.files.inputs import Inputs
from mcrun.mdp.space import Space, check_size
from mcrun.problems.gym import tables
from mcrun.problems.gym.layers import close, layers, needs_a_seed_each_time
from mcrun.problems.gym.simulator import MASK, OLD_GYM, GymSimulator, checked_reset
from mcrun.problems.gym.spaces import (
    Bins,
    axes_of,
    box_keys,
    is_discrete,
    mask_reader,
    member_of,
    observed_axes,
    with_masks_in_info,
)
from mcrun.problems.problem import Problem
from mcrun.user_code.function import Scope
from mcrun.user_code.objects import UserObject
from mcrun.user_code.origin import reported
from mcrun.user_code.running import running
from mcrun.user_code.workspace import Workspace

CHECKERS = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)  # they change nothing
BINS_UNPLACED = "In place of `bins`, let it observe whole numbers and have `set_state(observation)`"
BINNED = (
    "Binned states don't hold everything: a value is a mean over its bin, and depends on the "
    "policy. `policy_value` is still what the policy is worth."
)


def registered(name: str, parameters: Mapping[str, Any], inputs: Inputs, bins: Bins) -> Problem:
    """Returns the problem of an id, or of `module:id` where importing that module registers it."""
    module, _, env_id = name.rpartition(":")
    workspace = Workspace(inputs.home, inputs)
    scope: Scope = workspace.active if module else nullcontext
    with reported(name, SimulatorError), scope(), warnings.catch_warnings(action="ignore"):
        if module:
            _import(module, name)
        spec = inputs.objects[name].value if name in inputs.objects else _find(env_id)
    if not module and name not in inputs.objects:
        inputs.objects[name] = UserObject(spec, "")  # a worker's registry may not have it
    return replace(_made(name, spec, parameters, scope, bins), sources=workspace.sources())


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
    """Returns a registration's fields, with the class or function in place of its name."""
    try:
        namespace, name, version = registration.parse_env_id(env_id)
        version = registration.find_highest_version(namespace, name) if version is None else version
        spec = gymnasium.registry[registration.get_env_id(namespace, name, version)]
    except (gymnasium.error.Error, KeyError):
        message = f"Gymnasium can't make {env_id}: it knows no such id."
        if (near := suggest(env_id, gymnasium.registry)).startswith("Did"):
            message += f" {near}"
        raise InputError(
            f"{message} If a package or a file of yours registers it, name that module too: "
            f"gym:module:{env_id}."
        ) from None
    creator: Any = spec.entry_point
    if isinstance(creator, str) and not creator.startswith("gymnasium."):
        creator = registration.load_env_creator(creator)
    fields = ("id", "kwargs", "max_episode_steps", "additional_wrappers")
    return {field: getattr(spec, field) for field in fields} | {"entry_point": creator}


def _made(
    name: str, spec: Mapping[str, Any], parameters: Mapping[str, Any], scope: Scope, bins: Bins
) -> Problem:
    timed = any(wrapper.name == "TimeAwareObservation" for wrapper in spec["additional_wrappers"])
    whole = registration.EnvSpec(**spec)
    unlimited = whole if timed else replace(whole, max_episode_steps=None)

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
    """Returns the problem of whatever `make` gives, which is an environment or a problem itself.

    `removed` is a registered time limit that `make` has left out already.
    """
    problem = _stepped(make, name, scope, bins, removed)
    if not isinstance(simulator := problem.simulator, GymSimulator):
        return problem
    with simulator.environment(0) as env:
        problem = replace(problem, layout=tables.layout_of(env))
        if tables.is_blackjack(env) or isinstance(env, tables.TABLED):
            simulator = simulator.listed()
            problem = replace(problem, space=simulator.space, simulator=simulator)
        if tables.is_blackjack(env):
            problem = tables.graded_blackjack(problem, env)
        else:
            problem = replace(problem, model=tables.table_model(env, simulator))
    return replace(problem, simulator=None, original=simulator) if problem.model else problem


def _stepped(
    make: Callable[[], Any], name: str, scope: Scope, bins: Bins, removed: int | None
) -> Problem:
    """Takes a first look at an environment, and describes it as a simulator."""
    with running(name, SimulatorError, scope, 0):
        env, found = made_bare(make)
        if isinstance(env, Problem):
            return env
        try:
            _check_interface(env, name)
            choices = axes_of(env.action_space, f"{name}'s actions")
            axes, borders = observed_axes(env.observation_space, bins, name)
            check_size(math.prod(map(len, choices)))
            seeds_each_episode = needs_a_seed_each_time(env, name)
            has_masks = with_masks_in_info(env) is not env or MASK in env.reset(seed=0)[1]
        finally:
            close(env)
    stack = layers(env)
    if isinstance(stack[-1], tables.TABLED):
        _refuse_random_table(make, name, scope, stack[-1])
    # Taxi's own mask only marks the actions that change nothing, and its table has them all.
    advisory = tables.runs_as(stack[-1], TaxiEnv) and all(map(is_gymnasiums, stack))
    advisory &= with_masks_in_info(env) is env

    single = is_discrete(env.observation_space)
    names = ["state"] if single or not axes else [f"state_{index}" for index in range(len(axes))]
    actions = list(product(*choices))
    simulator = GymSimulator(
        name=name,
        make=lambda: with_masks_in_info(made_bare(make)[0]),
        scope=scope,
        space=Space.empty(names, [" ".join(map(str, action)) for action in actions]),
        axes=axes,
        actions=[member_of(env.action_space, list(action)) for action in actions],
        observation=lambda numbers: member_of(env.observation_space, list(numbers)),
        why_not_placed=BINS_UNPLACED if bins or not axes else why_not_placed(env),
        hides_state=bool(bins),
        time_limit=time_limit(env),
        legal_by=None if advisory else mask_reader(env, name),
        has_masks=has_masks and not advisory,
        borders=borders,
        seeds_each_episode=seeds_each_episode,
    )
    notes = [BINNED] if bins else []
    if bins and len(keys := box_keys(env.observation_space)) > 1:
        notes.append(f"`bins` divide {', '.join(keys)}, in that order.")
    if (removed := removed or found) and not simulator.time_limit:
        notes.append(
            f"{name}'s registered time limit of {removed:,} steps was removed, so episodes are "
            "played to their end. To keep one, set `env.max_episode_steps`."
        )
    return Problem(simulator.space, simulator=simulator, notes=tuple(notes))


def _check_interface(env: Any, name: str) -> None:
    for part in ("observation_space", "action_space", "reset", "step"):
        if not hasattr(env, part):
            raise InputError(
                f"{name} gives no model and no Gymnasium-style environment: it lacks `{part}`."
            )
    try:
        for layer in layers(env):
            inspect.signature(layer.reset).bind(seed=0)
    except TypeError:
        raise InputError(f"{name}: reset() must take the argument `seed`. {OLD_GYM}") from None
    checked_reset(name, env.reset(seed=0))


def _refuse_random_table(make: Callable[[], Any], name: str, scope: Scope, first: Any) -> None:
    with running(name, SimulatorError, scope, 0):
        again = make()
        same = np.array_equal(layers(again)[-1].P, first.P)
        close(again)
    if not same:
        raise InputError(
            f"{name} is another problem each time that it is made, as with a random map. Give it "
            "a fixed one, such as FrozenLake's `desc`."
        )


class _Registered(int):
    """Marks the registry's limits, since a user may ask for the very same number."""


def made_bare(make: Callable[[], Any]) -> tuple[Any, int | None]:
    """Makes an environment without its checkers or its registration's time limit.

    Returns the environment, and the limit that was removed if there was one.
    """
    limits = [(spec, spec.max_episode_steps) for spec in gymnasium.registry.values()]
    for spec, limit in limits:
        spec.max_episode_steps = limit and _Registered(limit)
    try:
        env = make()
        stack = [layer for layer in layers(env) if not isinstance(layer, CHECKERS)]
        timers = [layer for layer in stack if isinstance(layer, wrappers.TimeLimit)]
        removed = next(filter(_is_registered, reversed(timers)), None)
        if any(isinstance(layer, wrappers.TimeAwareObservation) for layer in stack):
            removed = None  # the observation counts up to it
    finally:
        for spec, limit in limits:
            spec.max_episode_steps = limit
    stack = [layer for layer in stack if layer is not removed]
    for outer, inner in pairwise(stack):
        outer.env = inner
    return stack[0], int(removed._max_episode_steps) if removed else None


def _is_registered(timer: Any) -> bool:
    spec = gymnasium.registry.get(getattr(timer.unwrapped.spec, "id", ""))
    limit = timer._max_episode_steps
    # An environment that was registered only while it was made has no mark.
    return isinstance(limit, _Registered) or (spec is not None and limit is spec.max_episode_steps)


def with_registered_limit(env: Any) -> Any:
    """Marks the time limit of a ready-made environment, if it equals the registry's."""
    spec = gymnasium.registry.get(getattr(getattr(layers(env)[-1], "spec", None), "id", ""))
    for layer in layers(env):
        if (
            spec
            and isinstance(layer, wrappers.TimeLimit)
            and layer._max_episode_steps == spec.max_episode_steps
        ):
            layer._max_episode_steps = _Registered(layer._max_episode_steps)
    return env


def time_limit(env: Any) -> int:
    """Returns the lowest time limit among the wrappers, or 0 if there is none."""
    timers = [layer for layer in layers(env) if isinstance(layer, wrappers.TimeLimit)]
    return min((int(timer._max_episode_steps) for timer in timers), default=0)


def why_not_placed(env: Any) -> str:
    """Returns what is missing, unless the outermost `set_state` takes our observations."""
    stack = layers(env)
    depth = next((i for i, layer in enumerate(stack) if hasattr(layer, "set_state")), None)
    if depth is None:
        return "Give it a method `set_state(observation)`"
    for wrapper in reversed(stack[:depth]):
        if isinstance(wrapper, gymnasium.ObservationWrapper) or not (
            is_gymnasiums(wrapper) and wrapper.observation_space == wrapper.env.observation_space
        ):
            return (
                f"Its wrapper {type(wrapper).__name__} changes the observations, or may, so give "
                "that wrapper a method `set_state(observation)`"
            )
    return ""


def is_gymnasiums(layer: Any) -> bool:
    """Says whether a layer's `step` and `reset` are the library's own."""
    homes = (getattr(method, "__module__", "") for method in (layer.step, layer.reset))
    return all(str(home).startswith("gymnasium.") for home in homes)
