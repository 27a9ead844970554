"""The example simulators, each against an answer that is worked out here without mcrun."""

from functools import cache

import numpy as np
import pytest
from helpers import CONFIGS, start
from scipy.stats import poisson

import mcrun

EXAMPLES = CONFIGS / "examples"


@pytest.mark.parametrize("name", ["lost_sales", "tic_tac_toe", "shoe"])
def test_an_example_is_short(name):
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < 60


def lost_sales_values(orders=None):
    """By value iteration: [on hand, coming]. With no `orders`, the optimal ones."""
    chances = np.append(poisson.pmf(range(18), 5), poisson.sf(17, 5))
    on_hand, coming, demand = np.ogrid[:26, :13, :19]
    left = np.maximum(on_hand - demand, 0)
    reward = -(left + 9 * np.maximum(demand - on_hand, 0)) @ chances
    following, V = np.minimum(left + coming, 25), np.zeros((26, 13))
    for _ in range(2000):
        Q = reward[..., None] + 0.99 * np.einsum("hcda,d->hca", V[following], chances)
        V = Q.max(axis=2) if orders is None else np.take_along_axis(Q, orders[..., None], 2)[..., 0]
    return V


def orders_of(policy):
    orders = np.zeros((26, 13), int)
    for on_hand, coming, action in policy["on_hand", "coming", "action"].rows():
        orders[on_hand, coming] = int(action)
    return orders


@pytest.mark.slow
def test_lost_sales():
    rule = np.clip(19 - np.add.outer(np.arange(26), np.arange(13)), 0, 12)
    policy = f"{EXAMPLES}/lost_sales.py:order_up_to"
    result = mcrun.predict(EXAMPLES / "lost-sales.yaml", policy=policy, episodes=5000)
    assert result.summary["compiled"]
    assert abs(start(result) - lost_sales_values(rule)[0, 0]) < 4 * start(result, "stderr")
    learned = mcrun.control(EXAMPLES / "lost-sales.yaml")
    worth, measured = (
        lost_sales_values(orders_of(learned.policy))[0, 0],
        learned.summary["policy_value"],
    )
    assert abs(measured["estimate"] - worth) < 4 * measured["stderr"]
    assert worth > 1.003 * lost_sales_values()[0, 0]


LINES = [
    slice(*s)
    for s in [(0, 3), (3, 6), (6, 9), (0, 9, 3), (1, 9, 3), (2, 9, 3), (0, 9, 4), (2, 7, 2)]
]


def tic_tac_toe_value(moves):
    """`moves` gives the cells that a policy picks among. It takes the best of them."""

    @cache
    def value(board, mark):
        for won, reward in (("111", 1), ("222", -1)):
            if any(board[line] == won for line in LINES):
                return reward
        free = [cell for cell in range(9) if board[cell] == "0"]
        cells = moves(board, free) if mark == "1" and free else free
        after = [value(board[:c] + mark + board[c + 1 :], "21"[int(mark) - 1]) for c in cells]
        return (max if mark == "1" else np.mean)(after or [0])

    return value("0" * 9, "1")


@pytest.mark.slow
def test_tic_tac_toe():
    assert tic_tac_toe_value(lambda board, free: free) == pytest.approx(191 / 192)
    result = mcrun.control(EXAMPLES / "tic-tac-toe.yaml")
    assert result.summary["compiled"]
    chosen = {"".join(map(str, row[1:10])): [int(row[10])] for row in result.policy.rows()}
    assert tic_tac_toe_value(lambda board, free: chosen[board]) == pytest.approx(191 / 192)


def shoe_value(policy):
    """Off the top of one deck. Cards that were dealt unseen don't change a hand's chances, so a
    policy that ignores the count is worth the same at any depth."""

    def draws(shoe):
        for place, left in enumerate(shoe):
            if left:
                yield left / sum(shoe), place + 1, (*shoe[:place], left - 1, *shoe[place + 1 :])

    def total(hard, ace):
        return hard + 10 * (ace and hard < 12)

    @cache
    def stand(ours, hard, ace, shoe):
        if total(hard, ace) >= 17:
            return 1 if hard > 21 else np.sign(ours - total(hard, ace))
        return sum(p * stand(ours, hard + c, ace or c == 1, rest) for p, c, rest in draws(shoe))

    @cache
    def play(hard, ace, dealer, first, shoe, action=None):
        if hard > 21:
            return -1
        action = action or policy(total(hard, ace), first)
        if action == "stand":
            return stand(total(hard, ace), dealer, dealer == 1, shoe)
        stake, then = (2, "stand") if action == "double" else (1, None)
        return stake * sum(
            p * play(hard + c, ace or c == 1, dealer, False, rest, then)
            for p, c, rest in draws(shoe)
        )

    return sum(
        p * q * r * play(one + two, 1 in (one, two), dealer, True, third)
        for p, one, first in draws((4,) * 9 + (16,))
        for q, two, second in draws(first)
        for r, dealer, third in draws(second)
    )


@pytest.mark.slow
def test_blackjack_from_a_shoe():
    def simple(player, first):
        return "double" if first and player in (10, 11) else "hit" if player < 15 else "stand"

    result = mcrun.predict(
        EXAMPLES / "shoe.yaml", policy=lambda seen: simple(seen.player, seen.first), episodes=2e6
    )
    assert result.summary["compiled"]
    assert result.values.columns[1:6] == ["player", "soft", "dealer", "first", "count"]
    exact = shoe_value(simple)
    assert abs(start(result) - exact) < 4 * start(result, "stderr")
    assert mcrun.control(EXAMPLES / "shoe.yaml").summary["policy_value"]["ci_low"] > exact
