"""The config's keys: how each is parsed, and what it means. Each is also a flag."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mcrun import parsers
from mcrun.config.algo import is_function, parse_algo
from mcrun.errors import InputError, shown
from mcrun.parsers import Parser, fields, label, labels, number, one_of, whole_number
from mcrun.problems.registry import parse_env
from mcrun.user_code.objects import UserObject

MAX_EPISODES = 10**12
MAX_RUNS = 1_000_000
MAX_CHECKPOINTS = 100_000
COMMANDS = ("predict", "control", "solve")
WITH_CANDIDATES = ("evaluate", "compare")  # the commands whose `policy` is a list
MEASURES = (
    *("regret", "policy_value", "rmse", "q_rmse", "mse", "start_value"),
    *("mean_rmse", "mean_regret", "mean_return"),
)
COLUMN = "column:"  # begins a policy that a log has in one of its columns
ALWAYS = "always:"
FILE_COLUMNS = (
    *("episode", "step", "action", "probability"),
    *("reward", "cost", "done", "truncated", "counted", "cluster"),
)

_episodes = whole_number(1, MAX_EPISODES)
_fraction = number(0, 1)


def parse_policy(value: Any) -> Any:
    """Parses a policy in any of its forms.

    The result is a name, a path, an object, a function as an `Algo`, `{file, seed}`, or a `base`
    with any of `epsilon`, `otherwise` and `label`.
    """
    if isinstance(value, UserObject):
        return value
    if isinstance(value, Mapping):
        given = {key: item for key, item in value.items() if item is not None}
        keys: dict[str, Parser] = {"otherwise": parse_policy, "label": label}
        if "name" not in given:
            keys["epsilon"] = _fraction
        around = fields({key: given.pop(key) for key in keys if key in given}, keys)
        if "name" in given or (len(given) > 1 and is_function(given.get("base"))):
            base = _function({"name": given.pop("base", None), **given})
        elif "base" in given:
            base = fields(given, {"base": parse_policy} | keys)["base"]
        else:
            keys |= {"file": _table, "seed": whole_number(0, 2**63 - 1), "base": parse_policy}
            base = fields(given, keys, ["file"])
            base = base if "seed" in base else base["file"]
        return {"base": base, **around} if around else base
    if parsers.function_in(value, "rule"):
        return parse_algo(value)
    for prefix in (COLUMN, ALWAYS):
        if str(value).lower().startswith(prefix):
            return prefix + label(value)[len(prefix) :].strip()
    return parsers.path(value) if parsers.looks_like_path(value) else label(value).lower()


def _function(given: Mapping[str, Any]) -> Any:
    if is_function(given["name"]):
        return parse_algo(given)
    name = parse_policy(given["name"])
    around = fields({key: given[key] for key in given if key != "name"}, {"epsilon": _fraction})
    return {"base": name, **around} if around else name


def _table(value: Any) -> Any:
    return value if isinstance(value, UserObject) else parsers.path(value)


def _bins(value: Any) -> list[list[float]]:
    rows = value if isinstance(value, list | tuple) else []
    if not rows or not all(isinstance(row, list | tuple) and len(row) == 3 for row in rows):
        raise InputError("give [low, high, count] for each number, as in [[-1, 1, 6], [0, 5, 10]].")
    bins = [
        [number()(low), number()(high), whole_number(1, 10**6)(count)] for low, high, count in rows
    ]
    if any(low >= high for low, high, _ in bins):
        raise InputError("each `low` must be below its `high`.")
    return bins


def _epsilon(value: Any) -> Any:
    if not isinstance(value, Mapping):
        word = str(value).replace(" ", "").lower()
        return word if word in ("1/n", "auto") else _fraction(value)
    if "visits" in value:
        return fields(value, {"visits": number(1e-9, 1e15)}, ["visits"])
    decay = one_of("geometric", "linear")
    epsilon = fields(
        value, {"start": _fraction, "end": _fraction, "decay": decay}, ["start", "end"]
    )
    if epsilon.get("decay") != "linear" and min(epsilon["start"], epsilon["end"]) < 1e-9:
        raise InputError("a geometric decay can't begin or end at 0. Add `decay: linear`.")
    return epsilon


def _recency(value: Any) -> Any:
    return "auto" if str(value).strip().lower() == "auto" else number(0, 8)(value)


def _start(value: Any) -> Any:
    """Parses `{file}`, or a list of states, each of which is a label or a mapping of labels."""
    if isinstance(value, Mapping) and "file" in value:
        return fields(value, {"file": _table}, ["file"])
    states = value if isinstance(value, list | tuple) else [value]
    if not states:
        raise InputError("the list is empty. Name a state.")
    return [
        {label(k): label(v) for k, v in state.items()}
        if isinstance(state, Mapping)
        else label(state)
        for state in states
    ]


def _checkpoints(value: Any) -> int | list[int]:
    if not isinstance(value, list | tuple | range):
        return whole_number(1, MAX_CHECKPOINTS)(value)
    if len(value) > MAX_CHECKPOINTS:
        raise InputError(f"the limit is {MAX_CHECKPOINTS:,} checkpoints. List fewer.")
    return sorted(set(map(_episodes, value)))


def _state_columns(value: Any) -> str | list[str]:
    names = labels(value)
    if not names or len(set(map(parsers.normalise_name, names))) < len(names):
        raise InputError("list one or more different columns.")
    return names if len(names) > 1 else names[0]


def _columns(value: Any) -> Any:
    states = dict.fromkeys(("state", "next_state"), _state_columns)
    columns = fields(value, states | dict.fromkeys(FILE_COLUMNS, label))
    if "reward" in columns and "cost" in columns:
        raise InputError("name either `reward` or `cost`, not both.")
    return columns


def spelled(dotted: str) -> str:
    """Returns a dotted key with underscores for the hyphens that its flag has.

    What follows the first dot is left as it is.
    """
    key, dot, rest = dotted.partition(".")
    return key.replace("-", "_") + dot + rest


def _sweep(value: Any) -> dict[str, list[Any]]:
    """Parses the lists of a sweep. Nested mappings become dotted keys."""
    if not isinstance(value, Mapping):
        raise InputError(f"got {shown(value)}; map each key to a list, as in {{gamma: [0.9, 1]}}.")
    grid: dict[str, list[Any]] = {}
    for key, options in value.items():
        if isinstance(options, Mapping):
            grid |= {f"{key}.{inner}": found for inner, found in _sweep(options).items()}
        elif isinstance(options, list | tuple | range) and options:
            grid[spelled(str(key))] = list(options)
        else:
            raise InputError(f"{key}: got {shown(options)}; use a list of one or more values.")
    return grid


class Key(NamedTuple):
    """How one key's value is parsed, and what the help says of it."""

    parse: Parser
    help: str


KEYS = {
    "command": Key(one_of(*COMMANDS), "What a sweep runs: predict, control or solve."),
    "env": Key(parse_env, "A name from `mcrun list`, a model file, gym:ID or your sim.py:name."),
    "log": Key(_table, "Learn from this file's episodes instead of simulating."),
    "columns": Key(_columns, "A file's own column names, as in '{reward: margin}'."),
    "bandit": Key(parsers.truth, "Each row of the log is a whole episode: true or false."),
    "horizon": Key(
        whole_number(1, 1_000_000), "Episodes end after so many steps; states gain `time`."
    ),
    "bins": Key(_bins, "Divide a continuous observation: '[[low, high, count], ...]'."),
    "algo": Key(parse_algo, "A name from `mcrun list`, or your own as mine.py:name."),
    "book": Key(parsers.truth, "Run the algorithm just as the book has it: true or false."),
    "episodes": Key(_episodes, "Episodes in each run (default 500000)."),
    "seed": Key(whole_number(0, 2**63 - 1 - MAX_RUNS), "The first run's seed (default 0)."),
    "runs": Key(whole_number(1, MAX_RUNS), "How many seeds to run (default 1)."),
    "gamma": Key(_fraction, "The discount, 0 to 1 (default 1)."),
    "policy": Key(
        parse_policy, "uniform, optimal, always:ACTION, the environment's, a file or rules.py:name."
    ),
    "behavior": Key(parse_policy, "The policy that acts in off-policy methods."),
    "visit": Key(one_of("first", "every"), "Which visits count: first or every."),
    "explore": Key(
        lambda value: parse_algo(value, "{name: softmax, temperature: 0.5}"),
        "How control acts: epsilon, detours, starts, softmax, ucb, or your own as mine.py:name.",
    ),
    "epsilon": Key(
        _epsilon,
        "How often to act at random: a number, 1/n, "
        "'{start: 1, end: 0.05, decay: linear}' or '{visits: 100}'.",
    ),
    "recency": Key(_recency, "Episode n weighs n^recency (default auto; 0 is a plain average)."),
    "step_size": Key(number(1e-12, 1), "A constant step in place of the average."),
    "initial_value": Key(number(), "What an untried action counts as."),
    "rounds": Key(whole_number(1, 1_000_000), "Rounds of policy-iteration (default up to 5000)."),
    "test_episodes": Key(whole_number(0, MAX_EPISODES), "Fresh episodes that measure the policy."),
    "precision": Key(number(1e-300), "Play until the 95% intervals are at most this to each side."),
    "warmup": Key(whole_number(0, 1_000_000), "The rewards of so many first steps don't count."),
    "measures": Key(labels, "Numbers in a Gymnasium step's `info` to sum too: '[sales, waste]'."),
    "start": Key(_start, "A start state, a list of them, or '{file: starts.csv}'."),
    "max_steps": Key(whole_number(1, 5_000_000), "The steps of an episode whose visits count."),
    "checkpoints": Key(_checkpoints, "Points on the curve: a count, or a list of episodes."),
    "cut": Key(one_of("keep", "drop"), "What to do with cut episodes: keep or drop."),
    "rank_by": Key(one_of(*MEASURES), f"What a sweep ranks by: {', '.join(MEASURES)}."),
    "sweep": Key(_sweep, "Keys and their lists of values, as in '{gamma: [0.9, 1]}'."),
}

_PROBLEM = ("env", "columns", "horizon", "bins", "gamma", "policy", "start")
_RUNS = ("algo", "book", "episodes", "seed", "runs", "max_steps", "checkpoints")
_LEARNING = (*_PROBLEM, "log", "bandit", *_RUNS)
# The keys that a command always uses. A method adds its own.
COMMAND_KEYS = {
    "predict": (*_LEARNING, "precision"),
    "control": (*_LEARNING, "test_episodes", "cut"),
    "solve": _PROBLEM,
    "sample": (*_PROBLEM, "episodes", "seed", "max_steps"),
    "play": (*_PROBLEM, "episodes", "seed", "max_steps"),
    "compare": (
        *(*_PROBLEM, "episodes", "seed", "max_steps", "cut"),
        *("precision", "warmup", "measures", "sweep"),
    ),
    "evaluate": (*_PROBLEM, "log", "bandit", "episodes", "behavior", "cut"),
}
