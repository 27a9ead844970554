"""Jack's car rental: Sutton and Barto's Example 4.2. An action moves cars from the first lot."""

from collections import namedtuple
from functools import cache

import numpy as np
from scipy.stats import poisson

import mcrun

Lots = namedtuple("Lots", "first second")
ROOM, MOST_MOVED, RENT, MOVE_COST = 20, 5, 10, 2


def capped(mean, most):
    """The chances of a Poisson count from 0 to `most`, which also takes all that lie above."""
    return np.append(poisson.pmf(range(most), mean), poisson.sf(most - 1, mean))


@cache
def day(cars, requests, returns):
    """One lot's expected rentals, and the chance of each number of cars in the evening."""
    rentals, evening = capped(requests, cars), np.zeros(ROOM + 1)
    for rented, chance in enumerate(rentals):
        evening[cars - rented :] += chance * capped(returns, ROOM - cars + rented)
    return rentals @ np.arange(cars + 1), evening.tolist()


def outcomes(lots, moved):
    rented_first, first = day(min(lots[0] - moved, ROOM), 3, 3)
    rented_second, second = day(min(lots[1] + moved, ROOM), 4, 2)
    reward = RENT * (rented_first + rented_second) - MOVE_COST * abs(moved)
    for one, chance in enumerate(first):
        for other, other_chance in enumerate(second):
            yield chance * other_chance, (one, other), reward


def moves(lots):
    return range(-min(lots[1], MOST_MOVED), min(lots[0], MOST_MOVED) + 1)


def car_rental():
    return mcrun.model(outcomes=outcomes, actions=moves, start=Lots(0, 0))
