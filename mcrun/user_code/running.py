"""This module runs a user's code so that one seed decides what all of its generators draw."""

import random
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from mcrun.errors import UserCodeError
from mcrun.user_code.function import Scope
from mcrun.user_code.origin import reported
from mcrun.user_code.purity import set_states, states_of
from mcrun.user_code.workspace import ONE_AT_A_TIME


@contextmanager
def running(name: str, kind: type[UserCodeError], scope: Scope, seed: int) -> Iterator[None]:
    """Runs a user's code alone, with its imports, with a seed, and with its errors reported."""
    with ONE_AT_A_TIME, scope(), reported(name, kind), seeded_globally(seed):
        yield


@contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """Seeds `random` and `np.random`, and afterward puts them back as they were."""
    with generators_restored({}):
        random.seed(seed)
        np.random.seed(np.random.SeedSequence(seed, spawn_key=[1]).generate_state(4))
        yield


def reseed_globally(seed: int) -> None:
    """Seeds `random` and `np.random` quickly, and apart from a generator that `seed` makes."""
    random.seed(seed + 2**32)
    np.random.seed(seed ^ 0x5BD1E995)


def seed_each(generators: Mapping[str, Any], seed: int) -> None:
    """Seeds a user's own generators by their names, so that no two get the same numbers."""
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
    """Puts a user's generators back afterward, since a notebook's own may be among them."""
    before = states_of(generators)
    try:
        yield
    finally:
        set_states(generators, before)
