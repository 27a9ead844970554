"""Calling a user's rule or way to explore: as machine code if Numba can, and otherwise in Python.

Our own rules with plain arrays are called in the same way.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mcrun.compiling.helpers import Callback
from mcrun.compiling.kernels import DISABLED
from mcrun.compiling.user_functions import compiled_address, seed_generators
from mcrun.errors import NotCompiled, UserCodeError
from mcrun.jit import by_name
from mcrun.learning.action_values import ActionValues, GreedyPolicy, Tournament
from mcrun.learning.agent import FIRST, WATCHED, Agent, CallCounts, Function, RuleStep, epsilon_in
from mcrun.learning.averages import GeneralAverages, Target
from mcrun.learning.schedules import round_of, softness
from mcrun.learning.signature import parameters_of
from mcrun.user_code.function import UserFunction, afresh
from mcrun.user_code.origin import reported
from mcrun.user_code.purity import generators_of
from mcrun.user_code.running import running, seed_each

Result = TypeVar("Result")
# Makes a `Function`, given a way to get the tuple with its arguments, which may move as it grows.
Bind = Callable[[Callable[[], Any]], Function]

# The names that the expressions in `signature.py` use.
HELPERS: dict[str, Any] = {
    "FIRST": FIRST,
    "uint32": np.uint32,
    **{kind.__name__: kind for kind in (ActionValues, GeneralAverages)},
    **{kind.__name__: kind for kind in (GreedyPolicy, Tournament, Target)},
    **{function.__name__: function for function in (epsilon_in, round_of, softness)},
}


class Passing(NamedTuple):
    """How a function's arguments are found in the tuple `_`, in the terms of `jit.by_name`."""

    function: str  # the expression for its own `Function`
    expressions: Mapping[str, str]
    names: Mapping[str, Any]  # that the expressions use in machine code
    names_in_python: Mapping[str, Any]
    result: str = "{}"


def passing_to_rule(expressions: Mapping[str, str]) -> Passing:
    """Returns how a rule gets its arguments from the `Agent`."""
    in_python = HELPERS | {
        "ActionValues": _without_items(ActionValues),
        "GeneralAverages": _without_items(GeneralAverages),
    }
    return Passing("_.rule", expressions, HELPERS, in_python)


class CompiledCallFailed(BaseException):
    """Machine code has met an exception, and can't say where."""

    def __init__(self, role: str, call: int) -> None:
        self.role = role
        self.call = call


class Callee:
    """A function with its parameters, for all the seeds of a run."""

    def __init__(
        self, origin: UserFunction, parameters: Mapping[str, Any], passing: Passing
    ) -> None:
        self.origin = origin
        self.address = 0  # of its machine code, if it has any
        self.why_not_compiled = ""
        self.after_call: Callable[[], None] = lambda: None  # only where it runs as Python
        self._values = parameters_of(origin.plain) | dict(parameters)
        self._passing = passing
        self._expressions = {**passing.expressions, **{n: f"_given_{n}" for n in self._values}}
        # Numbers are passed as data, so that a sweep over them compiles nothing.
        self._numbers = {name: v for name, v in self._values.items() if _fits_a_float(v)}

    def compile(self, example: Any) -> None:
        """Tries to compile it, for a tuple of arguments that has the types of `example`."""
        passing = self._passing
        expressions = dict(self._expressions)
        for place, (name, value) in enumerate(self._numbers.items()):
            expressions[name] = f"{type(value).__name__}({passing.function}.numbers[{place}])"
        constants = {f"_given_{n}": v for n, v in self._values.items() if n not in self._numbers}

        def adapt(compiled: Any) -> Any:
            names = {**passing.names, **constants}
            return by_name(compiled, "_", expressions, names, passing.result)

        if DISABLED:
            return
        try:
            with self.origin.scope():
                variant = expressions, constants
                self.address = compiled_address(self.origin.plain, adapt, example, variant)
        except NotCompiled as error:
            self.why_not_compiled = str(error)

    @contextmanager
    def bound(self, origin: UserFunction, seed: int, python_call: int) -> Iterator[Bind]:
        """Prepares it for one seed.

        Args:
            origin: The function itself, or this seed's own copy where it runs as Python.
            python_call: The number of a compiled call that failed in an earlier attempt, or 0.
        """
        call = self._call_in_python(origin, seed)
        callbacks = []  # a kernel has only their addresses, so they must be kept alive here

        def bind(arguments: Callable[[], Any]) -> Function:
            def in_python(_: int) -> int:
                try:
                    call(arguments())
                except (Exception, SystemExit):
                    with reported(origin.name, UserCodeError):
                        raise
                self.after_call()
                return 0

            def once_more(_: int) -> int:
                # Compiled, a division by 0 is an error. In the repeated call it must be one too.
                with np.errstate(divide="raise", invalid="raise"):
                    in_python(0)
                raise CompiledCallFailed(origin.name, python_call)

            python = Callback(once_more if python_call else in_python)
            callbacks.append(python)
            numbers = np.array(list(self._numbers.values()), np.float64)
            calls = CallCounts.new(in_python=python_call)
            return Function(self.address or python.address, python.address, numbers, calls)

        runs_python = python_call or not self.address
        scope = running(origin.name, UserCodeError, origin.scope, seed)
        with scope if runs_python else nullcontext():
            yield bind

    def _call_in_python(self, origin: UserFunction, seed: int) -> Callable[[Any], None]:
        values = self._values
        if not self.address:  # then a default that wasn't changed is the copy's own
            old = parameters_of(self.origin.plain)
            new = parameters_of(origin.plain)
            values = {name: new[name] if v is old[name] else v for name, v in values.items()}
            seed_each(generators_of(origin.plain), seed)
        expressions = self._expressions | {"episode": "_episode(_)", "step": "_step(_)"}
        names = {
            **self._passing.names_in_python,
            "_episode": _plain_episode,
            "_step": _plain_step,
            **{f"_given_{name}": value for name, value in values.items()},
        }
        call: Any = by_name(origin.plain, "_", expressions, names, self._passing.result)
        return call  # type: ignore[no-any-return]


def run_seed(
    callees: Mapping[str, Callee], seed: int, work: Callable[[dict[str, Bind]], Result]
) -> Result:
    """Does one seed's work with some functions, which it gets by their roles.

    If a compiled call fails, the work is begun again, with that one call in Python.
    """

    def attempt(python_calls: Mapping[str, int]) -> Result:
        with ExitStack() as stack, np.errstate(all="ignore"):
            if callees:
                sequence = np.random.SeedSequence(seed, spawn_key=[3])
                seed_generators(int(sequence.generate_state(1)[0]))
            # In Python they may keep variables, which one seed must not pass on to the next.
            plain = {role: callee.origin for role, callee in callees.items() if not callee.address}
            fresh = dict(zip(plain, afresh(list(plain.values())), strict=True))
            binds = {}
            for role, callee in callees.items():
                bound = callee.bound(
                    fresh.get(role, callee.origin), seed, python_calls.get(role, 0)
                )
                binds[role] = stack.enter_context(bound)
            return work(binds)

    try:
        return attempt({})
    except CompiledCallFailed as failure:
        role = failure.role
        call = failure.call
    with suppress(CompiledCallFailed):
        attempt({role: call})
    raise UserCodeError(
        f"{callees[role].origin.name} raised an exception in call number {call:,}, but only when "
        "compiled. To see the line, run it with NUMBA_DISABLE_JIT=1."
    )


def _fits_a_float(value: Any) -> bool:
    return type(value) in (bool, float) or (type(value) is int and abs(value) <= 2**53)


# What a rule gets in Python, in place of the records and tuples that machine code has.

FIELDS = [name for name in RuleStep.__annotations__ if not name.startswith("read_")]
PUBLIC = [name for name in FIELDS if name not in ("row", "pair", "counts_for", "opens")]


class Flag(int):
    """A truth value whose `~` means "not", as in machine code. Python's own `~True` is -2."""

    def __invert__(self) -> "Flag":
        return FLAGS[not self]

    def __repr__(self) -> str:
        return repr(bool(self))


FLAGS = Flag(0), Flag(1)


class Step:
    """A `RuleStep` that is quick to read in Python. What is read is noted in a real `record`."""

    __slots__ = ("_record", "_values")

    def __init__(self, values: tuple[Any, ...], record: Any) -> None:
        self._values = values
        self._record = record

    def __repr__(self) -> str:
        return f"Step({', '.join(f'{n}={self._values[FIELDS.index(n)]}' for n in PUBLIC)})"


def _field(place: int, name: str) -> property:
    is_flag = RuleStep.__annotations__[name] is bool
    note = f"read_{name}" if name in WATCHED else None

    def read(step: Step) -> Any:
        if note:
            step._record[note] = True
        return FLAGS[bool(step._values[place])] if is_flag else step._values[place]

    def write(step: Step, value: Any) -> None:
        step._values = (*step._values[:place], value, *step._values[place + 1 :])

    return property(read, write)


for _place, _name in enumerate(FIELDS):
    setattr(Step, _name, _field(_place, _name))


def _plain_episode(agent: Agent) -> list[Step]:
    steps = agent.steps[FIRST : FIRST + agent.finished.length]
    record = steps[0]
    return [Step(values, record) for values in steps.tolist()]


def _plain_step(agent: Agent) -> Step:
    record = agent.steps[FIRST]
    return Step(record.item(), record)


def _without_items(averages: Any) -> type:
    """Our averages are tuples, whose items would pass for estimates."""

    def refuse(*_: Any) -> None:
        raise TypeError("Averages can only be added to. To read a table, drop its annotation.")

    return type("Averages", (averages,), {"__getitem__": refuse, "__setitem__": refuse})
