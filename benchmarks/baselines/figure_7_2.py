"""Figure 7.2 as a student would write it: n-step TD on the 19-state walk, in plain Python."""

import math
import random
import sys

TRUE = [(state - 10) / 10 for state in range(1, 20)]


def mean_error(n, alpha, seed):
    rng = random.Random(seed)
    V = [0.0] * 21
    total = 0.0
    for _ in range(10):
        states = [10]
        while 0 < states[-1] < 20:
            states.append(states[-1] + (1 if rng.random() < 0.5 else -1))
        length = len(states) - 1
        rewards = [0] * (length - 1) + [1 if states[-1] else -1]
        for t in range(length):
            end = min(t + n, length)
            G = V[states[end]]
            for k in range(end - 1, t - 1, -1):
                G = rewards[k] + G
            V[states[t]] += alpha * (G - V[states[t]])
        total += math.sqrt(sum((v - true) ** 2 for v, true in zip(V[1:20], TRUE, strict=True)) / 19)
    return total / 10


runs = int(sys.argv[1])
for n in (1, 2, 4, 8, 16):
    for alpha in (0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1):
        print(n, alpha, sum(mean_error(n, alpha, seed) for seed in range(runs)) / runs)
