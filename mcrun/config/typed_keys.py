"""The keys as arguments in Python, for editors and type checkers. `keys.py` has their meaning."""

import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict, TypeVar, get_args

from mcrun.config.keys import KEYS
from mcrun.config.options import OPTIONS

Command = TypeVar("Command", bound=Callable[..., Any])
Named = str | Callable[..., Any] | Mapping[str, Any]  # a mapping has `name` and parameters
Count = int | float  # as in 1e6


class SolveKeys(TypedDict, total=False):
    env: Any
    policy: Any
    gamma: float
    start: Any
    horizon: int
    bins: Sequence[Sequence[float]]
    columns: Mapping[str, str | Sequence[str]]
    out: str | PathLike[str]
    force: bool
    format: Literal["csv", "json"]
    jobs: int


class PlayKeys(SolveKeys, total=False):
    episodes: Count
    seed: int
    max_steps: int


class CompareKeys(PlayKeys, total=False):
    sweep: Mapping[str, Any]
    precision: float
    warmup: int
    measures: Sequence[str]
    cut: Literal["keep", "drop"]
    scheduler: str


class EvaluateKeys(SolveKeys, total=False):
    behavior: Any
    episodes: Count
    bandit: bool
    cut: Literal["keep", "drop"]


class _LearningKeys(PlayKeys, EvaluateKeys, total=False):
    algo: Named
    book: bool
    runs: int
    log: Any
    visit: Literal["first", "every"]
    step_size: float
    initial_value: float
    checkpoints: int | Sequence[int]
    trace: bool


class PredictKeys(_LearningKeys, total=False):
    precision: float


class ControlKeys(_LearningKeys, total=False):
    explore: Named
    epsilon: float | str | Mapping[str, Any]
    recency: float | Literal["auto"]
    rounds: int
    test_episodes: Count


class SweepKeys(PredictKeys, ControlKeys, total=False):
    command: Literal["predict", "control", "solve"]
    sweep: Mapping[str, Any]
    rank_by: str
    resume: bool
    dry_run: bool
    scheduler: str


def with_keys(command: Command) -> Command:
    """Spells out a command's `**keys` in its signature and docstring, for `help` and notebooks."""
    signature = inspect.signature(command)
    *own, keys = signature.parameters.values()
    types = get_args(keys.annotation)[0].__annotations__
    meanings = {name: key.help for name, key in KEYS.items()} | OPTIONS
    names = [name for name in meanings if name in types]
    named = [
        inspect.Parameter(n, keys.KEYWORD_ONLY, default=None, annotation=types[n]) for n in names
    ]
    lines = [textwrap.fill(f"{n}: {meanings[n]}", 88, subsequent_indent="    ") for n in names]
    command.__doc__ = "\n".join([inspect.getdoc(command) or "", "", "Keys:", *lines])
    vars(command)["__signature__"] = signature.replace(parameters=[*own, *named])
    return command
