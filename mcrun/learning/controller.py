"""Monte Carlo control: a rule, with the averages and the greedy policy that it works on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcrun.arrays import Bools, Floats, Ints, Records
from mcrun.episodes.model_sampler import ModelSampler
from mcrun.episodes.stepper import Stepper
from mcrun.episodes.steps import GOES_ON, STEP, TRUNCATED, Horizon
from mcrun.learning.action_values import ESTIMATE, Agent
from mcrun.learning.control_driver import episode_driver, model_driver
from mcrun.learning.detours import STOP, count_walk, detours_in, is_due, note_step, walk_on
from mcrun.learning.learner import Conclusion, Learner, Setup
from mcrun.learning.schedule import count_episode
from mcrun.learning.wide_policy import tournaments


@dataclass(frozen=True)
class Averaging:
    rule: Callable[..., Any]
    exploring: bool
    every_visit: bool
    recency: float
    step_size: float  # 0 for an average
    rounds: int  # 0 outside policy iteration
    only_replays: bool  # nothing but the rule reads the greedy policy


class Controller(Learner):
    def __init__(self, setup: Setup, seed: int, averaging: Averaging) -> None:
        super().__init__(setup, seed)
        self.averaging = averaging
        self.estimates = np.zeros(self.space.pairs + 1, ESTIMATE)
        self.estimates["Q"] = setup.initial_value
        self.agent = Agent(
            self.estimates,
            self.target,
            np.full(self.space.states + 1, np.inf),
            setup.gamma,
            averaging.recency,
            averaging.step_size,
            averaging.rounds,
            averaging.every_visit,
            self.successors,
            tournaments(self.space, averaging.only_replays),
        )
        self.detours = detours_in(
            self.space, setup.exploration.automatic and setup.behavior is None
        )
        self._steps = np.empty(0, STEP)

    def play(self, sampler: ModelSampler, until: int) -> None:
        if not len(self._steps):
            self._steps = np.empty(self.setup.highest_limit, STEP)
        observes = self.setup.may_idle or self.setup.exploration.visits > 0
        model_driver(self.averaging.rule, self.averaging.exploring, observes, self.setup.revisits)(
            self.agent,
            self.schedule,
            self.counts,
            self.behavior,
            sampler,
            self.detours,
            self._steps,
            until,
        )

    def step_through(self, stepper: Stepper) -> None:
        if len(self.detours.stops) and is_due(self.detours, self.counts.view(np.recarray)[0]):
            stepper.stop.abandoning(self._detour, stepper)
        else:
            self._finish(stepper, None)

    def _detour(self, stepper: Stepper) -> None:
        """It walks as the model's driver does."""
        state, walked, G, discount = stepper.begin(False), 0, 0.0, 1.0
        now, after = self.counts.view(np.recarray)[0], GOES_ON
        while after == GOES_ON and walked < now.limit and not stepper.stop.requested:
            if (pair := walk_on(self.detours, self.behavior, state)) == STOP:
                break
            reward, following, after = stepper.step(pair)
            note_step(self.detours, state, pair, following, after != GOES_ON)
            state, walked, G = following, walked + 1, G + discount * reward
            discount *= self.setup.gamma
        if after != GOES_ON:
            count_episode(self.schedule, now, walked, after, G)
        elif self._finish(stepper, state):
            count_walk(now, walked, G, discount)

    def _finish(self, stepper: Stepper, state: int | None) -> bool:
        """Play an episode, or its rest from `state`, and learn. False if that was interrupted."""
        horizon = Horizon(self.schedule.counted, int(self.now["limit"]), self.schedule.after_limit)
        stepper.play(
            horizon, float(self.now["epsilon"]), self.averaging.exploring, TRUNCATED, state
        )
        self._replay(steps := stepper.take())
        stepper.note_new_policy()
        return len(steps) > 0

    def learn(self, steps: Records) -> None:
        self._replay(steps.copy())

    def _replay(self, steps: Records) -> None:
        episode_driver(self.averaging.rule, len(self.agent.tournaments) > 0).quickly(
            self.agent, self.schedule, self.counts, self.behavior, steps
        )

    def restrict(self, state: int, allowed: Bools) -> None:
        super().restrict(state, allowed)
        self.estimates["Q"][self.space.first_pair[state] + np.flatnonzero(~allowed)] = -np.inf

    def conclude(self) -> Conclusion:
        result = super().conclude()
        if 0 < self.now["rounds"] < self.averaging.rounds:  # the round's estimates are still young
            return result._replace(policy=self.target.probability[:-1].copy())
        return result

    def action_values(self) -> Floats:
        return np.where(self.visits(), self.estimates["Q"][:-1], np.nan)

    def visits(self) -> Ints:
        visits: Ints = self.estimates["visits"][:-1]
        return visits

    def seen_states(self) -> Bools:
        return self.space.per_state(self.estimates["episode"][:-1] + self.visits()) > 0

    @np.errstate(all="ignore")
    def effective_sizes(self) -> Floats:
        sizes = self.estimates["C"][:-1] ** 2 / self.estimates["CC"][:-1]
        return np.where(self.visits() > 0, sizes, 0)

    def arrays(self) -> list[Records]:
        """All that learning changes."""
        policy = [self.target.probability, self.target.only_action, self.agent.runner_up_bound]
        return [self.estimates, *policy, self.counts]
