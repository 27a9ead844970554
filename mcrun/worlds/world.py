"""The contract between the loops that play episodes and the problems that they are played in.

There are three worlds: a model, a simulator in Python, and a simulator that is compiled. Python
holds a `World`, and a kernel gets its `handle`. Through the handle, states and actions are only
numbers, so every loop works with every world.
"""

from typing import Any, Protocol

import numpy as np

from mcrun.arrays import Floats, Ints
from mcrun.compiling.helpers import raise_pending
from mcrun.episodes.rng import STRIDE, Counter, Rng, bits
from mcrun.episodes.steps import ENDED
from mcrun.jit import Kernel, inline
from mcrun.progress import Stop
from mcrun.worlds.states import StateTable, TableFull

Outcome = tuple[float, int, int]  # a reward, the state that it led to, and a status


class Handle(Protocol):
    """What a kernel can do in a world. Each world's handle is a NamedTuple with these methods.

    A model draws from `rng`. A simulator has a stream of its own.
    """

    def reset(self, rng: Rng) -> Outcome:
        """Begins an episode. It may be over at once, with a reward, as a natural in blackjack."""

    def reset_anywhere(self, rng: Rng) -> tuple[int, int, int]:
        """Begins an episode in a random state.

        Returns the state, a random pair of it or else NONE, and a status.
        """

    def step(self, pair: int, rng: Rng) -> Outcome:
        """Takes an action in the present state. `pair` is the number of the two together."""

    def needs_room(self) -> bool:
        """Says whether the kernel must return before it looks at the present state.

        That state may be so new that no table has a row for it. `World.run` then makes room, and
        the kernel goes on from there at its next call.
        """


class RepeatingHandle(Handle, Protocol):
    """The handle of a world in which several policies or actions can meet the same luck."""

    def seek(self, counter: Counter) -> None:
        """Lets the next reset or step draw from this place in the random stream."""

    def begin_again(self, rng: Rng) -> Outcome:
        """Begins an episode as `reset` does, but as a part of the one that has just ended."""

    def place(self, state: int) -> None:
        """Moves to a state that has a number. The world must hide nothing of its states."""

    def save(self) -> None:
        """Remembers the present state."""

    def restore(self) -> None:
        """Goes back to the state that was saved."""

    def hides_state(self) -> bool:
        """Says whether two states with the same number may still differ."""


@inline
def begin_again(world: RepeatingHandle, luck: Counter, rng: Rng) -> Outcome:
    """Goes on from a new start. The reward is that of any episodes which were over at once."""
    rewards = 0.0
    while True:
        luck = bits(luck ^ STRIDE)
        world.seek(luck)
        reward, state, status = world.begin_again(rng)
        rewards += reward
        if status != ENDED:
            return rewards, state, status


class World:
    """A problem in which one thread is playing."""

    handle: Any
    latest_starts: Ints = np.zeros(0, np.int64)  # where a simulator was reset to in the latest run
    measures: Floats = np.zeros(0)  # what the latest step gave beside its reward, where wanted

    def __init__(self, states: StateTable) -> None:
        self.states = states

    @property
    def kind(self) -> Any:
        """The class of its handle. A loop is compiled once for each."""
        return type(self.handle)

    @property
    def largest_reward(self) -> tuple[float, int]:
        """The size of a simulator's largest reward so far, and how many were about as large."""
        return 0.0, 0

    def run(self, kernel: Kernel[..., None], *arguments: Any, stop: Stop) -> None:
        """Calls a kernel with the handle and these arguments, and then makes room for new states.

        Any tables that follow `states` may have moved afterward. A user's step may block, so a
        `stop` breaks the call off.
        """

        def call() -> None:
            kernel.quickly(self.handle, *arguments)
            raise_pending()

        if self.states.is_full:
            raise TableFull
        try:
            stop.abandoning(call)
        finally:
            self.catch_up()

    def spread_evenly(self, origin: Counter) -> None:
        """Lets the steps whose luck follows this counter cover all draws evenly, if it can."""

    def catch_up(self) -> None:
        """Takes note of what a kernel has found, and makes room for more."""
