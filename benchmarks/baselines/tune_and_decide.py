"""The scripts that a simulator's owner would write to tune a rule, and to decide by rollouts."""

import numpy as np
from scipy.optimize import differential_evolution


def played(simulator, policy, state, steps, rng):
    """Returns the sum of the rewards in up to so many steps."""
    total = 0.0
    for _ in range(steps):
        state, reward, ended = simulator.step(state, policy(state), rng)
        total += reward
        if ended:
            break
    return total


def tuned(simulator, rule, bounds, episodes, steps):
    """Returns the best parameters on common random numbers, in the order of `bounds`."""
    are_whole = [isinstance(low, int) for low, _ in bounds]

    def typed(point):
        return [
            int(x) if is_whole else x for x, is_whole in zip(point.tolist(), are_whole, strict=True)
        ]

    def loss(point):
        rng = np.random.default_rng(0)
        values = typed(point)

        def policy(state):
            return rule(state, *values)

        return -sum(played(simulator, policy, simulator.start, steps, rng) for _ in range(episodes))

    keys = {"popsize": 10, "maxiter": 25, "tol": 0, "polish": False, "seed": 0}
    return typed(differential_evolution(loss, bounds, integrality=are_whole, **keys).x)


def decided(simulator, base, state, rollouts, depth):
    """Returns the action whose tries did best. Each gets an equal share, on the same luck."""

    def worth(action):
        rng = np.random.default_rng(0)
        total = 0.0
        for _ in range(rollouts // len(simulator.actions)):
            following, reward, ended = simulator.step(state, action, rng)
            total += reward
            if not ended:
                total += played(simulator, base, following, depth - 1, rng)
        return total

    return max(simulator.actions, key=worth)
