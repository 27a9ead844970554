"""One experiment of a sweep on disk: its finished seeds, and the results folder made from them."""

import hashlib
import io
import math
import shutil
import time
import uuid
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from mcrun.commands.execute import collect, make_job
from mcrun.commands.plan import Plan, make_plan
from mcrun.commands.seeded import SeededJob
from mcrun.config.identity import slug
from mcrun.files.inputs import Inputs
from mcrun.parsers import Function
from mcrun.progress import Progress
from mcrun.results.drafts import write_whole
from mcrun.results.folder import (
    MANIFEST,
    PARTS,
    Folder,
    checksum,
    read_manifest,
    write_json,
)
from mcrun.results.result import Result
from mcrun.results.tables import Tables
from mcrun.sweeps.replay import curves_agree, replay_length
from mcrun.sweeps.task import Task, build, table_digest, unpack
from mcrun.user_code.objects import Carried

# A task is small enough to lose, and large enough to be worth sending.
EPISODES_PER_TASK = 2_000_000
STEPPED_EPISODES_PER_TASK = 2000
ROWS_PER_TASK = 50_000
SEEDS_PER_TASK = 250


class SweepEntry:
    """Keeps no model, since a sweep may have thousands."""

    def __init__(self, plan: Plan, title: str) -> None:
        self.config, self.title, self.seeds = plan.config, title, plan.seeds
        self.experiment, self.family = plan.identity(), plan.identity("runs")
        self.digests, (config, inputs) = plan.digests(), plan.portable()
        self._task = Task(uuid.uuid4().hex, config, inputs, table_digest(plan), self.seeds)
        stepped, own_rule = plan.source.runs_python, bool(plan.method and plan.method.origin)
        self.is_scripted = own_rule or isinstance(config.env.get("name"), Function | Carried)
        self._replay = replay_length(config.episodes, plan.checkpoints) * (stepped or own_rule)
        episodes = STEPPED_EPISODES_PER_TASK if stepped else EPISODES_PER_TASK
        by_work = episodes // (plan.config.episodes or 1)
        self._most = max(1, min(by_work, ROWS_PER_TASK // plan.rows_per_seed, SEEDS_PER_TASK))
        self.failure = ""

    def place(self, sweep: Path, existing: dict[str, str]) -> None:
        """`existing` maps the hashes in the names of the sweep's folders to those names."""
        suffix = self.family[:8]
        self.path = sweep / existing.get(suffix, f"{slug(self.title.replace(', ', '_'))}-{suffix}")
        key = hashlib.sha256(f"{self.family} {build()}".encode()).hexdigest()[:16]
        self._parts = sweep / PARTS / key

    def is_done(self, extension: str) -> bool:
        manifest = read_manifest(self.path)
        return bool(
            manifest
            and (manifest["experiment"], manifest.get("build")) == (self.experiment, build())
            and manifest["complete"]
            and f"values.{extension}" in manifest["files"]
            and all((self.path / name).is_file() for name in manifest["files"])
            and all(checksum(self.path / n) == kept for n, kept in manifest["checksums"].items())
        )

    def tasks(self, wanted: int) -> list[Task]:
        """The seeds that are missing, in about `wanted` tasks or more."""
        size = min(self._most, math.ceil(len(self.seeds) / wanted))
        return [
            replace(self._task, seeds=gap[first : first + size])
            for gap, part in self._cover()
            if part is None
            for first in range(0, len(gap), size)
        ]

    def replays(self, extension: str) -> list[Task]:
        """Tasks that play the start of the first and the last stored seed again."""
        if not self._replay:
            return []
        stored = [self.seeds] if self.is_done(extension) else [s for s, _ in self._stored()]
        seeds = {stored[0][0], stored[-1][-1]} if stored else set()
        return [replace(self._task, seeds=range(s, s + 1), replay=self._replay) for s in seeds]

    def agrees_with(self, replay: Task, part: bytes, extension: str) -> bool:
        if self.is_done(extension):
            curve = Result.open(self.path)["curve"]
        else:
            curve = next(
                unpack(p)["curve"] for seeds, p in self._stored() if replay.seeds[0] in seeds
            )
        return curves_agree(curve, unpack(io.BytesIO(part))["curve"])

    def forget(self) -> None:
        """The folder keeps its tables until new ones replace them, but is no longer done."""
        if manifest := read_manifest(self.path):
            write_json(self.path / MANIFEST, manifest | {"build": None})
        shutil.rmtree(self._parts, ignore_errors=True)

    def keep(self, seeds: range, part: bytes) -> None:
        self._parts.mkdir(parents=True, exist_ok=True)
        write_whole(self._parts / f"{seeds.start}-{seeds.stop}.zip", part)

    def _stored(self) -> list[tuple[range, Path]]:
        names = {part: part.stem.split("-") for part in self._parts.glob("[0-9]*-[0-9]*.zip")}
        found = sorted((int(first), int(stop), part) for part, (first, stop) in names.items())
        return [(range(first, stop), part) for first, stop, part in found if _is_intact(part)]

    def _cover(self) -> Iterator[tuple[range, Path | None]]:
        """All seeds in order, each stretch with the file that holds it, if any."""
        position, end = self.seeds.start, self.seeds.stop
        for seeds, part in self._stored():
            first, stop = seeds.start, seeds.stop
            if first < end and stop > position and position < end:
                if first > position:
                    yield range(position, first), None
                yield range(max(first, position), min(stop, end)), part
                position = stop
        if position < end:
            yield range(position, end), None

    def assemble(self, inputs: Inputs, extension: str, progress: Progress) -> None:
        job = make_job(make_plan(self.config, inputs, Progress()))

        def pieces() -> Iterator[Tables]:
            for seeds, part in self._cover():
                assert part
                if progress.stop.requested:
                    raise KeyboardInterrupt
                wanted = pl.col("seed").is_between(seeds.start, seeds.stop - 1)
                yield {n: t.filter(wanted) if "seed" in t else t for n, t in unpack(part).items()}
            if isinstance(job, SeededJob):
                yield job.shared_tables()

        folder = Folder(self.path, self.experiment, force=True)
        collect(
            job, pieces(), folder, extension, time.perf_counter(), resumable=True, build=build()
        )


def _is_intact(part: Path) -> bool:
    """A power cut can leave a file that has its name but not its contents."""
    try:
        with zipfile.ZipFile(part) as archive:
            return archive.testzip() is None
    except zipfile.BadZipFile:
        return False
