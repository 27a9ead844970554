"""Paired episodes in plain Python. It keeps only a bounded memory of what policies have chosen."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mcrun.arrays import Floats
from mcrun.episodes.found import Actions, Row
from mcrun.episodes.functions import ActionLists, FunctionSimulator
from mcrun.episodes.generator import Bits
from mcrun.episodes.gym_states import GymStates, key_of
from mcrun.episodes.limits import outgrows
from mcrun.episodes.rng import STEP_STRIDE, uniform
from mcrun.episodes.seeding import seed_each, seed_simulator, states_of_generators
from mcrun.episodes.simulator import GymSimulator, checked_reset, flatten
from mcrun.episodes.steps import ENDED, GOES_ON, TRUNCATED
from mcrun.episodes.wrappers import outermost
from mcrun.errors import InputError, shown, suggest
from mcrun.mdp.labels import NUMBERS, Cells
from mcrun.parsers import MAX_REWARD
from mcrun.progress import Stop, Stopped
from mcrun.sources.found_policies import Policy
from mcrun.sources.paired import Terms, origin_of

TRIALS, TRIAL_STEPS = 10, 100
REMEMBERED = 200_000  # choices, of all policies together

Choice = tuple[Any, Row | None]  # a policy's only action; or the state's, with their probabilities


class World(ABC):
    """A simulator in the middle of an episode. A key stands for all that a policy may act on."""

    others: Sequence[float] = ()  # the latest step's measures, after its reward

    @abstractmethod
    def reset(self, luck: int, episode: int) -> Any:
        """Returns the key, or None where no two are likely to be the same."""

    @abstractmethod
    def step(self, action: Any) -> tuple[Any, float, int]:
        """Returns the key, the reward, and what comes after."""

    @abstractmethod
    def state(self, key: Any) -> tuple[Any, Cells, Actions]: ...

    def attempt(self, play: Callable[[], None]) -> None:
        play()


class PythonPlayer:
    def __init__(self, world: World, policies: Sequence[Policy], terms: Terms, stop: Stop) -> None:
        self.world, self.policies, self.terms, self._stop = world, policies, terms, stop
        self._chosen = [dict[Any, Choice]() for _ in policies]

    def play(self, first: int, scores: Floats, policies: Sequence[int]) -> None:
        """As `play_compiled` does, and with the same numbers. A stop leaves the rest as it is."""
        self._stop.abandoning(self.world.attempt, partial(self._play, first, scores, policies))

    @np.errstate(over="ignore")
    def _play(self, first: int, scores: Floats, policies: Sequence[int]) -> None:
        numbers = np.arange(first, first + len(scores), dtype=np.uint64)
        lucks, owns = origin_of(self.terms.luck, numbers), origin_of(self.terms.own_luck, numbers)
        for episode, luck in enumerate(lucks.tolist()):
            draws: list[float] = []
            for policy in policies:
                if self._stop.requested:
                    raise Stopped
                key = self.world.reset(luck, first + episode)
                scores[episode, policy] = self._score(
                    policy, key, owns[episode], draws, scores.shape[2]
                )

    def repeats(self, measures: int) -> bool:
        """Whether a few episodes come out the same when they are played again."""
        terms, trials = self.terms, np.zeros((2, TRIALS, 1, 2 * measures + 4))
        self.terms = terms._replace(
            limit=(steps := min(terms.limit, TRIAL_STEPS)), longest=steps, warmup=0
        )
        for scores in trials:
            self.play(0, scores, [0])
        self.terms = terms
        return bool(np.array_equal(*trials))

    def _score(self, policy: int, key: Any, own: Any, draws: list[float], size: int) -> list[float]:
        gamma, warmup, limit, longest, last, *_ = self.terms
        world, remembered, measures = self.world, self._chosen[policy], size // 2 - 1
        G, total, discount, step = 0.0, 0.0, 1.0, world.step
        others, has_others = [0.0] * (2 * measures), measures > 1
        largest, size_so_far, discounts = 0.0, 0.0, longest > limit
        for t in range(longest):
            action, row = remembered.get(key) or self._ask(policy, key)
            if row:
                if t >= len(draws):
                    steps = np.arange(2 * t + 32, dtype=np.uint64)
                    draws[:] = np.asarray(uniform(origin_of(own, steps))).tolist()
                action = action[row.drawn(draws[t])]
            key, reward, after = step(action)
            if t >= warmup:
                G += discount * reward
                total += reward
                if discounts:
                    size_so_far += discount * abs(reward)
                if has_others:
                    for measure, field in enumerate(world.others, 1):
                        others[measure] += discount * field
                        others[measures + measure] += field
            if after:
                break
            discount *= gamma
            if discounts and t >= warmup:
                largest = max(largest, abs(reward))
                if t + 1 == limit and not outgrows(gamma, discount * largest, size_so_far):
                    break
                limit *= 1 + (t + 1 == limit)
        others[0], others[measures] = G, total
        return [*others, max(t + 1 - warmup, 0), after or last]

    def _ask(self, policy: int, key: Any) -> Choice:
        seen, cells, actions = self.world.state(key)
        row, remembered = self.policies[policy](seen, cells, actions), self._chosen[policy]
        assert row
        choice = (actions.values, row) if row.only < 0 else (actions.values[row.only], None)
        if key is not None:
            if len(remembered) * len(self._chosen) > REMEMBERED:
                remembered.clear()
            remembered[key] = choice
        return choice


class FunctionWorld(World):
    def __init__(self, simulator: FunctionSimulator, fields: int | None, seeds_all: bool) -> None:
        """`fields` of a reward are measures, or None. `seeds_all` is for draws beside `rng`."""
        self.simulator, self._fields, self._bits = simulator, fields, Bits()
        self._rng, self._counter = self._bits.generator(), self._bits.counter.data
        self._step, self._observe = simulator.functions.step, simulator.functions.observe
        self._actions, self._stride = ActionLists(simulator), int(STEP_STRIDE)
        self._generators = simulator.generators() if seeds_all else None
        self._plain = not (self._observe or simulator.horizon)

    def reset(self, luck: int, episode: int) -> Any:
        if self._generators is not None:
            _seed_others(self._generators, luck >> 32)
        self._counter[0] = self._luck = luck
        self._state, self._time = self.simulator.begin(self._rng), 0
        return self._key()

    def step(self, action: Any) -> tuple[Any, float, int]:
        self._counter[0] = self._luck = (self._luck + self._stride) & 0xFFFF_FFFF_FFFF_FFFF
        result = self._step(self._state, action, self._rng)
        try:
            state, reward, ended = result
            usual = type(ended) is bool and type(reward) in (int, float) and not self._fields
        except (TypeError, ValueError):
            usual = False
        if not (usual and -MAX_REWARD <= reward <= MAX_REWARD and state is not None):
            state, reward, ended = self.simulator.outcome(result, self._state, action)
            fields = getattr(result[1], "_fields", ())
            if self._fields not in (None, len(fields) - ("reward" in fields)):
                raise self.simulator.refuse(
                    f"the reward {shown(result[1])} has other fields than the first step's. Return "
                    "the same named tuple at every step, with 0 where a measure gains nothing."
                )
            self.others = result[1][len(fields) - self._fields :] if self._fields else ()
        self._state = state
        self._time += 1
        if ended:
            return None, reward, ENDED
        return self._key(), reward, GOES_ON

    def _key(self) -> Any:
        key = self._seen = self._observe(self._state) if self._observe else self._state
        if not self._plain:
            key = (
                key,
                self._time * bool(self.simulator.horizon),
                self._observe and self._actions.of(self._state),
            )
        try:
            hash(key)
        except TypeError:
            return None
        return key

    def state(self, key: Any) -> tuple[Any, Cells, Actions]:
        return (
            self._seen,
            self.simulator.cells(self._seen, self._time),
            self._actions.of(self._state),
        )


class GymWorld(World):
    def __init__(
        self, simulator: GymSimulator, env: Any, measures: Sequence[str], terms: Terms
    ) -> None:
        self.simulator, self.env, self._measures = simulator, env, measures
        self._step, self._read = simulator.step_of(env), GymStates(simulator)
        self._first_seed = int(terms.luck)
        self._seeds_all = simulator.seeds_each_episode
        self.missing, self._mentioned = set(measures), set[str]()

    def reset(self, luck: int, episode: int) -> Any:
        seed = (self._first_seed + episode * 0x9E3779B1) % 2**31  # no two episodes share one
        if self._seeds_all:
            _seed_others({}, seed)
            seed_simulator(self.env, seed)
        observation, info = checked_reset(self.simulator.name, self.env.reset(seed=seed))
        if given := self.simulator.given:
            start = random.Random(luck).choices(given.states, given.probability.tolist())[0]
            observation = self.simulator.observation((*start, *[0] * bool(self.simulator.horizon)))
            info = outermost(self.env, "set_state")(observation)
        return self._key(observation, info)

    def step(self, action: Any) -> tuple[Any, float, int]:
        step = self._step
        result = step(action)
        try:
            observation, reward, ended, truncated, info = result
            if type(reward) is not float:
                reward = math.fsum((reward,))  # unlike `float`, it takes no text
        except (TypeError, ValueError):
            raise self._read.bad_step(result) from None
        if not abs(reward) <= MAX_REWARD:
            raise self._read.bad_step(result, reward)
        if self._measures:
            self.others = [self._measured(name, info) for name in self._measures]
        if ended or truncated:
            return None, reward, ENDED if ended else TRUNCATED
        if type(observation) is int and not info:
            return observation, reward, GOES_ON
        return self._key(observation, info), reward, GOES_ON

    def attempt(self, play: Callable[[], None]) -> None:
        """To seed all generators for each episode is slow. It begins once one of them has moved."""
        before = self._seeds_all or states_of_generators(self.env)
        play()
        if not self._seeds_all and before != states_of_generators(self.env):
            self._seeds_all = True
            play()

    def _measured(self, name: str, info: Any) -> float:
        """A step that doesn't mention it adds nothing."""
        if name not in info:
            self._mentioned.update(map(str, info))
            return 0.0
        if not (isinstance(value := info[name], NUMBERS) and abs(value) <= MAX_REWARD):
            raise InputError(
                f"measures: a step's info has {shown(value)} as {shown(name)}, and no number."
            )
        self.missing.discard(name)
        return float(value)

    def advice(self, name: str) -> str:
        mentioned = sorted(self._mentioned)
        return suggest(name, mentioned) if mentioned else "Let step() put it there."

    def _key(self, observation: Any, info: Any) -> Any:
        self._observation, self._mask = observation, self._read.mask(info) if info else None
        if not self.simulator.axes or self.simulator.borders:
            return None
        key = key_of(observation)
        return key if self._mask is None else (key, tuple(flatten(self._mask)))

    def state(self, key: Any) -> tuple[Any, Cells, Actions]:
        if type(key) is int:
            self._observation, self._mask = key, None
        if not self.simulator.axes:  # a policy gets it as it is
            cells = (self._observation,)
            return self._observation, cells, self._read.actions(cells, self._mask)
        numbers = self._read.numbers(self._observation)
        return self._read.seen(numbers), numbers, self._read.actions(numbers, self._mask)


def _seed_others(generators: dict[str, Any], seed: int) -> None:
    """Apart from each other, and from a generator that `seed` itself makes."""
    random.seed(seed + 2**32)
    np.random.seed(seed ^ 0x5BD1E995)
    seed_each(generators, seed)
