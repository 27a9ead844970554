"""Episodes from a simulator, stepped in Python.

A step of Gymnasium takes microseconds, so the loop does as little as it can: it notes each pair
and reward, and a kernel fills in the rest.
"""

import copy
import math
import random
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, starmap
from typing import Any

import numpy as np

from mcrun.arrays import Bools, Floats, Ints, Records
from mcrun.episodes.acting import Actor, actor_for
from mcrun.episodes.masks import MASK, Masks, OnMask
from mcrun.episodes.seeding import seed_simulator
from mcrun.episodes.simulator import OLD_GYM, Borders, Simulator, checked_reset, flatten, uncovered
from mcrun.episodes.steps import CUT, DISCOUNTED_AWAY, ENDED, GOES_ON, STEP, TRUNCATED, Horizon
from mcrun.episodes.wrappers import outermost
from mcrun.errors import InputError, shown
from mcrun.jit import kernel
from mcrun.mdp.model import Start
from mcrun.parsers import MAX_REWARD
from mcrun.progress import Stop
from mcrun.user_code.running import seeded_globally


class Stepper:
    """Plays one run's episodes into a buffer of `room` steps, until `take` empties it."""

    def __init__(
        self,
        simulator: Simulator,
        env: Any,
        seed: int,
        actor: Actor,
        stop: Stop,
        room: int,
        on_mask: OnMask,
    ) -> None:
        self.simulator, self.env, self.stop, self.actor = simulator, env, stop, actor
        self.size = self.latest_start = 0
        self.masks = Masks(simulator, actor, on_mask)
        self._steps = np.empty(room, STEP)
        self._resets = [0] * simulator.space.states  # how often each state was the start
        self._seeds = self._seeds_from(seed)
        self._step = env.step
        if any(not isinstance(action, int) for action in simulator.actions):
            self._step = lambda action: env.step(copy.deepcopy(action))  # it may change them
        self._random = random.Random(f"actions {seed}")
        # Views read and write plain Python numbers, without NumPy's cost.
        self._views: Any = (
            self._steps["pair"].data,
            self._steps["reward"].data,
            actor.only_action.data,
        )
        self._exploration: Any = actor.exploration.data
        self._bounds: dict[int, list[float]] = {}  # between the actions of an undecided state
        self._states: dict[Any, int] = {}  # by observation
        if start := simulator.start:
            self._starts = start.states.tolist(), start.probability[start.states].cumsum().tolist()

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Let the next episodes depend on this seed alone."""
        self._seeds = self._seeds_from(seed)
        self._random.seed(f"actions {seed}")
        seed_simulator(self.env, seed)
        with seeded_globally(seed):
            yield

    def _seeds_from(self, seed: int) -> Iterator[int | None]:
        """For the resets. None is spelled out, since `reset` may have a default of its own."""
        yield seed
        later, wanted = random.Random(f"resets {seed}"), self.simulator.seeds_each_episode
        while True:
            yield later.getrandbits(31) if wanted else None

    def repeat_choices(self) -> None:
        """Let the policy draw the same numbers as after the last such call."""
        self._random.seed(0)

    def take(self) -> Records:
        """The steps so far. They last until the next `play`."""
        steps, self.size = self._steps[: self.size], 0
        return steps

    def follow(self, policy: Floats) -> None:
        """From now on. It must keep to the masks that are known."""
        twin = actor_for(self.simulator.space, policy)
        self.actor.probability[:], self.actor.only_action[:] = twin.probability, twin.only_action
        self.note_new_policy()

    def note_new_policy(self) -> None:
        self._bounds.clear()

    def play(
        self,
        horizon: Horizon,
        epsilon: float,
        exploring: bool,
        truncation: int = CUT,
        state: int | None = None,
    ) -> None:
        """Add one episode, unless it is interrupted. `truncation` is what the simulator's means.

        If the simulator is already in a `state`, that serves as an exploring start.
        """
        self.stop.abandoning(self._play, horizon, epsilon, exploring, truncation, state)

    def _play(
        self, horizon: Horizon, epsilon: float, exploring: bool, truncation: int, given: int | None
    ) -> None:
        """It acts as `acting.act` does."""
        step, actions, stop, states = self._step, self.simulator.actions, self.stop, self._states
        (pairs, rewards, only_action), chance, bounds = (
            self._views,
            self._random.random,
            self._bounds,
        )
        width, undecided, after = len(actions), self.actor.undecided, horizon.after
        masks, limited, reads_masks = self.masks, self.masks.pairs, self.simulator.allowed_by
        exploration = self._exploration
        state = self.begin(exploring) if given is None else given
        randomness = 1.0 if exploring or given is not None else epsilon
        for t in range(self.size, self.size + horizon.limit):
            if randomness and chance() < randomness * exploration[state]:
                if state in limited:
                    pair = limited[state][int(chance() * len(limited[state]))]
                else:
                    pair = state * width + int(chance() * width)
            elif (pair := only_action[state]) == undecided:
                pair = state * width + bisect(bounds.get(state) or self._bounds_of(state), chance())
            result = step(actions[pair % width])
            try:
                observation, rewards[t], ended, truncated, info = result
            except (TypeError, ValueError):
                raise self._bad_step(
                    shown(result), isinstance(result, tuple) and len(result) == 4
                ) from None
            pairs[t], randomness = pair, epsilon
            if ended:
                after = ENDED
                break
            if truncated:
                if t + 1 - self.size < horizon.limit or after != DISCOUNTED_AWAY:
                    after = truncation
                break
            if stop.requested:
                return
            try:
                state = states[observation]
            except (KeyError, TypeError):
                state = self._state(observation)
            if info and reads_masks and MASK in info and masks.note(state, info[MASK]):
                bounds.pop(state, None)
        largest = _complete(
            self._steps[self.size : t + 1],
            self.actor.probability,
            self.actor.choices,
            self.actor.exploration,
            masks.taken,
            epsilon,
            horizon.counted,
            after,
            self._last_state(observation, ended),
        )
        if not largest <= MAX_REWARD:
            raise self._bad_step(f"a reward of size {largest}")
        self.size = t + 1

    def step(self, pair: int) -> tuple[float, int, int]:
        """For a learner that acts itself: the reward, the next state, and what comes after."""
        actions, self.masks.taken[pair] = self.simulator.actions, True
        result = self._step(actions[pair % len(actions)])
        try:
            observation, self._views[1][0], ended, truncated, info = result
        except (TypeError, ValueError):
            raise self._bad_step(
                shown(result), isinstance(result, tuple) and len(result) == 4
            ) from None
        if not abs(reward := self._views[1][0]) <= MAX_REWARD:
            raise self._bad_step(f"a reward of size {abs(reward)}")
        if ended or truncated:
            return reward, self._last_state(observation, ended), ENDED if ended else TRUNCATED
        self._note_mask(state := self._state(observation), info)
        return reward, state, GOES_ON

    def _last_state(self, observation: Any, ended: bool) -> int:
        """One past the last state stands for an ending, and for an observation that is no state."""
        with suppress(InputError):
            if not ended:
                return self._state(observation)
        return self.simulator.space.states

    def _bad_step(self, what: str, old: bool = False) -> InputError:
        return InputError(
            f"{self.simulator.name}: step() returned {what}. It must return "
            f"(observation, a finite reward, terminated, truncated, info). {OLD_GYM * old}".strip()
        )

    def _bounds_of(self, state: int) -> list[float]:
        width = len(self.simulator.actions)
        sums = list(
            accumulate(self.actor.probability[state * width : (state + 1) * width].tolist())
        )
        if not sums[-1]:
            raise uncovered(self.simulator.space, state)
        self._bounds[state] = [part / sums[-1] for part in sums]
        return self._bounds[state]

    def start(self) -> Start:
        return self.simulator.start or Start(np.array(self._resets) / max(sum(self._resets), 1))

    def begin(self, exploring: bool) -> int:
        """Reset the simulator. Returns the state."""
        result = checked_reset(self.simulator.name, self.env.reset(seed=next(self._seeds)))
        state = own = self._state(result[0])
        masked = self._note_mask(state, result[1])
        if self.simulator.start:
            state = self._random.choices(self._starts[0], cum_weights=self._starts[1])[0]
        self._resets[state] += 1
        self.latest_start = state
        if exploring:
            state = self._random.randrange(self.simulator.space.states)
        if not (exploring or self.simulator.start):
            return state
        self._place(state)
        if not masked or state in self.masks.known:
            return state
        if exploring:  # it will be a start once play has shown its mask
            self._place(own)
            return own
        raise InputError(
            f"{self.simulator.name} has action masks, and gives none for the start. Let "
            f"`set_state` return an info with {MASK!r}, as `reset` does."
        )

    def _place(self, state: int) -> None:
        self._note_mask(state, outermost(self.env, "set_state")(self.simulator.observation(state)))

    def _note_mask(self, state: int, info: Any) -> bool:
        """Whether there is one."""
        masked = bool(self.simulator.allowed_by) and isinstance(info, dict) and MASK in info
        if masked and self.masks.note(state, info[MASK]):
            self._bounds.pop(state, None)
        return masked

    def _state(self, observation: Any) -> int:
        try:
            if self.simulator.borders:
                return self._number(
                    starmap(_bin, zip(flatten(observation), self.simulator.borders, strict=True))
                )
            key = _key(observation)
            if key not in self._states:
                self._states[key] = self._number(flatten(observation))
            return self._states[key]
        except (TypeError, ValueError):
            raise InputError(
                f"{self.simulator.name}: the observation {shown(observation)} isn't in its "
                "observation_space. Correct one of the two."
            ) from None

    def _number(self, numbers: Iterable[Any]) -> int:
        state = 0
        for number, axis in zip(numbers, self.simulator.axes, strict=True):
            state = state * len(axis) + axis.index(number)
        return state


def _bin(number: Any, borders: Borders) -> Any:
    """What lies beyond the bins falls into the outermost. NaN falls into none."""
    return number if borders is None or math.isnan(number) else bisect(borders, number)


def _key(observation: Any) -> Any:
    """The observation itself, wherever it can be a key."""
    try:
        hash(observation)
    except TypeError:
        return tuple(flatten(observation))
    return observation


@kernel
def _complete(
    steps: Records,
    policy: Floats,
    choices: Ints,
    exploration: Floats,
    taken: Bools,
    epsilon: float,
    counted: int,
    after: int,
    last_state: int,
) -> float:
    """Fill in an episode from its pairs. Returns the size of its largest reward, or NaN."""
    largest, width = 0.0, len(taken) // len(choices)
    for t in range(len(steps)):
        step, last = steps[t], t + 1 == len(steps)
        step.state = step.pair // width
        taken[step.pair] = True
        randomness = epsilon * exploration[step.state]
        step.probability = randomness / choices[step.state] + (1 - randomness) * policy[step.pair]
        step.opens, step.counted = t == 0, t < counted
        step.after = after if last else GOES_ON
        step.next_state = last_state if last else steps[t + 1].pair // width
        largest = np.maximum(largest, abs(step.reward))
    return largest
