"""A policy that decides by rollouts in a simulator, as play goes. `deciding.py` has the method.

The base policy is folded into the simulator, so the tries need no table of states. There, the first
action means "do what the base policy does", and the others stand for the state's own in turn.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mcrun.compiling.kernels import DISABLED
from mcrun.config.policy import ByRollouts
from mcrun.config.settings import Config
from mcrun.episodes.policy_table import Choice, policy_table
from mcrun.errors import InputError, NotCompiled
from mcrun.mdp.space import Space
from mcrun.policies.deciding import Decider, check_goal, luck_of
from mcrun.policies.folded_world import FoldedWorld, never_asked
from mcrun.policies.policy import Otherwise, Policy, Refusal, Uniform
from mcrun.progress import Progress
from mcrun.worlds.compiled import CompiledWorld
from mcrun.worlds.functions import FunctionSimulation, FunctionSimulator
from mcrun.worlds.machine_code import Machine, machine_for
from mcrun.worlds.simulator import Simulator
from mcrun.worlds.states import State, StateTable

BY_BASE = -1  # in place of an action's place


class Rollouts(Policy):
    """Each thread has its own worlds. `function` is the base policy, if that is a plain one."""

    def __init__(
        self, spec: ByRollouts, config: Config, simulator: Simulator, base: Policy, function: Any
    ) -> None:
        check_goal(spec, config)
        if not isinstance(simulator, FunctionSimulator):
            raise InputError(f"rollouts go back to a state, and {simulator.why_not_restored}.")
        if simulator.hides_state:
            raise InputError(
                "rollouts begin in the whole state, so they would see what `observe` hides. Remove "
                "`observe`, or use `mcrun control`."
            )
        self.spec = spec
        self.why_not_compiled = ""
        self._config = config
        self._simulator = simulator
        self._base = Otherwise(base, Refusal(spec.base.name, list(simulator.space.columns)))
        self._function = function
        self._is_uniform = base == Uniform()
        self._own = threading.local()

    def choice(self, state: State) -> Choice:
        base = self._base.choice(state)
        assert base
        count = len(state.actions.values)
        horizon = self._simulator.horizon
        steps_left = horizon - state.cells[-1] if horizon else 0
        luck = luck_of(state.cells)
        question = np.arange(1, count + 1), base, luck, steps_left
        if self.machine and not self.machine.witness.objection:
            with suppress(Exception):  # Python will say what is wrong, if anything is
                return self._decider(self._compiled_world, state).decide(*question)
        with self._simulator.opened(int(luck) >> 33):  # which puts back any global generator
            return self._decider(self._python_world, state).decide(*question)

    def _decider(self, new_world: Callable[[int], Any], state: State) -> Decider:
        """Returns this thread's decider in one kind of world, which it moves to a state."""
        count = len(state.actions.values)
        made = vars(self._own)
        most, world, decider = made.get(new_world.__name__, (0, None, None))
        if count > most:
            world = new_world(count)
            space = Space.unlabelled(np.array([0, 1 + count]))
            by_base = policy_table(space, space.deterministic(np.array([0])))
            decider = Decider(self.spec, self._config, world, by_base)
            made[new_world.__name__] = count, world, decider
        world.enter(state)
        assert isinstance(decider, Decider)
        return decider

    @cached_property
    def machine(self) -> Machine | None:
        """The machine code of the folded simulator, if there can be any."""
        if DISABLED:
            return None
        if not (self._function or self._is_uniform):
            self.why_not_compiled = "its base is neither `uniform` nor a plain function"
            return None
        try:
            return machine_for(self._folded(1))
        except NotCompiled as error:
            self.why_not_compiled = str(error)
            return None

    def _folded(self, count: int) -> FunctionSimulator:
        """Returns the folded simulator that can be compiled, for up to so many actions."""
        step = self._simulator.functions.step
        actions = self._simulator.functions.actions
        function = self._function
        are_listed = not callable(actions)
        is_uniform = self._is_uniform

        def folded_step(state: Any, place: int, rng: Any) -> Any:
            legal = actions if are_listed else actions(state)
            if place == BY_BASE and len(legal) == 1:
                place = 0
            if place != BY_BASE:
                action = legal[place] if are_listed else _item_at(legal, place)
            elif is_uniform:
                drawn = int(rng.random() * len(legal))
                action = legal[drawn] if are_listed else _item_at(legal, drawn)
            else:
                action = function(state)
                if action not in legal:
                    raise ValueError
            return step(state, action, rng)

        return self._simulator.folded(folded_step, tuple(range(BY_BASE, count)))

    def _compiled_world(self, count: int) -> CompiledWorld:
        assert self.machine
        folded = self._folded(count)
        states = StateTable(folded.space, folded.usual_options())
        world = CompiledWorld(folded, self.machine, states, never_asked, Progress())
        world.simulation.bits.expect_repeats()
        return world

    def _python_world(self, count: int) -> "TriedWorld":
        simulation = FunctionSimulation(self._simulator, None)
        policies = [self._base, *map(AtPlace, range(count))]
        return TriedWorld(self._simulator, simulation, policies, 0, Progress())


def _item_at(items: Any, place: int) -> Any:
    """Returns `items[place]`, which isn't compiled for a range."""
    for own, item in enumerate(items):
        if own == place:
            return item
    raise IndexError


@dataclass(frozen=True)
class AtPlace(Policy):
    """Takes the action that has this place among a state's own."""

    place: int

    def choice(self, state: State) -> Choice:
        return Choice.of(1.0 * (np.arange(len(state.actions.values)) == self.place))


class TriedWorld(FoldedWorld):
    """Does in Python, and for any base policy, what the compiled folded simulator does."""

    simulation: FunctionSimulation

    def enter(self, state: State) -> None:
        """Makes a state the one that `restore` goes back to."""
        self._entered = state

    def _save(self, _: int) -> int:
        return 0

    def _restore(self, _: int) -> int:
        self._key = self.simulation.place(self._entered.value, self._entered.cells)
        return 0

    def _random_number(self) -> float:
        return float(self.simulation.rng.random())
