"""What an environment's wrappers mean for its time limit, and for placing it in a state."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import gymnasium
from gymnasium import wrappers

from mcrun.episodes.wrappers import layers

CHECKERS = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)  # they change nothing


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
        if isinstance(wrapper, gymnasium.ObservationWrapper) or not (
            is_gymnasiums(wrapper) and wrapper.observation_space == wrapper.env.observation_space
        ):
            return (
                f"Its wrapper {type(wrapper).__name__} changes the observations, or may, so give "
                "that wrapper a method `set_state(observation)`"
            )
    return ""


def is_gymnasiums(layer: Any) -> bool:
    """Whether its `step` and `reset` are the library's own."""
    homes = (getattr(method, "__module__", "") for method in (layer.step, layer.reset))
    return all(str(home).startswith("gymnasium.") for home in homes)
