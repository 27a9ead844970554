"""Driving toward a door: take this parking space, or hope for a nearer one?"""

import gymnasium
from gymnasium import spaces

DRIVE_ON, PARK = 0, 1


class Parking(gymnasium.Env):
    """The observation is the distance to the door, and 1 if the space here is free."""

    def __init__(self, length, chance_free, garage):
        self.length, self.chance_free, self.garage = length, chance_free, garage
        self.observation_space = spaces.Tuple((spaces.Discrete(length), spaces.Discrete(2)))
        self.action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.arrive(self.length - 1), {}

    def step(self, action):
        distance, free = self.state
        if action == PARK and free:
            return self.state, -distance, True, False, {}  # the walk to the door
        if distance == 0:
            return self.state, -self.garage, True, False, {}
        return self.arrive(distance - 1), 0, False, False, {}

    def arrive(self, distance):
        self.state = (distance, int(self.np_random.random() < self.chance_free))
        return self.state

    def set_state(self, observation):
        """Optional. With it, `start` and exploring starts work too."""
        self.state = observation


def make_env(length=10, chance_free=0.3, garage=10):
    return Parking(length, chance_free, garage)
