"""A user's rule, or a function that explores, behind a pointer: compiled if Numba can."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import numpy as np

from mcrun.compiling.callbacks import callback
from mcrun.compiling.fallback import DISABLED
from mcrun.compiling.functions import compiled_pointer, seed_generators
from mcrun.compiling.interpreted import with_attributes
from mcrun.episodes.seeding import seed_each
from mcrun.errors import NotCompiled, UserCodeError
from mcrun.jit import by_name
from mcrun.learning import plain_steps
from mcrun.learning.action_values import ActionValues, GreedyPolicy
from mcrun.learning.choosing import keep_or_explain, keep_probabilities
from mcrun.learning.replay import for_each_episode
from mcrun.learning.schedule import epsilon_in, this_round
from mcrun.learning.signature import parameters_of
from mcrun.learning.soft_target import softness
from mcrun.learning.tables import Function, Tables
from mcrun.learning.tournament import Tournament
from mcrun.learning.value_averages import GeneralAverages, Target
from mcrun.user_code.function import UserFunction, afresh
from mcrun.user_code.origin import reported
from mcrun.user_code.purity import generators_of
from mcrun.user_code.running import running

Outcome = TypeVar("Outcome")
Bind = Callable[[Callable[[], Tables]], Function]  # to a learner, whose tables may be replaced

HELPERS: dict[str, Any] = {
    helper.__name__: helper
    for helper in (
        *(ActionValues, GreedyPolicy, Tournament, GeneralAverages, Target),
        *(epsilon_in, this_round, softness, keep_probabilities, np.uint32),
    )
}
IN_PYTHON = HELPERS | {
    "keep_probabilities": keep_or_explain,
    "plain": plain_steps,
    **{kind.__name__: plain_steps.without_items(kind) for kind in (ActionValues, GeneralAverages)},
}
NOTHING = callback(lambda _: None)
UNUSED = Function(NOTHING, NOTHING, np.zeros(0))


class CompiledCallFailed(BaseException):
    def __init__(self, call: int) -> None:
        self.call = call


class Callee:
    """`slot` is its field in the tables. `spelled` and `result` are as `by_name` takes them."""

    def __init__(
        self,
        origin: UserFunction,
        parameters: Mapping[str, Any],
        slot: str,
        spelled: Mapping[str, str],
        result: str = "{}",
        in_batches: bool = False,
    ) -> None:
        self.origin, self._result = origin, result
        self.values = values = parameters_of(origin.plain) | dict(parameters)
        self._around = [for_each_episode] * in_batches
        self._spelled = {**spelled, **{name: f"_given_{name}" for name in values}}
        # Numbers are passed as data, so that a sweep over them compiles nothing.
        numbers = {name: value for name, value in values.items() if _fits_a_float(value)}
        self._numbers = np.array(list(numbers.values()), np.float64)
        self._as_data = {
            name: f"{type(value).__name__}(_tables.{slot}.numbers[{index}])"
            for index, (name, value) in enumerate(numbers.items())
        }
        self.pointer, self.why_not_compiled = None, ""
        self.after_call: Callable[[], None] = lambda: None  # only where it runs as Python

    def compile(self, example: Tables) -> None:
        spelled = self._spelled | self._as_data
        constants = {f"_given_{n}": v for n, v in self.values.items() if n not in self._as_data}

        def adapt(compiled: Any) -> Any:
            return by_name(compiled, "_tables", spelled, HELPERS | constants, self._result)

        try:
            with self.origin.scope():
                if not DISABLED:
                    layers, variant = [adapt, *self._around], (spelled, constants, self._around)
                    self.pointer = compiled_pointer(self.origin.plain, layers, example, variant)
        except NotCompiled as error:
            self.why_not_compiled = str(error)

    @contextmanager
    def bound(self, origin: UserFunction, seed: int, repeating: bool) -> Iterator[Bind]:
        """`origin` is this seed's own, where it runs as Python."""
        values = self.values
        if not self.pointer:
            old, new = parameters_of(self.origin.plain), parameters_of(origin.plain)
            values = {name: new[name] if v is old[name] else v for name, v in values.items()}
            seed_each(generators_of(origin.plain), seed)
        spelled = self._spelled | {
            "episode": "plain.episode(_tables)",
            "step": "plain.step(_tables)",
        }
        given = {f"_given_{name}": value for name, value in values.items()}
        call = by_name(origin.plain, "_tables", spelled, IN_PYTHON | given, self._result)
        for around in self._around:
            call = around(call)

        def bind(current: Callable[[], Tables]) -> Function:
            latest: list[Any] = [None, None]  # the tables, and their form for Python

            def in_python(_: int) -> None:
                if latest[0] is not current():
                    latest[:] = current(), with_attributes(current())
                try:
                    call(latest[1])
                except (Exception, SystemExit):
                    with reported(origin.name, UserCodeError):
                        raise
                self.after_call()

            def once_more(address: int) -> None:
                # Compiled, a division by 0 is an error. In the repeated call it must be too.
                with np.errstate(divide="raise", invalid="raise"):
                    in_python(address)
                raise CompiledCallFailed(0)

            python = callback(once_more if repeating and self.pointer else in_python)
            return Function(self.pointer or python, python, self._numbers)

        alone = repeating or not self.pointer
        with running(origin.name, UserCodeError, origin.scope, seed) if alone else nullcontext():
            yield bind


def run_seed(
    callees: Mapping[str, Callee], seed: int, work: Callable[[dict[str, Bind], int], Outcome]
) -> Outcome:
    """`work` gets the functions by their slots, and the number of a call to make in Python."""

    def attempt(python_call: int) -> Outcome:
        with ExitStack() as stack, np.errstate(all="ignore"):
            if callees:
                sequence = np.random.SeedSequence(seed, spawn_key=[3])
                seed_generators(int(sequence.generate_state(1)[0]))
            # In Python they may keep state, which one seed must not pass on.
            plain = {slot: callee.origin for slot, callee in callees.items() if not callee.pointer}
            fresh = dict(zip(plain, afresh(list(plain.values())), strict=True))
            binds = {
                slot: stack.enter_context(
                    callee.bound(fresh.get(slot, callee.origin), seed, bool(python_call))
                )
                for slot, callee in callees.items()
            }
            return work(binds, python_call)

    try:
        return attempt(0)
    except CompiledCallFailed as failure:
        call = failure.call
    with suppress(CompiledCallFailed):
        attempt(call)
    names = " or ".join(callee.origin.name for callee in callees.values() if callee.pointer)
    raise UserCodeError(
        f"{names} raised an exception in call number {call:,}, but only when compiled. "
        "To see the line, run it with NUMBA_DISABLE_JIT=1."
    )


def _fits_a_float(value: Any) -> bool:
    return type(value) in (bool, float) or (type(value) is int and abs(value) <= 2**53)
