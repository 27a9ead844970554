"""First-visit prediction on a whole batch of episodes at once. Prints the mean return.

batched_numpy.py TABLE.npz EPISODES

The table has a row for each state and a last one for the start, with the policy folded in: the
`cumulative` probability, `next_state` (-1 ends) and `reward` of each outcome.
"""

import sys

import numpy as np

BATCH = 32_768


def predict(cumulative, next_state, reward, episodes):
    rows, width = cumulative.shape
    # With its row number added to each probability, one search serves all rows.
    edges = (cumulative + np.arange(rows)[:, None]).ravel()
    next_state, reward = next_state.ravel(), reward.ravel()
    sums, visits, random = np.zeros(rows), np.zeros(rows), np.random.default_rng(0)
    for first in range(0, episodes, BATCH):
        size = min(BATCH, episodes - first)
        live, state = np.arange(size), np.full(size, rows - 1)
        earned, seen, history = np.zeros(size), np.zeros((size, rows), bool), []
        while len(live):
            new = ~seen[live, state]
            seen[live, state] = True
            history.append((live[new], state[new], earned[live[new]]))
            drawn = np.searchsorted(edges, state + random.random(len(live)), "right")
            drawn = np.minimum(drawn, (state + 1) * width - 1)
            earned[live] += reward[drawn]
            going = next_state[drawn] >= 0
            live, state = live[going], next_state[drawn[going]]
        episode, state, before = map(np.concatenate, zip(*history, strict=True))
        sums += np.bincount(state, earned[episode] - before, rows)
        visits += np.bincount(state, minlength=rows)
    return sums[-1] / visits[-1]


if __name__ == "__main__":
    print(predict(**np.load(sys.argv[1]), episodes=int(sys.argv[2])))
