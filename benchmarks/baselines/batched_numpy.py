"""First-visit prediction on a whole batch of episodes at once. Prints the mean return.

batched_numpy.py TABLE.npz EPISODES

The file has the policy folded into alias tables: a row of slots for each state and a last one for
the start, and each slot's two outcomes side by side. A `next_state` of -1 ends the episode.
"""

import sys

import numpy as np

BATCH = 8192


def predict(first, width, threshold, next_state, reward, episodes):
    rows = len(first)
    sums, visits, random = np.zeros(rows), np.zeros(rows), np.random.default_rng(0)
    seen = np.zeros(BATCH * rows, bool)
    for done in range(0, episodes, BATCH):
        size = min(BATCH, episodes - done)
        live, state = np.arange(size), np.full(size, rows - 1)
        earned, history = np.zeros(size), []
        while len(live):
            cell = live * rows + state
            new = ~seen[cell]
            seen[cell] = True
            history.append((live[new], state[new], earned[live[new]]))
            point = random.random(len(live)) * width[state]
            column = point.astype(int)
            slot = first[state] + column
            outcome = 2 * slot + (point - column >= threshold[slot])
            earned[live] += reward[outcome]
            state = next_state[outcome]
            going = np.flatnonzero(state >= 0)
            live, state = live[going], state[going]
        episode, state, before = map(np.concatenate, zip(*history, strict=True))
        sums += np.bincount(state, earned[episode] - before, rows)
        visits += np.bincount(state, minlength=rows)
        seen[episode * rows + state] = False
    return sums[-1] / visits[-1]


if __name__ == "__main__":
    print(predict(**np.load(sys.argv[1]), episodes=int(sys.argv[2])))
