"""The options: choices that change no number of a result, such as its folder.

Each is one row of `Options`, which gives a flag with its help, and often an argument in Python.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

from mcrun import parsers
from mcrun.config.commands import ALL, LEARNING, SWEPT
from mcrun.errors import InputError, listed, shown
from mcrun.parsers import Parser


class Topic(StrEnum):
    """The headings of a command's help, in their order."""

    PROBLEM = "The problem"
    POLICIES = "Policies"
    TABLES = "Logs and other tables"
    ALGORITHM = "The algorithm"
    RUN = "The run"
    SWEEP = "The sweep"
    OUTPUT = "Output"
    GATES = "Gates, for CI"


class Option(NamedTuple):
    """What is known about an option."""

    help: str
    topic: Topic
    parse: Parser = bool  # with `bool` it is a switch, whose flag takes no value
    typed: str | None = "bool"  # the type that Python's callers give, or None if only a flag has it
    commands: Sequence[str] = ALL


def usable_cores() -> int:
    """Returns the number of cores that this process is allowed to run on."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def _folder(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not str(value) or "\0" in str(value):
        raise InputError(f"got {shown(value)}; use the path of a folder.")
    return Path(value).expanduser()


@dataclass(frozen=True)
class Options:
    """Where a command writes, how it runs, and what it shows."""

    write: bool = False  # to a folder under results/, where there is no `out`
    out: Annotated[
        Path | None,
        Option(
            "The folder for the results. By default, the command makes one under results/.",
            Topic.OUTPUT,
            _folder,
            typed="str | PathLike[str]",
        ),
    ] = None
    force: Annotated[bool, Option("Replace another experiment's files in `out`.", Topic.OUTPUT)] = (
        False
    )
    format: Annotated[
        str,
        Option(
            "The tables' format: csv or json.",
            Topic.OUTPUT,
            parsers.one_of("csv", "json"),
            typed='Literal["csv", "json"]',
        ),
    ] = "csv"
    jobs: Annotated[
        int,
        Option(
            "How many cores to use (default all).",
            Topic.RUN,
            parsers.whole_number(1, 1024),
            typed="int",
        ),
    ] = 1
    trace: Annotated[
        bool, Option("Print each update of a short log.", Topic.TABLES, commands=LEARNING)
    ] = False
    dry_run: Annotated[
        bool,
        Option(
            "Check and list the combinations, and run nothing.", Topic.SWEEP, commands=["sweep"]
        ),
    ] = False
    resume: Annotated[
        bool,
        Option(
            "Reuse the finished seeds, since your simulator or rule hasn't changed.",
            Topic.SWEEP,
            commands=["sweep"],
        ),
    ] = False
    scheduler: Annotated[
        str | None,
        Option(
            "The address of a Dask scheduler to run on.",
            Topic.SWEEP,
            str,
            typed="str",
            commands=["sweep", "compare"],
        ),
    ] = None
    plot: Annotated[
        bool, Option("Also draw the figures and report.html.", Topic.OUTPUT, typed=None)
    ] = False
    linear: Annotated[bool, Option("Draw curves on linear axes.", Topic.OUTPUT, typed=None)] = False
    json: Annotated[
        bool, Option("Print the summary, alone, as JSON.", Topic.OUTPUT, typed=None)
    ] = False
    quiet: Annotated[bool, Option("Print only warnings and errors.", Topic.OUTPUT, typed=None)] = (
        False
    )
    max_rmse: Annotated[
        float | None,
        Option(
            "Exit with 3 if the worst seed's rmse is higher or unknown.",
            Topic.GATES,
            parsers.number(0),
            typed=None,
            commands=[*LEARNING, "sweep"],
        ),
    ] = None
    max_regret: Annotated[
        float | None,
        Option(
            "Exit with 3 if the worst seed's regret is higher or unknown.",
            Topic.GATES,
            parsers.number(0),
            typed=None,
            commands=[*SWEPT, "sweep"],
        ),
    ] = None


OPTIONS: dict[str, Option] = {
    name: get_args(row)[1] for name, row in Options.__annotations__.items() if get_args(row)
}


def flag_of(name: str) -> str:
    """Returns the flag of a key or an option."""
    return f"--{name.replace('_', '-')}"


def parse_options(command: str, given: Mapping[str, Any], write: bool = False) -> Options:
    """Checks the options that a user has given. None and False stand for one that wasn't."""
    parsed: dict[str, Any] = {"jobs": usable_cores()}
    for name, value in given.items():
        option = OPTIONS[name]
        if value is None or (value is False and option.parse is bool):
            continue
        if command not in option.commands:
            raise InputError(
                f"{command} has no option `{name}`. It belongs to {listed(option.commands)}."
            )
        with parsers.about(flag_of(name)):
            parsed[name] = option.parse(value)
    return Options(write=write, **parsed)
