"""Episodes from a Gymnasium-style environment, stepped in Python."""

import operator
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

from mcrun.episodes.acting import Actor, act
from mcrun.episodes.steps import CUT, ENDED, GOES_ON, Horizon
from mcrun.errors import InputError, McrunError, SimulatorError, shown
from mcrun.files.values import MAX_REWARD
from mcrun.mdp.model import Start
from mcrun.mdp.space import Space

ONE_AT_A_TIME = threading.RLock()  # a user's code may use state that the whole process shares

Row = tuple[int, int, float, float, int, int, bool, bool]  # a step's fields, in order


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


class Stepper:
    """Plays one run's episodes."""

    def __init__(
        self, simulator: Simulator, env: Any, seed: int, actor: Actor, stop: threading.Event
    ) -> None:
        self.simulator, self.env, self.stop = simulator, env, stop
        self._resets = np.zeros(simulator.space.states)  # how often each state was the start
        self._seed: dict[str, int] = {"seed": seed}
        self._random = random.Random(f"actions {seed}")
        # Views see every change to the policy, and give Python numbers without NumPy's cost.
        self._actor = Actor._make([*(array.data for array in actor[:-1]), actor.undecided])
        self._key = operator.index if "state" in simulator.space.columns else _flat_key
        self._states: dict[Any, int] = {}
        if start := simulator.start:
            self._starts = start.states.tolist(), start.probability[start.states].cumsum().tolist()

    def play(self, horizon: Horizon, epsilon: float, exploring: bool) -> list[Row]:
        """One episode's steps; none if it was interrupted."""
        choose, actor, chance = act.py_func, self._actor, self._random.random  # type: ignore[attr-defined]
        step, actions, stopped = self.env.step, self.simulator.actions, self.stop.is_set
        state = self._begin(exploring)
        rows: list[Row] = []
        for age in range(horizon.limit):
            pair, probability = choose(actor, state, 1.0 if exploring else epsilon, chance())
            if pair == actor.undecided:
                raise uncovered(self.simulator.space, state)
            result = step(actions[pair % len(actions)])
            try:
                observation, reward, ended, truncated, _ = result
                if not -MAX_REWARD <= (reward := float(reward)) <= MAX_REWARD:
                    raise ValueError
            except (TypeError, ValueError):
                raise InputError(
                    f"{self.simulator.name}: step() returned {shown(result)}. It must return "
                    "(observation, a finite reward, terminated, truncated, info)."
                ) from None
            after = GOES_ON
            if ended:
                after = ENDED
            elif age + 1 == horizon.limit:
                after = horizon.after
            elif truncated:
                after = CUT
            counted = age < horizon.counted
            rows.append((state, pair, reward, probability, not after, after, not age, counted))
            if after:
                break
            if stopped():
                return []
            state, exploring = self._state(observation), False
        return rows

    def start(self) -> Start:
        return self.simulator.start or Start(self._resets / max(self._resets.sum(), 1))

    def _begin(self, exploring: bool) -> int:
        result = self.env.reset(**self._seed)
        self._seed = {}
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise InputError(
                f"{self.simulator.name}: reset() returned {shown(result)}. It must return "
                "(observation, info)."
            )
        state = self._state(result[0])
        if self.simulator.start:
            state = self._random.choices(self._starts[0], cum_weights=self._starts[1])[0]
        self._resets[state] += 1
        if exploring:
            state = self._random.randrange(self.simulator.space.states)
        if self.simulator.observation and (exploring or self.simulator.start):
            getattr(self.env, "unwrapped", self.env).set_state(self.simulator.observation(state))
        return state

    def _state(self, observation: Any) -> int:
        try:
            key = self._key(observation)
            if key not in self._states:
                state = 0
                for number, axis in zip(flatten(observation), self.simulator.axes, strict=True):
                    state = state * len(axis) + axis.index(number)
                self._states[key] = state
            return self._states[key]
        except (TypeError, ValueError):
            raise InputError(
                f"{self.simulator.name}: the observation {shown(observation)} isn't in its "
                "observation_space. Correct one of the two."
            ) from None


def uncovered(space: Space, state: int, who: str = "the policy") -> InputError:
    return InputError(f"{who} has no action for {space.name_state(state)}. Add a row for it.")


def flatten(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, tuple | list):
        return [number for part in value for number in flatten(part)]
    return list(value.ravel().tolist()) if isinstance(value, np.ndarray | np.generic) else [value]


def _flat_key(observation: Any) -> tuple[Any, ...]:
    if type(observation) is tuple and all(type(part) is int for part in observation):
        return observation
    return tuple(flatten(observation))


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
