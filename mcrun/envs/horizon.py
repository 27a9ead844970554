"""A problem that ends after so many steps. What is best then depends on the time that is left."""

from dataclasses import replace
from typing import Any

import numpy as np

from mcrun.arrays import groups_of
from mcrun.envs.problem import Extension, Problem
from mcrun.episodes.simulator import GymSimulator, Simulator
from mcrun.episodes.wrappers import Wrapper, outermost
from mcrun.errors import InputError
from mcrun.mdp.model import END, Model, Start
from mcrun.mdp.space import MAX_PAIRS, Space

MAX_OUTCOMES = 50_000_000


def with_horizon(problem: Problem, steps: int) -> Problem:
    """State s at time t gets the number s * steps + t."""
    base, earlier = problem.space, problem.extension
    if "time" in base.columns:
        raise InputError("the state has a column `time` already. Rename that, or remove `horizon`.")
    if base.pairs * steps > MAX_PAIRS:
        raise InputError(
            f"that makes {base.pairs * steps:,} state-action pairs, and the limit is "
            f"{MAX_PAIRS:,}. Use at most {MAX_PAIRS // base.pairs:,} steps."
        )
    base_state, time = np.divmod(np.arange(base.states * steps), steps)
    first_pair = np.append(0, np.cumsum(np.diff(base.first_pair)[base_state]))
    columns = {name: column[base_state] for name, column in base.columns.items()} | {"time": time}
    timed = Extension(base, base_state, lambda state, step: state * steps + step)
    pairs = timed.pairs(
        Space(columns, base.actions, first_pair, np.empty(first_pair[-1], np.int64))
    )
    space = Space(columns, base.actions, first_pair, base.pair_action[pairs])
    extension = timed
    if earlier:
        extension = Extension(
            earlier.base,
            earlier.base_state[base_state],
            lambda s, t: timed.state_at(earlier.state_at(s, t), t),
        )

    def at_first(start: Start) -> Start:
        return replace(start, probability=start.probability[base_state] * (time == 0))

    model, simulator = problem.model, problem.simulator
    if model:
        model = _timed_model(model, space, pairs, steps, at_first(model.start))
    if simulator:
        simulator = _timed_simulator(
            simulator, space, steps, simulator.start and at_first(simulator.start)
        )
    return replace(
        problem,
        space=space,
        model=model,
        simulator=simulator,
        policies={name: policy[pairs] for name, policy in problem.policies.items()},
        layout={},
        trajectories=None,
        original=None,
        extension=extension,
    )


def _timed_model(model: Model, space: Space, pairs: Any, steps: int, start: Start) -> Model:
    if (count := len(model.reward) * steps) > MAX_OUTCOMES:
        raise InputError(
            f"that makes {count:,} outcomes, and the limit is {MAX_OUTCOMES:,}. Use fewer steps."
        )
    first_outcome = np.append(0, np.cumsum(np.diff(model.first_outcome)[pairs]))
    pair = groups_of(first_outcome)
    outcome = model.first_outcome[pairs][pair] + np.arange(len(pair)) - first_outcome[pair]
    following, later = model.next_state[outcome], space.pair_state[pair] % steps + 1
    following = np.where((following == END) | (later == steps), END, following * steps + later)
    return Model(
        space, first_outcome, model.probability[outcome], following, model.reward[outcome], start
    )


def _timed_simulator(
    simulator: Simulator, space: Space, steps: int, start: Start | None
) -> Simulator:
    timed = replace(simulator, space=space, horizon=steps, start=start)
    if not isinstance(gym := timed, GymSimulator):
        return timed
    return replace(
        gym,
        make=lambda: _Timed(gym.make(), steps),
        axes=[*gym.axes, range(steps)],
        observation=lambda numbers: (gym.observation(numbers[:-1]), numbers[-1]),
        borders=gym.borders and [*gym.borders, None],
    )


class _Timed(Wrapper):
    def __init__(self, env: Any, steps: int) -> None:
        super().__init__(env)
        self.steps, self.time = steps, 0

    def reset(self, **arguments: Any) -> Any:
        (observation, info), self.time = self.env.reset(**arguments), 0
        return (observation, 0), info

    def step(self, action: Any) -> Any:
        result, self.time = self.env.step(action), self.time + 1
        if not isinstance(result, tuple | list) or len(result) != 5:
            return result  # the stepper says what is wrong with it
        observation, reward, ended, truncated, info = result
        return (observation, self.time), reward, ended or self.time == self.steps, truncated, info

    def set_state(self, observation: Any) -> Any:
        inner, self.time = observation
        return outermost(self.env, "set_state")(inner)
