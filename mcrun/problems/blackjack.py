"""This is blackjack with an infinite deck, as in Sutton and Barto's Example 5.1."""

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
    """Returns the problem, with a policy `stick-N` for each sum N at which to begin sticking."""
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
    """Yields the probability, the next state and the reward of each outcome of an action."""
    player, dealer, usable_ace = state
    if action == "stick":
        for (final, _), chance in draw_to(DEALER_STICKS, add(EMPTY, dealer)).items():
            if final > 21 or player > final:
                yield chance, None, 1
            elif player == final:
                yield chance, None, 0
            else:
                yield chance, None, -1
        return
    for card, chance in CARDS.items():
        total, usable = add((player, usable_ace), card)
        if total > 21:
            yield chance, None, -1
        else:
            yield chance, (total, dealer, usable), 0


def deals() -> Iterator[Outcome]:
    """Yields the outcomes of the deal. A player's natural ends the game before any decision."""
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
    """Returns the hand with one more card. An ace counts as 11 as long as that doesn't bust."""
    total, usable = hand
    total += card
    if card == 1 and total + 10 <= 21:
        return total + 10, 1
    if total > 21 and usable:
        return total - 10, 0
    return total, usable


@cache
def draw_to(goal: int, hand: Hand) -> dict[Hand, float]:
    """Returns the chance of each hand that results from hitting until the sum reaches `goal`."""
    if hand[0] >= goal:
        return {hand: 1.0}
    finals: dict[Hand, float] = defaultdict(float)
    for card, chance in CARDS.items():
        for final, later_chance in draw_to(goal, add(hand, card)).items():
            finals[final] += chance * later_chance
    return finals
