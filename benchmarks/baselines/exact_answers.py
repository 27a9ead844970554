"""The exact worth of a policy in three simulators, by dynamic programming that uses no mcrun.

A policy is a function from a state to an action, or to None where it acts at random. With no
policy, each function returns the optimum.
"""

import itertools

import numpy as np
from scipy import stats


def plant(policy=None, setup=60.0, gamma=0.98):
    """Returns the value of each state, by value iteration over the wear that repairs leave."""
    one = np.zeros((6, 6))
    for wear in range(6):
        one[wear, wear:5] = stats.poisson.pmf(range(5 - wear), 0.5)
        one[wear, 5] = 1 - one[wear].sum()
    wearing = np.kron(np.kron(one, one), np.kron(one, one))
    states = np.array(list(itertools.product(range(6), repeat=4)))
    actions = list(itertools.product((0, 1), repeat=4))
    fix = np.array(actions)[None]
    left = states[:, None] * (1 - fix)
    cost = setup * fix.any(2) + (fix * np.where(states == 5, 25, 5)[:, None]).sum(2)
    cost = cost + 40 * (left == 5).sum(2)
    after = left @ 6 ** np.arange(3, -1, -1)
    chosen = policy and [actions.index(policy(tuple(state))) for state in states.tolist()]
    values = np.zeros(len(states))
    for _ in range(1500):
        Q = -cost + gamma * (wearing @ values)[after]
        values = Q[range(len(states)), chosen] if policy else Q.max(1)
    return values


def pig(policy=None):
    """Returns the chance to win, from the last scores back to the first."""
    turns = [_turn_totals(min(20, 100 - theirs)) for theirs in range(100)]
    starts = np.zeros((100, 130))  # by both scores, before a turn. From 100 on they have won
    for mine, theirs in itertools.product(range(99, -1, -1), repeat=2):
        chance = turns[theirs]
        passing = starts[mine:, theirs : theirs + len(chance)] @ chance  # for each banked score
        rolls = policy and [policy((mine, theirs, turn)) for turn in range(100 - mine)]
        own = 0.0  # the value of this very start, which a turn may come back to
        for _ in range(200):
            again = passing[0] + chance[0] * own
            values = [0.0] * (100 - mine) + [1.0] * 6
            for turn in range(99 - mine, -1, -1):
                roll = (again + sum(values[turn + 2 : turn + 7])) / 6
                hold = passing[turn] if turn else again
                share = 1.0 * (roll > hold) if not policy else rolls[turn]
                share = 0.5 if share is None else share
                values[turn] = share * roll + (1 - share) * hold
            if abs(values[0] - own) < 1e-9:
                break
            own = values[0]
        starts[mine, theirs] = own
    return starts[0, 0]


def _turn_totals(goal):
    """Returns the chance of each total for a turn that holds at `goal`. A bust has 0."""
    chance = np.zeros(goal + 6)
    chance[0] = 1
    for total in range(goal):
        chance[total + 2 : total + 7] += chance[total] / 6
    chance[:goal] = 0
    chance[0] = 1 - chance.sum()
    return chance


def lost_sales(policy=None, lead=4, penalty=4.0, most=60):
    """Returns the expected reward of a step after about 200, when the start no longer matters.

    Stock beyond `most` is dropped, but never wanted.
    """
    demand = stats.poisson(5.0)
    stock = np.arange(most + 1)
    leaving = np.array([np.append(demand.sf(s - 1), demand.pmf(s - stock[1:])) for s in stock])
    left = leaving @ stock
    reward = -left - penalty * (5.0 - stock + left)
    shape = (most + 1, *[16] * (lead - 1))
    if policy:
        orders = [policy(state) for state in np.ndindex(shape)]
        rows = [np.full(16, 1 / 16) if a is None else np.eye(16)[a] for a in orders]
        shares = np.reshape(rows, (*shape, 16))
    arrived = np.minimum(stock[:, None] + np.arange(16), most)
    values = np.zeros(shape)
    for _ in range(400):
        following = values[arrived, ...].reshape(most + 1, -1)  # by left, arriving, ..., order
        Q = (reward[:, None] + leaving @ following).reshape(*shape, 16)
        new = (Q * shares).sum(-1) if policy else Q.max(-1)
        rate = (new - values).flat[0]
        values = (values + new) / 2  # which damps any cycle
    return rate
