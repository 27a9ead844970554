"""A sweep checks every combination, runs the seeds that are missing, and compares the results."""

import contextlib
import logging
import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from mcrun import parsers
from mcrun.caveats import Caveat, announce
from mcrun.commands.choice import refuse_unknown_parameters
from mcrun.commands.execute import choose_folder, closing
from mcrun.commands.plan import MAX_TABLE_ROWS, Plan, make_plan
from mcrun.config import identity
from mcrun.config.options import Options
from mcrun.errors import RESUME, InputError, Interrupted, McrunError, counted, listed
from mcrun.files.inputs import Inputs
from mcrun.progress import Progress
from mcrun.results.drafts import locked
from mcrun.results.folder import FORMAT, LOCK, MANIFEST, PARTS, Folder, read_manifest, write_json
from mcrun.results.publish import publish
from mcrun.results.result import Result
from mcrun.results.summary import Summary, Worst, caveats_of
from mcrun.results.writer import TableWriter, without_nan
from mcrun.sweeps import compare
from mcrun.sweeps.cluster import Cluster
from mcrun.sweeps.entry import SweepEntry
from mcrun.sweeps.grid import Grid
from mcrun.sweeps.task import Failure
from mcrun.sweeps.workers import run_tasks

MAX_ROWS = 4 * MAX_TABLE_ROWS
TASKS_PER_WORKER = 4  # so that none idles long at the end


def run_sweep(grid: Grid, options: Options, progress: Progress) -> Result:
    """Runs a sweep and returns its result. A dry run only lists the combinations."""
    sweep = Sweep(grid, options, progress)
    announce(dict.fromkeys(sweep.caveats))
    sweep.mention_replays()
    if options.dry_run:
        return sweep.listing()
    connection = (
        contextlib.closing(Cluster(options.scheduler))
        if options.scheduler
        else contextlib.nullcontext()
    )
    with connection as cluster, progress.keeping_results():
        sweep.claim_folder()
        progress.has_results = progress.resumable = True
        with locked(sweep.folder.path / PARTS / LOCK):
            computed = sweep.run_missing(cluster)
            if progress.stop.requested:
                note = Caveat("stopped", f"The sweep was stopped. {RESUME}")
                raise Interrupted(Result(sweep.summary(False, [note]), {}, sweep.folder.path))
            return sweep.publish(computed)


class Sweep:
    """One run of a sweep. Making one checks every combination and chooses the folder.

    `entries` has an experiment for each combination, and `distinct` has each of those once.
    """

    def __init__(self, grid: Grid, options: Options, progress: Progress) -> None:
        self.grid = grid
        self.options = options
        self.progress = progress
        self.began = time.perf_counter()
        self.inputs = Inputs()
        self.caveats: list[Caveat] = []  # those that are known before any seed runs
        self.entries = self._check()
        self.outdated = False  # whether a seed has come out otherwise than it was stored
        self.distinct = list(dict.fromkeys(self.entries))

        name = grid.request.name or "sweep"
        experiment = grid.identity(self.inputs)
        self.digests = {k: v for entry in self.distinct for k, v in entry.digests.items()}
        changes = identity.changed_inputs(grid.request, self.digests, experiment)
        self.caveats += changes
        options = replace(options, write=True)
        folder = choose_folder(options, name, experiment, self.inputs, changes)
        assert folder
        self.folder: Folder = folder
        manifest = read_manifest(folder.path)
        existing = manifest["folders"] if manifest and manifest["experiment"] == experiment else []
        by_hash = {name.rpartition("-")[2]: name for name in existing}
        for entry in self.distinct:
            entry.place(folder.path, by_hash)

    def _check(self) -> list[SweepEntry]:
        """Plans each combination, and returns an entry for each.

        Combinations that differ only in a key that they don't use share one entry.
        """
        by_experiment: dict[str, SweepEntry] = {}
        combinations = self.grid.combinations
        found = []
        rows = 0
        choices = {}
        rank_by = self.grid.request.parsed("rank_by")
        for index, combination in enumerate(combinations):
            self.progress.begin("Checking", len(combinations), "combinations", index)
            with parsers.about(f"with {combination.title}"):
                plan = make_plan(combination.config, self.inputs, Progress())
                _check_measure(rank_by or "", plan)
            entry = SweepEntry(plan, combination.title, self.options.resume)
            config = plan.config
            choices[str(config.algo), str(config.explore), config.unused] = plan.choice
            found.append(by_experiment.setdefault(entry.experiment, entry))
            rows += plan.rows_per_seed * len(plan.seeds)
            if rows > MAX_ROWS:
                raise InputError(
                    f"the sweep would write more than the limit of {MAX_ROWS:,} rows. "
                    "Use fewer runs or combinations."
                )
        refuse_unknown_parameters(list(choices.values()))
        for choice in choices.values():
            self.caveats += choice.config.unused_caveats()
        return found

    def listing(self) -> Result:
        """Returns the result of a dry run: each combination, with the seeds that it would run."""
        rows = []
        for combination, entry in zip(self.grid.combinations, self.entries, strict=True):
            missing = len(entry.seeds)
            if entry.reuses:
                missing -= entry.stored_seeds(self.options.format)
            rows.append(combination.values | {"seeds": len(entry.seeds), "seeds_to_run": missing})
        summary = self.summary(False, self.caveats)
        summary |= {"dry_run": True, "planned": rows}
        return Result(summary, {}, loaded={"combinations": pl.DataFrame(rows)})

    def claim_folder(self) -> None:
        """Marks the folder as this sweep's, so that the same command can resume in it."""
        manifest = read_manifest(self.folder.path)
        if not manifest or manifest["experiment"] != self.folder.experiment:
            self._write(Result(self.summary(False, []), {}, self.folder.path), supersede=True)
        self.folder.own(folders=[entry.path.name for entry in self.distinct])
        (self.folder.path / PARTS).mkdir(exist_ok=True)

    def mention_replays(self) -> None:
        """Warns if stored seeds will be played again, while Ctrl-C can still save the time."""
        replayed = [entry for entry in self.distinct if not entry.reuses]
        if stored := sum(entry.stored_seeds(self.options.format) for entry in replayed):
            logging.getLogger("mcrun").warning(
                "A simulator or a rule may depend on anything, so its seeds are played again. If "
                "nothing has changed since they ran, --resume (in Python, resume=True) would "
                "reuse %s.",
                counted(stored, "stored seed"),
            )

    def run_missing(self, cluster: Cluster | None) -> int:
        """Runs the missing seeds and assembles the folders. Returns how many were missing."""
        unfinished = [e for e in self.distinct if not (e.reuses and e.is_done(self.options.format))]
        slots = cluster.capacity() if cluster else self.options.jobs
        each = math.ceil(TASKS_PER_WORKER * slots / len(self.distinct))
        work = [(entry, task) for entry in unfinished for task in entry.tasks(each)]
        total = sum(len(entry.seeds) for entry in self.distinct)
        missing = sum(len(task.seeds) for _, task in work)
        self.progress.begin("Sweeping", total, "runs", total - missing)

        left = Counter(entry for entry, _ in work)
        for entry in unfinished:
            if not left[entry] and not entry.failure:
                self._assemble(entry)
        # Processes take a second to start. That pays in parallel, or if a user's code crashes.
        jobs, stop = self.options.jobs, self.progress.stop
        apart = (jobs > 1 and total > 1) or any(entry.is_scripted for entry in self.distinct)
        wanted = (item for item in work if not item[0].failure)  # a failure ends its experiment
        with contextlib.closing(run_tasks(wanted, cluster, jobs, apart, stop)) as finished:
            for entry, task, part in finished:
                if isinstance(part, Failure):
                    entry.failure = part.message
                    continue
                if not self.outdated and entry.contradicts(task.seeds, part):
                    self._forget_old_seeds()
                entry.keep(task.seeds, part)
                self.progress.advance(len(task.seeds))
                left[entry] -= 1
                if not left[entry]:
                    self._assemble(entry)
        return missing

    def _forget_old_seeds(self) -> None:
        """Drops the outdated seeds, so that a later --resume can't mix old and new.

        That includes the combinations that are no longer in the lists. A folder keeps its tables
        until new ones replace them, but is no longer done.
        """
        self.outdated = True
        here = self.folder.path
        trusted = {path for entry in self.distinct for path in entry.trusted()}
        for part in set(here.glob(f"{PARTS}/*/*.zip")) - trusted:
            part.unlink()
        for folder in {here / name for name in (read_manifest(here) or {})["folders"]} - trusted:
            if manifest := read_manifest(folder):
                write_json(folder / MANIFEST, manifest | {"build": None})

    def _assemble(self, entry: SweepEntry) -> None:
        try:
            entry.assemble(self.inputs, self.options.format, self.progress, self.outdated)
        except McrunError as error:
            entry.failure = str(error)
        except KeyboardInterrupt:
            self.progress.stop.request()

    def publish(self, computed: int) -> Result:
        """Compares the combinations, and writes the sweep's own tables.

        `computed` is the number of runs that weren't reused.
        """
        outcomes = []
        worst = []
        failed = []
        warned = []
        notes = []
        first = None
        for combination, entry in zip(self.grid.combinations, self.entries, strict=True):
            if entry.failure:
                failed.append({"combination": combination.title, "error": entry.failure})
                continue
            result = Result.open(entry.path)
            first = first or result
            outcomes.append(compare.read_outcome(combination.values, result, first))
            worst.append(result.summary.get("worst"))
            # The sweep's tables have no single states; their own folders speak of those.
            own = caveats_of(result.summary)
            warned += [(combination.title, caveat) for caveat in own if caveat.kind != "intervals"]
            notes += result.summary["notes"]
        reused = sum(len(entry.seeds) for entry in self.distinct) - computed
        if reused:
            notes.append(f"Reused {counted(reused, 'stored seed')}, and ran {computed:,}.")
        caveats = self.caveats + _said_once(warned, len(self.entries))
        summary = self.summary(not failed, caveats, notes)
        summary |= {"failed": failed, "worst": _worst(worst)}
        summary |= {"runs_computed": computed, "runs_reused": reused}
        tables = {}
        if outcomes:
            command = self.grid.command
            rank_by = self.grid.request.parsed("rank_by")
            measure = compare.ranking_measure(command, outcomes, rank_by)
            summary["measure"] = measure
            varied = [key for key, values in self.grid.lists.items() if len(values) > 1]
            summary["ranked_apart"] = apart = [] if rank_by else compare.problem_keys(varied)
            tables = compare.sweep_tables(command, measure, outcomes, apart)
            tables = {name: without_nan(table) for name, table in tables.items()}
            summary["ranking"] = tables["ranking"].to_dicts()
            if measure == "mean_regret" and (count := tables["ranking"]["mean"].null_count()):
                summary["notes"].append(
                    f"The mean regret is infinite in {counted(count, 'combination')}, where some "
                    "early policy never ends. A `gamma` below 1, or a `horizon`, makes it finite."
                )
        # New tables may lack a combination that failed, unless the old ones had it.
        loses_rows = any(entry.failure and entry.path.exists() for entry in self.distinct)
        return self._write(Result(summary, {}, self.folder.path, loaded=tables), not loses_rows)

    def summary(self, complete: bool, caveats: list[Caveat], notes: Sequence[str] = ()) -> Summary:
        """Returns the part of the summary that every sweep has, even one that hasn't run."""
        return {
            "format": FORMAT,
            "command": "sweep",
            "swept_command": self.grid.command,
            "keys": list(self.grid.lists),
            "combinations": len(self.grid.combinations),
            "seed": self.entries[0].config.stated.get("seed"),
            "runs": len(self.entries[0].seeds),
            "complete": complete,
            **closing(caveats, list(notes), self.folder, self.began),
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
            publish(result, self.folder, draft, config, supersede, resumable=True, inputs=inputs)
        return result


def _check_measure(rank_by: str, plan: Plan) -> None:
    """Refuses a `rank_by` that this combination can't give."""
    if rank_by.endswith(("regret", "mse")) and not plan.problem.model:
        raise InputError(f"rank_by: {rank_by} needs a model to be graded against.")
    if rank_by in ("mean_rmse", "mean_regret") and plan.checkpoints[0] > 1:
        raise InputError(
            f"rank_by: {rank_by} needs a curve that begins at episode 1. Remove `checkpoints`."
        )
    if rank_by == "q_rmse" and plan.method and "Q" not in plan.method.signature.names:
        raise InputError(f"rank_by: {plan.method.name} has no action values. Use `rmse`.")


def _said_once(warned: list[tuple[str, Caveat]], combinations: int) -> list[Caveat]:
    """Merges the warnings that differ only in their numbers, and names their combinations."""
    groups = defaultdict(list)
    for title, caveat in warned:
        groups[caveat.kind, re.sub(r"[\d,.]|s\b", "", caveat.text)].append((title, caveat))
    said = []
    for (first, (kind, text)), *others in groups.values():
        alike = all(caveat.text == text for _, caveat in others)
        if len(others) + 1 >= combinations and alike:
            said.append(Caveat(kind, text))
        else:
            more = f" Likewise {listed((title for title, _ in others), 3)}." if others else ""
            said.append(Caveat(kind, f"{first}: {text}{more}"))
    return said


def _worst(combinations: list[Worst | None]) -> Worst:
    """Returns the highest of each figure over the combinations, or None if any is unknown."""

    def highest(key: str) -> Any:
        found: list[Any] = [worst and worst.get(key) for worst in combinations]
        return None if not found or None in found else max(found)

    return Worst(
        rmse=highest("rmse"),
        regret=highest("regret"),
        unestimated_states=highest("unestimated_states"),
    )
