"""Blackjack with an infinite deck: Sutton and Barto's Example 5.1."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np

from mcrun.mdp.model import Outcome, State, tabulate
from mcrun.problems.problem import Problem

CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}  # 1 is the ace
ACTIONS = ("stick", "hit")
DEALER_STICKS = 17
FIRST_DECISION = 12  # a lower sum can't bust, so it is always hit

Hand = tuple[int, int]  # the sum, and 1 if an ace counts as 11 in it
EMPTY: Hand = (0, 0)


def build() -> Problem:
    states = list(product(range(FIRST_DECISION, 22), CARDS, (0, 1)))
    model = tabulate(("player", "dealer", "usable_ace"), states, ACTIONS, outcomes, deals())
    space = model.space
    player = space.columns["player"][space.pair_state]
    sticks = space.pair_action == ACTIONS.index("stick")
    return Problem(
        space,
        model,
        policies={
            f"stick-{lowest}": (sticks == (player >= lowest)).astype(np.float64)
            for lowest in range(FIRST_DECISION, 22)
        },
        default_policy="stick-20",
        layout={
            "x": "dealer",
            "y": "player",
            "panel": "usable_ace",
            "symbols": {"stick": "S", "hit": "H"},
            "cards": True,
        },
    )


def outcomes(state: State, action: str) -> Iterator[Outcome]:
    player, dealer, usable_ace = state
    if action == "stick":
        for (final, _), chance in draw_to(DEALER_STICKS, add(EMPTY, dealer)).items():
            yield chance, None, 1 if final > 21 else (player > final) - (player < final)
        return
    for card, chance in CARDS.items():
        total, usable = add((player, usable_ace), card)
        yield (chance, None, -1) if total > 21 else (chance, (total, dealer, usable), 0)


def deals() -> Iterator[Outcome]:
    natural = 2 * CARDS[1] * CARDS[10]
    yield natural * (1 - natural), None, 1
    yield natural * natural, None, 0
    for first, second in product(CARDS, CARDS):
        if {first, second} == {1, 10}:
            continue
        hands = draw_to(FIRST_DECISION, add(add(EMPTY, first), second))
        for ((total, usable), chance), dealer in product(hands.items(), CARDS):
            yield CARDS[first] * CARDS[second] * chance * CARDS[dealer], (total, dealer, usable), 0


def add(hand: Hand, card: int) -> Hand:
    total, usable = hand[0] + card, hand[1]
    if card == 1 and total + 10 <= 21:
        return total + 10, 1
    return (total - 10, 0) if total > 21 and usable else (total, usable)


@cache
def draw_to(goal: int, hand: Hand) -> dict[Hand, float]:
    """The chance of each hand that results from hitting until the sum is at least `goal`."""
    if hand[0] >= goal:
        return {hand: 1.0}
    finals: dict[Hand, float] = defaultdict(float)
    for card, chance in CARDS.items():
        for final, later_chance in draw_to(goal, add(hand, card)).items():
            finals[final] += chance * later_chance
    return finals
