"""Each command's arguments in Python, for editors and type checkers, which run no code.

Don't edit this file. tests/write_typed_keys.py writes it from `keys.py` and `options.py`.
"""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict


class PredictKeys(TypedDict, total=False):
    env: Any
    log: Any
    columns: Mapping[str, str | Sequence[str]]
    bandit: bool
    horizon: int
    bins: Sequence[Sequence[float]]
    algo: str | Callable[..., Any] | Mapping[str, Any]
    book: bool
    episodes: int | float
    seed: int
    runs: int
    gamma: float
    policy: Any
    behavior: Any
    visit: Literal["first", "every"]
    step_size: float
    initial_value: float
    precision: float
    start: Any
    max_steps: int
    checkpoints: int | Sequence[int]
    cut: Literal["keep", "drop"]
    out: str | PathLike[str]
    force: bool
    format: Literal["csv", "json"]
    jobs: int
    trace: bool


class ControlKeys(TypedDict, total=False):
    env: Any
    log: Any
    columns: Mapping[str, str | Sequence[str]]
    markov: bool
    bandit: bool
    horizon: int
    bins: Sequence[Sequence[float]]
    algo: str | Callable[..., Any] | Mapping[str, Any]
    book: bool
    episodes: int | float
    seed: int
    runs: int
    gamma: float
    per: str
    policy: Any
    behavior: Any
    visit: Literal["first", "every"]
    explore: str | Callable[..., Any] | Mapping[str, Any]
    epsilon: float | str | Mapping[str, Any]
    recency: float | Literal["auto"]
    step_size: float
    initial_value: float
    rounds: int
    test_episodes: int | float
    start: Any
    max_steps: int
    checkpoints: int | Sequence[int]
    cut: Literal["keep", "drop"]
    out: str | PathLike[str]
    force: bool
    format: Literal["csv", "json"]
    jobs: int
    trace: bool


class CompareKeys(TypedDict, total=False):
    env: Any
    columns: Mapping[str, str | Sequence[str]]
    horizon: int
    bins: Sequence[Sequence[float]]
    episodes: int | float
    seed: int
    gamma: float
    per: str
    policy: Any
    precision: float
    warmup: int
    measures: Sequence[str]
    start: Any
    max_steps: int
    cut: Literal["keep", "drop"]
    sweep: Mapping[str, Any]
    tune: Mapping[str, Sequence[float]]
    out: str | PathLike[str]
    force: bool
    format: Literal["csv", "json"]
    jobs: int
    scheduler: str


class SampleKeys(TypedDict, total=False):
    env: Any
    columns: Mapping[str, str | Sequence[str]]
    horizon: int
    bins: Sequence[Sequence[float]]
    episodes: int | float
    seed: int
    gamma: float
    policy: Any
    start: Any
    max_steps: int
    out: str | PathLike[str]
    force: bool
    format: Literal["csv", "json"]
    jobs: int


class PlayKeys(TypedDict, total=False):
    env: Any
    columns: Mapping[str, str | Sequence[str]]
    horizon: int
    bins: Sequence[Sequence[float]]
    episodes: int | float
    seed: int
    gamma: float
    policy: Any
    start: Any
    max_steps: int
    out: str | PathLike[str]
    force: bool
    format: Literal["csv", "json"]
    jobs: int


class SolveKeys(TypedDict, total=False):
    env: Any
    columns: Mapping[str, str | Sequence[str]]
    horizon: int
    bins: Sequence[Sequence[float]]
    gamma: float
    per: str
    policy: Any
    start: Any
    out: str | PathLike[str]
    force: bool
    format: Literal["csv", "json"]
    jobs: int


class EvaluateKeys(TypedDict, total=False):
    env: Any
    columns: Mapping[str, str | Sequence[str]]
    markov: bool
    bandit: bool
    horizon: int
    bins: Sequence[Sequence[float]]
    episodes: int | float
    gamma: float
    policy: Any
    behavior: Any
    start: Any
    cut: Literal["keep", "drop"]
    out: str | PathLike[str]
    force: bool
    format: Literal["csv", "json"]
    jobs: int


class SweepKeys(TypedDict, total=False):
    command: Literal["predict", "control", "solve"]
    env: Any
    log: Any
    columns: Mapping[str, str | Sequence[str]]
    markov: bool
    bandit: bool
    horizon: int
    bins: Sequence[Sequence[float]]
    algo: str | Callable[..., Any] | Mapping[str, Any]
    book: bool
    episodes: int | float
    seed: int
    runs: int
    gamma: float
    per: str
    policy: Any
    behavior: Any
    visit: Literal["first", "every"]
    explore: str | Callable[..., Any] | Mapping[str, Any]
    epsilon: float | str | Mapping[str, Any]
    recency: float | Literal["auto"]
    step_size: float
    initial_value: float
    rounds: int
    test_episodes: int | float
    precision: float
    start: Any
    max_steps: int
    checkpoints: int | Sequence[int]
    cut: Literal["keep", "drop"]
    rank_by: str
    sweep: Mapping[str, Any]
    out: str | PathLike[str]
    force: bool
    format: Literal["csv", "json"]
    jobs: int
    dry_run: bool
    resume: bool
    scheduler: str
