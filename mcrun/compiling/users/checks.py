"""Machine code with a check wherever a difference from Python would depend on the values.

A check that fails raises an exception, and so hands the call over to Python.

Whole numbers must stay below 2**53. Then no sum of two overflows, and each is exact as a float.
A float may stand for a whole number of Python's, so one that passes that size hands over too.
"""

import itertools
import math
import operator
from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils, ir, lowering

from mcrun.compiling.users.allowed import (
    FLOAT,
    INTS,
    NUMBER,
    PLAIN_OPERATOR,
    REAL_FUNCTIONS,
    ROUNDINGS,
    TUPLE,
    is_in,
    plain,
)
from mcrun.compiling.users.body import LARGEST_WHOLE
from mcrun.compiling.users.source import operation

GROWING = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.pow)
COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
MUST_BE_FINITE = (*REAL_FUNCTIONS, math.hypot, math.pow)
WORD_BITS = 63


class CheckedLowering(lowering.Lower):  # type: ignore[misc]
    """Numba's step from a body to LLVM's instructions."""

    def lower_assign(self, kind: Any, statement: Any) -> Any:
        """Returns the value that a statement assigns."""
        value = statement.value
        function = self._function(value)
        if function in ROUNDINGS and is_in(self.typeof(value.args[0].name), FLOAT):
            self._require(self._is_small(self._as(types.float64, value.args[0])))
        if function is np.where or operation(value) in ("inplace_binop", "getitem"):
            self._require_same_shapes(value.list_vars())
        result = super().lower_assign(kind, statement)
        if function in MUST_BE_FINITE:
            self._require(self._is_below(result, math.inf))
        if kind == types.int64 and self._may_grow(value):
            self._require(self._is_small(result))
        return result

    def lower_binop(self, kind: Any, expression: Any, function: Any) -> Any:
        """Returns the result of an operator with two operands."""
        plain_function = PLAIN_OPERATOR.get(function, function)
        operands = expression.lhs, expression.rhs
        kinds = [self.typeof(operand.name) for operand in operands]
        if plain_function in COMPARISONS and is_in(kinds[0], TUPLE):
            for own, operand in zip(kinds, operands, strict=True):
                self._require_no_nan(own, self.loadvar(operand.name))
        if not all(is_in(own, NUMBER) for own in kinds):
            return super().lower_binop(kind, expression, function)

        if kind == types.int64:
            self._check_whole(plain_function, *(self._as(types.int64, one) for one in operands))
        result = super().lower_binop(kind, expression, function)
        if kind == types.float64 and plain_function in GROWING:
            self._check_float(result, [self._as(types.float64, one) for one in operands])
        if kind == types.float64 and plain_function is operator.pow:
            self._require(self._is_below(result, math.inf))
        return result

    def _check_whole(self, function: Any, first: Any, second: Any) -> None:
        """Hands over before an operation whose result may not even fit in a word."""
        builder = self.builder
        if function in (operator.lshift, operator.rshift):
            self._require(builder.icmp_unsigned("<", second, second.type(WORD_BITS)))
        if function in (operator.mul, operator.lshift):
            factor = second if function is operator.mul else builder.shl(second.type(1), second)
            overflows = builder.extract_value(builder.smul_with_overflow(first, factor), 1)
            self._require(builder.not_(overflows))
        if function is operator.pow:
            self._require(builder.icmp_signed(">=", second, second.type(0)))
            floats = [builder.sitofp(number, llvm.DoubleType()) for number in (first, second)]
            self._require(self._is_small(self._llvm("pow", *floats)))

    def _check_float(self, result: Any, operands: list[Any]) -> None:
        """Hands over if a result is large, and Python may have had whole numbers."""
        builder = self.builder
        with builder.if_then(builder.not_(self._is_small(result)), likely=False):
            are_whole = []
            for operand in operands:
                is_round = builder.fcmp_ordered("==", operand, self._llvm("floor", operand))
                are_whole.append(builder.and_(is_round, self._is_small(operand)))
            self._require(builder.not_(builder.and_(*are_whole)))

    def _require_same_shapes(self, variables: list[Any]) -> None:
        """In some operations, Numba would read past the end of the shorter array."""
        shapes = []
        for variable in variables:
            kind = plain(self.typeof(variable.name))
            if isinstance(kind, types.Array):
                array = self.context.make_array(kind)(
                    self.context, self.builder, self._as(kind, variable)
                )
                shapes.append(cgutils.unpack_tuple(self.builder, array.shape)[::-1])
        for first, second in itertools.combinations(shapes, 2):
            for sizes in zip(first, second, strict=False):
                self._require(self.builder.icmp_signed("==", *sizes))

    def _require_no_nan(self, kind: Any, value: Any) -> None:
        """Within a tuple, Python takes a NaN as equal to the very same one."""
        if isinstance(kind, types.BaseTuple):
            for place, own in enumerate(kind):
                self._require_no_nan(own, self.builder.extract_value(value, place))
        elif kind == types.float64:
            self._require(self.builder.fcmp_ordered("ord", value, value))

    def _function(self, value: Any) -> Any:
        """Returns the function from outside that an expression calls, if any."""
        if operation(value) != "call":
            return None
        return self._functions.get(value.func.name)

    @cached_property
    def _functions(self) -> dict[str, Any]:
        found = {}
        for block in self.blocks.values():
            for statement in block.find_insts(ir.Assign):
                if isinstance(statement.value, ir.Global) and callable(statement.value.value):
                    found[statement.target.name] = statement.value.value
        return found

    def _may_grow(self, value: Any) -> bool:
        """An item of a tuple or a list was checked when it was made, but not one of an array."""
        if operation(value) in ("binop", "inplace_binop", "unary", "call"):
            return True
        return self._has_whole_arrays and isinstance(value, ir.Expr)

    @cached_property
    def _has_whole_arrays(self) -> bool:
        return any(is_in(kind, INTS) for kind in self.fndesc.typemap.values())

    def _as(self, kind: Any, variable: Any) -> Any:
        own = self.typeof(variable.name)
        return self.context.cast(self.builder, self.loadvar(variable.name), own, plain(kind))

    def _llvm(self, name: str, *arguments: Any) -> Any:
        kind = llvm.FunctionType(arguments[0].type, [argument.type for argument in arguments])
        function = self.module.declare_intrinsic(f"llvm.{name}", [arguments[0].type], kind)
        return self.builder.call(function, arguments)

    def _is_below(self, number: Any, size: float) -> Any:
        return self.builder.fcmp_ordered("<", self._llvm("fabs", number), number.type(size))

    def _is_small(self, number: Any) -> Any:
        if isinstance(number.type, llvm.DoubleType):
            return self._is_below(number, LARGEST_WHOLE)
        shifted = self.builder.add(number, number.type(LARGEST_WHOLE))
        return self.builder.icmp_unsigned("<", shifted, number.type(2 * LARGEST_WHOLE))

    def _require(self, condition: Any) -> None:
        passed = self.builder.append_basic_block("passed")
        self.builder.cbranch(condition, passed, self._failed).set_weights([2000, 1])
        self.builder.position_at_end(passed)

    @cached_property
    def _failed(self) -> Any:
        """The block that all failed checks lead to."""
        block = self.builder.append_basic_block("failed")
        with self.builder.goto_block(block):
            self.context.call_conv.return_user_exc(self.builder, ValueError, ())
        return block
