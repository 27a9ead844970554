"""Easy21, from David Silver's course. Black cards add and red ones subtract. Under 1 is bust."""

from collections import Counter, namedtuple
from functools import cache

import mcrun

Hand = namedtuple("Hand", "dealer player")
CARDS = {sign * size: (2 if sign > 0 else 1) / 30 for size in range(1, 11) for sign in (1, -1)}
BUST = 0


@cache
def dealer_ends(first):
    """The chance of each final sum. The dealer sticks on 17, and may wander long before that."""
    playing, final = Counter({first: 1.0}), Counter()
    while playing.total() > 1e-15:
        earlier, playing = playing, Counter()
        for total, chance in earlier.items():
            for card, card_chance in CARDS.items():
                after = total + card if 1 <= total + card <= 21 else BUST
                (playing if 1 <= after < 17 else final)[after] += chance * card_chance
    return final


def outcomes(hand, action):
    if action == "stick":
        for final, chance in dealer_ends(hand.dealer).items():
            yield chance, None, (hand.player > final) - (hand.player < final)
        return
    for card, chance in CARDS.items():
        total = hand.player + card
        yield (chance, Hand(hand.dealer, total), 0) if 1 <= total <= 21 else (chance, None, -1)


def easy21():
    deals = [Hand(dealer, player) for dealer in range(1, 11) for player in range(1, 11)]
    return mcrun.model(outcomes=outcomes, actions=["stick", "hit"], start=deals)
