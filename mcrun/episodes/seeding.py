"""Letting a run's seed decide all that a simulator draws, however it keeps its generators."""

import copy
import pickle
import random
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from mcrun.episodes.wrappers import layers
from mcrun.errors import InputError
from mcrun.user_code.purity import GENERATORS
from mcrun.user_code.running import seeded_globally

SPACES = ("observation_space", "action_space")


def own_generators(env: Any) -> dict[str, Any]:
    """Those that an environment, its class or its module holds."""
    found = {}
    for depth, layer in enumerate(layers(env)):
        holders = [getattr(holder, "__dict__", {}) for holder in (layer, *type(layer).__mro__)]
        for place, names in enumerate([*holders, getattr(layer.step, "__globals__", {})]):
            for name, value in list(names.items()):
                if type(value) in GENERATORS:
                    found[f"{depth} {place} {name}"] = value
    return found


def block_seed(seed: int, number: int) -> int:
    """Of 31 bits, which any generator takes."""
    sequence = np.random.SeedSequence(seed, spawn_key=[3, number])
    return int(sequence.generate_state(1)[0]) >> 1 if number else seed


def seed_simulator(env: Any, seed: int) -> None:
    """Its spaces and its own generators. One made as `default_rng(42)` would repeat in each run."""
    spaces = [getattr(layer, name, None) for layer in layers(env) for name in SPACES]
    seeds = np.random.SeedSequence(seed, spawn_key=[2]).generate_state(len(spaces))
    # Wrappers share their spaces, and the innermost seed counts.
    for space, own_seed in {id(s): (s, n) for s, n in zip(spaces, seeds, strict=True)}.values():
        getattr(space, "seed", lambda _: None)(int(own_seed))
    seed_each(own_generators(env), seed)


def states_of_generators(env: Any) -> bytes:
    """Of all that `seed_simulator` seeds, and the global ones; but not Gymnasium's own."""

    def of_space(space: Any) -> list[Any]:
        inner = getattr(space, "spaces", ())
        parts = inner.values() if isinstance(inner, Mapping) else inner
        return [getattr(space, "_np_random", None), *map(of_space, parts)]

    spaces = [of_space(getattr(layer, name, None)) for layer in layers(env) for name in SPACES]
    own = [g for name, g in own_generators(env).items() if not name.endswith(" _np_random")]
    return pickle.dumps((spaces, own, random.getstate(), np.random.get_state()))


def seed_each(generators: Mapping[str, Any], seed: int) -> None:
    """By their names, so that no two get the same numbers."""
    for name, generator in generators.items():
        sequence = np.random.SeedSequence(seed, spawn_key=[4, zlib.crc32(name.encode())])
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(sequence).state
        elif isinstance(generator, np.random.RandomState):
            kind = getattr(np.random, dict(generator.get_state(legacy=False))["bit_generator"])
            generator.set_state(kind(sequence).state)
        else:
            generator.seed(int(sequence.generate_state(1)[0]))


@contextmanager
def generators_restored(generators: Mapping[str, Any]) -> Iterator[None]:
    """A notebook's own `rng` may be among them."""
    before = [(generator, copy.deepcopy(generator)) for generator in generators.values()]
    try:
        yield
    finally:
        for generator, saved in before:
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = saved.bit_generator.state
            else:
                generator.__setstate__(saved.__getstate__())


def needs_a_seed_each_time(env: Any, name: str) -> bool:
    """Seeding is slow. It is left to the first `reset` where that keeps to Gymnasium's contract:
    the seed makes `np_random`, which then runs on, and no other generator is restarted."""

    def next_draws(outside: int, *resets: int | None) -> set[tuple[str, float]]:
        with seeded_globally(outside):
            seed_simulator(env, outside)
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
