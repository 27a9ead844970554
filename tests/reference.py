"""Each estimator from its definition in Sutton and Barto's chapter 5, as plainly as possible.

An episode is a list of (state, action, reward, behavior probability). Sums run forward and start
afresh at every visit, so they share no recurrence with the code under test.
"""

from collections import defaultdict
from math import prod


def sample(method, rewards, ratios, gamma):
    """The numerator and the denominator that one visit adds."""
    T = len(rewards)
    G = sum(gamma**k * reward for k, reward in enumerate(rewards))
    if method == "on-policy":
        return G, 1
    if method in ("ordinary", "weighted"):
        return prod(ratios) * G, prod(ratios) if method == "weighted" else 1
    if method == "per-decision":
        return sum(gamma**k * prod(ratios[: k + 1]) * rewards[k] for k in range(T)), 1
    # Equations 5.9 and 5.10: flat partial returns, weighted by the chance of stopping there.
    chances = [gamma**h * (1 - gamma if h < T - 1 else 1) for h in range(T)]
    weights = [chance * prod(ratios[: h + 1]) for h, chance in enumerate(chances)]
    numerator = sum(weight * sum(rewards[: h + 1]) for h, weight in enumerate(weights))
    return numerator, sum(weights) if method == "discounting-weighted" else 1


def predict(method, episodes, target, gamma, every_visit):
    """Estimates and standard errors by state and by (state, action)."""
    totals = defaultdict(lambda: defaultdict(lambda: [0, 0]))
    for number, steps in enumerate(episodes):
        for t, (state, action, _, _) in enumerate(steps):
            rewards = [step[2] for step in steps[t:]]
            ratios = [target[s].get(a, 0) / b for s, a, _, b in steps[t:]]
            for key, own in ((state, ratios), ((state, action), [1, *ratios[1:]])):
                if every_visit or number not in totals[key]:
                    numerator, denominator = sample(method, rewards, own, gamma)
                    totals[key][number][0] += numerator
                    totals[key][number][1] += denominator
    values, errors = {}, {}
    for key, by_episode in totals.items():
        parts = list(by_episode.values())
        weight = sum(d for _, d in parts)
        values[key] = sum(n for n, _ in parts) / weight if weight else None
        if weight and (size := weight**2 / sum(d * d for _, d in parts)) >= 2:
            spread = sum((n - values[key] * d) ** 2 for n, d in parts)
            errors[key] = (spread * size / (size - 1)) ** 0.5 / weight
    return values, errors


def control(episodes, actions, gamma, recency, weighted):
    """Off-policy control (section 5.7) in which untried actions count as 0 and ties share."""
    sums = defaultdict(lambda: [0, 0])

    def value(state, action):
        numerator, denominator = sums.get((state, action), (0, 1))
        return numerator / denominator

    for number, steps in enumerate(episodes, 1):
        G, W = 0, 1
        for state, action, reward, probability in reversed(steps):
            G = reward + gamma * G
            sums[state, action][0] += number**recency * W * G
            sums[state, action][1] += number**recency * (W if weighted else 1)
            best = max(value(state, other) for other in actions)
            greedy = [other for other in actions if value(state, other) == best]
            W *= (action in greedy) / len(greedy) / probability
            if weighted and not W:
                break
    return {pair: value(*pair) for pair in sums}


def mended_control(episodes, actions, gamma, recency, weighted):
    """As docs/algorithms.md defines it, for a log of under 17 episodes that all end."""
    Q, C = {}, defaultdict(float)
    softness = min(len({step[:2] for step in episodes[0]}) ** (2 / 3) / 2, 1)
    for number, steps in enumerate(episodes, 1):
        ratios = []
        for state, action, _, probability in steps:
            best = max(Q.get((state, other), 0) for other in actions)
            greedy = [other for other in actions if Q.get((state, other), 0) == best]
            ratios.append(
                softness + (1 - softness) * (action in greedy) / len(greedy) / probability
            )
        for t in reversed(range(len(steps))):
            pair, W = steps[t][:2], prod(ratios[t + 1 :])
            G = sum(gamma**k * step[2] for k, step in enumerate(steps[t:]))
            C[pair] += number**recency * (W if weighted else 1)
            Q[pair] = Q.get(pair, G) + min(number**recency * W / C[pair], 1) * (G - Q.get(pair, G))
    return Q


def weighted_per_decision(episodes, target, gamma, counts=None):
    """An episode that has ended keeps its weight. `counts` repeats episodes, even fractionally."""
    total = 0
    for t in range(max(map(len, episodes))):
        weights = [
            count * prod(target[s].get(a, 0) / b for s, a, _, b in steps[: t + 1])
            for steps, count in zip(episodes, counts or [1] * len(episodes), strict=True)
        ]
        rewards = [steps[t][2] if t < len(steps) else 0 for steps in episodes]
        total += gamma**t * sum(w * r for w, r in zip(weights, rewards, strict=True)) / sum(weights)
    return total
