"""Folding policies into a simulator, so that they can be played with no table of states.

`paired.py` says why. In Python, a `FoldedWorld` does that for any policy and simulator. A policy's
function can also be compiled into a simulator's own `step`.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats
from mcrun.errors import NotCompiled
from mcrun.playing.fixed_policy import FollowingPolicy
from mcrun.playing.paired import PairedPlayer, Terms, new_scores
from mcrun.policies.folded_world import FoldedWorld, never_asked
from mcrun.policies.policy import Policy, Uniform
from mcrun.progress import Progress
from mcrun.worlds.compiled import CompiledWorld
from mcrun.worlds.functions import FunctionSimulation, FunctionSimulator
from mcrun.worlds.machine_code import Machine, machine_for
from mcrun.worlds.simulator import Simulation, Simulator
from mcrun.worlds.states import Options, State, StateTable, TableFull

MOST_STATES = 300_000  # in the tables of all policies together. Past that, Python plays on
TRIALS = 10  # episodes, which show whether a simulator repeats itself
TRIAL_STEPS = 100

FOLDED_STEP = """
def folded(state, parameters, rng):
    action = policy({seen}, {parameters})
    if not ({is_legal}):
        raise ValueError
    return step(state, action, rng)
"""


class PythonPlayer:
    """Plays some policies in a simulation. `columns` are their places in the scores."""

    def __init__(
        self,
        simulator: Simulator,
        simulation: Simulation,
        policies: Mapping[int, Policy],
        terms: Terms,
        progress: Progress,
    ) -> None:
        world = FoldedWorld(simulator, simulation, [*policies.values()], int(terms.luck), progress)
        self._world = world
        self._terms = terms
        self._all = PairedPlayer(world, list(policies), progress.stop, turn=world.turn)
        self._first = PairedPlayer(world, [0], progress.stop, turn=world.turn)

    def play(self, terms: Terms, first: int, scores: Floats) -> None:
        self._world.simulation.play_seeded(partial(self._all.play, terms, first, scores))

    def repeats(self) -> bool:
        """Says whether a few episodes come out the same when they are played again."""
        rule = self._terms.stop_rule
        limit = min(rule.limit, TRIAL_STEPS)
        short = rule._replace(limit=limit, highest_limit=limit)
        terms = self._terms._replace(warmup=0, stagger=0, stop_rule=short)
        trials = [new_scores(TRIALS, 1, 1 + len(self._world.measures)) for _ in range(2)]
        for scores in trials:
            self._world.simulation.play_seeded(partial(self._first.play, terms, 0, scores))
        return bool(np.array_equal(trials[0], trials[1]))


class Group(NamedTuple):
    """Policies that are one function with different parameters, compiled into the step."""

    columns: list[int]
    simulator: FunctionSimulator  # the folded one
    machine: Machine


def compiled_group(
    simulator: FunctionSimulator, function: Any, parameters: Mapping[int, Mapping[str, Any]]
) -> Group:
    """Folds a function into a simulator, with the parameters of each column. Raises NotCompiled.

    The parameters become the actions, so they are data, and one compilation serves all.
    """
    functions = simulator.functions
    names = list(next(iter(parameters.values())))
    source = FOLDED_STEP.format(
        seen="observe(state)" if functions.observe else "state",
        parameters=", ".join(f"{name}=parameters[{place}]" for place, name in enumerate(names, 1)),
        is_legal=_test_of_legality(functions.actions),
    )
    made = {**vars(functions), "policy": function, "__name__": __name__}
    exec(compile(source, "<mcrun>", "exec"), made)
    actions = tuple((column, *(own[n] for n in names)) for column, own in parameters.items())
    folded = simulator.folded(made["folded"], actions)
    return Group(list(parameters), folded, machine_for(folded))


def _test_of_legality(actions: Any) -> str:
    if actions is None:
        return "True"
    if callable(actions):
        return "action in actions(state)"
    lowest = actions[0]
    if type(lowest) is int and actions == tuple(range(lowest, lowest + len(actions))):
        return f"{lowest} <= action <= {actions[-1]} and action % 1 == 0"
    return "action in actions"


class CompiledPlayer:
    """One thread's player for a compiled simulator. Each policy takes the quickest way it can.

    Args:
        policies: All of them.
        groups: Those among them that are compiled into the step.
        machine: The machine code of the simulator itself, in which the others play by a table.
    """

    def __init__(
        self,
        simulator: FunctionSimulator,
        machine: Machine | None,
        policies: Sequence[Policy],
        groups: Sequence[Group],
        setting: tuple[Terms, Sequence[str] | None, Progress],
    ) -> None:
        self._simulator = simulator
        self._policies = policies
        self._terms, self._measures, self._progress = setting
        self._in_python: dict[tuple[int, ...], PythonPlayer] = {}
        self._folded = list(map(self._folded_player, groups))
        others = sorted(set(range(len(policies))).difference(*(group.columns for group in groups)))
        self._tabled: dict[int, PairedPlayer] = {}
        self._others = others
        for column in others:
            assert machine
            self._tabled[column] = self._tabled_player(machine, column, MOST_STATES // len(others))

    def _folded_player(self, group: Group) -> PairedPlayer:
        simulator = group.simulator
        states = StateTable(simulator.space, usual=simulator.usual_options())
        world = self._world(simulator, group.machine, states, never_asked)
        world.simulation.bits.expect_repeats()
        return PairedPlayer(world, group.columns, self._progress.stop)

    def _tabled_player(self, machine: Machine, column: int, most: int) -> PairedPlayer:
        simulator = self._simulator
        policy = self._policies[column]

        def describe(state: State) -> Options:
            choice = policy.choice(state)
            assert choice
            return Options(state.actions.labels, choice, choice)

        usual = simulator.usual_options() if policy == Uniform() else None
        states = StateTable(simulator.space, usual, most)
        following = FollowingPolicy(states, np.zeros(0))
        world = self._world(simulator, machine, states, describe)
        return PairedPlayer(world, [column], self._progress.stop, lambda: following.table)

    def _world(
        self, simulator: FunctionSimulator, machine: Machine, states: StateTable, describe: Any
    ) -> CompiledWorld:
        return CompiledWorld(simulator, machine, states, describe, self._progress, self._measures)

    def play(self, terms: Terms, first: int, scores: Floats) -> None:
        for player in self._folded:
            self._play_folded(player, terms, first, scores)
        for column in self._others:
            self._play_tabled(column, terms, first, scores)

    def _play_folded(self, player: PairedPlayer, terms: Terms, first: int, scores: Floats) -> None:
        while len(scores):
            try:
                return player.play(terms, first, scores)
            except NotCompiled:
                raise
            except Exception:
                failed = player.finished
            # With the policy and the step apart, Python can say what is wrong, if anything is.
            self._python(player.columns).play(terms, first + failed, scores[failed : failed + 1])
            first += failed + 1
            scores = scores[failed + 1 :]
        return None

    def _play_tabled(self, column: int, terms: Terms, first: int, scores: Floats) -> None:
        done = 0
        if player := self._tabled.get(column):
            with suppress(TableFull):
                return player.play(terms, first, scores)
            done = player.finished
            del self._tabled[column]
        return self._python([column]).play(terms, first + done, scores[done:])

    def _python(self, columns: Sequence[int]) -> PythonPlayer:
        key = tuple(columns)
        if key not in self._in_python:
            simulation = FunctionSimulation(self._simulator, self._measures, only_rng=True)
            policies = {column: self._policies[column] for column in columns}
            self._in_python[key] = PythonPlayer(
                self._simulator, simulation, policies, self._terms, self._progress
            )
        return self._in_python[key]
