"""A sweep checks every combination, runs the seeds that are missing, and compares the results."""

import contextlib
import math
import re
import time
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from mcrun import parsers
from mcrun.commands.choice import refuse_unknown_parameters
from mcrun.commands.execute import choose_folder, closing
from mcrun.commands.plan import MAX_TABLE_ROWS, Plan, make_plan
from mcrun.config import identity
from mcrun.config.options import Options
from mcrun.errors import RESUME, InputError, Interrupted, McrunError, counted, listed
from mcrun.files.inputs import Inputs
from mcrun.messages import Message, announce
from mcrun.parallel.cluster import Cluster, connected
from mcrun.parallel.remote import perform_all
from mcrun.parallel.task import Assignment, Failure
from mcrun.progress import Progress
from mcrun.results.drafts import locked
from mcrun.results.folder import FORMAT, LOCK, MANIFEST, PARTS, Folder, read_manifest, write_json
from mcrun.results.result import Result
from mcrun.results.saving import KEPT_INSTEAD, Record, save
from mcrun.results.summary import Summary, Worst, add_messages, messages_of
from mcrun.results.tables import Tables
from mcrun.results.writer import without_nan
from mcrun.sweeps import compare
from mcrun.sweeps.entry import SweepEntry
from mcrun.sweeps.grid import Grid
from mcrun.sweeps.task import seeds_task

MAX_ROWS = 4 * MAX_TABLE_ROWS
TASKS_PER_WORKER = 4  # so that none idles long at the end


def run_sweep(grid: Grid, options: Options, progress: Progress) -> Result:
    """Runs a sweep and returns its result. A dry run only lists the combinations."""
    sweep = Sweep(grid, options, progress)
    announce(*dict.fromkeys(sweep.messages))
    sweep.mention_replays()
    if options.dry_run:
        return sweep.listing()
    with connected(options.scheduler) as cluster, progress.keeping_results():
        sweep.claim_folder()
        progress.has_results = progress.resumable = True
        with locked(sweep.folder.path / PARTS / LOCK):
            computed = sweep.run_missing(cluster)
            if progress.stop.requested:
                note = Message("stopped", f"The sweep was stopped. {RESUME}")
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
        self.messages: list[Message] = []  # those that are known before any seed runs
        self.entries = self._check()
        self.outdated = False  # whether a seed has come out otherwise than it was stored
        self.distinct = list(dict.fromkeys(self.entries))

        name = grid.request.name or "sweep"
        experiment = grid.identity(self.inputs)
        self.digests = {k: v for entry in self.distinct for k, v in entry.digests.items()}
        changes = identity.changed_inputs(grid.request, self.digests, experiment)
        self.messages += changes
        options = replace(options, write=True)
        folder = choose_folder(options, name, experiment, self.inputs, changes, in_sweep=True)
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
            self.messages += choice.config.unused_warnings()
        return found

    def listing(self) -> Result:
        """Returns the result of a dry run: each combination, with the seeds that it would run."""
        rows = []
        for combination, entry in zip(self.grid.combinations, self.entries, strict=True):
            missing = len(entry.seeds)
            if entry.reuses:
                missing -= entry.stored_seeds(self.options.format)
            rows.append(combination.values | {"seeds": len(entry.seeds), "seeds_to_run": missing})
        summary = self.summary(False, self.messages)
        summary |= {"dry_run": True, "planned": rows}
        return Result(summary, {}, loaded={"combinations": pl.DataFrame(rows)})

    def claim_folder(self) -> None:
        """Marks the folder as this sweep's, so that the same command can resume in it."""
        manifest = read_manifest(self.folder.path)
        if not manifest or manifest["experiment"] != self.folder.experiment:
            self._save(self.summary(False, []), {})
        self.folder.own(folders=[entry.path.name for entry in self.distinct])
        (self.folder.path / PARTS).mkdir(exist_ok=True)

    def mention_replays(self) -> None:
        """Warns if stored seeds will be played again, while Ctrl-C can still save the time."""
        replayed = [entry for entry in self.distinct if not entry.reuses]
        if stored := sum(entry.stored_seeds(self.options.format) for entry in replayed):
            text = (
                "A simulator or a rule may depend on anything, so its seeds are played again. If "
                "nothing has changed since they ran, --resume (in Python, resume=True) would "
                f"reuse {counted(stored, 'stored seed')}."
            )
            announce(Message("delay", text))

    def run_missing(self, cluster: Cluster | None) -> int:
        """Runs the missing seeds and assembles the folders. Returns how many were missing."""
        unfinished = [e for e in self.distinct if not (e.reuses and e.is_done(self.options.format))]
        slots = cluster.capacity() if cluster else self.options.jobs
        each = math.ceil(TASKS_PER_WORKER * slots / len(self.distinct))
        work = [(entry, seeds) for entry in unfinished for seeds in entry.missing(each)]
        total = sum(len(entry.seeds) for entry in self.distinct)
        missing = sum(len(seeds) for _, seeds in work)
        self.progress.begin("Sweeping", total, "runs", total - missing)

        left = Counter(entry for entry, _ in work)
        for entry in unfinished:
            if not left[entry] and not entry.failure:
                self._assemble(entry)
        workers = cluster or self._processes(total)
        cores = 1 if workers else self.options.jobs
        tasks = {entry: partial(seeds_task, entry.plan, cores) for entry in unfinished}
        entry_of: dict[Any, SweepEntry] = {task: entry for entry, task in tasks.items()}
        # A failure ends its experiment.
        wanted = (Assignment(tasks[entry], seeds) for entry, seeds in work if not entry.failure)
        finished = perform_all(wanted, workers, self.progress.stop, in_order=False)
        with contextlib.closing(finished):
            for (task, seeds), part in finished:
                entry = entry_of[task]
                if isinstance(part, Failure):
                    entry.failure = part.message
                    continue
                if not self.outdated and entry.contradicts(seeds, part):
                    self._forget_old_seeds()
                entry.keep(seeds, part)
                self.progress.advance(len(seeds))
                left[entry] -= 1
                if not left[entry]:
                    self._assemble(entry)
        return missing

    def _processes(self, runs: int) -> int:
        """Returns how many processes of their own should do the work, if any.

        They take a second to start. That pays in parallel, or if a user's code crashes.
        """
        jobs = self.options.jobs
        is_parallel = jobs > 1 and runs > 1
        by_code = {entry.code: entry for entry in self.distinct}  # one of each is enough to ask
        return jobs if is_parallel or any(entry.may_crash for entry in by_code.values()) else 0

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
            entry.assemble(self.options.format, self.progress, self.outdated)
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
            for message in messages_of(result.summary):
                if message.kind == "note":
                    notes.append(message)
                elif message.kind != "intervals":
                    warned.append((combination.title, message))
        reused = sum(len(entry.seeds) for entry in self.distinct) - computed
        if reused:
            text = f"Reused {counted(reused, 'stored seed')}, and ran {computed:,}."
            notes.append(Message("note", text))
        messages = self.messages + _said_once(warned, len(self.entries))
        summary = self.summary(not failed, messages + notes)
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
                text = (
                    f"The mean regret is infinite in {counted(count, 'combination')}, where some "
                    "early policy never ends. A `gamma` below 1, or a `horizon`, makes it finite."
                )
                add_messages(summary, Message("note", text))
        # New tables may lack a combination that failed, unless the old ones had it.
        loses_rows = any(entry.failure and entry.path.exists() for entry in self.distinct)
        if loses_rows and (read_manifest(self.folder.path) or {}).get("complete"):
            add_messages(summary, KEPT_INSTEAD)
            return Result(summary, {}, self.folder.path, loaded=tables)
        return replace(self._save(summary, tables), loaded=tables)

    def summary(self, complete: bool, messages: list[Message]) -> Summary:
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
            **closing(messages, self.folder, self.began),
        }

    def _save(self, summary: Summary, tables: Tables) -> Result:
        path = self.folder.path
        config = identity.config_text(self.grid.command, self.grid.settings(self.inputs), path)
        record = Record(summary, {}, config, identity.recorded(self.digests, path))
        return save(self.folder, self.options.format, [tables], lambda: record)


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


def _said_once(warned: list[tuple[str, Message]], combinations: int) -> list[Message]:
    """Merges the warnings that differ only in their numbers, and names their combinations."""
    groups = defaultdict(list)
    for title, message in warned:
        groups[message.kind, re.sub(r"[\d,.]|s\b", "", message.text)].append((title, message))
    said = []
    for (first, (kind, text)), *others in groups.values():
        alike = all(message.text == text for _, message in others)
        if len(others) + 1 >= combinations and alike:
            said.append(Message(kind, text))
        else:
            more = f" Likewise {listed((title for title, _ in others), 3)}." if others else ""
            said.append(Message(kind, f"{first}: {text}{more}"))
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
