"""Running a user's code so that a seed decides what it does."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from mcrun.errors import UserCodeError
from mcrun.user_code.function import Scope
from mcrun.user_code.origin import reported
from mcrun.user_code.workspace import ONE_AT_A_TIME


@contextmanager
def running(name: str, kind: type[UserCodeError], scope: Scope, seed: int) -> Iterator[None]:
    with ONE_AT_A_TIME, scope(), reported(name, kind), seeded_globally(seed):
        yield


@contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """Much code draws from the global generators. Afterward they are as they were."""
    before = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(np.random.SeedSequence(seed, spawn_key=[1]).generate_state(4))
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])
