"""One experiment of a sweep on disk: its finished seeds, and the results folder made from them."""

import hashlib
import io
import math
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from mcrun.commands.execute import collect
from mcrun.commands.plan import Plan
from mcrun.commands.seeded import SeededJob
from mcrun.config.identity import slug
from mcrun.progress import Progress
from mcrun.results.drafts import write_whole
from mcrun.results.folder import (
    PARTS,
    Folder,
    IfTaken,
    checksum,
    read_manifest,
)
from mcrun.results.tables import Tables
from mcrun.sweeps.task import IN_PYTHON, job_of, unpack
from mcrun.version import build

# A part is small enough to lose, and large enough to be worth sending.
EPISODES_PER_PART = 2_000_000
STEPPED_EPISODES_PER_PART = 2000
ROWS_PER_PART = 50_000
SEEDS_PER_PART = 250

Parts = list[tuple[range, Path]]  # files of finished seeds, in order


class SweepEntry:
    """One experiment of a sweep. It keeps no model, since a sweep may have thousands.

    Each finished range of seeds is stored as a *part*, a file with their tables. Once all seeds
    are there, the parts are assembled into the experiment's results folder.
    """

    def __init__(self, plan: Plan, title: str, resume: bool) -> None:
        self.config = plan.config
        self.title = title
        self.seeds = plan.seeds
        self.experiment = plan.identity()
        self.family = plan.identity("runs")  # the same for any number of runs
        self.digests = plan.digests()
        self.plan = plan.portable()
        functions = [key and key.name for key in (plan.config.algo, plan.config.explore)]
        self.code = repr([functions, plan.source.is_simulator])
        self._is_simulator = plan.source.is_simulator
        self._runs_users_code = plan.runs_users_code
        self.reuses = resume or not plan.runs_users_code
        self._fresh: set[Path] = set()  # the parts that this very sweep has played
        episodes = STEPPED_EPISODES_PER_PART if plan.source.is_simulator else EPISODES_PER_PART
        by_work = episodes // (plan.config.episodes or 1)
        self._most = max(1, min(by_work, ROWS_PER_PART // plan.rows_per_seed, SEEDS_PER_PART))
        self.failure = ""
        self.was_assembled = False

    @property
    def may_crash(self) -> bool:
        """Whether its seeds may run the user's own Python, which could end the process."""
        if self._is_simulator or not self._runs_users_code:
            return self._is_simulator
        job = job_of(self.plan.made(Progress()))
        return isinstance(job, SeededJob) and job.learners.runs_python

    def place(self, sweep: Path, existing: dict[str, str]) -> None:
        """Chooses the paths of its folder and its parts within the sweep's folder.

        `existing` maps the hashes in the names of the sweep's folders to those names.
        """
        suffix = self.family[:8]
        self.path = sweep / existing.get(suffix, f"{slug(self.title.replace(', ', '_'))}-{suffix}")
        key = hashlib.sha256(f"{self.family} {build()}".encode()).hexdigest()[:16]
        self._parts = sweep / PARTS / key

    def is_done(self, extension: str) -> bool:
        """Says whether its folder is complete and intact, in this format and from this build."""
        manifest = read_manifest(self.path)
        return bool(
            manifest
            and (manifest["experiment"], manifest.get("build")) == (self.experiment, build())
            and manifest["complete"]
            and f"values.{extension}" in manifest["files"]
            and all((self.path / name).is_file() for name in manifest["files"])
            and all(checksum(self.path / n) == kept for n, kept in manifest["checksums"].items())
        )

    def stored_seeds(self, extension: str) -> int:
        """Returns how many of its seeds could be reused."""
        if self.is_done(extension):
            return len(self.seeds)
        return sum(len(seeds) for seeds, part in self._cover(self._stored()) if part)

    def missing(self, wanted: int) -> list[range]:
        """Returns the missing seeds, in ranges so short that all seeds make about `wanted`."""
        size = min(self._most, math.ceil(len(self.seeds) / wanted))
        return [
            gap[first : first + size]
            for gap, part in self._cover(self._usable())
            if part is None
            for first in range(0, len(gap), size)
        ]

    def contradicts(self, seeds: range, part: bytes) -> bool:
        """Says whether seeds that were played again came out otherwise than they are stored."""
        if self.reuses:
            return False
        for stored, path in self._stored(among=seeds):
            both = pl.col("seed").is_in(sorted(set(seeds) & set(stored)))
            old, new = (unpack(file)["runs"].filter(both) for file in (path, io.BytesIO(part)))
            if not old.equals(new):
                return True
        return False

    def trusted(self) -> list[Path]:
        """Returns its folder and its parts, as far as they hold even if the user's code changed."""
        folder = [self.path] if self.reuses or self.was_assembled else []
        return folder + [part for _, part in self._usable()]

    def keep(self, seeds: range, part: bytes) -> None:
        """Stores the tables of these seeds as a part."""
        self._parts.mkdir(parents=True, exist_ok=True)
        path = self._parts / f"{_name_of(seeds)}.zip"
        write_whole(path, part)
        self._fresh.add(path)

    def _stored(self, among: range | None = None) -> Parts:
        names = {part: part.stem.split("-") for part in self._parts.glob("[0-9]*-[0-9]*.zip")}
        found = sorted((int(first), int(stop), part) for part, (first, stop) in names.items())
        among = among or self.seeds
        return [
            (range(first, stop), part)
            for first, stop, part in found
            if first < among.stop and stop > among.start
            if part in self._fresh or _is_intact(part)
        ]

    def _usable(self) -> Parts:
        return [
            (seeds, part) for seeds, part in self._stored() if self.reuses or part in self._fresh
        ]

    def _cover(self, parts: Parts) -> Iterator[tuple[range, Path | None]]:
        """Yields all seeds in order, each stretch with the file that holds it, if any."""
        position, end = self.seeds.start, self.seeds.stop
        for seeds, part in parts:
            first, stop = seeds.start, seeds.stop
            if stop > position and position < end:
                if first > position:
                    yield range(position, first), None
                yield range(max(first, position), min(stop, end)), part
                position = stop
        if position < end:
            yield range(position, end), None

    def assemble(self, extension: str, progress: Progress, outdated: bool) -> None:
        """Writes its results folder from the parts, which must cover all its seeds.

        If it is `outdated`, what the folder holds came from other code or data.
        """
        job = job_of(self.plan.made(Progress()))

        def pieces() -> Iterator[Tables]:
            for seeds, part in self._cover(self._usable()):
                assert part
                if progress.stop.requested:
                    raise KeyboardInterrupt
                tables = unpack(part)
                if IN_PYTHON in tables:
                    job.source.why_in_python = tables.pop(IN_PYTHON).item()
                yield tables if part.stem == _name_of(seeds) else _only(seeds, tables)
            if isinstance(job, SeededJob):
                yield job.shared_tables()

        if_taken = IfTaken.PUT_ASIDE if outdated and not self.reuses else IfTaken.REPLACE
        folder = Folder(self.path, self.experiment, if_taken, in_sweep=True)
        self.was_assembled = True
        collect(job, pieces(), folder, extension, time.perf_counter())


def _name_of(seeds: range) -> str:
    return f"{seeds.start}-{seeds.stop}"


def _only(seeds: range, tables: Tables) -> Tables:
    """Returns the rows of these seeds, from a part that has others too."""
    wanted = pl.col("seed").is_between(seeds.start, seeds.stop - 1)
    return {name: own.filter(wanted) if "seed" in own else own for name, own in tables.items()}


def _is_intact(part: Path) -> bool:
    """Says whether a part is whole. A power cut can leave a file's name but not its contents."""
    try:
        with zipfile.ZipFile(part) as archive:
            return archive.testzip() is None
    except zipfile.BadZipFile:
        return False
