"""Small simulators whose answers can be read off their code. Tests copy this file beside them."""

import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers


class Base(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}


class Clock(Base):
    """Pays 1 a step until `length`, and shows the time up to 4."""

    observation_space = spaces.Discrete(5)

    def __init__(self, length=50):
        self.length = length

    def step(self, action):
        self.time += 1
        return min(self.time, 4), 1.0, self.time == self.length, False, {}


def limited(steps=5, length=50):
    return wrappers.TimeLimit(Clock(length), steps)


def lake(**arguments):
    return gymnasium.make("FrozenLake-v1", **arguments)


def stepped_lake(**arguments):
    return gymnasium.Wrapper(lake(**arguments))


class Doors(Base):
    """Two rooms in a row. Door k pays k, but door 2 is locked in the first and 0 in the second."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.room = 0
        return 0, {"action_mask": np.array([1, 1, 0], np.int8)}

    def step(self, action):
        assert action != (2, 0)[self.room], "locked"
        self.room += 1
        return 1, float(action), self.room == 2, False, {"action_mask": [False, True, True]}

    def set_state(self, room):
        self.room = room


class Fickle(Base):
    action_space = spaces.Discrete(2)

    def step(self, action):
        self.time += 1
        return 0, 0.0, self.time == 3, False, {"action_mask": [1, self.time % 2]}


class Level(Base):
    """Pays its level, which it draws from its own space."""

    def __init__(self):
        self.observation_space = spaces.Discrete(10)

    def reset(self, seed=None, options=None):
        self.level = int(self.observation_space.sample())
        return self.level, {}

    def step(self, action):
        return self.level, float(self.level), True, False, {}

    def set_state(self, level):
        self.level = level


class Halved(gymnasium.ObservationWrapper):
    observation_space = spaces.Discrete(2)

    def observation(self, level):
        return level // 5


class PlacedHalved(Halved):
    def set_state(self, half):
        self.env.set_state(5 * half + 2)


class Mirrored(gymnasium.Wrapper):
    def reset(self, **arguments):
        level, info = self.env.reset(**arguments)
        return 9 - level, info


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


def wrapped(wrapper):
    return globals()[wrapper](Level())


class Switches(Base):
    observation_space = spaces.Box(0, 1, (2,), bool)

    def reset(self, seed=None, options=None):
        return np.array([True, False]), {}

    def step(self, action):
        return np.array([True, True]), 3.0, True, False, {}


class Hanging(Base):
    episodes = 0

    def step(self, action):
        self.episodes += 1
        if self.episodes == 4:
            Path("hanging").touch()
            time.sleep(3600)
        return 0, 1.0, True, False, {}
