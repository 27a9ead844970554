"""The boxes of Sutton and Barto's chapters 5 and 6, as a student would write them with arrays."""

import numpy as np


def running_mean(episode, Q, N, gamma):
    G = 0.0
    for step in reversed(episode):
        G = gamma * G + step.reward
        if step.first_visit:
            N[step.state, step.action] += 1
            Q[step.state, step.action] += (G - Q[step.state, step.action]) / N[
                step.state, step.action
            ]


def sum_over_count(episode, Q, S, N, gamma):
    G = 0.0
    for step in reversed(episode):
        G, pair = gamma * G + step.reward, (step.state, step.action)
        if step.first_visit:
            S[pair] += G
            N[pair] += 1
            Q[pair] = S[pair] / N[pair]


def off_policy(episode, Q, C, gamma):
    G, W = 0.0, 1.0
    for step in reversed(episode):
        G, pair = gamma * G + step.reward, (step.state, step.action)
        if step.counted:  # the book's episodes are never cut
            C[pair] += W
            Q[pair] += W / C[pair] * (G - Q[pair])
        if step.action != np.argmax(Q[step.state]):
            break
        W *= 1 / step.probability


def state_values(episode, V, N, gamma):
    G = 0.0
    for step in reversed(episode):
        G = gamma * G + step.reward
        if step.first_state_visit:
            N[step.state] += 1
            V[step.state] += (G - V[step.state]) / N[step.state]


def sarsa(step, Q, gamma, alpha=0.1):
    target = step.reward + gamma * Q[step.next_state, step.next_action]
    Q[step.state, step.action] += alpha * (target - Q[step.state, step.action])
