"""Models of Gymnasium's own environments, whose `step` is known to do nothing else."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from gymnasium.envs.toy_text import BlackjackEnv, CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from mcrun.errors import InputError
from mcrun.mdp.model import Model, Outcome, State, tabulate
from mcrun.problems.blackjack import CARDS, DEALER_STICKS, EMPTY, FIRST_DECISION, add, draw_to
from mcrun.problems.gym.simulator import GymSimulator
from mcrun.problems.problem import Extension, Problem

TABLED = (FrozenLakeEnv, CliffWalkingEnv, TaxiEnv)  # those that have a table `P`
STICK = "0"  # in Blackjack-v1


def runs_as(env: Any, kind: type) -> bool:
    """Says whether `step` and `reset` are a class's own, and not a subclass's or a wrapper's."""
    return all(
        getattr(getattr(env, name, None), "__func__", None) is getattr(kind, name)
        for name in ("step", "reset", "action_mask")
        if hasattr(kind, name)
    )


def table_model(env: Any, simulator: GymSimulator) -> Model | None:
    """Returns the model in an environment's table `P`, or None if it may do anything else."""
    own = any(runs_as(env, kind) for kind in TABLED) and not hasattr(env, "action_masks")
    if not own or getattr(env, "fickle_passenger", False):  # that changes its mind outside `P`
        return None

    def outcomes(state: State, action: str) -> list[Outcome]:
        # An ending belongs to the transition: the state that it names may go on elsewhere.
        rows = env.P[state[0]][int(action)]
        if not abs(sum(row[0] for row in rows) - 1) < 1e-5:
            raise InputError(
                f"{simulator.name}: the probabilities in P[{state[0]}][{action}] don't sum to 1."
            )
        return [(p, None if ends else (int(to),), float(reward)) for p, to, reward, ends in rows]

    states = [(label,) for label in simulator.axes[0]]
    starts = [(p, s, 0.0) for p, s in zip(env.initial_state_distrib, states, strict=True)]
    return tabulate(["state"], states, simulator.space.actions, outcomes, starts)


def layout_of(env: Any) -> dict[str, Any]:
    """Returns how an environment's states are drawn. The grids number their cells row by row."""
    if type(env) is FrozenLakeEnv:
        rows = ["".join(row).replace("F", ".") for row in np.asarray(env.desc, str)]
        arrows, legend = "←↓→↑", {"H": "hole"}
    elif type(env) is CliffWalkingEnv:
        rows = ["." * 12] * 3 + ["S" + "C" * 10 + "G"]
        arrows, legend = "↑→↓←", {"C": "cliff"}
    elif isinstance(env, TaxiEnv):  # its numbers encode four things, so they lie on no line
        actions = ("south", "north", "east", "west", "pick up", "drop off")
        return {"shapeless": True, "titles": {str(n): name for n, name in enumerate(actions)}}
    else:
        return {}
    return {
        "x": "col",
        "y": "row",
        "numbered": "state",
        "symbols": {str(action): arrow for action, arrow in enumerate(arrows)},
        "map": rows,
        "legend": legend | {"S": "start", "G": "goal"},
    }


def is_blackjack(env: Any) -> bool:
    return type(env) is BlackjackEnv and runs_as(env, BlackjackEnv)


def graded_blackjack(problem: Problem, env: Any) -> Problem:
    """Gives Blackjack-v1 a model.

    Its observation doesn't show a natural, although that pays otherwise than another soft 21. So
    the ten naturals are states of their own, which one more column tells apart.
    """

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
        chance = CARDS[first] * CARDS[second] * CARDS[dealer]
        deals.append((chance, (total, dealer, usable, int(total == 21)), 0))
    model = tabulate([*base.columns, "natural"], states, base.actions, outcomes, deals)

    naturals = np.array([states.index((21, dealer, 1, 0)) for dealer in CARDS])
    at_deal = np.arange(base.states)
    at_deal[naturals] = np.arange(base.states, len(states))
    space = model.space
    player = space.columns["state_0"][space.pair_state]
    sticks = space.pair_action == int(STICK)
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
    """Yields the outcomes of sticking. Under `sab` a natural beats 21, and otherwise it may pay
    more.
    """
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
