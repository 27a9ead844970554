"""A sweep's task is to run seeds of one combination. Their tables travel and are kept as a zip."""

import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import polars as pl

from mcrun.commands.execute import make_job
from mcrun.commands.plan import PortablePlan
from mcrun.commands.seeded import SeededJob
from mcrun.errors import McrunError
from mcrun.progress import Progress
from mcrun.results.tables import Tables, stacked

IN_PYTHON = "in_python"  # a table that says why machine code has failed, if it has

job_of = lru_cache(maxsize=1)(make_job)  # making one may solve a model


@contextmanager
def seeds_task(
    plan: PortablePlan, jobs: int, progress: Progress
) -> Iterator[Callable[[range], bytes]]:
    """The task of running ranges of seeds, on up to `jobs` cores."""
    job = job_of(plan.made(progress))

    def run(seeds: range) -> bytes:
        if isinstance(job, SeededJob):
            job.scored = True
            pieces = job.source.attempt(lambda: list(job.pieces_of(seeds, progress, jobs)))
        else:
            pieces = list(job.pieces(progress, jobs))
        if not pieces:
            raise McrunError("stopped")
        tables = stacked(pieces)
        if why := job.source.why_in_python:
            tables[IN_PYTHON] = pl.DataFrame({"why": [why]})
        return pack(tables)

    yield run


def pack(tables: Tables) -> bytes:
    """Returns tables as the bytes of a zip file."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, table in tables.items():
            archive.writestr(name, table.write_ipc_stream(None, compression="zstd").getvalue())
    return content.getvalue()


def unpack(path: Path | io.BytesIO) -> Tables:
    """Returns the tables that `pack` has packed."""
    with zipfile.ZipFile(path) as archive:
        return {name: pl.read_ipc_stream(archive.read(name)) for name in archive.namelist()}
