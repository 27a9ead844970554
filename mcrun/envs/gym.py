"""Gymnasium environments: as a model where their table `P` can be trusted, else stepped."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from mcrun.envs.problem import Problem
from mcrun.episodes.simulator import Simulator, flatten, users_code
from mcrun.errors import InputError
from mcrun.mdp.model import Model, Outcome, State, tabulate
from mcrun.mdp.space import Space, check_size

# A time limit is no part of the problem, and the other two only check calls.
INERT_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
PROBE_STEPS = 3000
PROBE_SIGMAS = 6


def registered(env_id: str, parameters: Mapping[str, Any]) -> Problem:
    def make() -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):
                return gymnasium.make(env_id, **parameters)
        except (gymnasium.error.Error, ImportError, TypeError, KeyError, ValueError) as error:
            cause = str(error).split(" was raised from the environment creator")[0]
            raise InputError(
                f"Gymnasium can't make {env_id}: {type(error).__name__}: {cause.rstrip('.')}. "
                "Check its id and parameters."
            ) from None

    problem = stepped(make, env_id)
    assert problem.simulator
    with problem.simulator.opened(0) as env:
        model = _faithful_model(env, problem.simulator)
        layout = _layout(env)
    return (
        replace(problem, layout=layout)
        if model is None
        else Problem(model.space, model, layout=layout)
    )


def stepped(make: Callable[[], Any], name: str) -> Problem:
    def make_bare() -> Any:
        return _without_inert_wrappers(make())

    with users_code(name):
        env = make_bare()
        for part in ("observation_space", "action_space", "reset", "step"):
            if not hasattr(env, part):
                raise InputError(f"{name} gives no Gymnasium-style environment: it lacks `{part}`.")
        axes = _axes(env.observation_space, f"{name}'s observations")
        choices = _axes(env.action_space, f"{name}'s actions")
        places = hasattr(getattr(env, "unwrapped", env), "set_state")
        getattr(env, "close", lambda: None)()
    check_size(math.prod(map(len, axes + choices)))
    single = _is_discrete(env.observation_space)
    names = ["state"] if single else [f"state_{index}" for index in range(len(axes))]
    labels = np.indices([len(axis) for axis in axes]).reshape(len(axes), -1)
    columns = {n: label + axis.start for n, label, axis in zip(names, labels, axes, strict=True)}
    actions = list(product(*choices))
    space = Space.full(columns, [" ".join(map(str, action)) for action in actions])
    values = [_rebuild(env.action_space, list(action)) for action in actions]

    def observation(state: int) -> Any:
        return _rebuild(env.observation_space, [int(column[state]) for column in columns.values()])

    simulator = Simulator(name, make_bare, space, axes, values, observation if places else None)
    return Problem(space, simulator=simulator)


def _without_inert_wrappers(env: Any) -> Any:
    while isinstance(env, INERT_WRAPPERS):
        env = env.env
    if isinstance(env, gymnasium.Wrapper):
        env.env = _without_inert_wrappers(env.env)
    return env


def _is_discrete(space: Any) -> bool:
    return hasattr(space, "n") and not isinstance(space, gymnasium.spaces.MultiBinary)


def _axes(space: Any, what: str) -> list[range]:
    """The range of each whole number in an observation or action, in `flatten`'s order."""
    if _is_discrete(space):
        first = int(getattr(space, "start", 0))
        return [range(first, first + int(space.n))]
    match space:
        case gymnasium.spaces.Tuple():
            return [axis for part in space for axis in _axes(part, what)]
        case gymnasium.spaces.Dict():
            return [axis for key in sorted(space) for axis in _axes(space[key], what)]
        case gymnasium.spaces.MultiBinary():
            return [range(2)] * math.prod(space.shape)
        case gymnasium.spaces.MultiDiscrete():
            bounds = zip(flatten(space.start), flatten(space.start + space.nvec), strict=True)
            return [range(low, stop) for low, stop in bounds]
        case gymnasium.spaces.Box() if space.dtype.kind in "iu" and space.low.size <= 20:
            bounds = zip(flatten(space.low), flatten(space.high), strict=True)
            return [range(low, min(high + 1, low + 2**62)) for low, high in bounds]
    raise InputError(
        f"{what} are continuous or unbounded ({type(space).__name__}), and mcrun's tables need "
        "discrete ones. Bin them with a wrapper in a function of your own: `sim.py:make_env`."
    )


def _rebuild(space: Any, numbers: list[int]) -> Any:
    """The member of a space that flattens to the first of `numbers`, which are used up."""
    if _is_discrete(space):
        return numbers.pop(0)
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(_rebuild(part, numbers) for part in space)
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: _rebuild(space[key], numbers) for key in sorted(space)}
    flat = [numbers.pop(0) for _ in range(math.prod(space.shape))]
    return np.array(flat, space.dtype).reshape(space.shape)


def _faithful_model(env: Any, simulator: Simulator) -> Model | None:
    """The model in `P`, unless a wrapper, a known exception or a test drive contradicts it."""
    if (
        env is not env.unwrapped
        or not (hasattr(env, "P") and hasattr(env, "initial_state_distrib"))
        or not (_is_discrete(env.observation_space) and _is_discrete(env.action_space))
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


def _layout(env: Any) -> dict[str, Any]:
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
