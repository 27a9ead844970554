"""What an environment's wrappers mean for its time limit, and for placing it in a state."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import gymnasium
from gymnasium import wrappers

from mcrun.episodes.simulator import flatten, layers

CHECKERS = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)  # they change nothing
PROBE_RESETS = 20


class _Registered(int):
    """Marks the registry's limits, since a user may ask for the very same number."""


def made_bare(make: Callable[[], Any]) -> tuple[Any, int | None]:
    """An environment without its checkers or its registration's time limit; and that limit."""
    limits = [(spec, spec.max_episode_steps) for spec in gymnasium.registry.values()]
    for spec, limit in limits:
        spec.max_episode_steps = limit and _Registered(limit)
    try:
        env = make()
        stack = [layer for layer in layers(env) if not isinstance(layer, CHECKERS)]
        timers = [layer for layer in stack if isinstance(layer, wrappers.TimeLimit)]
        removed = next(filter(_is_registered, reversed(timers)), None)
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
    """In one made beforehand, a limit that equals the registry's is taken for the registry's."""
    spec = gymnasium.registry.get(getattr(getattr(layers(env)[-1], "spec", None), "id", ""))
    for layer in layers(env):
        if (
            spec
            and isinstance(layer, wrappers.TimeLimit)
            and layer._max_episode_steps == spec.max_episode_steps
        ):
            layer._max_episode_steps = _Registered(layer._max_episode_steps)
    return env


def time_limit(env: Any) -> int | None:
    timers = [layer for layer in layers(env) if isinstance(layer, wrappers.TimeLimit)]
    return min((int(timer._max_episode_steps) for timer in timers), default=None)


def why_not_placed(env: Any) -> str:
    """Nothing, if the outermost `set_state` takes the observations that mcrun sees."""
    stack = layers(env)
    depth = next((i for i, layer in enumerate(stack) if hasattr(layer, "set_state")), None)
    if depth is None:
        return "Give it a method `set_state(observation)`"
    for wrapper in reversed(stack[:depth]):
        if _changes_observations(wrapper):
            return (
                f"Its wrapper {type(wrapper).__name__} changes the observations, so give that "
                "wrapper a method `set_state(observation)`"
            )
    return ""


def _changes_observations(wrapper: Any) -> bool:
    if isinstance(wrapper, gymnasium.ObservationWrapper):
        return True
    if wrapper.observation_space != wrapper.env.observation_space:
        return True
    if type(wrapper).__module__.startswith("gymnasium."):
        return False
    inner, reset, seen = wrapper.env, wrapper.env.reset, []

    def watched(**arguments: Any) -> Any:
        seen.append(reset(**arguments))
        return seen[-1]

    inner.reset = watched
    try:
        shown = (flatten(wrapper.reset(seed=seed)[0]) for seed in range(PROBE_RESETS))
        return any(outer != flatten(seen[-1][0]) for outer in shown)
    finally:
        del inner.reset
