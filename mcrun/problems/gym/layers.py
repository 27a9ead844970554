"""Looking through an environment's wrappers, seeding all of them, and adding wrappers of ours.

An environment need not derive from Gymnasium's classes, so this file doesn't import them.
"""

import base64
import io
import pickle
import random
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from mcrun.errors import InputError
from mcrun.messages import Message
from mcrun.user_code.purity import GENERATORS
from mcrun.user_code.running import generators_restored, seed_each, seeded_globally

SPACES = ("observation_space", "action_space")
MAX_IMAGES = 400


def layers(env: Any) -> list[Any]:
    """Returns an environment's wrappers from the outside in, and then the environment itself."""
    is_wrapper = getattr(env, "unwrapped", env) is not env
    inner = vars(env).get("env") if is_wrapper else None
    return [env] if inner is None else [env, *layers(inner)]


def outermost(env: Any, attribute: str) -> Any:
    """Returns that attribute of the first layer that has it, or None."""
    return next((getattr(x, attribute) for x in layers(env) if hasattr(x, attribute)), None)


def close(env: Any) -> None:
    if hasattr(env, "close"):
        env.close()


def own_generators(env: Any) -> dict[str, Any]:
    """Returns the generators that an environment, its classes or its modules hold."""
    found = {}
    for depth, layer in enumerate(layers(env)):
        holders = [getattr(holder, "__dict__", {}) for holder in (layer, *type(layer).__mro__)]
        for place, names in enumerate([*holders, getattr(layer.step, "__globals__", {})]):
            for name, value in list(names.items()):
                if type(value) in GENERATORS:
                    found[f"{depth} {place} {name}"] = value
    return found


def seed_environment(env: Any, seed: int) -> None:
    """Seeds the spaces and the own generators. One made as `default_rng(42)` would repeat."""
    spaces = [getattr(layer, name, None) for layer in layers(env) for name in SPACES]
    seeds = np.random.SeedSequence(seed, spawn_key=[2]).generate_state(len(spaces))
    # Wrappers share their spaces, and the innermost seed counts.
    distinct = {id(space): (space, own) for space, own in zip(spaces, seeds, strict=True)}
    for space, own_seed in distinct.values():
        if hasattr(space, "seed"):
            space.seed(int(own_seed))  # type: ignore[union-attr]
    seed_each(own_generators(env), seed)


def states_of_generators(env: Any) -> bytes:
    """Returns a snapshot of all generators that could be drawn from, except Gymnasium's own."""

    def of_space(space: Any) -> list[Any]:
        inner = getattr(space, "spaces", ())
        parts = inner.values() if isinstance(inner, Mapping) else inner
        return [getattr(space, "_np_random", None), *map(of_space, parts)]

    spaces = [of_space(getattr(layer, name, None)) for layer in layers(env) for name in SPACES]
    own = [g for name, g in own_generators(env).items() if not name.endswith(" _np_random")]
    return pickle.dumps((spaces, own, random.getstate(), np.random.get_state()))


def needs_a_seed_each_time(env: Any, name: str) -> bool:
    """Says whether each `reset` must be given a seed, which is slow.

    A first seed is enough where the environment keeps to Gymnasium's contract: the seed makes
    `np_random`, which then runs on, and no other generator is restarted.
    """

    def next_draws(outside: int, *resets: int | None) -> set[tuple[str, float]]:
        with seeded_globally(outside):
            seed_environment(env, outside)
            for given in resets:
                env.reset(seed=given)
            generators = own_generators(env) | {"random": random, "np.random": np.random}
            return {(key.split()[-1], generator.random()) for key, generator in generators.items()}

    with generators_restored(own_generators(env)):
        if repeated := next_draws(1, 10) & next_draws(2, 20):
            raise InputError(
                f"{name}: every reset() seeds `{min(repeated)[0]}` with the same number, so its "
                "episodes repeat one another. Seed it with the `seed` that reset() is given, or "
                "not at all."
            )
        restarted = {key for key, _ in next_draws(1, 10, None) & next_draws(2, 10, None)}
        # More than one try, since another thread may draw from a global generator meanwhile.
        repeats = any(next_draws(1, 10, None) == next_draws(1, 10, None) for _ in range(3))
        own = getattr(layers(env)[-1], "_np_random", None)
        env.reset(seed=None)
        runs_on = own is getattr(layers(env)[-1], "_np_random", None)
    return not (restarted == {"_np_random"} and repeats and runs_on)


class Wrapper:
    """The base of our wrappers. Gymnasium's own would take only its own kind of environment."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.unwrapped = layers(env)[-1]

    def close(self) -> None:
        close(self.env)


class Timed(Wrapper):
    """Adds the time to each observation, and ends an episode after so many steps."""

    def __init__(self, env: Any, steps: int) -> None:
        super().__init__(env)
        self.steps = steps
        self.time = 0

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        self.time = 0
        return (observation, 0), info

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.time += 1
        if not isinstance(result, tuple | list) or len(result) != 5:
            return result  # the simulation will say what is wrong with it
        observation, reward, ended, truncated, info = result
        return (observation, self.time), reward, ended or self.time == self.steps, truncated, info

    def set_state(self, observation: Any) -> Any:
        inner, self.time = observation
        return outermost(self.env, "set_state")(inner)


class Filmed(Wrapper):
    """Adds to `frames` what an environment draws after each reset and step, for `mcrun play`.

    A frame has a text or an image, or both. `messages` is told of what can't be drawn.
    """

    def __init__(self, env: Any, frames: list[dict[str, Any]], messages: list[Message]) -> None:
        super().__init__(env)
        self.frames = frames
        self.messages = messages
        self.episode = 0
        self.time = 0
        offered = getattr(self.unwrapped, "metadata", {}).get("render_modes", ())
        self.modes = [mode for mode in ("ansi", "rgb_array") if mode in offered]
        if not offered and "render" in vars(type(self.unwrapped)):
            self.modes = ["ansi"]

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        self.episode += 1
        self.time = 0
        self._film()
        return result

    def set_state(self, observation: Any) -> Any:
        info = outermost(self.env, "set_state")(observation)
        if self.modes:
            del self.frames[-1:]  # the episode begins here, and not where `reset` put it
        self._film()
        return info

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.time += 1
        self._film()
        return result

    def _film(self) -> None:
        frame: dict[str, Any] = {}
        for mode in list(self.modes):
            if mode == "rgb_array" and len(self.frames) >= MAX_IMAGES:
                self.messages.append(
                    Message("note", f"Only the first {MAX_IMAGES} frames have an image.")
                )
                continue
            self.unwrapped.render_mode = mode
            try:
                with redirect_stdout(printed := io.StringIO()):
                    drawn = self.unwrapped.render()
            except Exception as error:  # usually pygame is missing, and the steps still show
                self.modes.remove(mode)
                if not self.modes:
                    self.messages.append(
                        Message("note", f"The simulator can't draw itself: {error!r}")
                    )
                continue
            if isinstance(drawn, np.ndarray):
                frame["image"] = _png(drawn)
            else:
                frame["text"] = printed.getvalue() if drawn is None else str(drawn)
        if frame:
            self.frames.append({"episode": self.episode, "step": self.time, **frame})


def _png(pixels: Any) -> str:
    from PIL import Image

    content = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(content, "png")
    return base64.b64encode(content.getvalue()).decode()
