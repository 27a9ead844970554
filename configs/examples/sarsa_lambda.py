"""Sarsa(λ) with accumulating traces, and a step of one over each pair's visits."""


def sarsa_lambda(step, Q, E, N, gamma, lam=0.5):
    if step.opens:
        E[:] = 0
    pair = step.state, step.action
    N[pair] += 1
    E[pair] += 1
    error = step.reward + gamma * Q[step.next_state, step.next_action] - Q[pair]
    for state in range(len(E)):
        for action in range(E.shape[1]):
            if E[state, action]:
                Q[state, action] += error * E[state, action] / N[state, action]
                E[state, action] *= gamma * lam
