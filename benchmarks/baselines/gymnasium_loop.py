"""A Python loop over Gymnasium. Prints the mean return.

gymnasium_loop.py blackjack|frozenlake [bare] EPISODES

It does first-visit prediction, or with `bare` only steps the environment.
"""

import random
import sys
from collections import defaultdict

import gymnasium


def stick_20(state):
    return int(state[0] < 20)


def uniform(state):
    return random.randrange(4)


def predict(env, policy, episodes):
    values, visits, total = defaultdict(float), defaultdict(int), 0.0
    for _ in range(episodes):
        state, _ = env.reset()
        states, rewards, ended = [], [], False
        while not ended:
            states.append(state)
            state, reward, ended, _, _ = env.step(policy(state))
            rewards.append(reward)
        first_returns, following = {}, 0.0
        for state, reward in zip(reversed(states), reversed(rewards), strict=True):
            following += reward
            first_returns[state] = following
        for state, value in first_returns.items():
            visits[state] += 1
            values[state] += (value - values[state]) / visits[state]
        total += following
    return total / episodes


def only_step(env, policy, episodes):
    total = 0.0
    for _ in range(episodes):
        (state, _), ended = env.reset(), False
        while not ended:
            state, reward, ended, _, _ = env.step(policy(state))
            total += reward
    return total / episodes


if __name__ == "__main__":
    workload, episodes = sys.argv[1], int(sys.argv[-1])
    if workload == "frozenlake":
        env, policy = gymnasium.make("FrozenLake-v1", map_name="8x8").unwrapped, uniform
    else:
        env, policy = gymnasium.make("Blackjack-v1", sab=True).unwrapped, stick_20
    random.seed(0)
    env.reset(seed=0)
    print((only_step if "bare" in sys.argv else predict)(env, policy, episodes))
