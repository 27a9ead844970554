"""Inventories, each as a simulator and as a model, and scripts that compare rules on them.

python inventories.py function|gymnasium EPISODES    prints the best of 42 (s, S) rules' values
"""

import sys
from functools import cache
from itertools import product

import gymnasium
import numpy as np

DAYS = 100
GRID = {"s": range(2, 16, 2), "S": range(25, 55, 5)}


def backlog_day(stock, order, demand):
    after = max(min(stock + order, 70) - demand, -30)
    return after, -64.0 * (order > 0) - max(after, 0) - 9.0 * max(-after, 0)


def backlog_step(stock, order, rng):
    after, reward = backlog_day(stock, order, min(rng.poisson(10.0), 30))
    return after, reward, False


def s_S(stock, s=10, S=25):
    return min(S - stock, 60) if stock <= s else 0


def lost_sales_day(state, order, demand):
    left, lost = max(state[0] - demand, 0), max(demand - state[0], 0)
    return (min(left + state[1], 25), *state[2:], order), -left - 9.0 * lost


def lost_sales_step(state, order, rng):
    after, reward = lost_sales_day(state, order, min(rng.poisson(5.0), 18))
    return after, reward, False


def order_up_to(state):
    return min(max((19 if len(state) == 2 else 23) - sum(state), 0), 12)


# Each has its day, its step, its start, its actions, its demand's mean and most, and its rule.
PROBLEMS = {
    "backlog": (backlog_day, backlog_step, 0, range(61), 10, 30, s_S),
    "lost sales, lead time 2": (
        lost_sales_day,
        lost_sales_step,
        (0, 0),
        range(13),
        5,
        18,
        order_up_to,
    ),
    "lost sales, lead time 3": (
        lost_sales_day,
        lost_sales_step,
        (0, 0, 0),
        range(13),
        5,
        18,
        order_up_to,
    ),
}


def simulator(problem="backlog"):
    import mcrun

    _, step, start, actions, *_ = PROBLEMS[problem]
    return mcrun.simulator(step=step, start=start, actions=actions)


@cache
def model(problem="backlog"):
    from scipy.stats import poisson

    import mcrun

    day, _, start, actions, mean, most, _ = PROBLEMS[problem]
    chances = [*poisson.pmf(range(most), mean), poisson.sf(most - 1, mean)]

    def outcomes(state, order):
        return [(chance, *day(state, order, demand)) for demand, chance in enumerate(chances)]

    return mcrun.model(outcomes=outcomes, actions=actions, start=start)


class Backlog(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(101, start=-30)
    action_space = gymnasium.spaces.Discrete(61)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = 0
        return 0, {}

    def step(self, order):
        self.stock, reward, _ = backlog_step(self.stock, order, self.np_random)
        return self.stock, reward, False, False, {}


def by_function(episode, s, S):
    rng, stock, total = np.random.default_rng(episode), 0, 0.0
    for _ in range(DAYS):
        stock, reward, _ = backlog_step(stock, s_S(stock, s, S), rng)
        total += reward
    return total


def by_gymnasium(episode, s, S, env=Backlog()):  # noqa: B008
    (stock, _), total = env.reset(seed=episode), 0.0
    for _ in range(DAYS):
        stock, reward, *_ = env.step(s_S(stock, s, S))
        total += reward
    return total


if __name__ == "__main__":
    play, episodes = globals()[f"by_{sys.argv[1]}"], range(int(sys.argv[2]))
    print(max(np.mean([play(n, *rule) for n in episodes]) for rule in product(*GRID.values())))
