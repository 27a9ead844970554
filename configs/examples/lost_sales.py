"""A shop that orders every day. Orders take some days to come, and unmet demand is lost."""

from typing import NamedTuple

import mcrun

SHELF, LARGEST_ORDER, LARGEST_DEMAND = 25, 12, 18


class Stock(NamedTuple):
    on_hand: int
    coming: int  # yesterday's order, which arrives tonight


def shop(mean=5.0, penalty=9.0):
    def step(state, order, rng):
        demand = min(rng.poisson(mean), LARGEST_DEMAND)
        left, lost = max(state.on_hand - demand, 0), max(demand - state.on_hand, 0)
        return Stock(min(left + state.coming, SHELF), order), -left - penalty * lost, False

    return mcrun.simulator(step=step, start=Stock(0, 0), actions=range(LARGEST_ORDER + 1))


def order_up_to(state, level=19):
    return min(max(level - state.on_hand - state.coming, 0), LARGEST_ORDER)
