"""Simulators as plain functions, and the loop that one would write around them.

python simulators.py NAME predict|control EPISODES    prints the mean return, and the states
"""

import sys
from collections import defaultdict
from fractions import Fraction
from typing import NamedTuple

import numpy as np


class Hand(NamedTuple):
    player: int
    dealer: int
    usable_ace: int


def card(rng):
    return min(rng.integers(1, 14), 10)


def add(total, usable, drawn):
    promoted = (drawn == 1) & (total < 11)
    total, usable = total + drawn + 10 * promoted, usable | promoted
    demoted = (total > 21) & usable
    return total - 10 * demoted, usable - demoted


def deal(rng):
    """A natural is an ordinary 21, as it is in the C program's control."""
    total, usable = add(*add(0, 0, card(rng)), card(rng))
    while total < 12:
        total, usable = add(total, usable, card(rng))
    return Hand(total, card(rng), usable)


def play_card(hand, action, rng):
    if action == "hit":
        total, usable = add(hand.player, hand.usable_ace, card(rng))
        return Hand(total, hand.dealer, usable), -1.0 if total > 21 else 0.0, total > 21
    total, usable = add(*add(0, 0, hand.dealer), card(rng))
    while total < 17:
        total, usable = add(total, usable, card(rng))
    return hand, float(np.sign(hand.player - (0 if total > 21 else total))), True


def stick_20(hand):
    return "stick" if hand.player >= 20 else "hit"


class Stock(NamedTuple):
    on_hand: int
    first: int
    second: int
    third: int


def sell(stock, order, rng):
    """Lost sales, with a lead time of four days. One day in a hundred is the last."""
    demand = rng.poisson(5.0)
    left, lost = max(stock.on_hand - demand, 0), max(demand - stock.on_hand, 0)
    after = Stock(min(left + stock.first, 25), stock.second, stock.third, order)
    return after, -left - 9.0 * lost, rng.random() < 0.01


def sell_exactly(stock, order, rng):
    """Numba has no fractions."""
    after, reward, ended = sell(stock, order, rng)
    return after, float(Fraction(reward)) if ended else reward, ended


def walk(size):
    """Each of `size` states is as likely as any other."""

    def step(state, action, rng):
        return rng.integers(size), rng.random(), rng.random() < 0.1

    return {"step": step, "start": 0, "actions": range(2)}


PROBLEMS = {
    "blackjack": {"step": play_card, "start": deal, "actions": ["stick", "hit"]},
    "inventory": {"step": sell, "start": Stock(0, 0, 0, 0), "actions": range(10)},
    "uncompiled": {"step": sell_exactly, "start": Stock(0, 0, 0, 0), "actions": range(10)},
}


def simulator(problem, size=0):
    import mcrun

    return mcrun.simulator(**walk(size) if size else PROBLEMS[problem])


def loop(step, start, actions, policy, episodes):
    """First-visit prediction of a `policy`. With none, it is epsilon-greedy control."""
    rng, total, actions = np.random.default_rng(0), 0.0, list(actions)
    values = defaultdict(lambda: [0.0] * (1 if policy else len(actions)))
    counts = defaultdict(lambda: [0] * (1 if policy else len(actions)))
    for _ in range(episodes):
        state, ended, path, first = start(rng) if callable(start) else start, False, [], {}
        while not ended:
            if policy:
                place, action = 0, policy(state, rng)
            else:
                Q, u = values[state], rng.random()
                place = int(u * 10 * len(Q)) if u < 0.1 else Q.index(max(Q))
                action = actions[place]
            first.setdefault((state, place), len(path))
            following, reward, ended = step(state, action, rng)
            path.append((state, place, reward))
            state = following
        G = 0.0
        for t in reversed(range(len(path))):
            state, place, reward = path[t]
            G += reward
            if first[state, place] == t:
                counts[state][place] += 1
                values[state][place] += (G - values[state][place]) / counts[state][place]
        total += G
    return total / episodes, len(values)


if __name__ == "__main__":
    name, command, episodes = sys.argv[1:]
    policies = {"blackjack": lambda hand, rng: stick_20(hand)}
    policy = policies.get(name, lambda stock, rng: int(10 * rng.random()))
    print(*loop(**PROBLEMS[name], policy=command == "predict" and policy, episodes=int(episodes)))
