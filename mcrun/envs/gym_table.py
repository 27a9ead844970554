"""The table `P` of Gymnasium's own environments, whose `step` is known to do nothing else."""

from typing import Any

import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from mcrun.episodes.simulator import GymSimulator
from mcrun.errors import InputError
from mcrun.mdp.model import Model, Outcome, State, tabulate

TABLED = (FrozenLakeEnv, CliffWalkingEnv, TaxiEnv)


def runs_as(env: Any, kind: type) -> bool:
    """Whether `step` and `reset` are that class's own, and not a subclass's or a wrapper's."""
    return all(
        getattr(getattr(env, name, None), "__func__", None) is getattr(kind, name)
        for name in ("step", "reset", "action_mask")
        if hasattr(kind, name)
    )


def table_model(env: Any, simulator: GymSimulator) -> Model | None:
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
    """Gymnasium's two grids number their cells row by row."""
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
