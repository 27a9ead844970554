"""The body of a function that is being written, in Numba's form: blocks of simple statements.

An *operand* is a variable, or else a `Known` value. A constant is written into the body only where
a statement needs it, so a module or a settings object may be on the way to one.
"""

import hashlib
import itertools
from typing import Any, NamedTuple

import numpy as np
from numba import extending
from numba.core import analysis, ir

from mcrun.compiling.users import obstacles
from mcrun.compiling.users.allowed import FUNCTIONS
from mcrun.compiling.users.containers import FREEZE
from mcrun.compiling.users.obstacles import Place, Trait, findings

LARGEST_WHOLE = 2**53  # a float holds every whole number below this one exactly
MOST_ITEMS = 1000  # in a constant. Numba takes no longer tuple
MOST_STATEMENTS = 20_000
DTYPES = (np.float64, np.int64, np.bool_)
PLAIN = (bool, int, float, str, type(None))

# A named tuple has these of its own. Any other special method would change how it behaves.
_USUAL_METHODS = {"__new__", "__repr__", "__str__", "__getnewargs__", "__replace__"}
_USUAL_METHODS |= {"__class_getitem__", "__annotate_func__", "__annotate__"}


class Known(NamedTuple):
    """A value that is the same at every call."""

    value: Any


Operand = Any  # an ir.Var, or a Known


def is_named_tuple(kind: Any) -> bool:
    """Says whether a class is a named tuple that behaves as all of them do."""
    if not (isinstance(kind, type) and hasattr(kind, "_fields") and kind.__bases__ == (tuple,)):
        return False
    special = {name for name, own in vars(kind).items() if name.startswith("__") and callable(own)}
    return special <= _USUAL_METHODS or kind.__module__.startswith("mcrun.")


@extending.intrinsic  # type: ignore[untyped-decorator]
def unknown(context: Any) -> None:
    """Stands where an obstacle was. It has no type, so what follows from it isn't blamed too."""


# A fingerprint knows a function by its number, since different functions may share a name.
_NUMBERS = {function: number for number, function in enumerate([unknown, *FUNCTIONS])}


class Body:
    """Statements are added to the `present` block, with the place in the source that is `loc`."""

    def __init__(self, loc: Any) -> None:
        self.loc = loc
        self.scope = ir.Scope(None, loc)
        self.blocks: dict[int, Any] = {}
        self.arrays: list[Any] = []  # machine code may have only the address of a large one
        self._digest = hashlib.sha256()
        self._classes: list[type] = []  # of the named tuples that it makes
        self._numbers = itertools.count()
        self._statements = 0
        self.present = self.new_block()

    def fingerprint(self) -> list[Any]:
        """Returns a hash of all that has been written, and then the classes that it calls.

        The hash covers the values of the constants, and is the same in every process.
        """
        return [self._digest.hexdigest(), *self._classes]

    def reached(self) -> dict[int, Any]:
        """Returns the blocks that a call can come to."""
        graph = analysis.compute_cfg_from_blocks(self.blocks)
        return {label: self.blocks[label] for label in sorted(graph.nodes())}

    def new_block(self) -> int:
        label = len(self.blocks)
        self.blocks[label] = ir.Block(self.scope, self.loc)
        return label

    def new_variable(self, name: str = "$value") -> Any:
        return self.scope.define(f"{name}.{next(self._numbers)}", self.loc)

    def add(self, statement: Any) -> None:
        self._statements += 1
        if self._statements > MOST_STATEMENTS:
            raise obstacles.Obstacle("it is too long, with its helpers written out at each call")
        text = statement
        if isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Global):
            text = f"{statement.target} = {statement.value.name}"  # its value may show an address
        self._digest.update(f"{self.present} {Place.of(self.loc)} {text}\n".encode())
        self.blocks[self.present].append(statement)

    def assign(self, value: Any, target: Any = None) -> Any:
        """Adds `target = value`, and returns the target. By default that is a new variable."""
        target = target or self.new_variable()
        self.add(ir.Assign(value, target, self.loc))
        return target

    def call(self, function: Any, *arguments: Operand, **named: Operand) -> Any:
        """Adds a call of a function that Numba knows, or of a variable, and returns its result."""
        if not isinstance(function, ir.Var):
            function = self._function(function)
        keywords = [(name, self.variable(operand)) for name, operand in named.items()]
        variables = list(map(self.variable, arguments))
        return self.assign(ir.Expr.call(function, variables, keywords, self.loc))

    def _function(self, function: Any) -> Any:
        if is_named_tuple(function):
            self._classes.append(function)
            name = "class"
        else:
            name = f"function_{_NUMBERS[function]}"
        return self.assign(ir.Global(name, function, self.loc))

    def jump(self, label: int) -> None:
        self.add(ir.Jump(label, self.loc))

    def branch(self, condition: Any, if_true: int, if_false: int) -> None:
        self.add(ir.Branch(condition, if_true, if_false, self.loc))

    def hand_over(self) -> None:
        """Ends the block with an exception. Whoever catches that lets Python make the call."""
        self.add(ir.StaticRaise(ValueError, None, self.loc))

    def require(self, condition: Any) -> None:
        """Hands over unless a variable is true."""
        failed = self.new_block()
        passed = self.new_block()
        self.branch(condition, passed, failed)
        self.present = failed
        self.hand_over()
        self.present = passed

    def refuse(self, advice: str) -> Any:
        """Notes an obstacle, and returns a variable in place of whatever that would have given."""
        findings().refuse(Place.of(self.loc), advice)
        return self.call(unknown)

    def variable(self, operand: Operand) -> Any:
        """Returns a variable that holds an operand."""
        return self._constant(operand.value) if isinstance(operand, Known) else operand

    def _constant(self, value: Any) -> Any:
        kind = type(value)
        if kind in DTYPES:
            findings().note(Place.of(self.loc), Trait.USES_NUMPY)
            return self._constant(value.item())
        if kind is int and abs(value) >= LARGEST_WHOLE:
            return self.refuse("a whole number from 2**53 on isn't compiled. Write it as a float")
        if kind in PLAIN:
            return self.assign(ir.Const(value, self.loc))
        if kind is np.ndarray:
            return self._array(value)
        if kind in (range, slice):
            return self.call(kind, *map(Known, (value.start, value.stop, value.step)))
        if any(value is dtype for dtype in (*DTYPES, float, int, bool)):
            dtype = np.dtype(value)
            return self.assign(ir.Global(dtype.name, dtype.type, self.loc))
        if is_named_tuple(kind):
            return self.call(kind, *map(Known, value))
        if kind not in (tuple, list, set, frozenset, dict):
            return self.refuse(obstacles.about_value(value))
        if kind is dict and not value:  # it is there to be filled
            return self.refuse(obstacles.CHANGING_DICT)
        if len(value) > MOST_ITEMS:
            return self.refuse(f"a constant has over {MOST_ITEMS:,} items. Use a NumPy array")
        items = self.tuple_of(list(map(Known, value)))
        if kind is tuple:
            return items
        values = self.tuple_of(list(map(Known, value.values()))) if kind is dict else Known(None)
        return self.call(FREEZE[set if kind is frozenset else kind], items, values)

    def tuple_of(self, items: list[Operand]) -> Any:
        return self.assign(ir.Expr.build_tuple(list(map(self.variable, items)), self.loc))

    def _array(self, array: Any) -> Any:
        if array.dtype not in DTYPES or not array.ndim:
            return self.refuse(f"an array of {array.dtype} isn't compiled. Use `dtype=float`")
        self.arrays.append(array := array.copy())
        self._digest.update(repr(array.shape).encode() + array.dtype.str.encode() + array.tobytes())
        return self.assign(ir.Global("array", array, self.loc))
