"""Python as the witness of a compiled rule or way to explore.

Such a function writes into tables. So both forms are called on the same tables, in turn, and
must leave them the same.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import as_bytes
from mcrun.compiling.helpers import FAILURE
from mcrun.compiling.kernels import CFunction
from mcrun.compiling.users import draws
from mcrun.errors import NotCompiled
from mcrun.learning.agent import RuleStep
from mcrun.user_code.running import generators_restored
from mcrun.user_code.witness import TOLERANCE, Witness
from mcrun.user_code.workspace import ONE_AT_A_TIME

SMALL_TABLES = 200_000  # bytes. To copy more takes so long that the witness comes less often


class Machine(NamedTuple):
    """A function's machine code."""

    function: CFunction  # it takes the address of its arguments
    witness: Witness
    draws: bool  # from `random` or `np.random`


def only_python_can(name: str) -> NotCompiled:
    """Returns the reason for giving up machine code that has failed, where Python has not."""
    return NotCompiled(
        f"{name} does what only Python can, such as to divide a table's number by 0, or to use a "
        "whole number from 2**53 on"
    )


def witness_call(
    machine: Machine, name: str, arguments: Any, address: int, in_python: Callable[[Any], None]
) -> None:
    """Makes one call in both ways. The tables are left as machine code has made them."""
    tables = list(_tables_in(arguments))
    memory = list(map(as_bytes, tables))
    before = [part.copy() for part in memory]
    with ExitStack() as stack:
        if machine.draws:
            stack.enter_context(ONE_AT_A_TIME)
            stack.enter_context(generators_restored({}))
            draws.copy_to_python()
        in_python(arguments)
    expected = [part.copy() for part in memory]

    for part, old in zip(memory, before, strict=True):
        part[:] = old
    if machine.function.ctypes(0, address) == FAILURE:
        raise only_python_can(name)
    for table, part, wanted in zip(tables, memory, expected, strict=True):
        # Python's steps are copies, so what a rule notes in them differs.
        if table.dtype == RuleStep.layout or part.tobytes() == wanted.tobytes():
            continue
        if not _are_close(part.view(table.dtype), wanted.view(table.dtype)):
            machine.witness.object(name)
    size = sum(map(len, memory))
    machine.witness.wait(at_least=size // 2 if size > SMALL_TABLES else 0)


def _tables_in(value: Any) -> Iterator[Any]:
    """Yields the arrays and the records in a tuple, at any depth."""
    if isinstance(value, tuple):
        for item in value:
            yield from _tables_in(item)
    elif isinstance(value, np.ndarray | np.void) and value.size:
        yield value


def _are_close(first: Any, second: Any) -> bool:
    if names := first.dtype.names:
        return all(_are_close(first[name], second[name]) for name in names)
    if first.dtype.kind == "f":
        return np.allclose(first, second, rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True)
    return np.array_equal(first, second)
