"""From the keys `policy`, `behavior` and `start` to arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Floats, totals
from mcrun.envs.problem import Problem
from mcrun.envs.table_model import SUM_TOLERANCE
from mcrun.episodes import lookup
from mcrun.errors import InputError, listed, shown, suggest
from mcrun.files.inputs import Inputs
from mcrun.files.table import Column, Table, named, read_table, records_table
from mcrun.files.values import squeezed
from mcrun.mdp.linear import Budget
from mcrun.mdp.model import Start
from mcrun.mdp.solver import Solver
from mcrun.mdp.space import Space


def policy_name(spec: Any) -> str:
    """A file's stem, or the name as given."""
    if isinstance(spec, Mapping) and "base" in spec:
        return f"{policy_name(spec['base'])}-epsilon-{spec['epsilon']:g}"
    if isinstance(spec, Mapping):
        return f"{spec['file'].stem}-seed-{spec['seed']}"
    return spec.stem if isinstance(spec, Path) else str(spec)


def policy_file(spec: Any) -> tuple[Path, int | None] | None:
    """The file behind a policy, and the seed to pick from it."""
    if isinstance(spec, Mapping):
        return policy_file(spec["base"]) if "base" in spec else (spec["file"], spec["seed"])
    return (spec, None) if isinstance(spec, Path) else None


@dataclass
class Policies:
    """Reads policies. A state that a file omits gets no probability, unless it has one action."""

    inputs: Inputs
    own_names: Mapping[str, Any]
    gamma: float
    _tables: dict[tuple[Path, int | None], Table] = field(default_factory=dict)

    def table(self, file: tuple[Path, int | None], state_names: Sequence[str]) -> Table:
        if file not in self._tables:
            path, seed = file
            columns = [
                Column("action", "label"),
                Column("probability", "number", optional=True),
                Column("seed", "label", optional=True),
            ]
            columns = lookup.state_columns(state_names, self.own_names) + named(
                columns, self.own_names
            )
            table = _one_seed(read_table(self.inputs, path, columns), seed)
            table.require(*state_names, "action")
            self._tables[file] = table
        return self._tables[file]

    def resolve(self, spec: Any, problem: Problem) -> Floats:
        space = problem.space
        if isinstance(spec, Mapping) and "base" in spec:
            base = self.resolve(spec["base"], problem)
            covered = space.per_state(base)[space.pair_state] > 0
            return space.softened(base, spec["epsilon"]) * covered
        if file := policy_file(spec):
            table = self.table(file, list(space.columns))
            return _from_table(table, space, from_log=not (problem.model or problem.simulator))
        if spec == "optimal":
            if problem.model is None:
                raise InputError("`optimal` needs an environment with a model. Give a policy file.")
            return Solver(problem.model, self.gamma).optimise(Budget()).policy
        for name, policy in {"uniform": space.uniform(), **problem.policies}.items():
            if squeezed(name) == squeezed(spec):
                return policy
        advice = suggest(spec, ["uniform", "optimal", *problem.policies])
        raise InputError(f"{shown(spec)} is neither a known policy nor a file's path. {advice}")


def _one_seed(table: Table, seed: int | None) -> Table:
    seeds = (
        table.frame["seed"].cast(pl.String) if "seed" in table else pl.Series([], dtype=pl.String)
    )
    present = seeds.drop_nulls().unique(maintain_order=True).to_list()
    if seed is None and len(present) > 1:
        raise InputError(
            f"{table.sheet.name} holds the policies of the seeds {listed(present)}. Pick one, as "
            f"in {{file: {table.sheet.name}, seed: {present[0]}}}."
        )
    if seed is not None and str(seed) not in present:
        raise InputError(
            f"{table.sheet.name} has no seed {seed}; it has {listed(present) or 'none'}."
        )
    return table if seed is None else table.where((seeds == str(seed)).fill_null(False).to_numpy())


def _from_table(table: Table, space: Space, from_log: bool) -> Floats:
    if from_log:  # a policy may well know states that the log never shows
        table = table.where(lookup.find_states(space, table) != lookup.MISSING)
    states = lookup.known_states(space, table)
    pairs = lookup.known_pairs(space, table, states)
    table.refuse(
        ~pl.Series(pairs).is_first_distinct(),
        "It is listed twice. Keep one.",
        *space.columns,
        "action",
    )
    probability = _probabilities(table)
    sums = totals(states, probability, space.states)
    if len(wrong := np.flatnonzero(np.abs(sums[states] - 1) > SUM_TOLERANCE)):
        state = states[wrong[0]]
        fix = "Make them sum to 1." if "probability" in table else "Add a `probability` column."
        raise table.error(
            wrong[0], f"the actions of {space.name_state(state)} sum to {sums[state]:.10g}. {fix}"
        )
    forced = (space.uniform() == 1) & (not from_log)
    policy: Floats = forced.astype(np.float64)
    policy[pairs] = probability / sums[states]
    return policy


def _probabilities(table: Table) -> Floats:
    if "probability" not in table:
        return np.ones(table.frame.height)
    table.require("probability")
    probability: Floats = table.array("probability")
    table.refuse((probability < 0) | (probability > 1), "Use one from 0 to 1.", "probability")
    return probability


def resolve_start(spec: Any, space: Space, inputs: Inputs, own_names: Mapping[str, Any]) -> Start:
    names = list(space.columns)
    if isinstance(spec, Mapping):
        columns = named([Column("probability", "number")], own_names)
        table = read_table(inputs, spec["file"], lookup.state_columns(names, own_names) + columns)
    else:
        records = [state if isinstance(state, Mapping) else {names[0]: state} for state in spec]
        for record in records:
            if set(map(squeezed, record)) != set(map(squeezed, names)):
                example = ", ".join(f"{n}: {c.item(0)}" for n, c in space.columns.items())
                raise InputError(f"write a state with all its columns, as in {{{example}}}.")
        table = records_table("the list", records, lookup.state_columns(names, {}))
    weights = totals(lookup.known_states(space, table), _probabilities(table), space.states)
    if "probability" in table and abs(weights.sum() - 1) > SUM_TOLERANCE:
        raise InputError(
            f"the probabilities in {table.sheet.name} sum to {weights.sum():.10g}. "
            "Make them sum to 1."
        )
    return Start(weights / weights.sum())
