"""Episodes from a simulator, stepped in Python.

A step of Gymnasium takes microseconds, so the loop does as little as it can: it notes each pair
and reward, and a kernel fills in the rest.
"""

import random
from bisect import bisect
from itertools import accumulate
from typing import Any

import numpy as np

from mcrun.arrays import Floats, Records
from mcrun.episodes.acting import Actor
from mcrun.episodes.simulator import Simulator, flatten, uncovered
from mcrun.episodes.steps import CUT, ENDED, GOES_ON, STEP, Horizon
from mcrun.errors import InputError, shown
from mcrun.files.values import MAX_REWARD
from mcrun.jit import kernel
from mcrun.mdp.model import Start
from mcrun.watch import Stop


class Stepper:
    """Plays one run's episodes into a buffer of `room` steps, until `take` empties it."""

    def __init__(
        self, simulator: Simulator, env: Any, seed: int, actor: Actor, stop: Stop, room: int
    ) -> None:
        self.simulator, self.env, self.stop, self.actor = simulator, env, stop, actor
        self.size = 0
        self._steps = np.empty(room, STEP)
        self._resets = [0] * simulator.space.states  # how often each state was the start
        self._seed: dict[str, int] = {"seed": seed}
        self._random = random.Random(f"actions {seed}")
        # Views read and write plain Python numbers, without NumPy's cost.
        self._views: Any = self._steps["pair"].data, self._steps["reward"].data, actor.sure.data
        self._bounds: dict[int, list[float]] = {}  # between the actions of an undecided state
        self._states: dict[Any, int] = {}  # by observation
        if start := simulator.start:
            self._starts = start.states.tolist(), start.probability[start.states].cumsum().tolist()

    def take(self) -> Records:
        """The steps so far. They last until the next `play`."""
        steps, self.size = self._steps[: self.size], 0
        return steps

    def note_new_policy(self) -> None:
        self._bounds.clear()

    def play(self, horizon: Horizon, epsilon: float, exploring: bool) -> None:
        """Add one episode, unless it is interrupted. It acts as `acting.act` does."""
        step, actions, stop, states = self.env.step, self.simulator.actions, self.stop, self._states
        (pairs, rewards, sure), chance, bounds = self._views, self._random.random, self._bounds
        width, undecided, after = len(actions), self.actor.undecided, horizon.after
        state, randomness = self._begin(exploring), 1.0 if exploring else epsilon
        for t in range(self.size, self.size + horizon.limit):
            if randomness and chance() < randomness:
                pair = state * width + int(chance() * width)
            elif (pair := sure[state]) == undecided:
                pair = state * width + bisect(bounds.get(state) or self._bounds_of(state), chance())
            result = step(actions[pair % width])
            try:
                observation, rewards[t], ended, truncated, _ = result
            except (TypeError, ValueError):
                raise self._bad_step(shown(result)) from None
            pairs[t], randomness = pair, epsilon
            if ended or truncated:
                after = ENDED if ended else after if t + 1 - self.size == horizon.limit else CUT
                break
            if stop.requested:
                return
            try:
                state = states[observation]
            except (KeyError, TypeError):
                state = self._state(observation)
        episode = self._steps[self.size : t + 1]
        largest = _complete(episode, self.actor.share, width, epsilon, horizon.counted, after)
        if not largest <= MAX_REWARD:
            raise self._bad_step(f"a reward of size {largest}")
        self.size = t + 1

    def _bad_step(self, what: str) -> InputError:
        return InputError(
            f"{self.simulator.name}: step() returned {what}. It must return "
            "(observation, a finite reward, terminated, truncated, info)."
        )

    def _bounds_of(self, state: int) -> list[float]:
        width = len(self.simulator.actions)
        sums = list(accumulate(self.actor.share[state * width : (state + 1) * width].tolist()))
        if not sums[-1]:
            raise uncovered(self.simulator.space, state)
        self._bounds[state] = [part / sums[-1] for part in sums]
        return self._bounds[state]

    def start(self) -> Start:
        return self.simulator.start or Start(np.array(self._resets) / max(sum(self._resets), 1))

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
            key = _key(observation)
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


def _key(observation: Any) -> Any:
    """The observation itself, wherever it can be a key."""
    try:
        hash(observation)
    except TypeError:
        return tuple(flatten(observation))
    return observation


@kernel
def _complete(
    steps: Records, policy: Floats, actions: int, epsilon: float, counted: int, after: int
) -> float:
    """Fill in an episode from its pairs. Returns the size of its largest reward, or NaN."""
    largest = 0.0
    for t in range(len(steps)):
        step, last = steps[t], t + 1 == len(steps)
        step.state = step.pair // actions
        step.probability = epsilon / actions + (1 - epsilon) * policy[step.pair]
        step.opens, step.counted = t == 0, t < counted
        step.continues, step.after = not last, after if last else GOES_ON
        largest = np.maximum(largest, abs(step.reward))
    return largest
