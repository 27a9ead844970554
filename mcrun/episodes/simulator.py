"""A Gymnasium-style environment, and running the user's code in it."""

import random
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mcrun.errors import InputError, McrunError, SimulatorError
from mcrun.mdp.model import Start
from mcrun.mdp.space import Space

ONE_AT_A_TIME = threading.RLock()  # a user's code may use state that the whole process shares


@dataclass(frozen=True)
class Simulator:
    name: str
    make: Callable[[], Any]
    space: Space
    axes: list[range]  # of the numbers in an observation
    actions: list[Any]  # as the environment takes them
    observation: Callable[[int], Any] | None  # of a state, where `set_state` can go there
    start: Start | None = None  # in place of the environment's own

    @contextmanager
    def opened(self, seed: int) -> Iterator[Any]:
        """A fresh environment. Many draw from the global generators, so those are seeded too."""
        with ONE_AT_A_TIME, users_code(self.name):
            before = random.getstate(), np.random.get_state()
            random.seed(seed)
            np.random.seed(np.random.SeedSequence(seed, spawn_key=[1]).generate_state(4))
            try:
                env = self.make()
                yield env
                getattr(env, "close", lambda: None)()
            finally:
                random.setstate(before[0])
                np.random.set_state(before[1])


def uncovered(space: Space, state: int, who: str = "the policy") -> InputError:
    return InputError(f"{who} has no action for {space.name_state(state)}. Add a row for it.")


def flatten(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, tuple | list):
        return [number for part in value for number in flatten(part)]
    return list(value.ravel().tolist()) if isinstance(value, np.ndarray | np.generic) else [value]


@contextmanager
def users_code(name: str) -> Iterator[None]:
    """Report an exception from outside mcrun with the user's own lines, and no others."""
    try:
        yield
    except McrunError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        package = str(Path(__file__).parents[1])
        outside = [f for f in frames if not f.filename.startswith(package) and f.line]
        own = [f for f in outside if not f.filename.startswith((sys.prefix, sys.base_prefix))]
        if isinstance(error, OSError) and not own:  # such as a full disk under the results
            raise
        lines = traceback.format_list(own or outside[-1:]) + traceback.format_exception_only(error)
        raise SimulatorError(f"{name} raised an exception:\n{''.join(lines).rstrip()}") from error
