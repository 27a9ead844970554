"""Running a sweep: check every combination, run what is missing, and compare."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import Any

import polars as pl

from mcrun.errors import InputError, Interrupted, McrunError, counted, listed
from mcrun.experiment import identity
from mcrun.experiment.execute import choose_folder, closing_figures, make_plan, publish
from mcrun.experiment.options import Options
from mcrun.experiment.plan import MAX_TABLE_ROWS
from mcrun.experiment.prediction import SOME_WITHHELD
from mcrun.experiment.result import Result
from mcrun.files import values
from mcrun.files.folder import FORMAT, PARTS, Folder, locked, read_manifest
from mcrun.files.inputs import Inputs
from mcrun.files.writer import TableWriter, without_nan
from mcrun.sweeps import compare
from mcrun.sweeps.cluster import Cluster
from mcrun.sweeps.dispatch import dispatch
from mcrun.sweeps.grid import Grid
from mcrun.sweeps.store import Stored
from mcrun.sweeps.workers import InProcess, Processes, Workers
from mcrun.watch import Watch

MAX_ROWS = 4 * MAX_TABLE_ROWS
TASKS_PER_WORKER = 4  # so that none idles long at the end


def run_sweep(grid: Grid, options: Options, watch: Watch) -> Result:
    sweep = Sweep(grid, options, watch)
    if options.dry_run:
        return sweep.listing()
    connection = closing(Cluster(options.scheduler)) if options.scheduler else nullcontext()
    with connection as cluster, watch.keeping_results():
        sweep.claim_folder()
        watch.has_results = watch.resumable = True
        with locked(sweep.folder.path / PARTS):
            with closing(sweep.local_workers()) as local:
                sweep.check_stored(cluster or local)
                computed = sweep.run_missing(cluster, local)
            if watch.stop.requested:
                note = "The sweep was stopped. The same command runs only what is missing."
                raise Interrupted(Result(sweep.summary(False, [note]), {}, sweep.folder.path))
            return sweep.publish(computed)


class Sweep:
    def __init__(self, grid: Grid, options: Options, watch: Watch) -> None:
        self.grid, self.options, self.watch = grid, options, watch
        self.began, self.inputs = time.perf_counter(), Inputs()
        self.stored = self._check()
        self.distinct = list(dict.fromkeys(self.stored))

        name, experiment = grid.request.name or "sweep", grid.identity(self.inputs)
        self.digests = {k: v for stored in self.distinct for k, v in stored.digests.items()}
        self.warnings = identity.changed_inputs(grid.request, self.digests, experiment)
        options = replace(options, write=True)
        folder = choose_folder(options, name, experiment, self.inputs, self.warnings)
        assert folder
        self.folder: Folder = folder
        manifest = read_manifest(folder.path)
        existing = manifest["folders"] if manifest and manifest["experiment"] == experiment else []
        by_hash = {name.rpartition("-")[2]: name for name in existing}
        for stored in self.distinct:
            stored.place(folder.path, by_hash)

    def _check(self) -> list[Stored]:
        """Combinations that differ only in a key that they don't use are one experiment."""
        by_experiment: dict[str, Stored] = {}
        found, rows, combinations = [], 0, self.grid.combinations
        for index, combination in enumerate(combinations):
            self.watch.begin("Checking", len(combinations), "combinations", index)
            with values.about(f"with {combination.title}"):
                plan = make_plan(combination.config, self.inputs, Watch())
            stored = Stored(plan, combination.title)
            found.append(by_experiment.setdefault(stored.experiment, stored))
            if (rows := rows + plan.rows_per_seed * len(plan.seeds)) > MAX_ROWS:
                raise InputError(
                    f"the sweep would write more than the limit of {MAX_ROWS:,} rows. "
                    "Use fewer runs or combinations."
                )
        for config in {
            (c.config["algo"], c.config.unused): c.config for c in combinations
        }.values():
            config.mention_unused()
        return found

    def listing(self) -> Result:
        rows = []
        for combination, stored in zip(self.grid.combinations, self.stored, strict=True):
            tasks = [] if stored.is_done(self.options.format) else stored.tasks(1)
            missing = sum(len(task.seeds) for task in tasks)
            rows.append(combination.values | {"seeds": len(stored.seeds), "seeds_to_run": missing})
        summary = self.summary(False, []) | {"dry_run": True, "planned": rows}
        return Result(summary, {}, loaded={"combinations": pl.DataFrame(rows)})

    def claim_folder(self) -> None:
        """Mark the folder as this sweep's, so that the same command can resume in it."""
        manifest = read_manifest(self.folder.path)
        if not manifest or manifest["experiment"] != self.folder.experiment:
            self._write(Result(self.summary(False, []), {}, self.folder.path), supersede=True)
        self.folder.own(folders=[stored.path.name for stored in self.distinct])
        (self.folder.path / PARTS).mkdir(exist_ok=True)

    def check_stored(self, workers: Workers) -> None:
        """Forget the seeds of each combination that no longer plays as it did."""
        extension, changed = self.options.format, {}
        work = [(stored, task) for stored in self.distinct for task in stored.replays(extension)]
        self.watch.begin("Replaying", len(work), "runs")
        for stored, task, part in dispatch(work, workers, self.watch.stop):
            self.watch.advance(1)
            if stored not in changed and not stored.agrees_with(task, part, extension):
                changed[stored] = stored.title
                stored.forget()
        if changed:
            self.warnings.append(
                f"The stored seeds of {listed(changed.values())} no longer replay as they did, so "
                "they were run again. Your code or its data has changed, or it draws random "
                "numbers that the seed doesn't decide."
            )

    def run_missing(self, cluster: Cluster | None, local: Workers) -> int:
        """Returns how many runs were missing."""
        unfinished = [stored for stored in self.distinct if not stored.is_done(self.options.format)]
        slots = cluster.capacity() if cluster else self.options.jobs
        each = math.ceil(TASKS_PER_WORKER * slots / len(self.distinct))
        work = [(stored, task) for stored in unfinished for task in stored.tasks(each)]
        total = sum(len(stored.seeds) for stored in self.distinct)
        missing = sum(len(task.seeds) for _, task in work)
        self.watch.begin("Sweeping", total, "runs", total - missing)

        left = Counter(stored for stored, _ in work)
        for stored in unfinished:
            if not left[stored] and not stored.failure:
                self._assemble(stored)
        for stored, task, part in dispatch(work, cluster or local, self.watch.stop):
            stored.keep(task.seeds, part)
            self.watch.advance(len(task.seeds))
            left[stored] -= 1
            if not left[stored]:
                self._assemble(stored)
        return missing

    def local_workers(self) -> Workers:
        """Processes take a second to start. That pays in parallel, or if a user's code crashes."""
        jobs, runs = self.options.jobs, sum(len(stored.seeds) for stored in self.distinct)
        if (jobs > 1 and runs > 1) or any(stored.is_scripted for stored in self.distinct):
            return Processes(jobs)
        return InProcess(self.watch, jobs)

    def _assemble(self, stored: Stored) -> None:
        try:
            stored.assemble(self.inputs, self.options.format, self.watch)
        except McrunError as error:
            stored.failure = str(error)
        except KeyboardInterrupt:
            self.watch.stop.request()

    def publish(self, computed: int) -> Result:
        outcomes, worst, failed = [], [], []
        warnings, notes = list(self.warnings), []
        first = None
        for combination, stored in zip(self.grid.combinations, self.stored, strict=True):
            if stored.failure:
                failed.append({"combination": combination.title, "error": stored.failure})
                continue
            result = Result.open(stored.path)
            first = first or result
            outcomes.append(compare.read_outcome(combination.values, result, first))
            worst.append(result.summary.get("worst", {}))
            # The sweep's tables have no single states; their own folders speak of those.
            own = [
                text for text in result.summary["warnings"] if not text.startswith(SOME_WITHHELD)
            ]
            warnings += [f"{combination.title}: {text}" for text in own] if self.grid.lists else own
            notes += result.summary["notes"]
        reused = sum(len(stored.seeds) for stored in self.distinct) - computed
        if reused:
            notes.append(f"Reused {counted(reused, 'stored seed')}, and ran {computed:,}.")
        summary = self.summary(not failed, warnings, list(dict.fromkeys(notes)))
        summary |= {"failed": failed, "worst": _worst(worst)}
        summary |= {"runs_computed": computed, "runs_reused": reused}
        tables = {}
        if outcomes:
            summary["measure"] = compare.ranking_measure(self.grid.command, outcomes)
            tables = compare.sweep_tables(self.grid.command, outcomes)
            tables = {name: without_nan(table) for name, table in tables.items()}
            summary["ranking"] = tables["ranking"].to_dicts()
        # New tables may lack a combination that failed, unless the old ones had it.
        loses_rows = any(stored.failure and stored.path.exists() for stored in self.distinct)
        return self._write(Result(summary, {}, self.folder.path, loaded=tables), not loses_rows)

    def summary(
        self, complete: bool, warnings: list[str], notes: Sequence[str] = ()
    ) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "command": "sweep",
            "swept_command": self.grid.command,
            "keys": list(self.grid.lists),
            "combinations": len(self.grid.combinations),
            "seed": self.stored[0].config["seed"],
            "runs": len(self.stored[0].seeds),
            "complete": complete,
            **closing_figures(warnings, list(notes), self.folder, self.began),
        }

    def _write(self, result: Result, supersede: bool) -> Result:
        settings = self.grid.settings(self.inputs)
        config = identity.config_text(self.grid.command, settings, self.folder.path)
        with self.folder.draft() as draft:
            writer = TableWriter(draft, self.options.format)
            for name, table in result.loaded.items():
                writer.append(name, table)
            writer.finish()
            result.files = writer.schemas
            inputs = identity.recorded(self.digests, self.folder.path)
            publish(result, self.folder, draft, config, supersede, inputs=inputs)
        return result


def _worst(figures: list[dict[str, Any]]) -> dict[str, Any]:
    def highest(key: str) -> Any:
        found: list[Any] = [figure.get(key) for figure in figures]
        return None if not found or None in found else max(found)

    return {key: highest(key) for key in ("rmse", "regret", "unestimated_states")}
