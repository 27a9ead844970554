"""The work that travels: some seeds of one combination, with the files that they read."""

import io
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from mcrun.commands.compare import Comparison
from mcrun.commands.execute import make_job
from mcrun.commands.job import Job
from mcrun.commands.plan import make_plan
from mcrun.commands.seeded import SeededJob
from mcrun.config.settings import Config
from mcrun.errors import McrunError
from mcrun.files.inputs import Inputs
from mcrun.progress import Progress
from mcrun.results.tables import Tables, stacked

_latest: dict[str, Job] = {}  # a worker's next task is usually more seeds of the same


@dataclass(frozen=True)
class Task:
    """Some seeds of one combination, with all that a worker needs in order to run them."""

    key: str  # the same for one combination's tasks, within one run of the sweep
    config: Config
    inputs: Inputs
    finished: dict[str, str]  # the plan's, which a worker must arrive at too
    seeds: range  # in `compare`, the episodes


@dataclass(frozen=True)
class Failure:
    """Why a task has no result. It is returned and not raised, so that other tasks go on."""

    message: str


def run_pickled(task: bytes) -> bytes | Failure:
    """Loads a task in a worker and runs it."""
    try:
        unpickled = pickle.loads(task)
    except Exception as error:  # a user's object may need a package that this worker lacks
        return Failure(f"a worker can't load it: {type(error).__name__}: {error}")
    return run_task(unpickled)


def run_task(task: Task, progress: Progress | None = None, jobs: int = 1) -> bytes | Failure:
    """Runs a task and returns its packed tables, or in `compare` its pickled episodes."""
    progress = progress or Progress()
    try:
        if not (job := _latest.get(task.key)):
            plan = make_plan(task.config, task.inputs.only(task.inputs.contents), progress)
            for key, _ in plan.finished.items() ^ task.finished.items():
                return Failure(
                    f"`{key}` gives a worker another table. Keep chance out of its code, and give "
                    "every worker the same data and libraries."
                )
            _latest.clear()
            job = _latest[task.key] = make_job(plan)
        if isinstance(job, Comparison):
            with job.player(progress) as (_, play):
                return pickle.dumps(play(task.seeds))
        if isinstance(job, SeededJob):
            job.scored = True
            pieces = job.source.attempt(lambda: list(job.pieces_of(task.seeds, progress, jobs)))
        else:
            pieces = list(job.pieces(progress, jobs))
        return pack(stacked(pieces)) if pieces else Failure("stopped")
    except BaseException as error:  # one combination must not end the others
        if isinstance(error, KeyboardInterrupt) and progress.stop.requested:
            raise
        return failure_of(error)


def failure_of(error: BaseException) -> Failure:
    """Returns an error as a failure, which names the error's type unless it is mcrun's own."""
    ours = isinstance(error, McrunError)
    return Failure(str(error) if ours else f"{type(error).__name__}: {error}")


def pack(tables: Tables) -> bytes:
    """Returns tables as the bytes of a zip file."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, table in tables.items():
            archive.writestr(name, table.write_ipc(None, compression="zstd").getvalue())
    return content.getvalue()


def unpack(path: Path | io.BytesIO) -> Tables:
    """Returns the tables that `pack` has packed."""
    with zipfile.ZipFile(path) as archive:
        return {name: pl.read_ipc(archive.read(name)) for name in archive.namelist()}
