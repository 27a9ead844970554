"""What the two kinds of simulator have in common: plain functions, and Gymnasium environments.

A `Simulator` describes one, and never changes. A `Simulation` is one that is being played, with
the user's own states and actions. `python.py` turns any simulation into a world.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mcrun.arrays import Floats
from mcrun.episodes.policy_table import even_choice
from mcrun.episodes.rng import Counter, Rng
from mcrun.episodes.steps import ENDED, GOES_ON
from mcrun.errors import InputError
from mcrun.mdp.model import Start
from mcrun.mdp.space import Cells, Space
from mcrun.user_code.function import Scope
from mcrun.worlds.states import Actions, Options, State

# A key is quick to make, and two states with equal keys look the same to a policy. It may be None,
# or unhashable, for a state that has none.
Key = Any

WALK_STEPS = 5000


class Simulation(ABC):
    """A simulator in the middle of an episode."""

    luck: Rng  # where the next reset or step draws, if the simulator draws from mcrun's stream
    measures: Sequence[float] = ()  # what the latest step gave beside its reward, where wanted

    @abstractmethod
    def reset(self) -> Key:
        """Begins an episode."""

    @abstractmethod
    def step(self, action: Any) -> tuple[Key, float, int]:
        """Takes an action, and returns the next state's key, the reward and a status."""

    @abstractmethod
    def state(self) -> State:
        """Returns the present state. It is asked for only where the key is new."""

    @abstractmethod
    def place(self, value: Any, cells: Cells) -> Key:
        """Moves to a state, given the parts of its `State`."""

    @abstractmethod
    def look_at(self, value: Any, time: int, info: Any) -> State:
        """Returns the state that the user's own program has come to. `info` is Gymnasium's."""

    def lasting(self, key: Key) -> Key:
        """Returns a key that no later step can change, to be kept in a table."""
        return key

    def save(self) -> Any:
        """Returns all that `restore` needs to come back to the present state."""
        raise NotImplementedError

    def restore(self, saved: Any) -> None:
        raise NotImplementedError

    @abstractmethod
    def check_same(self, state: State, earlier: State) -> None:
        """Refuses a state that has the cells of an earlier one, but isn't like it."""

    def check_listable(self, state: State) -> None:  # noqa: B027
        """Refuses a state that can't be kept in a table."""

    @abstractmethod
    def seeded(self, seed: int, block: int) -> AbstractContextManager[None]:
        """Lets the episodes inside depend on a seed and the number of a block, and nothing else."""

    @abstractmethod
    def seed_episode(self, episode: int, stream: int, goes_on: bool) -> None:
        """Lets the next episode depend only on its number in a stream, and on `luck`.

        One that `goes_on` from an ending has the same number as the one before it.
        """

    def spread_evenly(self, origin: Counter) -> None:  # noqa: B027
        """Does what `World.spread_evenly` says."""

    def play_seeded(self, play: Callable[[], None]) -> None:
        """Calls `play`, whose episodes use `seed_episode`. It may call it a second time."""
        play()

    def check_measured(self, zeros: Sequence[str]) -> None:  # noqa: B027
        """Refuses a measure that has stayed 0 because no step has mentioned it."""


class GivenStarts(NamedTuple):
    """The states that the key `start` puts in place of a simulator's own."""

    states: list[Any]
    probability: Floats
    listed: Start | None  # the same by the states' numbers, where those are known beforehand


@dataclass(frozen=True, kw_only=True)
class Simulator(ABC):
    """What is known of a simulator before it is played."""

    how_to_seed: ClassVar[str]  # advice for one whose episodes don't follow the seed
    why_not_restored: ClassVar[str] = ""  # why it can't go back to a state, if it can't

    name: str
    scope: Scope = nullcontext  # in which the user's imports work
    space: Space  # it has no states if play finds them, and no actions if those depend on the state
    why_not_placed: str = ""  # what would let it be placed in a state, if it can't be
    hides_state: bool = False  # whether different situations may look like one state
    time_limit: int = 0  # one that the user has set
    horizon: int = 0
    given_starts: GivenStarts | None = None

    @property
    def finds_states(self) -> bool:
        return not self.space.states

    @property
    @abstractmethod
    def same_actions(self) -> Actions | None:
        """The actions of every state, if it is known that all have the same."""

    @property
    def lists_actions(self) -> bool:
        """Whether its actions are known. If not, it takes whatever a policy returns."""
        return True

    def usual_options(self) -> Options | None:
        """Returns what a uniform policy makes of every state, if all have the same actions."""
        if not self.same_actions:
            return None
        even = even_choice(len(self.same_actions.labels))
        return Options(self.same_actions.labels, even, even)

    @property
    def has_whole_states(self) -> bool:
        """Whether it is known that nothing but a state and an action decides what comes next."""
        return False

    @property
    def learns_its_starts(self) -> bool:
        """Whether the states that it can be placed in depend on the play so far."""
        return self.finds_states

    @property
    def why_no_tables(self) -> str:
        """Why no table can name its states, if none can."""
        return ""

    @property
    def listed_actions(self) -> list[Any]:
        """The actions that each listed state has until a mask shows which are legal."""
        return []

    def first_actions(self) -> list[Any]:
        """Returns the actions of a first state, as the simulator takes them."""
        return self.listed_actions

    def states_on_a_walk(self) -> list[State]:
        """Returns the states that random actions come to, where `space` can't list them."""
        states = []
        draws = np.random.default_rng(0)
        with self.opened(0) as simulation:
            status = ENDED
            for _ in range(WALK_STEPS):
                if status != GOES_ON:
                    simulation.reset()
                states.append(state := simulation.state())
                actions = state.actions.values
                status = simulation.step(actions[draws.integers(len(actions))])[2]
        return states

    @abstractmethod
    def opened(self, seed: int, measures: Sequence[str] | None = None) -> Any:
        """Returns a context that gives a fresh `Simulation`, and reports the user's exceptions.

        `measures` are those that a comparison wants of each step.
        """

    @abstractmethod
    def measures(self, wanted: Sequence[str], act: Callable[[State], Any]) -> list[str] | None:
        """Returns what a comparison sums beside the reward, or None if it can't give `wanted`.

        `act` gives an action for a state, in case it must take a step and lists none.
        """

    @abstractmethod
    def state_of(self, cells: Sequence[Any]) -> Any:
        """Returns the state that a row of a table names. A ValueError says that it names none."""

    @abstractmethod
    def steps_in(self, block: int) -> int:
        """Returns the size of a numbered block. Blocks grow, so that a short run has many too."""

    def with_horizon(self, steps: int, space: Space, starts: GivenStarts | None) -> Self:
        """Returns the same simulator with the time in its states."""
        return replace(self, space=space, horizon=steps, given_starts=starts)

    def refusal(self, problem: str) -> InputError:
        return InputError(f"{self.name}: {problem}")


def block_seed(seed: int, block: int) -> int:
    """Returns a seed of 31 bits for a numbered block, which any generator takes."""
    if block == 0:
        return seed
    return int(np.random.SeedSequence(seed, spawn_key=[3, block]).generate_state(1)[0]) >> 1


def is_hashable(value: Any) -> bool:
    """Says whether a value can be a `Key`. A tuple that holds a list can't."""
    try:
        hash(value)
    except TypeError:
        return False
    return True
