"""Letting a run's seed decide all that a simulator draws, however it keeps its generators."""

import copy
import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mcrun.episodes.wrappers import layers
from mcrun.errors import InputError
from mcrun.user_code.running import seeded_globally

GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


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


def seed_simulator(env: Any, seed: int) -> None:
    """Its spaces and its own generators. One made as `default_rng(42)` would repeat in each run."""
    names = ("observation_space", "action_space")
    spaces = [getattr(layer, name, None) for layer in layers(env) for name in names]
    seeds = np.random.SeedSequence(seed, spawn_key=[2]).generate_state(len(spaces))
    # Wrappers share their spaces, and the innermost seed counts.
    for space, own_seed in {id(s): (s, n) for s, n in zip(spaces, seeds, strict=True)}.values():
        getattr(space, "seed", lambda _: None)(int(own_seed))
    for name, generator in own_generators(env).items():
        sequence = np.random.SeedSequence(seed, spawn_key=[4, zlib.crc32(name.encode())])
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(sequence).state
        else:
            generator.seed(int(sequence.generate_state(1)[0]))


@contextmanager
def generators_restored(env: Any) -> Iterator[None]:
    """A notebook's own `rng` may be among them."""
    before = [(generator, copy.deepcopy(generator)) for generator in own_generators(env).values()]
    try:
        yield
    finally:
        for generator, saved in before:
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = saved.bit_generator.state
            else:
                generator.__setstate__(saved.__getstate__())


def needs_a_seed_each_time(env: Any, name: str) -> bool:
    """Whether a `reset` with no seed restarts a generator, from a fixed number or by chance."""

    def next_draws(seed: int, *later: int | None) -> set[tuple[str, float]]:
        with seeded_globally(seed):
            seed_simulator(env, seed)
            for given in (seed, *later):
                env.reset(seed=given)
            generators = own_generators(env) | {"random": random, "np.random": np.random}
            return {(key, generator.random()) for key, generator in generators.items()}

    with generators_restored(env):
        first = next_draws(10, None)
        if first == next_draws(10, None) and not first & next_draws(20, None):
            return False
        if repeated := next_draws(10) & next_draws(20):
            raise InputError(
                f"{name}: every reset() seeds `{min(repeated)[0].split()[-1]}` with the same "
                "number, so its episodes repeat one another. Seed it with the `seed` that reset() "
                "is given, or not at all."
            )
    return True
