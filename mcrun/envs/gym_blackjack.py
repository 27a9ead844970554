"""Gymnasium's Blackjack-v1 as a model.

Its observation doesn't show a natural, although that pays otherwise than another soft 21. So the
ten naturals are states of their own, told apart by one more column.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from gymnasium.envs.toy_text import BlackjackEnv

from mcrun.envs.blackjack import CARDS, DEALER_STICKS, EMPTY, FIRST_DECISION, add, draw_to
from mcrun.envs.gym_table import runs_as
from mcrun.envs.problem import Extension, Problem
from mcrun.mdp.model import Outcome, State, tabulate

STICK = "0"


def is_blackjack(env: Any) -> bool:
    return type(env) is BlackjackEnv and runs_as(env, BlackjackEnv)


def graded_blackjack(problem: Problem, env: Any) -> Problem:
    def outcomes(state: State, action: str) -> Iterator[Outcome]:
        player, dealer, usable_ace, _ = state
        if not (dealer and (12 if usable_ace else 4) <= player <= 21):  # no hand looks like this
            yield 1, None, 0
        elif action == STICK:
            yield from _stick(state, env.sab, env.natural)
        else:
            for card, chance in CARDS.items():
                total, usable = add((player, usable_ace), card)
                yield (chance, None, -1) if total > 21 else (chance, (total, dealer, usable, 0), 0)

    base = problem.space
    observations = zip(*(column.tolist() for column in base.columns.values()), strict=True)
    states = [(*seen, 0) for seen in observations] + [(21, dealer, 1, 1) for dealer in CARDS]
    deals: list[Outcome] = []
    for first, second, dealer in product(CARDS, repeat=3):
        total, usable = add(add(EMPTY, first), second)
        deals.append(
            (
                CARDS[first] * CARDS[second] * CARDS[dealer],
                (total, dealer, usable, int(total == 21)),
                0,
            )
        )
    model = tabulate([*base.columns, "natural"], states, base.actions, outcomes, deals)

    naturals = np.array([states.index((21, dealer, 1, 0)) for dealer in CARDS])
    at_deal = np.arange(base.states)
    at_deal[naturals] = np.arange(base.states, len(states))
    space = model.space
    player, sticks = space.columns["state_0"][space.pair_state], space.pair_action == int(STICK)
    return replace(
        problem,
        space=space,
        model=model,
        policies={
            f"stick-{low}": 1.0 * (sticks == (player >= low)) for low in range(FIRST_DECISION, 22)
        },
        layout={
            "x": "state_1",
            "y": "state_0",
            "panel": "state_2",
            "titles": {"state_0": "player", "state_1": "dealer", "state_2": "usable_ace"}
            | {STICK: "stick", "1": "hit"},
            "symbols": {STICK: "S", "1": "H"},
            "only": {"natural": 0},
            "cards": True,
        },
        extension=Extension(
            base,
            np.append(np.arange(base.states), naturals),
            lambda state, step: np.where(step == 0, at_deal[state], state),
        ),
    )


def _stick(state: State, sab: bool, bonus: bool) -> Iterator[Outcome]:
    """Under the `sab` rule a natural beats any other 21. Otherwise a win may pay it a bonus."""
    player, dealer, _, natural = state
    for hidden, chance in CARDS.items():
        hand = add(add(EMPTY, dealer), hidden)
        for (final, _), later in draw_to(DEALER_STICKS, hand).items():
            reward: float = 1 if final > 21 else (player > final) - (player < final)
            if natural and sab and hand[0] != 21:
                reward = 1
            elif natural and bonus and not sab and reward == 1:
                reward = 1.5
            yield chance * later, None, reward
