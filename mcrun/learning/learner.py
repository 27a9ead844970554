"""A learner that takes episodes in order, as all of control does, and what it comes to."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Ints, Records
from mcrun.episodes.acting import Actor, actor_for
from mcrun.episodes.masks import restrict
from mcrun.episodes.model_sampler import ModelSampler
from mcrun.episodes.rng import stream
from mcrun.episodes.stepper import Stepper
from mcrun.episodes.steps import Horizon
from mcrun.jit import kernel
from mcrun.learning.exploration import Exploration
from mcrun.learning.idling import SUCCESSORS, without_idling
from mcrun.learning.schedule import COUNTS, Schedule
from mcrun.mdp.space import Space
from mcrun.progress import Progress

Teach = Callable[[int], None]  # gives a learner some episodes, toward this many in all


@dataclass(frozen=True)
class Setup:
    space: Space
    gamma: float
    episodes: int
    horizon: Horizon
    highest_limit: int  # up to which the horizon's limit may rise
    target: Floats  # in control, the policy to begin with
    behavior: Floats | None  # None where the target acts, with epsilon
    initial_value: float  # -inf keeps an untried action from being greedy
    exploration: Exploration
    may_idle: bool  # false saves looking for loops, where there can be none
    off_policy: bool = False  # otherwise the values include the random actions
    revisits: bool = True  # false saves marking first visits, where there are no others


class Conclusion(NamedTuple):
    """NaN stands for what was never tried."""

    policy: Floats
    values: Floats
    action_values: Floats


class Learner(ABC):
    def __init__(self, setup: Setup, seed: int) -> None:
        self.setup, self.space, horizon = setup, setup.space, setup.horizon
        self.target = self.behavior = actor_for(self.space, setup.target)
        if setup.behavior is not None:
            self.behavior = actor_for(self.space, setup.behavior)
        self.schedule = Schedule(
            setup.episodes,
            setup.exploration,
            horizon.counted if horizon.counted < horizon.limit else setup.highest_limit,
            horizon.after,
            horizon.limit,
            setup.highest_limit,
        )
        self.counts = np.zeros(1, COUNTS)
        self.now = self.counts[0]
        self.now["epsilon"], self.now["limit"] = setup.exploration.start, horizon.limit
        self.now["counter"] = self.now["opening_counter"] = stream(seed)
        self.successors = np.zeros((self.space.pairs + 1) * setup.may_idle, SUCCESSORS)
        self.late_cuts = 0  # since the checkpoint before the last

    @property
    def episodes(self) -> int:
        return int(self.now["episodes"])

    @abstractmethod
    def play(self, sampler: ModelSampler, until: int) -> None:
        """Play a model and learn, toward `until` episodes. It may return sooner."""

    @abstractmethod
    def step_through(self, stepper: Stepper) -> None:
        """Play one episode of a simulator, and learn."""

    @abstractmethod
    def learn(self, steps: Records) -> None:
        """Learn from whole episodes that others have played."""

    @abstractmethod
    def action_values(self) -> Floats:
        """NaN where there is no estimate."""

    @abstractmethod
    def visits(self) -> Ints:
        """To each pair."""

    def leave_out(self, episodes: int, steps: int) -> None:
        """Count cut episodes that aren't learned from."""
        for name in ("episodes", "cut", "dropped"):
            self.now[name] += episodes
        self.now["steps"] += steps

    def diverged(self) -> int:
        """How many visited estimates are NaN or infinite."""
        return 0

    def seen_states(self) -> Bools:
        return self.space.per_state(self.visits()) > 0

    def effective_sizes(self) -> Floats:
        return np.full(self.space.pairs, np.nan)

    def restrict(self, state: int, allowed: Bools) -> None:
        """A simulator has shown which of a state's actions it allows."""
        restrict(self.space, self.target, state, allowed)

    def conclude(self) -> Conclusion:
        """The greedy policy, with its values."""
        setup, space = self.setup, self.space
        final = self.episodes == setup.episodes or setup.exploration.visits
        epsilon = setup.exploration.end if final else self.now["epsilon"]
        result = Conclusion(np.empty(space.pairs), np.empty(space.states), self.action_values())
        _conclude(self.target, 0.0 if setup.off_policy else float(epsilon), result)
        if not setup.may_idle:
            return result
        policy = without_idling(space, result.policy, result.action_values, self.successors[:-1])
        return result._replace(policy=policy)

    def through(
        self, checkpoints: list[int], teach: Teach, progress: Progress
    ) -> Iterator[tuple[int, float]]:
        """Learn up to each checkpoint, or to a stop: the episodes, and their recent mean return."""
        now = self.now
        for checkpoint in checkpoints:
            earlier, now["return_sum"] = now.copy(), 0
            while (played := self.episodes) < checkpoint and not progress.stop.requested:
                teach(checkpoint)
                progress.advance(self.episodes - played)
            if played == earlier["episodes"]:
                return
            self.late_cuts = int(now["cut"] - earlier["cut"])
            learned = played - earlier["episodes"] - (now["dropped"] - earlier["dropped"])
            yield played, now["return_sum"] / learned if learned else math.nan


@kernel
def _conclude(actor: Actor, epsilon: float, result: Conclusion) -> None:
    """Greedy among the tried actions, and uniform where none was tried."""
    first_pair = actor.first_pair
    for state in range(len(first_pair) - 1):
        pairs = range(first_pair[state], first_pair[state + 1])
        best, total, tried, ties, choices = -np.inf, 0.0, 0, 0, 0
        for pair in pairs:
            value = result.action_values[pair]
            choices += actor.allowed[pair]
            if not np.isnan(value):
                ties = 1 if value > best else ties + (value == best)
                best, total, tried = max(best, value), total + value, tried + 1
        for pair in pairs:
            greedy = result.action_values[pair] == best
            result.policy[pair] = greedy / ties if tried else actor.allowed[pair] / choices
        result.values[state] = (1 - epsilon) * best + epsilon * total / tried if tried else np.nan
