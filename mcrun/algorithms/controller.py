"""The tables of a control method, and the policy and values that they stand for."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcrun.algorithms import schedule
from mcrun.algorithms.control import ESTIMATE, Agent
from mcrun.algorithms.registry import Algorithm
from mcrun.arrays import Bools, Floats, Records
from mcrun.episodes.acting import Actor, actor_for
from mcrun.episodes.masks import restrict
from mcrun.episodes.steps import STEP, Horizon
from mcrun.episodes.world import World
from mcrun.jit import kernel
from mcrun.mdp.space import Space


@dataclass(frozen=True)
class Settings:
    algorithm: Algorithm
    episodes: int
    gamma: float
    every_visit: bool
    epsilon: tuple[float, float]  # in the first episode and the last
    recency: float
    step_size: float  # 0 for an average
    initial_value: float  # -inf keeps an untried action from being greedy
    rounds: int  # 0 outside policy iteration
    horizon: Horizon
    highest_limit: int
    first_policy: Floats
    behavior: Floats | None  # None to act on the current estimates
    from_log: bool


class Conclusion(NamedTuple):
    """NaN stands for what was never tried."""

    policy: Floats
    values: Floats
    action_values: Floats


class Controller:
    def __init__(self, space: Space, settings: Settings, counter: int = 0) -> None:
        self.space, self.settings = space, settings
        algorithm, horizon = settings.algorithm, settings.horizon
        self.estimates = np.zeros(space.pairs + 1, ESTIMATE)
        self.estimates["Q"] = settings.initial_value
        greedy = actor_for(space, settings.first_policy)
        self.behavior = greedy if settings.behavior is None else actor_for(space, settings.behavior)
        self.agent = Agent(
            self.estimates,
            greedy,
            np.full(space.states + 1, np.inf),
            settings.gamma,
            settings.step_size,
            settings.every_visit,
            settings.recency > 0 and settings.behavior is None and not settings.from_log,
        )
        first, last = settings.epsilon
        self._method = schedule.IN_ROUNDS if settings.rounds else schedule.ON_POLICY
        if algorithm.off_policy:
            self._method = schedule.WEIGHTED if algorithm.weighted else schedule.ORDINARY
        self._schedule = schedule.Schedule(
            settings.episodes,
            settings.recency,
            settings.rounds,
            not settings.step_size and settings.recency == settings.initial_value == 0,
            (last / first) ** (1 / max(settings.episodes - 1, 1)) if first else 1.0,
            self._counted(),
            horizon.after,
            horizon.limit,
            settings.highest_limit,
        )
        self._progress = np.zeros(1, schedule.PROGRESS)
        self.now = self._progress[0]
        self.now["epsilon"], self.now["limit"] = first, horizon.limit
        self.now["counter"] = self.now["opening_counter"] = counter
        self._steps = np.empty(0, STEP)

    def _counted(self) -> int:
        horizon = self.settings.horizon
        return horizon.counted if horizon.counted < horizon.limit else self.settings.highest_limit

    @property
    def horizon(self) -> Horizon:
        """For the next episode."""
        return Horizon(self._schedule.counted, int(self.now["limit"]), self._schedule.after_limit)

    def play(self, world: World, until: int) -> None:
        """Play and learn toward `until` episodes; it may return sooner."""
        if not len(self._steps):
            self._steps = np.empty(self.settings.highest_limit, STEP)
        schedule.model_driver(self._method, self.settings.algorithm.exploring)(
            self.agent, self._schedule, self._progress, self.behavior, world, self._steps, until
        )

    def learn(self, steps: Records) -> None:
        """Learn from whole episodes. Their `counted` flags are used up."""
        schedule.learn_episodes(self._method, self.agent, self._schedule, self._progress, steps)

    def restrict(self, state: int, allowed: Bools) -> None:
        """A simulator has shown which of a state's actions it allows."""
        restrict(self.space, self.agent.greedy, state, allowed)
        self.estimates["Q"][self.space.first_pair[state] + np.flatnonzero(~allowed)] = -np.inf

    def conclude(self) -> Conclusion:
        space, settings = self.space, self.settings
        result = Conclusion(np.empty(space.pairs), np.empty(space.states), np.empty(space.pairs))
        # On-policy estimates are of the policy that acts, random actions included.
        epsilon = 0.0 if settings.algorithm.off_policy else float(self.now["epsilon"])
        if self.now["episodes"] == settings.episodes:
            epsilon = epsilon and settings.epsilon[1]
        _conclude(self.estimates, self.agent.greedy, epsilon, result)
        if 0 < self.now["rounds"] < settings.rounds:  # the round's estimates are still young
            return result._replace(policy=self.agent.greedy.share[:-1].copy())
        return result

    def arrays(self) -> list[Records]:
        """All that learning changes."""
        greedy = self.agent.greedy
        return [self.estimates, greedy.share, greedy.sure, self.agent.rival, self._progress]

    def seen_states(self) -> Bools:
        return self.space.per_state(self.estimates["episode"][:-1]) > 0

    @np.errstate(all="ignore")
    def effective_sizes(self) -> Floats:
        sizes: Floats = self.estimates["C"][:-1] ** 2 / self.estimates["CC"][:-1]
        return sizes


@kernel
def _conclude(estimates: Records, actor: Actor, epsilon: float, result: Conclusion) -> None:
    """Greedy among the tried actions, and uniform where none was tried."""
    first_pair = actor.first_pair
    for state in range(len(first_pair) - 1):
        pairs = range(first_pair[state], first_pair[state + 1])
        best, total, tried, ties, choices = -np.inf, 0.0, 0, 0, 0
        for pair in pairs:
            value = estimates[pair].Q if estimates[pair].visits else np.nan
            result.action_values[pair] = value
            choices += actor.allowed[pair]
            if not np.isnan(value):
                ties = 1 if value > best else ties + (value == best)
                best, total, tried = max(best, value), total + value, tried + 1
        for pair in pairs:
            greedy = result.action_values[pair] == best
            result.policy[pair] = greedy / ties if tried else actor.allowed[pair] / choices
        result.values[state] = (1 - epsilon) * best + epsilon * total / tried if tried else np.nan
