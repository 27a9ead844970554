"""A simulator of plain functions: machine code steps it where Numba can, and otherwise Python."""

import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from mcrun.arrays import Floats
from mcrun.compiling.fallback import DISABLED
from mcrun.config.algo import Algo
from mcrun.config.policy import is_function_spec
from mcrun.episodes.acted import acted_machine
from mcrun.episodes.compiled_stepper import CompiledStepper
from mcrun.episodes.function_stepper import FunctionStepper
from mcrun.episodes.functions import ActionLists, FunctionSimulator
from mcrun.episodes.generator import Bits
from mcrun.episodes.machine_code import Machine, machine_for
from mcrun.episodes.seeding import generators_restored
from mcrun.episodes.stepper import Stepper
from mcrun.errors import NotCompiled, SimulatorError
from mcrun.learning.learner import Learner
from mcrun.methods.method import Need
from mcrun.progress import Progress
from mcrun.sources.paired import Paired, Terms
from mcrun.sources.paired_functions import CompiledPlayer, Group
from mcrun.sources.paired_python import FunctionWorld, PythonPlayer
from mcrun.sources.simulator import Candidate, SimulatorSource
from mcrun.sources.source import Helpers, Outcome
from mcrun.sources.stepped_blocks import Block, BlockPlayer, SteppedBlocks
from mcrun.user_code.origin import reported
from mcrun.user_code.running import running

FIRST_BLOCK_STEPS, GROWTH, MOST_BLOCK_STEPS = 1024, 1.06, 2**18


class FunctionSource(SimulatorSource):
    simulator: FunctionSimulator
    suits = Need.BRANCHING
    how_to_seed = "Draw only from `rng`"

    @cached_property
    def machine(self) -> Machine | str:
        """Or why there is none. It takes a second, so it is made only once it is wanted."""
        try:
            return "" if DISABLED else machine_for(self.simulator)
        except NotCompiled as error:
            return str(error)

    @property
    def runs_python(self) -> bool:
        return isinstance(self.machine, str)

    @property
    def wants_processes(self) -> bool:
        return isinstance(self.machine, str) or self.machine.grows_lists

    @property
    def run_notes(self) -> list[str]:
        if not (self.runs_python and self.machine):
            return []
        return [
            f"{self.simulator.name} runs as plain Python, which is much slower. Numba can't "
            f"compile it: {self.machine}."
        ]

    def attempt(self, work: Callable[[], Outcome]) -> Outcome:
        """Play may come to a state that machine code can't hold. Python gives the same numbers."""
        try:
            return work()
        except NotCompiled as error:
            self.machine = str(error)
            return work()

    @contextmanager
    def stepper(
        self, seed: int, progress: Progress, learner: Learner | None = None
    ) -> Iterator[Stepper]:
        simulator = self.simulator
        if isinstance(self.machine, Machine):
            with reported(simulator.name, SimulatorError):
                compiled = CompiledStepper(simulator, self.rows, progress, seed, self.machine)
                if self.needs(Need.BRANCHING):
                    compiled.expect_repeats()
                yield compiled
            return
        stepper = FunctionStepper(simulator, self.rows, progress, seed)
        with (
            running(simulator.name, SimulatorError, simulator.scope, seed),
            generators_restored(simulator.generators()),
            stepper.seeded(seed, 0),
        ):
            yield stepper

    def steps_in(self, block: int) -> int:
        """The same whoever steps it, or the numbers would differ."""
        return min(int(FIRST_BLOCK_STEPS * GROWTH ** min(block, 1000)), MOST_BLOCK_STEPS)

    @contextmanager
    def shared_out(
        self, run: SteppedBlocks, seed: int, helpers: Helpers
    ) -> Iterator[Generator[Block, None, None]]:
        if isinstance(machine := self.machine, str) or machine.grows_lists:
            with super().shared_out(run, seed, helpers) as blocks:
                yield blocks
            return

        def new_player() -> BlockPlayer:
            stepper = CompiledStepper(self.simulator, self.rows, run.progress, seed, machine)
            return self.block_player(stepper, seed)

        with reported(self.simulator.name, SimulatorError):
            yield run.by_threads(new_player, 1 if self.exploring else 1 + helpers.processes)

    @cached_property
    def _fields(self) -> tuple[str, ...]:
        """Of its reward. A first step shows them."""
        simulator, rng = self.simulator, Bits().generator()
        with running(simulator.name, SimulatorError, simulator.scope, 0):
            state = simulator.begin(rng)
            action = ActionLists(simulator).of(state).values[0]
            result = simulator.functions.step(state, action, rng)
        simulator.outcome(result, state, action)
        return tuple(getattr(result[1], "_fields", ()))

    def measures(self) -> list[str]:
        if "reward" in self._fields[1:]:
            raise self.simulator.refuse("a reward's first field is the reward. Put `reward` first.")
        if not set(self.config.measures) <= {"reward", *self._fields}:
            super().measures()
        return [name for name in self._fields if name != "reward"]

    @contextmanager
    def paired(
        self, candidates: Sequence[Candidate], terms: Terms, progress: Progress
    ) -> Iterator[Paired]:
        simulator, policies = self.simulator, [candidate.policy for candidate in candidates]
        fields, groups = None if self.control else len(self.measures()), self._groups(candidates)
        if (
            groups
            and "machine" not in vars(self)
            and sum(len(g.policies) for g in groups) == len(policies)
        ):
            self.machine = groups[0].machine  # the step compiles, and no other machine is needed
        if isinstance(self.machine, str):
            with (
                running(simulator.name, SimulatorError, simulator.scope, 0),
                generators_restored(simulator.generators()),
            ):
                player = PythonPlayer(
                    FunctionWorld(simulator, fields, True), policies, terms, progress.stop
                )
                where: Any = "processes" if player.repeats(fields or 0) else "here"
                yield Paired(partial(player.play, policies=range(len(policies))), where)
            return
        machine, own = self.machine, threading.local()

        def play(first: int, scores: Floats) -> None:
            if not hasattr(own, "player"):
                own.player = CompiledPlayer(
                    simulator, policies, groups, machine, terms, fields, progress
                )
            with reported(simulator.name, SimulatorError):
                own.player.play(first, scores)

        grows_lists = machine.grows_lists or any(group.machine.grows_lists for group in groups)
        yield Paired(play, "processes" if grows_lists else "threads")

    def _groups(self, candidates: Sequence[Candidate]) -> list[Group]:
        """The candidates that are a plain function, which can be compiled into the step."""
        alike: dict[Any, dict[int, Any]] = defaultdict(dict)
        for number, (_, spec) in enumerate(candidates):
            while isinstance(spec, Mapping) and set(spec) == {"base", "label"}:
                spec = spec["base"]
            if is_function_spec(spec) and not self.policies.epsilon(spec):
                spec = spec if isinstance(spec, Algo) else Algo(spec, {})
                given = self.policies.parameters(spec)
                alike[self.policies.function(spec).plain, *sorted(given)][number] = given
        groups = []
        for (function, *_), parameters in alike.items() if not DISABLED else ():
            with suppress(NotCompiled):
                compiled = acted_machine(self.simulator, function, list(parameters.values()))
                groups.append(Group(list(parameters), *compiled))
        return groups
