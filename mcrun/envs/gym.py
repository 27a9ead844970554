"""Gymnasium environments: as a model where their table `P` is what they do, else stepped."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from itertools import product
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs import registration
from gymnasium.envs.toy_text import TaxiEnv

from mcrun.envs import gym_blackjack, gym_table, gym_wrappers
from mcrun.envs.gym_masks import mask_reader, with_masks_in_info
from mcrun.envs.gym_spaces import Bins, axes_of, box_keys, is_discrete, member_of, observed_axes
from mcrun.envs.problem import Problem
from mcrun.episodes.masks import MASK
from mcrun.episodes.seeding import needs_a_seed_each_time
from mcrun.episodes.simulator import OLD_GYM, GymSimulator, checked_reset
from mcrun.episodes.wrappers import close, layers
from mcrun.errors import InputError, SimulatorError, suggest
from mcrun.files.inputs import Inputs
from mcrun.mdp.space import Space, check_size
from mcrun.user_code.function import Scope
from mcrun.user_code.objects import UserObject
from mcrun.user_code.origin import reported
from mcrun.user_code.running import running
from mcrun.user_code.workspace import Workspace

BINS_UNPLACED = "In place of `bins`, let it observe whole numbers and have `set_state(observation)`"
BINNED = (
    "Binned states don't hold everything: a value is a mean over its bin, and depends on the "
    "policy. `policy_value` is still what the policy is worth."
)


def registered(name: str, parameters: Mapping[str, Any], inputs: Inputs, bins: Bins) -> Problem:
    """`name` is an id, or `module:id` where importing that module registers it."""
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
    """What `make` returns: a model, or an environment, with its table if that can be trusted.

    `removed` is a registered time limit that `make` has left out already.
    """
    problem = _stepped(make, name, scope, bins, removed)
    if not isinstance(simulator := problem.simulator, GymSimulator):
        return problem
    with simulator.opened(0) as env:
        problem = replace(problem, layout=gym_table.layout_of(env))
        if gym_blackjack.is_blackjack(env) or isinstance(env, gym_table.TABLED):
            simulator = simulator.listed()
            problem = replace(problem, space=simulator.space, simulator=simulator)
        if gym_blackjack.is_blackjack(env):
            problem = gym_blackjack.graded_blackjack(problem, env)
        else:
            problem = replace(problem, model=gym_table.table_model(env, simulator))
    return replace(problem, simulator=None, original=simulator) if problem.model else problem


def _stepped(
    make: Callable[[], Any], name: str, scope: Scope, bins: Bins, removed: int | None
) -> Problem:
    with running(name, SimulatorError, scope, 0):
        env, found = gym_wrappers.made_bare(make)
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
    if isinstance(stack[-1], gym_table.TABLED):
        _refuse_random_table(make, name, scope, stack[-1])
    # Taxi's own mask only marks the actions that change nothing, and its table has them all.
    advisory = gym_table.runs_as(stack[-1], TaxiEnv) and all(map(gym_wrappers.is_gymnasiums, stack))
    advisory &= with_masks_in_info(env) is env

    single = is_discrete(env.observation_space)
    names = ["state"] if single or not axes else [f"state_{index}" for index in range(len(axes))]
    actions = list(product(*choices))
    simulator = GymSimulator(
        name=name,
        make=lambda: with_masks_in_info(gym_wrappers.made_bare(make)[0]),
        scope=scope,
        space=Space.empty(names, [" ".join(map(str, action)) for action in actions]),
        axes=axes,
        actions=[member_of(env.action_space, list(action)) for action in actions],
        observation=lambda numbers: member_of(env.observation_space, list(numbers)),
        unplaceable=BINS_UNPLACED if bins or not axes else gym_wrappers.why_not_placed(env),
        time_limit=gym_wrappers.time_limit(env),
        allowed_by=None if advisory else mask_reader(env, name),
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
    return Problem(
        simulator.space, simulator=simulator, notes=tuple(notes), borders=borders, hides=bool(bins)
    )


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
