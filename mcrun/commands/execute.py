"""This module turns a config into a result: it plans the work, runs it, and writes it out."""

import base64
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
import polars as pl
import scipy

from mcrun.commands import trace
from mcrun.commands.choice import refuse_unknown_parameters
from mcrun.commands.compare import Compare
from mcrun.commands.compare_rates import CompareRates
from mcrun.commands.control import Control
from mcrun.commands.control_fitted import FittedControl
from mcrun.commands.control_sampled import SampledControl
from mcrun.commands.evaluate import Evaluation
from mcrun.commands.job import Job
from mcrun.commands.plan import Plan, make_plan
from mcrun.commands.predict import Prediction
from mcrun.commands.sample import Play, Sampling
from mcrun.commands.solve import Solve
from mcrun.commands.take_away import SETTING
from mcrun.config import identity
from mcrun.config.options import Options
from mcrun.config.policy import Written
from mcrun.config.settings import Config
from mcrun.errors import InputError, Interrupted
from mcrun.files.inputs import Inputs
from mcrun.mdp.model import END, Model
from mcrun.mdp.space import NUMBERS
from mcrun.messages import Message, announce
from mcrun.parallel.cluster import connected
from mcrun.problems.registry import env_title
from mcrun.progress import Progress
from mcrun.results.folder import FORMAT, Folder, IfTaken
from mcrun.results.result import Result
from mcrun.results.saving import Record, save
from mcrun.results.summary import Summary, add_messages
from mcrun.results.tables import Tables, concatenated
from mcrun.results.writer import without_nan
from mcrun.user_code.objects import UserObject
from mcrun.version import __version__
from mcrun.worlds.states import too_many_states

JOBS: dict[str, Callable[[Plan], Job]] = {
    "predict": Prediction,
    "control": Control,
    "compare": Compare,
    "solve": Solve,
    "sample": Sampling,
    "play": Play,
    "evaluate": Evaluation,
}
VERSIONS = {
    "mcrun": __version__,
    **{library.__name__: library.__version__ for library in (np, numba, scipy, pl)},
}


def make_job(plan: Plan) -> Job:
    if plan.method and plan.method.is_fitted:
        return FittedControl(plan) if plan.config.log else SampledControl(plan)
    if plan.config.per and plan.config.command == "compare":
        return CompareRates(plan)
    return JOBS[plan.config.command](plan)


def execute(config: Config, options: Options, progress: Progress) -> Result:
    """Runs one experiment. If it is stopped early, `Interrupted` carries the results so far."""
    began = time.perf_counter()
    plan = make_plan(config, Inputs(), progress)
    refuse_unknown_parameters([plan.choice])
    if options.trace:
        trace.check_traceable(plan)
    changes = identity.changed_inputs(config.request, plan.digests(), plan.identity())
    name = identity.default_name(plan.config)
    folder = choose_folder(options, name, plan.identity(), plan.inputs, changes)
    messages = changes + plan.config.unused_warnings()
    announce(*messages)
    progress.begin("Solving")

    def work() -> Result:
        job = make_job(plan)
        job.messages += messages
        if isinstance(job, Compare):
            job.cluster = cluster
        with progress.keeping_results():
            result = collect(job, job.pieces(progress, options.jobs), folder, options.format, began)
        if options.trace:
            result.loaded["trace"] = trace.trace(job)
        return result

    with connected(options.scheduler) as cluster:
        result = plan.source.attempt(work)
    result.request = config.request.only(*SETTING)
    if not result.summary["complete"]:
        raise Interrupted(result)
    return result


def choose_folder(
    options: Options,
    name: str,
    experiment: str,
    inputs: Inputs,
    changes: list[Message],
    in_sweep: bool = False,
) -> Folder | None:
    """Returns the folder for the results, or None if they stay in memory."""
    if options.out is None and not options.write:
        return None
    path = options.out or identity.default_folder(name, experiment)
    if_taken = IfTaken.REPLACE if options.force else IfTaken.REFUSE
    try:
        return Folder(path, experiment, if_taken, inputs.contents, in_sweep)
    except InputError as error:  # a changed input is why its own folder refuses a saved config
        raise InputError(" ".join([str(error), *(change.text for change in changes)])) from None


def collect(
    job: Job, pieces: Iterable[Tables], folder: Folder | None, extension: str, began: float
) -> Result:
    """Takes a job's tables into a folder or, with none, into memory, and returns the result."""
    kept: dict[str, list[pl.DataFrame]] = defaultdict(list)

    def cleaned() -> Iterator[Tables]:
        """Yields what is to be written. The views need only the first piece of each table."""
        for piece in pieces:
            for name in piece.keys() - {"scores"}:  # those keep their infinities
                piece[name] = without_nan(piece[name])
            for name, table in piece.items():
                if not folder or name == "runs" or name not in kept:
                    kept[name].append(table)
            if not job.config.algo:  # with no seeds, `runs` is only for the summary
                piece = {name: table for name, table in piece.items() if name != "runs"}
            yield piece

    def record() -> Record:
        if job.config.algo and "runs" not in kept:
            raise KeyboardInterrupt
        runs = concatenated(kept["runs"]) if "runs" in kept else pl.DataFrame()
        return _record(job, runs, folder, began)

    def tables() -> Tables:
        return {name: concatenated(parts) for name, parts in kept.items()}

    if folder:
        result = save(folder, extension, cleaned(), record, job.space.columns)
        result.first_pieces = tables()
    else:
        for _ in cleaned():
            pass
        summary, layout, config, _inputs = record()
        result = Result(summary, layout, loaded=tables(), config=config)
    if job.past_limit and not result.summary["complete"]:
        error = too_many_states()
        error.result = result
        raise error
    return result


def _record(job: Job, runs: pl.DataFrame, folder: Folder | None, began: float) -> Record:
    problem = job.plan.problem
    layout = {"state_columns": list(job.space.columns), **problem.layout}
    if all(isinstance(action, NUMBERS) for action in problem.own_actions):
        layout["numeric_actions"] = True
    if problem.model:
        layout["undrawn"] = _undrawn(problem.model)
    place = folder.path if folder else Path()
    return Record(
        summary=_summary(job, runs, folder, began),
        layout=layout,
        config=identity.config_text(job.config.command, job.config.stated, place),
        inputs=identity.recorded(job.plan.digests(), place) if folder else {},
    )


def _undrawn(model: Model) -> str:
    """Returns the states that no episode comes to, or where all is over, as bits in base 64."""
    moves = (model.reward != 0) | (
        (model.next_state != END) & (model.next_state != model.outcome_state)
    )
    undrawn = ~model.reachable | (model.space.per_state(model.per_pair(moves)) == 0)
    return base64.b64encode(np.packbits(undrawn).tobytes()).decode() if undrawn.any() else ""


def _start_of(job: Job) -> str | None:
    """Says in words what a start value is the value of."""
    if job.config.per:
        return None
    problem = job.plan.problem
    start = problem.model.start if problem.model else None
    if not start and problem.simulator and problem.simulator.given_starts:
        start = problem.simulator.given_starts.listed
    if not start:
        if job.config.log:
            return "the mean over the logged starts"
        if job.config.start:
            return "the mean over the given starts"
        return "wherever the simulator starts"
    if start.only_state is not None:
        return f"from {problem.space.name_state(start.only_state)}"
    even = not start.settled and np.ptp(start.probability[start.states]) < 1e-12
    return f"the {'plain' if even else 'weighted'} mean over {len(start.states):,} start states"


def _summary(job: Job, runs: pl.DataFrame, folder: Folder | None, began: float) -> Summary:
    config = job.config
    own = job.summary(runs)
    if not own["complete"]:
        why = f", since {too_many_states()}" if job.past_limit else "."
        job.warn("stopped", f"The run was stopped after {own['episodes_played']:,} episodes{why}")

    def stated(key: str) -> Any:
        value = config.stated.get(key)
        if isinstance(value, Written):
            value = value.stated()
        if isinstance(value, UserObject):
            return value.name
        return identity.with_paths(value, lambda path: path.name)

    return {
        "format": FORMAT,
        "command": config.command,
        "env": env_title(config.env) if config.env else None,
        "algo": str(config.algo) if config.algo else None,
        "episodes": stated("episodes"),
        "seed": stated("seed"),
        "runs": config.runs if config.algo else None,
        "gamma": config.gamma,
        "per": config.per,
        "log": stated("log"),
        "policy": stated("policy"),
        "policy_name": config.policy.name if config.policy else None,
        "behavior": stated("behavior"),
        "compiled": not job.source.runs_python if job.source.is_simulator else None,
        "start": _start_of(job),
        **own,
        **closing(job.messages + job.source.run_notes, folder, began),
    }


def closing(messages: list[Message], folder: Folder | None, began: float) -> Summary:
    """Returns the entries that every summary ends with."""
    entries: Summary = {
        "warnings": [],
        "warning_kinds": [],
        "notes": [],
        "out": str(folder.path) if folder else None,
        "seconds": round(time.perf_counter() - began, 3),
        "versions": VERSIONS,
    }
    add_messages(entries, *messages)
    return entries
