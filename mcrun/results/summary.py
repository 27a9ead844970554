"""The shape of summary.json. docs/results.md explains each key."""

from typing import Any, TypedDict

from mcrun.messages import Kind, Message, notes
from mcrun.statistics.estimates import Interval

Row = dict[str, Any]


class Graded(Interval):
    """An estimate with its interval, and the exact value where that is known."""

    exact: float | None


class Worst(TypedDict):
    """The worst figures of any seed, by which the gates judge a run."""

    rmse: float | None
    regret: float | None
    unestimated_states: int | None


class Summary(TypedDict, total=False):
    """All the keys that a summary may have. Each command fills in some of them."""

    # What was run
    format: int
    command: str
    env: str | None
    algo: str | None
    episodes: int | None
    seed: int | None
    runs: Any  # a number, or None where the command has no seeds
    gamma: float
    per: str | None
    log: str | None
    policy: Any
    policy_name: str | None
    behavior: Any
    compiled: bool | None
    start: str | None

    # What came of it
    complete: bool
    episodes_played: int
    precision_met: bool | None
    steps: float
    sampled: bool  # whether those steps were samples for a fitted model
    warmup: int  # of each episode of `compare`, in the long run, as is the next
    horizon: int
    rows: int
    cut_episodes: float
    unestimated_states: float
    rmse: float | None
    q_rmse: float | None
    regret: float | None
    optimal_value: float | None  # what the optimal policy is worth
    start_value: Graded
    policy_value: Graded
    initial_policy_value: Graded
    improvement: Interval
    test_episodes: int
    otherwise: str
    unseen_share: float | None
    logged_value: Interval
    log_digest: str
    over_seeds: dict[str, Interval] | None
    worst: Worst

    # Of `evaluate` and `compare`. Control from a log has one comparison too
    best: str
    tuned: Row  # the `policy` that `tune` has found, and its `values`
    unseen_shares: dict[str, float]
    parameters: list[Row]
    estimates: list[Row]
    comparisons: list[Row]
    diagnostics: list[Row]

    # Of a sweep
    swept_command: str
    keys: list[str]
    combinations: int
    dry_run: bool
    planned: list[Row]
    failed: list[dict[str, str]]
    runs_computed: int
    runs_reused: int
    measure: str
    ranked_apart: list[str]  # the swept keys that make another problem
    ranking: list[Row]

    # Of every command
    warnings: list[str]
    warning_kinds: list[Kind]
    notes: list[str]
    out: str | None
    report: str
    seconds: float
    versions: dict[str, str]


def add_messages(summary: Summary, *messages: Message) -> None:
    """Adds each message to a summary, unless it is there already."""
    for kind, text in messages:
        if text in summary["notes"] or text in summary["warnings"]:
            continue
        if kind == "note":
            summary["notes"].append(text)
        else:
            summary["warnings"].append(text)
            summary["warning_kinds"].append(kind)


def messages_of(summary: Summary) -> list[Message]:
    """Returns a summary's notes, and then its warnings."""
    return [*notes(summary["notes"]), *map(Message, summary["warning_kinds"], summary["warnings"])]
