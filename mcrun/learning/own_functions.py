"""Calling a user's rule or way to explore: as machine code where it can be, or else in Python.

Our own rules with plain arrays are called in the same way.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mcrun.compiling.helpers import Callback
from mcrun.compiling.kernels import DISABLED, c_function_of_tuple, checked
from mcrun.compiling.users import draws
from mcrun.compiling.users.compiler import Compilable
from mcrun.compiling.users.obstacles import collecting, findings
from mcrun.compiling.users.reuse import built_once
from mcrun.errors import NotCompiled, UserCodeError
from mcrun.jit import by_name
from mcrun.learning.action_values import ActionValues, GreedyPolicy, Tournament
from mcrun.learning.agent import FIRST, CallCounts, Function, epsilon_in
from mcrun.learning.averages import GeneralAverages, Target
from mcrun.learning.plain_steps import plain_episode, plain_step, without_items
from mcrun.learning.schedules import round_of, softness
from mcrun.learning.signature import parameters_of
from mcrun.learning.witnessing import Machine, only_python_can, witness_call
from mcrun.user_code.function import UserFunction, afresh
from mcrun.user_code.objects import content_hash
from mcrun.user_code.origin import reported
from mcrun.user_code.purity import generators_of
from mcrun.user_code.running import running, seed_each, seeded_globally
from mcrun.user_code.witness import Witness
from mcrun.user_code.workspace import ONE_AT_A_TIME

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
        "ActionValues": without_items(ActionValues),
        "GeneralAverages": without_items(GeneralAverages),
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
        self.machine: Machine | None = None
        self.why_not_compiled = ""
        self.after_call: Callable[[], None] = lambda: None  # only where it runs as Python
        self._values = parameters_of(origin.plain) | dict(parameters)
        self._passing = passing
        self._expressions = {**passing.expressions, **{n: f"_given_{n}" for n in self._values}}
        # Numbers are passed as data, so that a sweep over them compiles nothing.
        self._numbers = {name: v for name, v in self._values.items() if _fits_a_float(v)}

    def compile(self, example: Any) -> None:
        """Tries to compile it, for a tuple of arguments that has the types of `example`."""
        if DISABLED:
            return
        passing = self._passing
        expressions = dict(self._expressions)
        for place, (name, value) in enumerate(self._numbers.items()):
            expressions[name] = f"{type(value).__name__}({passing.function}.numbers[{place}])"
        constants = {name: v for name, v in self._values.items() if name not in self._numbers}
        names = [n for n in inspect.signature(self.origin.plain).parameters if n not in constants]
        arguments = {f"argument_{place}": expressions.get(n, n) for place, n in enumerate(names)}

        def build(function: Compilable) -> Machine:
            wrapper = by_name(function.compiled(), "_", arguments, passing.names, passing.result)
            adapted = checked(wrapper, inlined=True, bounds=False)
            compiled = c_function_of_tuple(adapted, example)
            return Machine(compiled, Witness(), draws=findings().global_draw is not None)

        machines = self.origin.machines  # an earlier combination of a sweep may have left one
        form = content_hash([constants, arguments, passing.result])
        try:
            if form not in machines:
                with self.origin.scope(), collecting():
                    function = Compilable(partial(self.origin.plain, **constants), 0, names)
                    content = [function.fingerprint, type(example), arguments, passing.result]
                    machine = built_once(content, partial(build, function))
                machines[form] = machine
        except NotCompiled as error:
            self.why_not_compiled = str(error)
            return
        machine = machines[form]
        self.why_not_compiled = machine.witness.objection
        self.machine = None if self.why_not_compiled else machine

    @contextmanager
    def bound(self, origin: UserFunction, seed: int, failed_call: int) -> Iterator[Bind]:
        """Prepares it for one seed.

        Args:
            origin: The function itself, or this seed's own copy where it runs as Python.
            failed_call: The number of a compiled call that failed in an earlier attempt, or 0.
        """
        machine = self.machine
        callbacks = []  # a kernel has only their addresses, so they must be kept alive here
        calls = CallCounts.new()
        counted = 0  # the calls that the witness has been told of

        call: Callable[[Any], None] | None = None

        def prepared() -> Callable[[Any], None]:
            nonlocal call
            call = call or self._call_in_python(origin, seed)
            return call

        def in_python(arguments: Any) -> None:
            try:
                prepared()(arguments)
            except (Exception, SystemExit):
                with reported(origin.name, UserCodeError):
                    raise

        def plan_witness() -> None:
            nonlocal counted
            assert machine
            made = calls.made
            until = machine.witness.count(made - counted)
            counted = made
            calls.witnessed = failed_call or (made + until if origin.source else 0)

        def bind(arguments: Callable[[], Any]) -> Function:
            def plain(_: int) -> int:
                in_python(arguments())
                self.after_call()
                return 0

            def witnessed(address: int) -> int:
                assert machine
                plan_witness()
                witness_call(machine, origin.name, arguments(), address, in_python)
                plan_witness()
                return 0

            callbacks.append(Callback(witnessed if machine else plain))
            python = callbacks[-1].address
            numbers = np.array(list(self._numbers.values()), np.float64)
            return Function(machine.function.address if machine else python, python, numbers, calls)

        if not machine:
            with running(origin.name, UserCodeError, origin.scope, seed):
                prepared()
                yield bind
            return
        if machine.draws:
            with ONE_AT_A_TIME, seeded_globally(seed):
                draws.copy_to_compiled()
        plan_witness()
        yield bind
        plan_witness()

    def _call_in_python(self, origin: UserFunction, seed: int) -> Callable[[Any], None]:
        values = self._values
        if not self.machine:  # then a default that wasn't changed is the copy's own
            old = parameters_of(self.origin.plain)
            new = parameters_of(origin.plain)
            values = {name: new[name] if v is old[name] else v for name, v in values.items()}
            seed_each(generators_of(origin.plain), seed)
        expressions = self._expressions | {"episode": "_episode(_)", "step": "_step(_)"}
        names = {
            **self._passing.names_in_python,
            "_episode": plain_episode,
            "_step": plain_step,
            **{f"_given_{name}": value for name, value in values.items()},
        }
        call: Any = by_name(origin.plain, "_", expressions, names, self._passing.result)
        return call  # type: ignore[no-any-return]


def run_seed(
    callees: Mapping[str, Callee], seed: int, work: Callable[[dict[str, Bind]], Result]
) -> Result:
    """Does one seed's work with some functions, which it gets by their roles.

    A compiled call that fails may have changed some tables already, so it can't be handed over.
    The work is begun again, and Python witnesses that call. Then it raises the user's exception,
    or else NotCompiled.
    """

    def attempt(failed_calls: Mapping[str, int]) -> Result:
        with ExitStack() as stack, np.errstate(all="ignore"):
            # In Python they may keep variables, which one seed must not pass on to the next.
            plain = {role: callee.origin for role, callee in callees.items() if not callee.machine}
            fresh = dict(zip(plain, afresh(list(plain.values())), strict=True)) if plain else {}
            binds = {}
            for role, callee in callees.items():
                origin = fresh.get(role, callee.origin)
                bound = callee.bound(origin, seed, failed_calls.get(role, 0))
                binds[role] = stack.enter_context(bound)
            return work(binds)

    try:
        return attempt({})
    except CompiledCallFailed as failure:
        failed_calls = {failure.role: failure.call}
        name = callees[failure.role].origin.name
    with suppress(CompiledCallFailed):
        attempt(failed_calls)
    raise only_python_can(name)


def _fits_a_float(value: Any) -> bool:
    return type(value) in (bool, float) or (type(value) is int and abs(value) <= 2**53)
