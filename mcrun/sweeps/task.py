"""The work that travels: some seeds of one combination, with the files that they read."""

import hashlib
import io
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import polars as pl

from mcrun.errors import McrunError
from mcrun.experiment.config import Config
from mcrun.experiment.execute import make_job, make_plan
from mcrun.experiment.job import Job
from mcrun.experiment.learning import Learning
from mcrun.experiment.tables import Tables, stacked
from mcrun.files.inputs import Inputs
from mcrun.version import __version__
from mcrun.watch import Watch

_latest: dict[str, Job] = {}  # a worker's next task is usually more seeds of the same


@cache
def build() -> str:
    """The version with a hash of the source: installs from two commits can share a number."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for source in sorted(
        [*package.glob("*/*.py"), *package.glob("*.py"), *package.glob("envs/*/*.txt")]
    ):
        digest.update(source.read_bytes().replace(b"\r\n", b"\n"))
    return f"{__version__}+{digest.hexdigest()[:8]}"


@dataclass(frozen=True)
class Task:
    experiment: str
    config: Config
    files: dict[Path, bytes]
    seeds: range


@dataclass(frozen=True)
class Failure:
    message: str


def run_task(task: Task, watch: Watch | None = None, jobs: int = 1) -> bytes | Failure:
    watch = watch or Watch()
    try:
        if not (job := _latest.get(task.experiment)):
            job = make_job(make_plan(task.config, Inputs(dict(task.files)), watch))
            _latest.clear()
            _latest[task.experiment] = job
        if isinstance(job, Learning):
            pieces = list(job.pieces_of(task.seeds, watch, jobs))
        else:
            pieces = list(job.pieces(watch, jobs))
        return pack(stacked(pieces)) if pieces else Failure("stopped")
    except McrunError as error:
        return Failure(str(error))
    except Exception as error:  # one combination must not end the others
        return Failure(f"{type(error).__name__}: {error}")


def pack(tables: Tables) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, table in tables.items():
            archive.writestr(name, table.write_ipc(None, compression="zstd").getvalue())
    return content.getvalue()


def unpack(path: Path) -> Tables:
    with zipfile.ZipFile(path) as archive:
        return {name: pl.read_ipc(archive.read(name)) for name in archive.namelist()}
