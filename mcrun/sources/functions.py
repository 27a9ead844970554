"""A simulator of plain functions: machine code steps it where Numba can, and otherwise Python."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import cached_property

from mcrun.compiling.fallback import DISABLED
from mcrun.episodes.compiled_stepper import CompiledStepper
from mcrun.episodes.function_stepper import FunctionStepper
from mcrun.episodes.functions import FunctionSimulator
from mcrun.episodes.machine_code import Machine, machine_for
from mcrun.episodes.seeding import generators_restored
from mcrun.episodes.stepper import Stepper
from mcrun.episodes.steps import BLOCK_STEPS
from mcrun.errors import NotCompiled, SimulatorError
from mcrun.learning.learner import Learner
from mcrun.progress import Progress
from mcrun.sources.simulator import SimulatorSource
from mcrun.sources.source import Helpers, Outcome
from mcrun.sources.stepped_blocks import Block, BlockPlayer, SteppedBlocks
from mcrun.user_code.origin import reported
from mcrun.user_code.running import running

FIRST_BLOCK_STEPS, GROWTH = 1024, 1.06


class FunctionSource(SimulatorSource):
    simulator: FunctionSimulator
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
                yield CompiledStepper(simulator, self.rows, progress, seed, self.machine)
            return
        stepper = FunctionStepper(simulator, self.rows, progress, seed)
        with (
            running(simulator.name, SimulatorError, simulator.scope, seed),
            generators_restored(stepper.generators()),
            stepper.seeded(seed, 0),
        ):
            yield stepper

    def steps_in(self, block: int) -> int:
        """The same whoever steps it, or the numbers would differ."""
        return min(int(FIRST_BLOCK_STEPS * GROWTH ** min(block, 1000)), BLOCK_STEPS)

    @contextmanager
    def shared_out(
        self, run: SteppedBlocks, seed: int, helpers: Helpers
    ) -> Iterator[Generator[Block, None, None]]:
        if not isinstance(machine := self.machine, Machine):
            with super().shared_out(run, seed, helpers) as blocks:
                yield blocks
            return

        def new_player() -> BlockPlayer:
            stepper = CompiledStepper(self.simulator, self.rows, run.progress, seed, machine)
            return self.block_player(stepper, seed)

        with reported(self.simulator.name, SimulatorError):
            yield run.by_threads(new_player, 1 if self.exploring else 1 + helpers.processes)
