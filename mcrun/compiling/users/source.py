"""One function as Numba reads it from its bytecode, with what `flattening.py` must know of it."""

import dis
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from numba.core import analysis, compiler, ir


@dataclass(frozen=True)
class GlobalName:
    """Stands for a global's value, so that one reading serves whatever that is at the time."""

    name: str


@lru_cache(maxsize=512)
def source_of(code: CodeType, file: str) -> "Source":
    """Raises an exception if Numba can't read the code. Equal code may come from another `file`."""
    return Source(code)


class Source:
    """Its blocks are never changed once it is made."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        namespace = {name: GlobalName(name) for name in code.co_names}
        # Numba can't read keyword-only arguments, so they become ordinary ones.
        count = code.co_argcount + code.co_kwonlyargcount
        plain = code.replace(co_argcount=count, co_kwonlyargcount=0, co_posonlyargcount=0)
        cells = tuple(CellType(None) for _ in code.co_freevars)
        self.blocks = compiler.run_frontend(FunctionType(plain, namespace, closure=cells)).blocks
        self._graph = analysis.compute_cfg_from_blocks(self.blocks)

        self._index()
        if names := _only_in_comprehensions(code):
            self._drop_saving(names)

    def _index(self) -> None:
        self.definitions: dict[str, list[Any]] = defaultdict(list)  # each variable's values
        self.readers: dict[str, list[Any]] = defaultdict(list)  # the statements that read it
        for block in self.blocks.values():
            for statement in block.body:
                if isinstance(statement, ir.Assign):
                    self.definitions[statement.target.name].append(statement.value)
                for name in reads(statement):
                    self.readers[name].append(statement)

    def _drop_saving(self, names: set[str]) -> None:
        """From Python 3.12 on, a comprehension saves its variables first, and restores them last.

        For these that is needless, and Numba has no type for a variable that isn't set.
        """
        saved = set()  # Numba's own variables that hold a saved value

        def saves(statement: Any) -> bool:
            if not isinstance(statement, ir.Assign):
                return False
            value = statement.value
            if operation(value) == "undef":
                return self._ends_in(statement.target, names)
            is_move = isinstance(value, ir.Var) and value.name in saved
            is_own = isinstance(value, ir.Var) and value.unversioned_name in names
            return is_move or (is_own and self._ends_in(statement.target, {value.unversioned_name}))

        for label in self.labels:
            block = self.blocks[label]
            for statement in list(block.body):
                if saves(statement):
                    block.body = [other for other in block.body if other is not statement]
                    if statement.target.is_temp:
                        saved.add(statement.target.name)
        self._index()

    def _ends_in(self, variable: Any, names: set[str]) -> bool:
        """Says whether a variable is one of these, or is only passed on to one."""
        if not variable.is_temp:
            return variable.unversioned_name in names
        readers = self.readers[variable.name]
        moves = [one for one in readers if isinstance(getattr(one, "value", None), ir.Var)]
        is_only_moved = readers and moves == readers
        return bool(is_only_moved) and all(
            isinstance(move, ir.Assign) and self._ends_in(move.target, names) for move in moves
        )

    @property
    def labels(self) -> list[int]:
        """The blocks, in such an order that each comes after all that must lead to it."""
        return list(self._graph.topo_order())

    def definition(self, variable: Any) -> Any:
        """Returns the expression that has made a passing value, or None if several may have."""
        values = self.definitions[variable.name]
        if len(values) != 1:
            return None
        return self.definition(values[0]) if _is_passing(values[0]) else values[0]

    def only_use(self, variable: Any) -> Any:
        """Returns the expression that takes a passing value, or None if the value is kept."""
        readers = self.readers[variable.name]
        if not (variable.is_temp and len(readers) == 1 and isinstance(readers[0], ir.Assign)):
            return None
        if _is_passing(readers[0].value) and len(self.definitions[readers[0].target.name]) == 1:
            return self.only_use(readers[0].target)
        return readers[0].value

    @cached_property
    def read_too_early(self) -> list[str]:
        """The variables that some path through the code reads before it has set them."""
        uses = analysis.compute_use_defs(self.blocks)
        needed = {label: set(uses.usemap[label]) for label in self.blocks}
        has_grown = True
        while has_grown:
            before = sum(map(len, needed.values()))
            for label in sorted(self.blocks, reverse=True):
                for following, _ in self._graph.successors(label):
                    needed[label] |= needed[following] - uses.defmap[label]
            has_grown = sum(map(len, needed.values())) > before
        return sorted(needed[min(self.blocks)])


def _only_in_comprehensions(code: CodeType) -> set[str]:
    """Returns the variables that only comprehensions set, and never one inside another."""
    events: dict[str, str] = defaultdict(str)  # S for saved, L for set by a loop, R for restored
    is_loops = False  # whether a store now would take a loop's item
    for instruction in dis.get_instructions(code):
        name = instruction.opname
        variables = (
            instruction.argval if type(instruction.argval) is tuple else [instruction.argval]
        )
        if name == "LOAD_FAST_AND_CLEAR":
            events[variables[0]] += "S"
        elif name.startswith(("STORE_FAST", "STORE_DEREF")):
            for variable in variables[: name.count("STORE")]:
                events[variable] += "L" if is_loops else "R"
        is_loops = name == "FOR_ITER" or (is_loops and name.startswith(("STORE", "UNPACK")))
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    # Each is restored twice, since there is code for an exception too.
    return {
        variable
        for variable, own in events.items()
        if "S" in own and own.count("R") == 2 * own.count("S")
        if own.count("L") == own.count("SLR")
    }.difference(arguments)


def reads(statement: Any) -> list[str]:
    """Returns the names of the variables that a statement reads."""
    names = [variable.name for variable in statement.list_vars()]
    if isinstance(statement, ir.Assign):
        names.remove(statement.target.name)
    return names


def operation(value: Any) -> str:
    """Returns the name of an expression's operation, or nothing if it is no expression."""
    return str(value.op) if isinstance(value, ir.Expr) else ""


def _is_passing(value: Any) -> bool:
    """Says whether a value is one of Numba's own variables, which hold a part of an expression."""
    return isinstance(value, ir.Var) and value.is_temp
