"""From what a Gymnasium-style environment shows to a state, and to that state's actions."""

import math
from bisect import bisect
from collections import namedtuple
from itertools import compress, starmap
from typing import Any

from mcrun.episodes.found import Actions
from mcrun.episodes.masks import MASK, allowed_in
from mcrun.episodes.simulator import OLD_GYM, Borders, GymSimulator, flatten
from mcrun.errors import InputError, shown
from mcrun.mdp.labels import name_of_state

Numbers = tuple[int, ...]


class GymStates:
    def __init__(self, simulator: GymSimulator) -> None:
        self.simulator, names = simulator, list(simulator.space.columns)
        self._kind: Any = namedtuple("State", names[: len(names) - bool(simulator.horizon)])  # type: ignore[misc]
        self._by_mask: dict[Any, Actions] = {
            (): Actions(simulator.actions, simulator.space.actions)
        }

    def numbers(self, observation: Any) -> Numbers:
        simulator = self.simulator
        try:
            numbers = flatten(observation)
            if simulator.borders:
                numbers = list(starmap(_bin, zip(numbers, simulator.borders, strict=True)))
            if len(numbers) != len(simulator.axes):
                raise ValueError
            return simulator.state_of(numbers)
        except (TypeError, ValueError):
            raise InputError(
                f"{simulator.name}: the observation {shown(observation)} isn't in its "
                "observation_space. Correct one of the two."
            ) from None

    def seen(self, numbers: Numbers) -> Any:
        """As a policy's function gets it."""
        size = len(self._kind._fields)
        return self._kind(*numbers[:size]) if size > 1 else numbers[0]

    def name(self, numbers: Numbers) -> str:
        return name_of_state(self.simulator.space.columns, numbers)

    def mask(self, info: Any) -> Any:
        return info.get(MASK) if self.simulator.allowed_by and isinstance(info, dict) else None

    def actions(self, numbers: Numbers, mask: Any) -> Actions:
        """Those that the mask allows."""
        key, every = () if mask is None else tuple(flatten(mask)), self._by_mask[()]
        if key not in self._by_mask:
            allowed = allowed_in(self.simulator, self.name(numbers), mask)
            own = Actions(*(list(compress(part, allowed)) for part in (every.values, every.labels)))
            self._by_mask[key] = self._by_mask.setdefault(
                own.labels, every if allowed.all() else own
            )
        return self._by_mask[key]

    def bad_step(self, result: Any, reward: float | None = None) -> InputError:
        what = shown(result) if reward is None else f"a reward of size {abs(reward)}"
        old = isinstance(result, tuple) and len(result) == 4
        return InputError(
            f"{self.simulator.name}: step() returned {what}. It must return "
            f"(observation, a finite reward, terminated, truncated, info). {OLD_GYM * old}".strip()
        )


def _bin(number: Any, borders: Borders) -> Any:
    """What lies beyond the bins falls into the outermost. NaN falls into none."""
    return number if borders is None or math.isnan(number) else bisect(borders, number)


def key_of(observation: Any) -> Any:
    """The observation itself, wherever it can be a key."""
    try:
        hash(observation)
    except TypeError:
        return tuple(flatten(observation))
    return observation
