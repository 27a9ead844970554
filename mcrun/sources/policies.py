"""From the keys `policy` and `behavior` to arrays."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Bools, Floats, totals
from mcrun.config.algo import Algo
from mcrun.config.policy import always_action, base_of, policy_column, policy_file
from mcrun.envs.problem import Problem
from mcrun.episodes import lookup
from mcrun.errors import InputError, listed, shown, suggest
from mcrun.files.columns import Column, named, state_columns
from mcrun.files.frames import File, is_frame
from mcrun.files.inputs import Inputs, name_of
from mcrun.files.probabilities import check_sums, read_probabilities
from mcrun.files.table import Table, read_table, records_table
from mcrun.learning.signature import parameters_of
from mcrun.mdp.linear import Budget
from mcrun.mdp.solver import Solver
from mcrun.mdp.space import Space
from mcrun.methods.own import parameter_value
from mcrun.parsers import about, normalise_name, number
from mcrun.sources.policy_objects import policy_rows
from mcrun.user_code.function import UserFunction, load_function
from mcrun.user_code.objects import UserObject


@dataclass
class Policies:
    """Reads policies. A state that a file omits gets no probability, unless it has one action."""

    inputs: Inputs
    own_names: Mapping[str, Any]
    gamma: float
    only_state: str | None = None  # if there is one, a file needs no state column
    blank_state: str | None = None  # what an empty cell of a state stands for, if anything
    notes: list[str] = field(default_factory=list)
    functions: dict[Any, UserFunction] = field(default_factory=dict)
    _tables: dict[tuple[Any, int | None], Table] = field(default_factory=dict)

    def function(self, spec: Algo) -> UserFunction:
        """As the user wrote it. `parameters` has its arguments."""
        assert not isinstance(spec.name, str)
        key = id(spec.name.value) if isinstance(spec.name, UserObject) else spec.name
        if key not in self.functions:
            self.functions[key] = load_function(spec.name, self.inputs)
        return self.functions[key]

    def parameters(self, spec: Algo) -> dict[str, Any]:
        function, given = self.function(spec), {}
        defaults = parameters_of(function.plain)
        for name, value in spec.parameters.items():
            if name in defaults:
                with about(name):
                    given[name] = parameter_value(value, defaults[name])
            elif name != "epsilon":
                advice = (
                    suggest(name, defaults) if defaults else "Give it an argument with a default."
                )
                raise InputError(f"{function.name} has no parameter {shown(name)}. {advice}")
        try:
            inspect.signature(function.plain).bind("state", **given)
        except TypeError:
            raise InputError(
                f"{function.name} must take the state, and have a default for any other argument."
            ) from None
        return given

    def epsilon(self, spec: Any) -> float:
        """Beside a function's name it is a parameter, if the function has such a one."""
        if isinstance(spec, Algo) and "epsilon" not in self.parameters(spec):
            with about("epsilon"):
                return number(0, 1)(spec.parameters.get("epsilon", 0))
        return float(spec.get("epsilon", 0)) if isinstance(spec, Mapping) else 0.0

    def table(self, file: tuple[File | Algo, int | None], problem: Problem) -> Table:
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
        if isinstance(source, Algo):
            function = self.function(source)
            source = UserObject(partial(function.plain, **self.parameters(source)), "")
            with function.scope():
                table = self._called(source, function.name, problem, columns)
        elif isinstance(source, Path) or is_frame(source.value):
            table = _one_seed(read_table(self.inputs, source, columns), seed)
        else:
            table = self._called(source, source.name, problem, columns)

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

    def _called(self, policy: Any, name: str, problem: Problem, columns: Any) -> Table:
        if problem.borders and callable(policy.value):
            self.notes.append(f"{name} gets the bins' numbers, and not the observation.")
        rows = policy_rows(policy.value, name, problem)
        return records_table(name if policy.digest == "" else name_of(policy), rows, columns)

    def chosen(self, spec: Any, problem: Problem) -> Bools:
        """The pairs that it names, and doesn't only come to by spreading evenly."""
        if base_of(spec) == "uniform":
            return np.zeros(problem.space.pairs, np.bool_)
        return self.resolve(base_of(spec), problem) > 0

    def resolve(self, spec: Any, problem: Problem) -> Floats:
        space, policy = problem.space, self._plain(spec, problem)
        if isinstance(spec, Mapping) and "otherwise" in spec:
            covered = space.per_state(policy)[space.pair_state] > 0
            policy = np.where(covered, policy, self.resolve(spec["otherwise"], problem))
        if epsilon := self.epsilon(spec):
            covered = space.per_state(policy)[space.pair_state] > 0
            return space.softened(policy, epsilon) * covered
        return policy

    def _plain(self, spec: Any, problem: Problem) -> Floats:
        space = problem.space
        if isinstance(spec, Mapping) and "base" in spec:
            return self.resolve(spec["base"], problem)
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
