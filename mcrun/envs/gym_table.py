"""The table `P` that some Gymnasium environments carry, and whether it can be trusted."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from mcrun.envs.gym_spaces import is_discrete
from mcrun.episodes.simulator import Simulator, layers
from mcrun.mdp.model import Model, Outcome, State, tabulate

PROBE_STEPS = 3000
PROBE_SIGMAS = 6


def has_table(env: Any) -> bool:
    return hasattr(env, "P") and hasattr(env, "initial_state_distrib")


def faithful_model(env: Any, simulator: Simulator) -> Model | None:
    """The model in `P`, unless a wrapper, a known exception or a test drive contradicts it."""
    if (
        len(layers(env)) > 1
        or not has_table(env)
        or not (is_discrete(env.observation_space) and is_discrete(env.action_space))
        or getattr(env, "fickle_passenger", False)  # too rare an event for the test drive
    ):
        return None

    def outcomes(state: State, action: str) -> list[Outcome]:
        # An ending belongs to the transition: the state that it names may go on elsewhere.
        rows = env.P[state[0]][int(action)]
        return [(p, None if ends else (int(to),), float(reward)) for p, to, reward, ends in rows]

    states = [(label,) for label in simulator.axes[0]]
    try:
        starts = [(p, s, 0.0) for p, s in zip(env.initial_state_distrib, states, strict=True)]
        model = tabulate(["state"], states, simulator.space.actions, outcomes, starts)
    except (LookupError, TypeError, ValueError):  # some other kind of `P`
        return None
    whole = np.diff(model.first_outcome).all()
    return model if whole and _agrees(env, simulator, outcomes, starts) else None


def _agrees(
    env: Any,
    simulator: Simulator,
    outcomes: Callable[[State, str], list[Outcome]],
    starts: list[Any],
) -> bool:
    seen: dict[tuple[State, str] | None, Counter[Any]] = {None: Counter()}
    state = None
    env.reset(seed=0)
    for action in np.random.default_rng(0).choice(simulator.space.actions, PROBE_STEPS).tolist():
        if state is None:
            state = (int(env.reset()[0]),)
            seen[None][state, 0.0] += 1
        observation, reward, ended, truncated, _ = env.step(int(action))
        following = None if ended else (int(observation),)
        seen.setdefault((state, action), Counter())[following, float(reward)] += 1
        state = None if truncated else following
    for pair, counts in seen.items():
        tries = counts.total()
        for result, count in counts.items():
            chance = sum(
                p for p, *row in (outcomes(*pair) if pair else starts) if (*row,) == result
            )
            spread = math.sqrt(tries * chance * abs(1 - chance))
            if chance == 0 or abs(count - tries * chance) > PROBE_SIGMAS * (spread + 1):
                return False
    return True


def layout_of(env: Any) -> dict[str, Any]:
    """Gymnasium's two grids number their cells row by row."""
    kind = type(env).__name__
    if kind == "FrozenLakeEnv":
        rows = [b"".join(row).decode().replace("F", ".") for row in env.desc]
        arrows, legend = "←↓→↑", {"H": "hole"}
    elif kind == "CliffWalkingEnv":
        rows = ["." * 12] * 3 + ["S" + "C" * 10 + "G"]
        arrows, legend = "↑→↓←", {"C": "cliff"}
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
