"""A simulator in Python whose actions are policies. It needs no table of states."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mcrun.arrays import Struct, as_bytes
from mcrun.episodes.policy_table import Choice
from mcrun.episodes.rng import Rng
from mcrun.episodes.steps import GOES_ON
from mcrun.mdp.space import Space
from mcrun.policies.policy import Policy
from mcrun.progress import Progress, Stopped
from mcrun.worlds.python import REWARD, STATUS, PythonWorld
from mcrun.worlds.simulator import Key, Simulation, Simulator, is_hashable
from mcrun.worlds.states import Options, State, StateTable

REMEMBERED = 200_000  # choices, of all policies together
EPISODE, U = 0, 1  # their places in a `Turn`


class Turn(Struct):
    """Where a loop over paired episodes is. A `FoldedWorld` reads the first two."""

    episode: int
    u: float  # the policy's random number for the present step
    first: int  # the episode of the first score
    rng: Rng


def never_asked(state: State) -> Options:
    """Stands in where a world wants a way to describe new states."""
    raise AssertionError("a folded simulator's one state has the usual options")


class FoldedWorld(PythonWorld):
    """A simulation in which the pair k stands for whatever the k-th policy does."""

    def __init__(
        self,
        simulator: Simulator,
        simulation: Simulation,
        policies: Sequence[Policy],
        stream: int,
        progress: Progress,
    ) -> None:
        one_state = StateTable(Space.full({"state": np.arange(1)}, ["any"]))
        super().__init__(simulator, simulation, one_state, never_asked, progress)
        self.handle = self.handle._replace(hides=True)
        self.turn = Turn.new()
        self._policies = policies
        self._stream = stream
        self._key: Key = None
        # For each policy and key: its only action and None, or else the actions and its choice.
        self._chosen: list[dict[Key, tuple[Any, Choice | None]]] = [{} for _ in policies]
        self._turn_ints: Any = as_bytes(self.turn).view(np.int64).data
        self._turn_floats: Any = as_bytes(self.turn).view(np.float64).data

    def _reset(self, goes_on: int) -> int:
        if self._stop.requested:
            raise Stopped
        self.simulation.seed_episode(self._turn_ints[EPISODE], self._stream, bool(goes_on))
        self._key = self.simulation.reset()
        return 0

    def _step(self, pair: int) -> int:
        try:
            action, choice = self._chosen[pair].get(self._key) or self._ask(pair)
        except TypeError:
            if is_hashable(self._key):
                raise
            self._key = None
            action, choice = self._ask(pair)
        if choice:
            action = action[choice.draw(self._random_number())]
        self._key, self._floats[REWARD], status = self._simulate(action)
        if self._has_measures:
            self.measures[:] = self.simulation.measures
        if status != GOES_ON:
            self._ints[STATUS] = status
        return 0

    def _random_number(self) -> float:
        """Returns the number with which a policy draws its action."""
        return float(self._turn_floats[U])

    def _ask(self, policy: int) -> tuple[Any, Choice | None]:
        state = self.simulation.state()
        actions, choice = self._policies[policy].offer(state)
        assert choice
        chosen = (actions, choice) if choice.only < 0 else (actions[choice.only], None)
        if self._key is not None:
            remembered = self._chosen[policy]
            if len(remembered) * len(self._chosen) > REMEMBERED:
                remembered.clear()
            remembered[self.simulation.lasting(self._key)] = chosen
        return chosen
