"""Running a sweep: check every combination, run what is missing, and compare."""

import concurrent.futures
import math
import time
from collections import Counter, deque
from contextlib import closing
from dataclasses import replace
from typing import Any

import polars as pl

from mcrun.errors import InputError, Interrupted, McrunError
from mcrun.experiment import identity
from mcrun.experiment.execute import choose_folder, closing_figures, make_plan, publish
from mcrun.experiment.options import Options
from mcrun.experiment.plan import MAX_TABLE_ROWS
from mcrun.experiment.prediction import SOME_WITHHELD
from mcrun.experiment.result import Result
from mcrun.files import values
from mcrun.files.folder import FORMAT, PARTS, Folder, locked, read_manifest, remove_drafts
from mcrun.files.inputs import Inputs
from mcrun.files.writer import TableWriter, without_nan
from mcrun.sweeps import compare
from mcrun.sweeps.grid import Grid
from mcrun.sweeps.store import Stored
from mcrun.sweeps.task import Failure, Task
from mcrun.sweeps.workers import Cluster, Here, Pending, Processes
from mcrun.watch import Watch

TASKS_PER_WORKER = 4  # so that none idles long at the end
ATTEMPTS = 2  # of a task whose worker dies


def run_sweep(grid: Grid, options: Options, watch: Watch) -> Result:
    sweep = Sweep(grid, options, watch)
    if options.dry_run:
        return sweep.listing()
    workers = Cluster(watch, options.scheduler) if options.scheduler else Here(watch, options.jobs)
    with closing(workers), watch.keeping_results():
        sweep.claim_folder()
        with locked(sweep.folder.path / PARTS):
            remove_drafts(sweep.folder.path)
            sweep.run_missing(workers)
            result = sweep.publish()
    if watch.stop.is_set():
        raise Interrupted(result)
    return result


class Sweep:
    def __init__(self, grid: Grid, options: Options, watch: Watch) -> None:
        self.grid, self.options, self.watch = grid, options, watch
        self.began, self.inputs = time.perf_counter(), Inputs()
        self.stored = self._check()
        self.distinct = list(dict.fromkeys(self.stored))

        fixed = {key: value for key, value in grid.fixed().items() if key != "runs"}
        experiment = identity.fingerprint(
            ["sweep", grid.command, fixed, sorted(grid.lists)], self.inputs
        )
        name = grid.combinations[0].config.request.name or "sweep"
        folder = choose_folder(replace(options, write=True), name, experiment)
        assert folder
        self.folder: Folder = folder
        existing = {path.name[-8:]: path.name for path in folder.path.glob("*-*/")}
        for stored in self.distinct:
            stored.place(folder.path, existing)

    def _check(self) -> list[Stored]:
        """Combinations that differ only in a key that they don't use are one experiment."""
        by_experiment: dict[str, Stored] = {}
        found, rows = [], 0
        for index, combination in enumerate(self.grid.combinations):
            self.watch.begin("Checking", len(self.grid.combinations), "combinations", index)
            with values.about(f"with {combination.title}"):
                stored = Stored(
                    make_plan(combination.config, self.inputs, Watch()), combination.title
                )
            found.append(by_experiment.setdefault(stored.experiment, stored))
            rows += stored.rows
            if rows > 4 * MAX_TABLE_ROWS:
                raise InputError(
                    f"the sweep would write more than the limit of {4 * MAX_TABLE_ROWS:,} rows. "
                    "Use fewer runs or combinations."
                )
        for config in {
            (c.config["algo"], c.config.unused): c.config for c in self.grid.combinations
        }.values():
            config.mention_unused()
        return found

    def listing(self) -> Result:
        rows = [
            combination.values
            | {
                "seeds": len(stored.seeds),
                "seeds_to_run": sum(len(t.seeds) for t in self._tasks(stored, 1)),
            }
            for combination, stored in zip(self.grid.combinations, self.stored, strict=True)
        ]
        summary = self._summary(False, []) | {"dry_run": True, "planned": rows}
        return Result(summary, {}, loaded={"combinations": pl.DataFrame(rows)})

    def claim_folder(self) -> None:
        """Mark the folder as this sweep's, so that the same command can resume in it."""
        manifest = read_manifest(self.folder.path)
        if not manifest or manifest["experiment"] != self.folder.experiment:
            self._write(Result(self._summary(False, []), {}, self.folder.path))
        self.folder.own(folders=[stored.path.name for stored in self.distinct])
        (self.folder.path / PARTS).mkdir(exist_ok=True)

    def _tasks(self, stored: Stored, wanted: int) -> list[Task]:
        return [] if stored.is_done(self.options.format) else stored.tasks(wanted)

    def run_missing(self, workers: Here) -> None:
        wanted = math.ceil(
            TASKS_PER_WORKER * max(self.options.jobs, workers.jobs) / len(self.distinct)
        )
        queue = deque((s, task) for s in self.distinct for task in self._tasks(s, wanted))
        left = Counter(stored for stored, _ in queue)
        total = sum(len(stored.seeds) for stored in self.distinct)
        self.ran = sum(len(task.seeds) for _, task in queue)
        self.watch.begin("Sweeping", total, "runs", total - self.ran)
        self.watch.has_results = True
        for stored in self.distinct:
            if not left[stored] and not stored.is_done(self.options.format):
                self._assemble(stored)
        # One task isn't worth starting a process, unless it runs a user's code, which may crash.
        worth_processes = len(queue) > 1 or any(stored.stepped for stored in left)
        if type(workers) is Here and self.options.jobs > 1 and worth_processes:
            workers = Processes(self.watch, self.options.jobs)

        running: dict[Pending, tuple[Stored, Task]] = {}
        deaths: Counter[tuple[Stored, range]] = Counter()
        with closing(workers):
            while (queue or running) and not self.watch.stop.is_set():
                while workers.has_room(len(running)) and queue:
                    stored, task = queue.popleft()
                    if not stored.failure:
                        running[workers.submit(task)] = stored, task
                done, _ = concurrent.futures.wait(running, 0.1, concurrent.futures.FIRST_COMPLETED)
                for future in () if self.watch.stop.is_set() else done:
                    (stored, task), outcome = running.pop(future), workers.result(future)
                    deaths[stored, task.seeds] += outcome is None
                    if outcome is None and deaths[stored, task.seeds] < ATTEMPTS:
                        queue.appendleft((stored, task))
                    elif outcome is None or isinstance(outcome, Failure):
                        stored.failure = outcome.message if outcome else "its worker died twice."
                    else:
                        stored.keep(task.seeds, outcome)
                        self.watch.advance(len(task.seeds))
                        left[stored] -= 1
                        if not left[stored]:
                            self._assemble(stored)

    def _assemble(self, stored: Stored) -> None:
        try:
            stored.assemble(self.inputs, self.options.format, self.watch)
        except McrunError as error:
            stored.failure = str(error)
        except KeyboardInterrupt:
            self.watch.stop.set()

    def publish(self) -> Result:
        if self.watch.stop.is_set():
            stopped = "The sweep was stopped. The same command runs only what is missing."
            return Result(self._summary(False, [stopped]), {}, self.folder.path)
        outcomes, warnings, worst, failed = [], {}, [], []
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
            own = result.summary["warnings"]
            warnings[combination.title] = [w for w in own if not w.startswith(SOME_WITHHELD)]
        notes = [
            f"{title}: {text}" if self.grid.lists else text
            for title, texts in warnings.items()
            for text in texts
        ]
        summary = self._summary(not failed, notes) | {"failed": failed, "worst": _worst(worst)}
        tables = compare.sweep_tables(self.grid.command, outcomes) if outcomes else {}
        tables = {name: without_nan(table) for name, table in tables.items()}
        if outcomes:
            summary["measure"] = compare.ranking_measure(self.grid.command, outcomes)
            summary["ranking"] = tables["ranking"].to_dicts()
        summary["runs_computed"] = self.ran
        return self._write(Result(summary, {}, self.folder.path, loaded=tables))

    def _summary(self, complete: bool, warnings: list[str]) -> dict[str, Any]:
        config = self.stored[0].config
        return {
            "format": FORMAT,
            "command": "sweep",
            "swept_command": self.grid.command,
            "keys": list(self.grid.lists),
            "combinations": len(self.grid.combinations),
            "seed": config["seed"],
            "runs": len(self.stored[0].seeds),
            "complete": complete,
            **closing_figures(warnings, self.folder, self.began),
        }

    def _write(self, result: Result) -> Result:
        settings = self.grid.fixed() | {"sweep": self.grid.resolved_lists()}
        config = identity.config_text(self.grid.command, settings, self.folder.path)
        with self.folder.draft() as draft:
            writer = TableWriter(draft, self.options.format)
            for name, table in result.loaded.items():
                writer.append(name, table)
            writer.finish()
            result.files = writer.schemas
            publish(result, self.folder, draft, config, supersede=True)
        return result


def _worst(figures: list[dict[str, Any]]) -> dict[str, Any]:
    def highest(key: str) -> Any:
        found: list[Any] = [figure.get(key) for figure in figures]
        return None if not found or None in found else max(found)

    return {key: highest(key) for key in ("rmse", "regret", "unestimated_states")}
