"""The one reader of the keys `policy` and `behavior`. It turns any form into a `Policy`."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Floats, totals
from mcrun.config.algo import Algo
from mcrun.config.policy import Adjusted, ByRollouts, InColumn, OneAction, PolicySpec, Written
from mcrun.config.settings import Config
from mcrun.errors import InputError, UserCodeError, listed, shown, suggest
from mcrun.files.columns import Column, named, state_columns
from mcrun.files.frames import File, is_frame
from mcrun.files.inputs import Inputs, name_of
from mcrun.files.probabilities import check_sums, read_probabilities
from mcrun.files.table import Table, read_table, records_table
from mcrun.learning.signature import parameters_of
from mcrun.mdp import lookup
from mcrun.mdp.long_run import solver_for
from mcrun.mdp.solver import Budget
from mcrun.mdp.space import Cells
from mcrun.methods.own import parameter_value
from mcrun.parsers import Text, about, normalise_name, number, typed
from mcrun.policies.deciding import in_model
from mcrun.policies.objects import Order, as_answer, policy_rows
from mcrun.policies.policy import (
    Always,
    Asked,
    Otherwise,
    Policy,
    Softened,
    Tabulated,
    Uniform,
    Unlisted,
    place_among,
)
from mcrun.policies.rollouts import Rollouts
from mcrun.problems.problem import Problem
from mcrun.user_code.function import UserFunction, in_scope, load_function
from mcrun.user_code.objects import UserObject
from mcrun.user_code.origin import reported
from mcrun.user_code.purity import Watched
from mcrun.worlds.states import State, StateTable


class PolicyReader:
    """Reads the policies of one experiment."""

    def __init__(self, inputs: Inputs, config: Config) -> None:
        self.inputs = inputs
        self.notes: list[str] = []  # on how the policies were read
        self.functions: dict[Any, UserFunction] = {}  # those that have been loaded
        self.only_state: str | None = None  # if a problem has just one, a file needs no states
        self.blank_state: str | None = None  # what an empty cell of a state stands for, if anything
        self.by_rollouts: list[Rollouts] = []  # those that decide as play goes
        self._config = config
        self._own_names = config.columns
        # Each is kept with its source, so that no other object gets the same id.
        self._tables: dict[tuple[Any, int | None], tuple[Any, Table]] = {}

    def read(self, spec: PolicySpec, problem: Problem) -> Policy:
        """Returns the policy that a spec stands for in a problem, or refuses it."""
        if problem.simulator and not problem.simulator.lists_actions:
            return self._unlisted(spec)
        policy: Policy
        match spec:
            case Adjusted(base, otherwise):
                policy = self.read(base, problem)
                if otherwise:
                    policy = Otherwise(policy, self.read(otherwise, problem))
            case Written():
                policy = self._written(spec, problem)
            case ByRollouts():
                policy = self._by_rollouts(spec, problem)
            case OneAction(action):
                _check_action(action, problem)
                policy = Always(action)
            case InColumn():
                raise InputError(
                    "only a whole candidate of `mcrun evaluate` can be a column. Give a file."
                )
            case _:
                policy = self._named(spec.name, problem)
        if epsilon := self.epsilon(spec):
            policy = Softened(policy, epsilon)
        return policy

    def _unlisted(self, spec: PolicySpec) -> Policy:
        if rule := self.plain_function(spec):
            return Unlisted(_calling(self.function(rule), self.parameters(rule)))
        if isinstance(spec, OneAction):
            action = typed(Text(spec.action))
            return Unlisted(lambda state: action)
        raise InputError(
            f"{spec.name} needs a list of actions, and this simulator has none. Give a function "
            "that returns the action, or give `actions` to mcrun.simulator."
        )

    def _by_rollouts(self, spec: ByRollouts, problem: Problem) -> Policy:
        base = self.read(spec.base, problem)
        if problem.simulator:
            rule = self.plain_function(spec.base)
            function = rule and partial(self.function(rule).plain, **self.parameters(rule))
            policy = Rollouts(spec, self._config, problem.simulator, base, function)
            self.by_rollouts.append(policy)
            return policy
        if not problem.model:
            raise InputError("rollouts try the actions in a simulator or a model. Give `env`.")
        probability = in_model(spec, self._config, problem.model, base.tabulate(problem.space))
        return Tabulated(StateTable(problem.space), probability)

    def plain_function(self, spec: PolicySpec) -> Algo | None:
        """Returns a spec's function with its parameters, if nothing but that function acts."""
        while isinstance(spec, Adjusted) and not (spec.otherwise or spec.epsilon):
            spec = spec.base
        if isinstance(spec, Written) and not self.epsilon(spec):
            return spec.function
        return None

    def _named(self, word: str, problem: Problem) -> Policy:
        if normalise_name(word) == "uniform":
            return Uniform()
        if word == "optimal":
            if problem.model is None:
                raise InputError("`optimal` needs an environment with a model. Give a policy file.")
            solver = solver_for(problem.model, self._config.gamma, self._config.per)
            optimal = solver.optimise(Budget())
            return Tabulated(StateTable(problem.space), optimal.policy)
        for name, probability in problem.policies.items():
            if normalise_name(name) == normalise_name(word):
                return Tabulated(StateTable(problem.space), probability)
        advice = suggest(word, ["uniform", "optimal", *problem.policies])
        raise InputError(f"{shown(word)} is neither a known policy nor a file's path. {advice}")

    def _written(self, written: Written, problem: Problem) -> Policy:
        """Listed states are all looked up at once, so that a mistake shows before any play."""
        if not problem.finds_states:
            probability = self._tabulation(self.table(written, problem), problem)
            return Tabulated(StateTable(problem.space), probability)

        source = written.source
        name = written.name
        assert problem.simulator
        if problem.simulator.why_no_tables and not written.function:
            raise InputError(f"{name} is a table, and {problem.simulator.why_no_tables}.")
        if isinstance(source, Algo):
            answer = _by_calling(self.function(source), self.parameters(source))
        elif isinstance(source, Path) or is_frame(source.value):
            answer = self._by_looking_up(self.table(written, problem), problem)
        elif callable(source.value):
            answer = _by_calling(UserFunction(source.name, source.value), {})
        elif isinstance(source.value, Mapping):
            answer = partial(_from_mapping, source.value)
        else:
            raise InputError(
                f"got {shown(source.value)}, but this simulator's states have no numbers before "
                "they are found. Give a function of the state, a dict, a file or a DataFrame."
            )
        return Asked(answer, name, list(problem.space.columns))

    def function(self, spec: Algo) -> UserFunction:
        """Returns a policy's function as the user wrote it. A file is run only once."""
        assert not isinstance(spec.name, str)
        key = id(spec.name.value) if isinstance(spec.name, UserObject) else spec.name
        if key not in self.functions:
            self.functions[key] = load_function(spec.name, self.inputs)
        return self.functions[key]

    def parameters(self, spec: Algo) -> dict[str, Any]:
        """Returns the arguments that a spec gives to its function, after the state."""
        function = self.function(spec)
        defaults = parameters_of(function.plain)
        given = {}
        for name, value in spec.parameters.items():
            if name in defaults:
                with about(name):
                    given[name] = parameter_value(value, defaults[name])
            elif name != "epsilon":
                advice = "Give it an argument with a default."
                if defaults:
                    advice = suggest(name, defaults)
                raise InputError(f"{function.name} has no parameter {shown(name)}. {advice}")
        try:
            inspect.signature(function.plain).bind("state", **given)
        except TypeError:
            raise InputError(
                f"{function.name} must take the state, and have a default for any other argument."
            ) from None
        return given

    def epsilon(self, spec: PolicySpec) -> float:
        """Returns how often a spec acts at random. A function's own `epsilon` is no such share."""
        match spec:
            case Adjusted():
                return spec.epsilon or 0.0
            case Written(Algo() as function) if "epsilon" not in self.parameters(function):
                with about("epsilon"):
                    return number(0, 1)(function.parameters.get("epsilon", 0))
        return 0.0

    def table(self, written: Written, problem: Problem) -> Table:
        """Returns a policy as the rows of a policy file. A function is asked about each state."""
        source = written.source
        seed = written.seed
        key = (source if isinstance(source, Path) else id(source), seed)
        if key not in self._tables:
            self._tables[key] = source, self._checked(self._rows(source, seed, problem), problem)
        return self._tables[key][1]

    def _rows(self, source: File | Algo, seed: int | None, problem: Problem) -> Table:
        columns = self._columns(problem)
        if isinstance(source, Algo):
            function = self.function(source)
            with function.scope():
                value = partial(function.plain, **self.parameters(source))
                rows = self._answers(value, function.name, problem)
            return records_table(function.name, rows, columns)
        if isinstance(source, Path) or is_frame(source.value):
            return _one_seed(read_table(self.inputs, source, columns), seed)
        rows = self._answers(source.value, source.name, problem)
        return records_table(name_of(source), rows, columns)

    def _answers(self, policy: Any, name: str, problem: Problem) -> list[dict[str, Any]]:
        if problem.borders and callable(policy):
            self.notes.append(f"{name} gets the bins' numbers, and not the observation.")
        return policy_rows(policy, name, problem)

    def _columns(self, problem: Problem) -> list[Column]:
        own = list(problem.own_space.columns)
        state = state_columns(own, self._own_names.get("state"))
        state += [Column(name, "label") for name in problem.space.columns if name not in own]
        state = [column._replace(optional=len(state) > 1) for column in state]
        state[0] = state[0]._replace(constant=self.only_state)
        others = [
            Column("action", "label"),
            Column("probability", "number", optional=True),
            Column("seed", "label", optional=True),
        ]
        return state + named(others, self._own_names)

    def _checked(self, table: Table, problem: Problem) -> Table:
        names = list(problem.space.columns)
        present = [name for name in names if name in table.frame]
        if not present:
            raise InputError(
                f"{table.sheet.name} has none of the state's columns: {listed(names)}. Add or "
                "rename one, or give the file's own names with the key `columns`."
            )
        if lacking := [name for name in problem.own_space.columns if name not in present]:
            self.notes.append(
                f"{table.sheet.name} has no column {listed(map(shown, lacking))}, so it does the "
                "same whatever that holds."
            )
        if self.blank_state:
            table = table.filled(present, self.blank_state)
        table.require(*present, "action")
        return table

    def _shares(self, table: Table, states: Any, subject: Callable[[int], str]) -> Floats:
        """Returns each row's probability, given a number for each row's state."""
        self.notes += check_sums(table, states, subject)
        probability = read_probabilities(table)
        return np.asarray(probability / totals(states, probability, 0)[states])

    def _tabulation(self, table: Table, problem: Problem) -> Floats:
        """Returns each pair's probability. A state with one action takes it, even with no row."""
        space = problem.space
        # A policy may well know states that a log never shows.
        table, states = lookup.for_each_state(space, table, strict=not problem.is_only_logged)
        pairs = lookup.known_pairs(space, table, states)
        _refuse_repeats(table, pairs, list(space.columns))
        probability = np.zeros(space.pairs)
        if not problem.is_only_logged:
            probability[space.uniform() == 1] = 1
        subject = lambda state: f"the actions of {space.name_state(state)}"  # noqa: E731
        probability[pairs] = self._shares(table, states, subject)
        return probability

    def _by_looking_up(self, table: Table, problem: Problem) -> Callable[[State], Any]:
        names = list(problem.space.columns)
        present = [name for name in names if name in table.frame]
        places = [names.index(name) for name in present]
        _refuse_repeats(table, table.distinct([*present, "action"])[0], present)
        for name, place in zip(present, places, strict=True):
            _refuse_stray_text(table, name, place, problem)
        states = table.distinct(present)[0]
        shares = self._shares(table, states, lambda _: "the actions of this state").tolist()

        @cache
        def answers(are_text: tuple[bool, ...]) -> dict[Cells, dict[str, float]]:
            """The label 1.0 is the number 1, but isn't the name `1`. So a state's kinds decide."""
            columns = list(map(partial(_cells, table), present, are_text))
            labels = table.frame["action"].cast(pl.String)
            found: dict[Cells, dict[str, float]] = {}
            for cells, label, share in zip(zip(*columns, strict=True), labels, shares, strict=True):
                found.setdefault(cells, {})[label] = share
            return found

        def answer(state: State) -> Any:
            cells = tuple([state.cells[place] for place in places])
            return answers(tuple([isinstance(cell, str) for cell in cells])).get(cells)

        return answer


def _check_action(label: str, problem: Problem) -> None:
    """Refuses an action that no state has, since a misspelled one would pass for `uniform`."""
    known = problem.space.actions
    where = ""
    if problem.simulator and not known:
        where = " in the states that a trial came to"
        for actions in dict.fromkeys(
            state.actions for state in problem.simulator.states_on_a_walk()
        ):
            known = tuple(dict.fromkeys([*known, *actions.labels]))
            if place_among(actions.labels, label) is not None:
                return
    if place_among(known, label) is None:
        raise InputError(f"there is no action {shown(label)}{where}. {suggest(label, known)}")


def _refuse_stray_text(table: Table, column: str, place: int, problem: Problem) -> None:
    """Refuses `n/a` or `12 kg` in a column where a simulator's states have numbers.

    Such a row would match no state, and `otherwise` would hide that.
    """
    assert problem.simulator
    cells = lookup.typed_cells(table, column)
    is_no_number = [isinstance(cell, str) or math.isnan(cell) for cell in cells]
    if not any(is_no_number):
        return
    states = problem.simulator.states_on_a_walk()
    if not any(isinstance(state.cells[place], str) for state in states):
        advice = "The states have numbers there, such as 2 or 0.5."
        table.refuse(pl.Series(is_no_number), advice, column)


def _calling(function: UserFunction, parameters: Mapping[str, Any]) -> Callable[[State], Any]:
    """Returns a function that gives the user's own answer for a state."""
    ask = in_scope(partial(function.plain, **parameters), function.scope)
    watched = Watched(ask, function.plain, function.name)

    def answer(state: State) -> Any:
        try:
            return watched(state.value)
        except (Exception, SystemExit):
            with reported(function.name, UserCodeError):
                raise

    return answer


def _by_calling(function: UserFunction, parameters: Mapping[str, Any]) -> Callable[[State], Any]:
    """Returns the same in a form that `Asked` takes."""
    call = _calling(function, parameters)

    def answer(state: State) -> Any:
        given = call(state)
        return given if type(given) in (int, str) else _answer_in(state, given)

    return answer


def _from_mapping(by_state: Mapping[Any, Any], state: State) -> Any:
    return _answer_in(state, by_state.get(state.value, by_state.get(state.cells)))


def _answer_in(state: State, given: Any) -> Any:
    if not isinstance(given, list | np.ndarray):
        return given
    labels = state.actions.labels
    numbers = [int(label) for label in labels if label.isdecimal()]
    return as_answer(given, labels, Order.SAME if numbers == sorted(numbers) else Order.OTHER)


def _refuse_repeats(table: Table, pairs: Any, state_names: list[str]) -> None:
    repeated = ~pl.Series(pairs).is_first_distinct()
    table.refuse(repeated, "It is listed twice. Keep one.", *state_names, "action")


def _cells(table: Table, column: str, is_text: bool) -> list[Any]:
    if is_text:
        return table.frame[column].cast(pl.String).to_list()
    return lookup.typed_cells(table, column)


def _one_seed(table: Table, seed: int | None) -> Table:
    """Returns one seed's rows of a table that a run with several has written."""
    seeds = pl.Series([], dtype=pl.String)
    if "seed" in table:
        seeds = table.frame["seed"].cast(pl.String)
    present = seeds.drop_nulls().unique(maintain_order=True).to_list()
    if seed is None:
        if len(present) > 1:
            raise InputError(
                f"{table.sheet.name} holds the policies of the seeds {listed(present)}. Pick one: "
                f"in place of its PATH, write {{file: PATH, seed: {present[0]}}}."
            )
        return table
    if str(seed) not in present:
        raise InputError(
            f"{table.sheet.name} has no seed {seed}; it has {listed(present) or 'none'}."
        )
    return table.where((seeds == str(seed)).fill_null(False).to_numpy())
