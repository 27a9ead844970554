"""The script that a simulator's owner would write: sample each step, and solve the counts."""

from collections import Counter

import numpy as np
from scipy.sparse import csr_array


def sample_and_solve(step, start, actions_of, gamma, samples):
    """Returns a dict from states to actions. `actions_of` must keep the states within bounds."""
    rng = np.random.default_rng(0)
    same_luck = rng.bit_generator.state
    states = [start]
    numbers = {start: 0}
    first_pair, actions, rewards, rows, columns, shares = [], [], [], [], [], []
    for state in states:
        first_pair.append(len(actions))
        for action in actions_of(state):
            rng.bit_generator.state = same_luck
            outcomes = [step(state, action, rng) for _ in range(samples)]
            for following, count in Counter(s for s, _, ended in outcomes if not ended).items():
                if following not in numbers:
                    numbers[following] = len(states)
                    states.append(following)
                rows.append(len(actions))
                columns.append(numbers[following])
                shares.append(count / samples)
            rewards.append(sum(reward for _, reward, _ in outcomes) / samples)
            actions.append(action)

    P = csr_array((shares, (rows, columns)), shape=(len(actions), len(states)))
    rewards = np.array(rewards)
    values = np.zeros(len(states))
    change = np.array([0, 1])
    while np.ptp(change) > 1e-6:
        Q = rewards + gamma * (P @ values)
        change = np.maximum.reduceat(Q, first_pair) - values
        values += change
    return {
        state: actions[first + int(own.argmax())]
        for state, first, own in zip(states, first_pair, np.split(Q, first_pair[1:]), strict=True)
    }
