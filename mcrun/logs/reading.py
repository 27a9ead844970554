"""This module reads a config's log, and the problem that it shows where no `env` has the states."""

from dataclasses import replace
from typing import Any

from mcrun.config.policy import UNIFORM, InColumn, OneAction, Written
from mcrun.config.settings import Config
from mcrun.errors import InputError
from mcrun.logs import rows as log_rows
from mcrun.logs.log import Log, to_log
from mcrun.logs.rows import Rows
from mcrun.mdp import lookup
from mcrun.mdp.space import Space
from mcrun.policies.reader import PolicyReader
from mcrun.problems.gym.simulator import GymSimulator
from mcrun.problems.problem import Problem, with_horizon
from mcrun.progress import Progress
from mcrun.worlds.simulator import Simulator


def read_log(
    config: Config,
    reader: PolicyReader,
    problem: Problem | None,
    progress: Progress,
) -> tuple[Problem, Log]:
    """Returns the problem and its log."""
    space = problem.space if problem else None
    if problem and problem.extension:  # the log's order gives the rest
        space = problem.extension.base
    assert config.log
    own_names = config.columns
    with config.about("columns"):
        names = list(space.columns) if space else lookup.state_names(config.columns.get("state"))
    simulator = problem.simulator if problem and problem.finds_states else None
    borders = problem.borders if problem else ()
    if simulator:  # it has names for the columns, and only the log has states
        problem = space = None
        own_names = {"state": names if len(names) > 1 else names[0], **own_names}
    columns = [spec.column for spec in config.candidates if isinstance(spec, InColumn)]
    rows = log_rows.read_rows(
        reader.inputs,
        path=config.log,
        space=space,
        own_names=own_names,
        bandit=config.bandit,
        on_rows=progress.reading,
        candidates=columns if config.command == "evaluate" else [],
        borders=borders,
    )
    reader.only_state = None if names[0] in rows.table else log_rows.ANY_STATE
    progress.begin("Checking the log")
    if problem is None:
        rows, problem = _own_problem(config, reader, rows, names, simulator)
        space = problem.extension.base if problem.extension else problem.space
    assert space
    log = to_log(rows, space, config.gamma)
    if problem.extension:
        log = log.extended(problem.space, problem.extension.state_at, config.horizon)
    return problem, log


def _own_problem(
    config: Config,
    reader: PolicyReader,
    rows: Rows,
    names: list[str],
    simulator: Simulator | None,
) -> tuple[Rows, Problem]:
    """Returns the rows, with a bandit's empty cells filled, and the problem that they show.

    Its states are the log's, and its actions are those of the log and of the policies.
    """
    has_own_states = simulator and not isinstance(simulator, GymSimulator)  # otherwise numbers

    def as_simulated() -> list[Any]:
        assert simulator
        try:
            return [simulator.state_of(s if len(names) > 1 else [s]) for s in states()]
        except ValueError:
            raise InputError(
                f"the log's states aren't like those of {simulator.name}, or those aren't "
                "made of numbers and tuples. Remove `env`, and a function gets the log's cells."
            ) from None

    def timed(space: Space) -> Problem:
        with config.about("horizon"):
            problem = Problem(space, states=as_simulated if has_own_states else states)
            return with_horizon(problem, config.horizon) if config.horizon else problem

    seen, states = log_rows.shown_by(rows, names, config.bandit)
    if config.bandit:
        reader.blank_state = log_rows.BLANK
        rows = replace(rows, decisions=rows.decisions.filled(names, log_rows.BLANK))
    tables = []
    always: list[str] = []
    fill = config.command == "control" and config.initial_value is not None
    policies = [("policy", spec) for spec in config.candidates]
    if config.behavior:
        policies.append(("behavior", config.behavior))
    for key, spec in policies:
        for part in spec.parts:
            with config.about(key):
                fill |= part == UNIFORM or bool(reader.epsilon(part))
                if isinstance(part, OneAction):
                    always.append(part.action)
                if isinstance(part, Written):
                    tables.append(reader.table(part, timed(seen)))
    return rows, timed(log_rows.space_of(rows, seen, tables, always, fill))
