"""A hand of blackjack with doubling, from a shoe that is partly dealt. Of the shoe, the player
knows only the running count. The dealer stands on 17, and a natural is a 21 like any other."""

from collections import namedtuple

import mcrun

Table = namedtuple("Table", "hard ace dealer first count shoe")  # `hard` counts an ace as 1
Seen = namedtuple("Seen", "player soft dealer first count")
HI_LO = [-1, 1, 1, 1, 1, 1, 0, 0, 0, -1]  # for an ace, a two and so on


def draw(shoe, rng):
    place, card = rng.integers(sum(shoe)), 0
    while place >= shoe[card]:
        place, card = place - shoe[card], card + 1
    shoe[card] -= 1
    return card + 1


def best(hard, ace):
    return hard + 10 if ace and hard <= 11 else hard


def observe(t):
    return Seen(best(t.hard, t.ace), t.ace and t.hard <= 11, t.dealer, t.first, t.count)


def actions(table):
    return ["stand", "hit", "double"] if table.first else ["stand", "hit"]


def step(table, action, rng):
    shoe, stake = list(table.shoe), 2 if action == "double" else 1
    if action != "stand":
        card = draw(shoe, rng)
        hard, ace, count = table.hard + card, table.ace or card == 1, table.count + HI_LO[card - 1]
        table = Table(hard, ace, table.dealer, False, count, tuple(shoe))
        if hard > 21 or action == "hit":
            return table, -stake if hard > 21 else 0, hard > 21
    hard, ace = table.dealer, table.dealer == 1
    while best(hard, ace) < 17:
        card = draw(shoe, rng)
        hard, ace = hard + card, ace or card == 1
    ours, theirs = best(table.hard, table.ace), 0 if hard > 21 else best(hard, ace)
    return table, stake * ((ours > theirs) - (ours < theirs)), True


def casino(decks=1):
    def deal(rng):
        shoe = [4 * decks] * 9 + [16 * decks]
        seen = [draw(shoe, rng) for _ in range(3 + rng.integers(26 * decks))]
        one, two, dealer = seen[-1], seen[-2], seen[-3]
        count = sum([HI_LO[card - 1] for card in seen])
        return Table(one + two, one == 1 or two == 1, dealer, True, count, tuple(shoe))

    return mcrun.simulator(step=step, start=deal, actions=actions, observe=observe)
