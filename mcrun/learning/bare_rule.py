"""A rule with bare tables as a function pointer: compiled if Numba can, else plain Python."""

import ctypes
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from mcrun.arrays import Floats, Records
from mcrun.compiling.pointers import DISABLED, NotCompiled, compiled_pointer, seed_generators
from mcrun.errors import UserCodeError
from mcrun.jit import by_name, stretch
from mcrun.learning.rule_arguments import CALL, OFFERED, TRANSITION, Wishes
from mcrun.user_code.function import UserFunction
from mcrun.user_code.origin import reported
from mcrun.user_code.running import running

Outcome = TypeVar("Outcome")
Pointer = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 6)
Step = namedtuple("Step", TRANSITION.names or ())  # type: ignore[misc]
Call = namedtuple("Call", CALL.names or ())  # type: ignore[misc]
NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64}


class CompiledRuleFailed(BaseException):
    """Compiled code keeps no line numbers. The run is repeated, with this call in Python."""

    def __init__(self, call: int) -> None:
        self.call = call


@dataclass(frozen=True)
class Binding:
    """A rule as one run calls it."""

    wishes: Wishes
    parameters: Records
    compiled: Any  # None where it runs as Python
    in_python: Callable[[Records, Records, Floats, Floats], None]
    python_call: int


class BareRule:
    def __init__(
        self, rule: Any, values: Mapping[str, Any], origin: UserFunction | None, in_python: bool
    ) -> None:
        """`values` are those of its parameters."""
        self.rule, self.origin, self.wishes = rule, origin, Wishes.of(rule)
        # Numbers are passed as data, so that a sweep over them compiles nothing.
        self.numbers = {name: value for name, value in values.items() if _is_number(value)}
        self.constants = {name: value for name, value in values.items() if name not in self.numbers}
        fields = [(name, NUMBERS[type(value)]) for name, value in self.numbers.items()]
        self.parameters = np.array([tuple(self.numbers.values())], np.dtype(fields, align=True))
        self.compiled, self.why_not_compiled = None, ""
        if not (in_python or DISABLED):
            try:
                with origin.scope() if origin else nullcontext():
                    self.compiled = self._compile()
            except NotCompiled as error:
                self.why_not_compiled = str(error)

    def _caller(self, rule: Any, constants: Mapping[str, Any]) -> Any:
        spelled = {name: source for name, source in OFFERED.items() if name not in constants}
        spelled |= {name: f"_numbers.{name}" for name in self.numbers}
        spelled |= {name: f"_by_state[{i}]" for i, name in enumerate(self.wishes.by_state)}
        spelled |= {name: f"_by_pair[{i}]" for i, name in enumerate(self.wishes.by_pair)}
        return by_name(
            rule, ("_call", "_numbers", "_steps", "_by_state", "_by_pair"), spelled, constants
        )

    def _compile(self) -> Any:
        numbers, by_state_count = self.parameters.dtype, len(self.wishes.by_state)
        by_pair_count, stepwise = len(self.wishes.by_pair), self.wishes.stepwise

        def adapted(caller: Any, carray: Any) -> Any:
            def adaptor(
                calls: Any, given: Any, steps: Any, ends: Any, by_state: Any, by_pair: Any
            ) -> int:
                call, first = carray(calls, 1, CALL)[0], 0
                batch: int = 1 if stepwise else call.batch  # so the loop compiles away
                values = carray(given, 1, numbers)[0]
                state_tables = carray(by_state, (by_state_count, call.rows), np.float64)
                pair_tables = carray(by_pair, (by_pair_count, call.rows, call.width), np.float64)
                for succeeded in range(batch):
                    end = carray(ends, batch, np.int64)[succeeded]
                    if end > first:  # otherwise the episode had no decision
                        episode = stretch(carray(steps, end, TRANSITION), first, end - first)
                        try:
                            caller(call, values, episode, state_tables, pair_tables)
                        except Exception:
                            return succeeded
                    first, call.n = end, call.n + 1
                return batch

            return adaptor

        return compiled_pointer(
            self.rule, self._caller, self.constants, adapted, Pointer, str(numbers)
        )

    def run(self, seed: int, work: Callable[[Binding], Outcome]) -> Outcome:
        """Do one seed's `work`. An exception in the rule is reported with its line."""
        try:
            with self._bound(seed, 0) as binding:
                return work(binding)
        except CompiledRuleFailed as failure:
            call = failure.call
        try:
            with self._bound(seed, call) as binding:
                work(binding)
        except CompiledRuleFailed:
            pass
        raise UserCodeError(
            f"{self.name} raised an exception in its call number {call:,}, but only when compiled. "
            "To see the line, run it with NUMBA_DISABLE_JIT=1."
        )

    @property
    def name(self) -> str:
        return str(self.origin.name if self.origin else self.rule.__name__)

    @contextmanager
    def _bound(self, seed: int, python_call: int) -> Iterator[Binding]:
        rule, constants, origin = self.rule, self.constants, self.origin
        if (
            origin and not self.compiled
        ):  # in Python it may keep state, which one seed must not pass on
            origin = origin.reload()
            rule = getattr(origin.value, "py_func", origin.value)
            fresh = Wishes.of(rule).parameters
            own = self.wishes.parameters
            constants = {n: fresh[n] if v is own[n] else v for n, v in constants.items()}
        caller, numbers = self._caller(rule, constants), SimpleNamespace(**self.numbers)

        def in_python(calls: Records, steps: Records, by_state: Floats, by_pair: Floats) -> None:
            call = Call._make(calls.item(0))
            episode = list(map(Step._make, steps.tolist()))
            try:
                # Compiled, a division by 0 is an error. In the repeated call it must be too.
                with np.errstate(divide="raise", invalid="raise") if python_call else nullcontext():
                    caller(call, numbers, episode, by_state, by_pair)
            except (Exception, SystemExit):
                with reported(self.name, UserCodeError):
                    raise

        if self.compiled and self.wishes.mentions("random"):
            seed_generators(int(np.random.SeedSequence(seed, spawn_key=[3]).generate_state(1)[0]))
        alone = origin and (python_call or not self.compiled)
        with (
            running(self.name, UserCodeError, origin.scope, seed)
            if origin and alone
            else nullcontext(),
            np.errstate(all="ignore"),
        ):
            yield Binding(self.wishes, self.parameters, self.compiled, in_python, python_call)


def _is_number(value: Any) -> bool:
    return type(value) in NUMBERS and (isinstance(value, float) or abs(value) < 2**63)
