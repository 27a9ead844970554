"""The config's keys. Each is one row of `Keys`, which says all that mcrun knows about it.

A row gives a field of `Config`, a flag with its help, and an argument in Python. After you change
one, run tests/write_typed_keys.py, which spells those arguments out for editors.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, get_args

from mcrun.config import values
from mcrun.config.algo import Algo, parse_algo
from mcrun.config.commands import EXPERIMENTS, LEARNING, PLAYING, READING_LOGS, SWEPT
from mcrun.config.options import Topic
from mcrun.config.policy import PolicySpec, parse_policy
from mcrun.files.frames import File
from mcrun.methods import keys_of
from mcrun.parsers import Parser, label, labels, number, one_of, truth, whole_number
from mcrun.problems.registry import parse_env

MAX_RUNS = 1_000_000
PER_STEP = "step"  # as the key `per`. Any other word is the name of a measure
MEASURES = (
    *("regret", "policy_value", "rmse", "q_rmse", "mse", "start_value"),
    *("mean_rmse", "mean_regret", "mean_return"),
)
NAMED = "str | Callable[..., Any] | Mapping[str, Any]"  # a mapping has `name` and parameters
COUNT = "int | float"  # as in 1e6


class Key(NamedTuple):
    """What is known about a key."""

    parse: Parser
    help: str
    topic: Topic
    typed: str  # the type that Python's callers give, as source
    commands: Sequence[str] = ()  # that use it. Beyond these, a method may list it as a parameter
    default: Any = None  # as a user would give it. A method may have its own
    other_defaults: Mapping[str, Any] = {}  # by command
    chosen_defaults: Mapping[str, str] = {}  # in words, for a command that works one out
    with_log: bool = True  # whether it has any effect when the episodes come from a log

    def default_in(self, command: str) -> Any:
        return self.other_defaults.get(command, self.default)

    def help_in(self, command: str) -> str:
        """Returns the help, with the default that this command has."""
        default = self.chosen_defaults.get(command, self.default_in(command))
        return self.help if default is None else f"{self.help} The default is {default}."


@dataclass(frozen=True, kw_only=True)
class Keys:
    """A row has the parsed value's type, the `Key`, and the value where the key isn't in use.

    Hashes and saved configs have the keys in this order.
    """

    command: Annotated[
        str,
        Key(
            one_of(*SWEPT),
            "What a sweep runs: predict, control or solve.",
            Topic.SWEEP,
            typed='Literal["predict", "control", "solve"]',
            commands=["sweep"],
            default="predict",
        ),
    ] = "predict"
    env: Annotated[
        Mapping[str, Any],
        Key(
            parse_env,
            "The problem: a name from `mcrun list`, a model file, gym:ID or your sim.py:name.",
            Topic.PROBLEM,
            typed="Any",
            commands=EXPERIMENTS,
            default="blackjack",
            other_defaults={"evaluate": None},
        ),
    ] = field(default_factory=dict)
    log: Annotated[
        File | None,
        Key(
            values.parse_table,
            "Learn from this file's episodes instead of simulating.",
            Topic.TABLES,
            typed="Any",
            commands=READING_LOGS,
        ),
    ] = None
    columns: Annotated[
        Mapping[str, Any],
        Key(
            values.parse_columns,
            "A file's own column names, as in '{reward: margin}'.",
            Topic.TABLES,
            typed="Mapping[str, str | Sequence[str]]",
            commands=EXPERIMENTS,
        ),
    ] = field(default_factory=dict)
    markov: Annotated[
        bool,
        Key(
            truth,
            "Declare that the log's state holds all that matters for what comes next.",
            Topic.TABLES,
            typed="bool",
            commands=["control", "evaluate"],
        ),
    ] = False
    bandit: Annotated[
        bool,
        Key(
            truth,
            "Each row of the log is a whole episode.",
            Topic.TABLES,
            typed="bool",
            commands=READING_LOGS,
        ),
    ] = False
    horizon: Annotated[
        int,
        Key(
            whole_number(1, 1_000_000),
            "End each episode after so many steps.",
            Topic.PROBLEM,
            typed="int",
            commands=EXPERIMENTS,
        ),
    ] = 0
    bins: Annotated[
        list[list[float]] | None,
        Key(
            values.parse_bins,
            "Divide a continuous observation: '[[low, high, count], ...]'.",
            Topic.PROBLEM,
            typed="Sequence[Sequence[float]]",
            commands=EXPERIMENTS,
        ),
    ] = None
    algo: Annotated[
        Algo | None,
        Key(
            parse_algo,
            "The algorithm: a name from `mcrun list`, or your own as mine.py:name.",
            Topic.ALGORITHM,
            typed=NAMED,
            commands=LEARNING,
        ),
    ] = None
    book: Annotated[
        bool,
        Key(
            truth,
            "Run the algorithm just as the book has it.",
            Topic.ALGORITHM,
            typed="bool",
            commands=LEARNING,
        ),
    ] = False
    episodes: Annotated[
        int,
        Key(
            values.parse_episodes,
            "Episodes in each run.",
            Topic.RUN,
            typed=COUNT,
            commands=[*PLAYING, "evaluate"],
            default=500_000,
            other_defaults={"compare": None, "play": 3, "evaluate": None},
            chosen_defaults={"compare": "10000, or more if they are short"},
        ),
    ] = 0
    seed: Annotated[
        int,
        Key(
            whole_number(0, 2**63 - 1 - MAX_RUNS),
            "The first run's seed.",
            Topic.RUN,
            typed="int",
            commands=PLAYING,
            default=0,
        ),
    ] = 0
    runs: Annotated[
        int,
        Key(
            whole_number(1, MAX_RUNS),
            "How many seeds to run.",
            Topic.RUN,
            typed="int",
            commands=LEARNING,
            default=1,
            with_log=False,
        ),
    ] = 1
    gamma: Annotated[
        float,
        Key(
            values.parse_fraction,
            "The discount, 0 to 1.",
            Topic.PROBLEM,
            typed="float",
            commands=EXPERIMENTS,
            default=1,
        ),
    ] = 1.0
    per: Annotated[
        str | None,
        Key(
            label,
            "The goal is the long-run reward per `step`, or per a measure such as hours.",
            Topic.PROBLEM,
            typed="str",
            commands=["solve", "control", "compare"],
        ),
    ] = None
    policy: Annotated[
        PolicySpec | None,  # `evaluate` and `compare` have `Config.candidates` in its place
        Key(
            parse_policy,
            "The policy: uniform, optimal, always:ACTION, a name from `mcrun list`, a file, "
            "or your rules.py:name.",
            Topic.POLICIES,
            typed="Any",
            commands=EXPERIMENTS,
        ),
    ] = None
    behavior: Annotated[
        PolicySpec | None,
        Key(
            parse_policy,
            "The policy that acts in off-policy methods.",
            Topic.POLICIES,
            typed="Any",
            commands=["evaluate"],
        ),
    ] = None
    visit: Annotated[
        str | None,
        Key(
            one_of("first", "every"),
            "Which visits count: first or every.",
            Topic.ALGORITHM,
            typed='Literal["first", "every"]',
        ),
    ] = None
    explore: Annotated[
        Algo | None,
        Key(
            values.parse_explore,
            "How control acts: epsilon, detours, starts, softmax, ucb, "
            "or your own as mine.py:name.",
            Topic.ALGORITHM,
            typed=NAMED,
            with_log=False,
        ),
    ] = None
    epsilon: Annotated[
        float | str | Mapping[str, Any],
        Key(
            values.parse_epsilon,
            "How often to act at random: a number, 1/n, "
            "'{start: 1, end: 0.05, decay: linear}' or '{visits: 100}'.",
            Topic.ALGORITHM,
            typed="float | str | Mapping[str, Any]",
            with_log=False,
        ),
    ] = 0.0
    recency: Annotated[
        float | str,
        Key(
            values.parse_recency,
            "How much more the later episodes weigh: auto, or 0 for a plain average up to 8.",
            Topic.ALGORITHM,
            typed='float | Literal["auto"]',
        ),
    ] = 0.0
    step_size: Annotated[
        float,
        Key(
            number(1e-12, 1),
            "A constant step in place of the average.",
            Topic.ALGORITHM,
            typed="float",
        ),
    ] = 0.0
    initial_value: Annotated[
        float | None,
        Key(
            number(),
            "The value of an action that has not been tried.",
            Topic.ALGORITHM,
            typed="float",
        ),
    ] = None
    rounds: Annotated[
        int,
        Key(
            whole_number(1, 1_000_000),
            "How often policy-iteration improves its policy.",
            Topic.ALGORITHM,
            typed="int",
        ),
    ] = 0
    test_episodes: Annotated[
        int | None,
        Key(
            whole_number(0, values.MAX_EPISODES),
            "Fresh episodes that measure the policy.",
            Topic.RUN,
            typed=COUNT,
            commands=["control"],
            with_log=False,
        ),
    ] = None
    precision: Annotated[
        float,
        Key(
            number(1e-300),
            "Play until the 95% intervals are at most this to each side.",
            Topic.RUN,
            typed="float",
            commands=["predict", "compare"],
            with_log=False,
        ),
    ] = 0.0
    warmup: Annotated[
        int,
        Key(
            whole_number(0, 1_000_000),
            "The rewards of so many first steps don't count.",
            Topic.POLICIES,
            typed="int",
            commands=["compare"],
        ),
    ] = 0
    measures: Annotated[
        list[str],
        Key(
            labels,
            "Numbers in a Gymnasium step's `info` to sum too: '[sales, waste]'.",
            Topic.POLICIES,
            typed="Sequence[str]",
            commands=["compare"],
        ),
    ] = field(default_factory=list)
    start: Annotated[
        Any,
        Key(
            values.parse_start,
            "A start state, a list of them, or '{file: starts.csv}'.",
            Topic.PROBLEM,
            typed="Any",
            commands=EXPERIMENTS,
        ),
    ] = None
    max_steps: Annotated[
        int,
        Key(
            whole_number(1, 5_000_000),
            "Stop an episode that hasn't ended after so many steps.",
            Topic.PROBLEM,
            typed="int",
            commands=PLAYING,
            other_defaults={"play": 200},
            with_log=False,
        ),
    ] = 0
    checkpoints: Annotated[
        int | list[int],
        Key(
            values.parse_checkpoints,
            "Points on the curve: a count, or a list of episodes.",
            Topic.RUN,
            typed="int | Sequence[int]",
            commands=LEARNING,
            default=50,
        ),
    ] = 1
    cut: Annotated[
        str | None,
        Key(
            one_of("keep", "drop"),
            "What to do with episodes that were stopped early: keep or drop.",
            Topic.PROBLEM,
            typed='Literal["keep", "drop"]',
            commands=["control", "compare", "evaluate"],
        ),
    ] = None
    rank_by: Annotated[
        str | None,
        Key(
            one_of(*MEASURES),
            f"What a sweep ranks by: {', '.join(MEASURES)}.",
            Topic.SWEEP,
            typed="str",
            commands=["sweep"],
        ),
    ] = None
    sweep: Annotated[
        Mapping[str, list[Any]] | None,
        Key(
            values.parse_sweep,
            "Keys and their lists of values, as in '{gamma: [0.9, 1]}'.",
            Topic.SWEEP,
            typed="Mapping[str, Any]",
            commands=["sweep", "compare"],
        ),
    ] = None
    tune: Annotated[
        Mapping[str, list[float]] | None,
        Key(
            values.parse_tune,
            "Search a policy's parameters between bounds, as in '{policy.level: [10, 50]}'.",
            Topic.SWEEP,
            typed="Mapping[str, Sequence[float]]",
            commands=["compare"],
        ),
    ] = None


KEYS: dict[str, Key] = {name: get_args(row)[1] for name, row in Keys.__annotations__.items()}


def keys_for(command: str) -> list[str]:
    """Returns the keys that a command, or one of its methods, may use."""
    commands = [command, *SWEPT] if command == "sweep" else [command]
    used = {name for name, key in KEYS.items() if set(commands) & set(key.commands)}
    used = used.union(*map(keys_of, commands))
    return [name for name in KEYS if name in used]


def defaults_for(command: str) -> dict[str, Any]:
    """Returns the parsed defaults of a command's keys, for those that have one."""
    given = {name: KEYS[name].default_in(command) for name in keys_for(command)}
    return {name: KEYS[name].parse(value) for name, value in given.items() if value is not None}
