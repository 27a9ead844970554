"""n-step TD (Section 7.1), and the walk of Example 7.1."""

import mcrun


def n_step_td(episode, V, gamma, n=4, alpha=0.4):
    for t in range(len(episode)):
        end = min(t + n, len(episode))
        G = V[episode[end - 1].next_state]
        for k in range(end - 1, t - 1, -1):
            G = episode[k].reward + gamma * G
        V[episode[t].state] += alpha * (G - V[episode[t].state])


def outcomes(state, action):
    yield (0.5, state - 1, 0) if state > 1 else (0.5, None, -1)
    yield (0.5, state + 1, 0) if state < 19 else (0.5, None, 1)


def walk():
    return mcrun.model(outcomes=outcomes, actions=["walk"], start=10)
