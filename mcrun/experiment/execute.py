"""From a config to a result: plan it, check where it goes, run it, write it."""

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
import numpy as np
import polars as pl
import scipy

from mcrun.envs.registry import env_title
from mcrun.errors import InputError, Interrupted
from mcrun.experiment import identity
from mcrun.experiment.config import Config
from mcrun.experiment.job import Job
from mcrun.experiment.options import Options
from mcrun.experiment.plan import Plan
from mcrun.experiment.plan_log import plan_log
from mcrun.experiment.plan_play import plan_play
from mcrun.experiment.result import Result
from mcrun.experiment.tables import Tables
from mcrun.files.folder import FORMAT, SUMMARY, Folder, read_manifest, write_json
from mcrun.files.inputs import Inputs, name_of
from mcrun.files.writer import TableWriter, without_nan
from mcrun.version import __version__
from mcrun.watch import Watch

JOBS = {
    "predict": "prediction:Prediction",
    "control": "control:Control",
    "solve": "solve:Solve",
    "sample": "sample:Sample",
    "evaluate": "evaluation:Evaluation",
}
VERSIONS = {
    "mcrun": __version__,
    **{library.__name__: library.__version__ for library in (np, numba, scipy, pl)},
}


def make_plan(config: Config, inputs: Inputs, watch: Watch) -> Plan:
    return plan_log(config, inputs, watch) if config["log"] else plan_play(config, inputs)


def make_job(plan: Plan) -> Job:
    module, name = JOBS[plan.config.command].split(":")
    job: Job = getattr(import_module(f"mcrun.experiment.{module}"), name)(plan)
    return job


def execute(config: Config, options: Options, watch: Watch) -> Result:
    began = time.perf_counter()
    plan = make_plan(config, Inputs(), watch)
    if options.trace:
        from mcrun.experiment import trace

        trace.check_traceable(plan)
    changes = identity.changed_inputs(config.request, plan.digests(), plan.identity())
    plan.warnings += changes
    name = identity.default_name(config)
    folder = choose_folder(options, name, plan.identity(), plan.inputs, changes)
    config.mention_unused()
    watch.begin("Solving")
    job = make_job(plan)
    with watch.keeping_results():
        result = collect(job, job.pieces(watch, options.jobs), folder, options.format, began)
    if options.trace:
        result.loaded["trace"] = trace.trace(job)
    if not result.summary["complete"]:
        raise Interrupted(result)
    return result


def choose_folder(
    options: Options, name: str, experiment: str, inputs: Inputs, changes: list[str]
) -> Folder | None:
    if options.out is None and not options.write:
        return None
    path = options.out or identity.default_folder(name, experiment)
    try:
        return Folder(path, experiment, options.force, inputs.contents)
    except InputError as error:  # a changed input is why its own folder refuses a saved config
        raise InputError(" ".join([str(error), *changes])) from None


def collect(
    job: Job,
    pieces: Iterable[Tables],
    folder: Folder | None,
    extension: str,
    began: float,
    **manifest: Any,
) -> Result:
    """Take a job's tables into a folder or, with none, into memory."""
    kept: dict[str, list[pl.DataFrame]] = defaultdict(list)
    with folder.draft() if folder else nullcontext(Path()) as draft:
        writer = TableWriter(draft, extension)
        for piece in pieces:
            for name, table in piece.items():
                table = without_nan(table)
                if folder and (name != "runs" or job.config["algo"]):
                    writer.append(name, table)
                if not folder or name == "runs" or name not in kept:
                    kept[name].append(table)
        if job.config["algo"] and "runs" not in kept:
            raise KeyboardInterrupt
        tables = {name: pl.concat(parts) for name, parts in kept.items()}
        summary = _summary(job, tables.get("runs", pl.DataFrame()), folder, began)
        layout = {"state_columns": list(job.space.columns), **job.plan.problem.layout}
        if not folder:
            return Result(summary, layout, loaded=tables)
        writer.finish()
        settings = job.config.command, job.config.settings
        result = Result(summary, layout, folder.path, writer.schemas, first_pieces=tables)
        manifest["inputs"] = identity.recorded(job.plan.digests(), folder.path)
        publish(result, folder, draft, identity.config_text(*settings, folder.path), **manifest)
    return result


def publish(
    result: Result,
    folder: Folder,
    draft: Path,
    config: str,
    supersede: bool = False,
    **manifest: Any,
) -> None:
    (draft / "config.yaml").write_text(config, "utf-8")
    manifest |= {"complete": result.summary["complete"], "layout": result.layout}
    there = read_manifest(folder.path)
    other = there and there["complete"] and there["experiment"] != folder.experiment
    if other and not (manifest["complete"] or supersede):
        # Neither the other experiment nor this one's episodes may be lost.
        beside = f"{folder.path.resolve()}-{folder.experiment[:8]}"
        result.summary["warnings"].append(f"{folder.path} keeps its complete result.")
        folder = Folder(Path(name_of(Path(beside))), folder.experiment)
        result.folder, result.summary["out"] = folder.path, str(folder.path)
    write_json(draft / SUMMARY, result.summary)
    if not folder.publish(draft, manifest | {"tables": result.files}, supersede):
        result.summary["warnings"].append("The folder's complete result was kept instead.")


def _summary(job: Job, runs: pl.DataFrame, folder: Folder | None, began: float) -> dict[str, Any]:
    config, own = job.config, job.summary(runs)
    stated = {key: config[key] for key in ("algo", "episodes", "seed", "runs", "gamma")}
    for key in ("log", "policy", "behavior"):
        stated[key] = identity.with_paths(config[key], lambda path: path.name)
    if config["algo"]:
        stated["runs"] = config["runs"] or 1
    warnings = [*job.plan.warnings, *own.pop("warnings")]
    if not own["complete"]:
        warnings.append(f"The run was stopped after {own['episodes_played']:,} episodes.")
    return {
        "format": FORMAT,
        "command": config.command,
        "env": config["env"] and env_title(config["env"]),
        **stated,
        **own,
        **closing_figures(list(dict.fromkeys(warnings)), job.plan.notes, folder, began),
    }


def closing_figures(
    warnings: list[str], notes: list[str], folder: Folder | None, began: float
) -> dict[str, Any]:
    return {
        "warnings": warnings,
        "notes": notes,
        "out": str(folder.path) if folder else None,
        "seconds": round(time.perf_counter() - began, 3),
        "versions": VERSIONS,
    }
