"""The gambler's problem: Sutton and Barto's Example 4.3. Bet on coin flips until 0 or the goal."""

from collections import namedtuple

import mcrun

State = namedtuple("State", "capital")


def gambler(heads=0.4, goal=100):
    def outcomes(state, stake):
        for chance, capital in ((heads, state.capital + stake), (1 - heads, state.capital - stake)):
            yield chance, State(capital) if 0 < capital < goal else None, capital == goal

    def stakes(state):
        return range(1, min(state.capital, goal - state.capital) + 1)

    return mcrun.model(outcomes=outcomes, actions=stakes, start=State(goal // 2))
