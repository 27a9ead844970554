"""Algorithms as a user would write them."""

import numpy as np


def every_visit(episode, V, N, gamma):
    G = 0.0
    for step in reversed(episode):
        G = gamma * G + step.reward
        if step.counted:
            N[step.state] += 1
            V[step.state] += (G - V[step.state]) / N[step.state]


def first_visit(episode, Q, N, gamma):
    G = 0.0
    for t in reversed(range(len(episode))):
        step = episode[t]
        G = gamma * G + step.reward
        if step.first_visit:
            pair = step.state, step.action
            N[pair] += 1
            Q[pair] += (G - Q[pair]) / N[pair]


def weighted(episode, Q, C, gamma):
    G, W = 0.0, 1.0
    for step in episode[::-1]:
        G = gamma * G + step.reward
        C[step.state, step.action] += W
        Q[step.state, step.action] += (
            W / C[step.state, step.action] * (G - Q[step.state, step.action])
        )
        W *= step.ratio
        if W == 0:
            break


def constant_alpha(episode, V, gamma, alpha=0.1):
    G = 0.0
    for step in episode[::-1]:
        G = gamma * G + step.reward
        V[step.state] += alpha * (G - V[step.state])


def best(Q, state):
    return Q[state].max()


def q_learning(step, Q, gamma, *, alpha=0.1):
    target = step.reward + gamma * best(Q, step.next_state)
    Q[step.state, step.action] += alpha * (target - Q[step.state, step.action])


def double_q(step, Q, A, B, gamma, step_size=0.1):
    ours, theirs = (A, B) if np.random.random() < 0.5 else (B, A)
    target = step.reward + gamma * theirs[step.next_state, ours[step.next_state].argmax()]
    ours[step.state, step.action] += step_size * (target - ours[step.state, step.action])
    Q[step.state, step.action] = (A[step.state, step.action] + B[step.state, step.action]) / 2


SEEN = {}


def with_a_dict(episode, V, gamma):
    """Every-visit again, in a way that Numba can't compile."""
    G = 0.0
    for step in reversed(episode):
        G = gamma * G + step.reward
        SEEN[step.state] = SEEN.get(step.state, 0) + 1
        V[step.state] += (G - V[step.state]) / SEEN[step.state]
