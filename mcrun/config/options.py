"""The choices that change no number of a result, such as its folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcrun import parsers
from mcrun.errors import InputError, shown

OPTIONS = {
    "out": "The results folder. The command's default is results/NAME-HASH.",
    "force": "Replace another experiment's files in `out`.",
    "format": "Of the tables: csv or json.",
    "jobs": "How many cores to use (default all).",
    "trace": "Print each update of a short log.",
    "dry_run": "Check and list the combinations, and run nothing.",
    "resume": "Reuse the stored seeds of your simulator or rule: nothing changed.",
    "scheduler": "The address of a Dask scheduler to run on.",
}


@dataclass(frozen=True)
class Options:
    """Where a command writes and how it runs. `OPTIONS` says what each field means."""

    out: Path | None = None
    write: bool = False  # to a folder under results/, where there is no `out`
    force: bool = False
    format: str = "csv"
    jobs: int = 1
    trace: bool = False
    dry_run: bool = False
    resume: bool = False
    scheduler: str | None = None


def parse_options(out: Any = None, format: Any = "csv", jobs: Any = None, **others: Any) -> Options:
    """Checks the options that a user has given. Without `jobs`, all cores are used."""
    with parsers.about("--format"):
        format = parsers.one_of("csv", "json")(format)
    with parsers.about("--jobs"):
        jobs = usable_cores() if jobs is None else parsers.whole_number(1, 1024)(jobs)
    with parsers.about("--out"):
        if out is not None:
            if not isinstance(out, str | os.PathLike) or not str(out) or "\0" in str(out):
                raise InputError(f"got {shown(out)}; use the path of a folder.")
            out = Path(out).expanduser()
    return Options(out=out, format=format, jobs=jobs, **others)


def usable_cores() -> int:
    """Returns the number of cores that this process is allowed to run on."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
