"""From the keys `policy`, `behavior` and `start` to arrays."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Bools, Floats, totals
from mcrun.config.keys import ALWAYS, COLUMN
from mcrun.config.settings import Config
from mcrun.envs.problem import Problem
from mcrun.episodes import lookup
from mcrun.errors import InputError, listed, shown, suggest
from mcrun.files.columns import Column, named, state_columns
from mcrun.files.frames import File, is_frame
from mcrun.files.inputs import Inputs, name_of
from mcrun.files.probabilities import check_sums, read_probabilities
from mcrun.files.table import Table, read_table, records_table
from mcrun.mdp.linear import Budget
from mcrun.mdp.model import Start
from mcrun.mdp.solver import Solver
from mcrun.mdp.space import Space
from mcrun.parsers import normalise_name
from mcrun.sources.policy_objects import policy_rows
from mcrun.user_code.objects import UserObject

LOGGED = "logged"  # the name of the policy that wrote a log


def policy_name(spec: Any) -> str:
    """A file's stem, or the name as given."""
    if isinstance(spec, Mapping) and "base" in spec:
        return f"{policy_name(spec['base'])}-epsilon-{spec['epsilon']:g}"
    if isinstance(spec, Mapping):
        return f"{spec['file'].stem}-seed-{spec['seed']}"
    return spec.stem if isinstance(spec, Path | UserObject) else str(spec).removeprefix(COLUMN)


def base_of(spec: Any) -> Any:
    """The policy without any epsilon around it."""
    return base_of(spec["base"]) if isinstance(spec, Mapping) and "base" in spec else spec


def policy_column(spec: Any) -> str | None:
    """The column of a log that holds a policy's probabilities."""
    return spec.removeprefix(COLUMN) if isinstance(spec, str) and spec.startswith(COLUMN) else None


def policy_names(config: Config) -> list[str]:
    """Of the candidates of `evaluate`."""
    names = [policy_name(spec) for spec in config.policy]
    # The policies of two runs are both called policy.csv, so their folders tell them apart.
    repeated = {name for name, count in Counter([*names, LOGGED]).items() if count > 1}
    names = [
        _in_full(name, spec, number) if name in repeated else name
        for number, (name, spec) in enumerate(zip(names, config.policy, strict=True), 1)
    ]
    if len(set(names)) < len(names):
        config.refuse("policy", f"two candidates have one name: {listed(names)}. Rename a file.")
    return names


def _in_full(name: str, spec: Any, number: int) -> str:
    file = policy_file(spec)
    if file and isinstance(file[0], Path):
        return f"{file[0].parent.name}/{name}"
    return f"{name} {number}" if file else name


def policy_file(spec: Any) -> tuple[File, int | None] | None:
    """The file or object behind a policy, and the seed to pick from it."""
    if isinstance(spec, Mapping):
        return policy_file(spec["base"]) if "base" in spec else (spec["file"], spec["seed"])
    return (spec, None) if isinstance(spec, Path | UserObject) else None


@dataclass
class Policies:
    """Reads policies. A state that a file omits gets no probability, unless it has one action."""

    inputs: Inputs
    own_names: Mapping[str, Any]
    gamma: float
    only_state: str | None = None  # if there is one, a file needs no state column
    blank_state: str | None = None  # what an empty cell of a state stands for, if anything
    notes: list[str] = field(default_factory=list)
    _tables: dict[tuple[Any, int | None], Table] = field(default_factory=dict)

    def table(self, file: tuple[File, int | None], problem: Problem) -> Table:
        """It is read once, and a function is called once."""
        source, seed = file
        if (key := (source if isinstance(source, Path) else id(source), seed)) in self._tables:
            return self._tables[key]
        names = list(problem.space.columns)
        base = list(problem.extension.base.columns) if problem.extension else names
        state = state_columns(base, self.own_names.get("state"))
        state += [Column(name, "label") for name in names if name not in base]
        columns = [c._replace(optional=len(state) > 1) for c in state]
        columns[0] = columns[0]._replace(constant=self.only_state)
        others = [Column("probability", "number", True), Column("seed", "label", True)]
        columns += named([Column("action", "label"), *others], self.own_names)
        if isinstance(source, Path) or is_frame(source.value):
            table = _one_seed(read_table(self.inputs, source, columns), seed)
        else:
            if problem.borders and callable(source.value):
                self.notes.append(f"{source.name} gets the bins' numbers, and not the observation.")
            rows = policy_rows(source.value, source.name, problem)
            table = records_table(name_of(source), rows, columns)

        if not (present := [name for name in names if name in table.frame]):
            raise InputError(
                f"{table.sheet.name} has none of the state's columns: {listed(names)}. Add or "
                "rename one, or give the file's own names with the key `columns`."
            )
        if lacking := [name for name in base if name not in present]:
            self.notes.append(
                f"{table.sheet.name} has no column {listed(map(shown, lacking))}, so it does the "
                "same whatever that holds."
            )
        table = table.filled(present, self.blank_state) if self.blank_state else table
        table.require(*present, "action")
        self._tables[key] = table
        return table

    def chosen(self, spec: Any, problem: Problem) -> Bools:
        """The pairs that it names, and doesn't only come to by spreading evenly."""
        if base_of(spec) == "uniform":
            return np.zeros(problem.space.pairs, np.bool_)
        return self.resolve(base_of(spec), problem) > 0

    def resolve(self, spec: Any, problem: Problem) -> Floats:
        space = problem.space
        if isinstance(spec, Mapping) and "base" in spec:
            base = self.resolve(spec["base"], problem)
            covered = space.per_state(base)[space.pair_state] > 0
            return space.softened(base, spec["epsilon"]) * covered
        if file := policy_file(spec):
            from_log = not (problem.model or problem.simulator)
            return _from_table(self.table(file, problem), space, from_log, self.notes)
        if (action := always_action(spec)) is not None:
            return _always(action, space)
        if policy_column(spec) is not None:
            raise InputError(
                "only a whole candidate of `mcrun evaluate` can be a column. Give a file."
            )
        if spec == "optimal":
            if problem.model is None:
                raise InputError("`optimal` needs an environment with a model. Give a policy file.")
            return Solver(problem.model, self.gamma).optimise(Budget()).policy
        for name, policy in {"uniform": space.uniform(), **problem.policies}.items():
            if normalise_name(name) == normalise_name(spec):
                return policy
        advice = suggest(spec, ["uniform", "optimal", *problem.policies])
        raise InputError(f"{shown(spec)} is neither a known policy nor a file's path. {advice}")


def always_action(spec: Any) -> str | None:
    is_always = isinstance(spec, str) and spec.startswith(ALWAYS)
    return spec.removeprefix(ALWAYS) if is_always else None


def _always(label: str, space: Space) -> Floats:
    """A state that lacks the action takes any of its own. No state of a log is known to lack it."""
    if (action := lookup.find_actions(space.actions, pl.Series([label]))[0]) == lookup.MISSING:
        raise InputError(f"there is no action {shown(label)}. {suggest(label, space.actions)}")
    taken = space.pair_action == action
    return np.where(space.per_state(taken)[space.pair_state] > 0, taken, space.uniform())


def _one_seed(table: Table, seed: int | None) -> Table:
    seeds = (
        table.frame["seed"].cast(pl.String) if "seed" in table else pl.Series([], dtype=pl.String)
    )
    present = seeds.drop_nulls().unique(maintain_order=True).to_list()
    if seed is None and len(present) > 1:
        raise InputError(
            f"{table.sheet.name} holds the policies of the seeds {listed(present)}. Pick one: in "
            f"place of its PATH, write {{file: PATH, seed: {present[0]}}}."
        )
    if seed is not None and str(seed) not in present:
        raise InputError(
            f"{table.sheet.name} has no seed {seed}; it has {listed(present) or 'none'}."
        )
    return table if seed is None else table.where((seeds == str(seed)).fill_null(False).to_numpy())


def _from_table(table: Table, space: Space, from_log: bool, notes: list[str]) -> Floats:
    # A policy may well know states that a log never shows.
    table, states = lookup.for_each_state(space, table, strict=not from_log)
    pairs = lookup.known_pairs(space, table, states)
    table.refuse(
        ~pl.Series(pairs).is_first_distinct(),
        "It is listed twice. Keep one.",
        *space.columns,
        "action",
    )
    notes += check_sums(table, states, lambda state: f"the actions of {space.name_state(state)}")
    probability = read_probabilities(table)
    sums = totals(states, probability, space.states)
    forced = (space.uniform() == 1) & (not from_log)
    policy: Floats = forced.astype(np.float64)
    policy[pairs] = probability / sums[states]
    return policy


def resolve_start(
    spec: Any, space: Space, inputs: Inputs, own_names: Mapping[str, Any]
) -> tuple[Start, list[str]]:
    """With any notes on how it was read."""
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
                example = ", ".join(f"{n}: {c.item(0)}" for n, c in space.columns.items())
                raise InputError(f"write a state with all its columns, as in {{{example}}}.")
        table = records_table("the list", records, state_columns(names, None))
    states = lookup.known_states(space, table)
    notes = check_sums(table, 0 * states, lambda _: "the starts") if "probability" in table else []
    weights = totals(states, read_probabilities(table), space.states)
    return Start(weights / weights.sum()), notes
