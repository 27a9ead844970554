"""This module builds a config's problem, and gives it the config's start and horizon."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mcrun.arrays import Floats, totals
from mcrun.config.policy import OPTIMAL, ByRollouts, Written
from mcrun.config.settings import Config
from mcrun.errors import InputError
from mcrun.files.columns import Column, named, state_columns
from mcrun.files.inputs import Inputs
from mcrun.files.probabilities import check_sums, read_probabilities
from mcrun.files.table import Table, read_table, records_table
from mcrun.mdp import lookup
from mcrun.mdp.model import Start
from mcrun.mdp.space import MAX_PAIRS, Space
from mcrun.parsers import normalise_name, parts_of
from mcrun.problems.build import build_problem
from mcrun.problems.gym.simulator import GymSimulator
from mcrun.problems.problem import Problem, with_horizon
from mcrun.problems.registry import AS_THEY_ARE
from mcrun.user_code.objects import UserObject
from mcrun.worlds.simulator import GivenStarts

MOST_LISTED = 100_000  # states of a simulator that each get a row, whether visited or not


def problem_of(config: Config, inputs: Inputs) -> Problem:
    """Returns the problem of `env`, as the config's other keys and its command shape it."""
    with config.about("env"):
        # `compare` keeps no table of states, so an observation may be anything.
        bins = config.bins or (AS_THEY_ARE if config.command == "compare" else None)
        key = repr((config.env, config.columns, bins))
        if key not in inputs.built:  # a sweep asks for the same problem many times
            inputs.built = {key: build_problem(config.env, inputs, config.columns, bins)}
        problem: Problem = inputs.built[key]
    if config.measures and problem.original:  # only its own steps have an `info`
        problem = Problem(problem.original.space, simulator=problem.original, notes=problem.notes)
    if config.bins and not problem.simulator:
        config.refuse(
            "bins", "they divide a simulator's observations, and this is a model. Remove them."
        )
    if isinstance(gym := problem.simulator, GymSimulator):
        gym = gym.listed() if _is_listed(gym, config) else gym.unlisted()
        problem = replace(problem, space=gym.space, simulator=gym)
    if config.start:
        with config.about("start"):
            problem = _with_start(problem, config, inputs)
    if config.horizon and _has_time(problem, config):
        with config.about("horizon"):
            problem = with_horizon(problem, config.horizon)
    # Only the simulator itself can draw what happens in it.
    if (
        config.command == "play"
        and problem.original
        and not (config.start or "x" in problem.layout)
    ):
        return replace(problem, simulator=problem.original)
    return problem


def _has_time(problem: Problem, config: Config) -> bool:
    """Says whether a horizon puts the time into the states.

    `compare` counts the steps itself, so there only a policy may need the time in the state.
    """
    if config.command != "compare":
        return True
    if config.per:
        return False
    parts = [part for spec in config.candidates for part in spec.parts]
    has_table = any(isinstance(part, Written) and not part.function for part in parts)
    looks_ahead = any(isinstance(part, ByRollouts) for part in parts)
    fits = problem.space.pairs * config.horizon <= MAX_PAIRS
    return OPTIMAL in parts or looks_ahead or (has_table and fits)


def _is_listed(simulator: GymSimulator, config: Config) -> bool:
    """Says whether all of a simulator's states are listed in advance, and not found in play.

    A log is checked against all states, and a policy's array is indexed by them.
    """
    if config.log and simulator.has_masks:  # no play will show them, so the log must
        return False
    states = simulator.declared_states * (config.horizon or 1)
    parts = parts_of([config.candidates, config.behavior])
    objects = [part.value for part in parts if isinstance(part, UserObject)]
    wanted = config.log or any(isinstance(value, np.ndarray | list | tuple) for value in objects)
    return (
        bool(simulator.axes)
        and states * len(simulator.actions) <= MAX_PAIRS
        and bool(wanted or (states <= MOST_LISTED and config.command != "compare"))
    )


def _with_start(problem: Problem, config: Config, inputs: Inputs) -> Problem:
    """Returns the problem with the start states that the key `start` gives."""
    space = problem.space
    base = problem.own_space
    extension = problem.extension
    simulator = problem.simulator
    start = None
    table, probability, notes = _read_starts(config.start, base, inputs, config.columns)
    problem = replace(problem, notes=(*problem.notes, *notes))
    if not problem.finds_states:
        states = lookup.known_states(base, table)
        first = extension.state_at(states, 0) if extension else states
        start = Start(totals(first, probability, space.states))
    if problem.model and start:
        return replace(problem, model=replace(problem.model, start=start))
    assert simulator
    if simulator.why_not_placed:
        raise InputError(
            f"{simulator.name} can't be placed in a state. {simulator.why_not_placed}, or remove "
            "`start`."
        )
    given = []
    columns = [lookup.typed_cells(table, name) for name in base.columns]
    for row, cells in enumerate(zip(*columns, strict=True)):
        try:
            given.append(simulator.state_of(cells))
        except ValueError:
            raise table.error(row, "The problem has no such state.", *base.columns) from None
    starts = GivenStarts(given, probability, listed=start)
    return replace(problem, simulator=replace(simulator, given_starts=starts))


def _read_starts(
    spec: Any, space: Space, inputs: Inputs, own_names: Mapping[str, Any]
) -> tuple[Table, Floats, list[str]]:
    """Returns the table of starts, their probabilities, and any notes on how it was read."""
    names = list(space.columns)
    if isinstance(spec, Mapping):
        columns = named([Column("probability", "number")], own_names)
        table = read_table(
            inputs, spec["file"], state_columns(names, own_names.get("state")) + columns
        )
    else:
        records = [state if isinstance(state, Mapping) else {names[0]: state} for state in spec]
        for record in records:
            if set(map(normalise_name, record)) != set(map(normalise_name, names)):
                example = ", ".join(f"{n}: {next(iter(c), 0)}" for n, c in space.columns.items())
                raise InputError(f"write a state with all its columns, as in {{{example}}}.")
        table = records_table("the list", records, state_columns(names, None))
    table.require(*names)
    group = np.zeros(table.frame.height, np.int64)
    notes = check_sums(table, group, lambda _: "the starts") if "probability" in table else []
    weights = read_probabilities(table)
    return table, weights / weights.sum(), notes
