"""Checks in the compiler, for where Numba would silently differ from Python.

A difference that depends on the values raises an exception, which hands that one call to Python. A
function with a difference that shows in the types isn't compiled at all. The checks are passes over
Numba's private form of a function, which is a list of blocks of simple statements.
"""

import math
import operator
from collections.abc import Iterator
from typing import Any

from numba import extending, types
from numba.core import analysis, compiler, errors, ir, ir_utils, typed_passes, untyped_passes
from numba.core.compiler_machinery import FunctionPass, register_pass

from mcrun.compiling.tuples import sliced

_jitable: Any = extending.register_jitable(forceinline=True)
RANKS = (types.Boolean, types.Integer, types.Float)


def _finite(function: Any) -> Any:
    """Returns a function of `math` that raises an exception where Numba would give NaN."""

    def checked(x: float) -> float:
        result = function(x)
        if not math.isfinite(result):
            raise ValueError
        return float(result)

    checked.__qualname__ += f"_{function.__name__}"
    return _jitable(checked)


def _power(base: Any, exponent: Any) -> Any:
    return base**exponent


def _compiled_power(base: Any, exponent: Any) -> Any:
    def whole(base: Any, exponent: Any) -> Any:
        if exponent < 0 or abs(float(base)) ** exponent >= 2.0**63:
            raise ValueError
        return base**exponent

    def real(base: Any, exponent: Any) -> Any:
        result = float(base) ** float(exponent)
        if not math.isfinite(result):
            raise ValueError
        return result

    if not (isinstance(base, RANKS) and isinstance(exponent, RANKS)):
        return _power
    return whole if isinstance(base, RANKS[:2]) and isinstance(exponent, RANKS[:2]) else real


def _round(number: Any, ndigits: Any = None) -> Any:
    return round(number, ndigits)


def _compiled_round(number: Any, ndigits: Any = None) -> Any:
    def to_digits(number: Any, ndigits: Any = None) -> Any:
        scaled = number * 10.0**ndigits
        if not 0 <= ndigits < 15 or abs(scaled % 1 - 0.5) <= 1e-12 * abs(scaled):
            raise ValueError  # a near tie, which only exact arithmetic settles
        return round(scaled) / 10.0**ndigits

    if ndigits is None or isinstance(ndigits, types.NoneType | types.Omitted):
        return lambda number, ndigits=None: round(number)
    return to_digits


@_jitable  # type: ignore[untyped-decorator]
def _require(is_bound: bool) -> None:
    if not is_bound:
        raise ValueError


extending.overload(_power, strict=False, jit_options={"forceinline": True})(_compiled_power)
extending.overload(_round, strict=False, jit_options={"forceinline": True})(_compiled_round)
PARTIAL = (math.sqrt, math.log, math.log2, math.log10, math.log1p, math.exp, math.asin, math.acos)
STAND_INS = {id(f): _finite(f) for f in PARTIAL} | {id(pow): _power, id(round): _round}


@register_pass(mutates_CFG=False, analysis_only=False)
class CheckValues(FunctionPass):  # type: ignore[misc]
    """Puts checks into a function, wherever a difference would depend on the values."""

    _name = "mcrun_check_values"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        """Rewrites each statement, and says that the function has changed."""
        code = state.func_ir
        blocks = code.blocks
        code._definitions = ir_utils.build_definitions(blocks)
        first = blocks[min(blocks)]
        flags = {
            name: first.scope.redefine("$bound", first.loc) for name in _read_too_early(blocks)
        }
        for block in blocks.values():
            block.body = [new for old in block.body for new in _checked(code, block, old, flags)]
        first.body[:0] = [
            ir.Assign(ir.Const(False, first.loc), f, first.loc) for f in flags.values()
        ]
        code._definitions = ir_utils.build_definitions(blocks)
        return True


def _read_too_early(blocks: Any) -> list[str]:
    """Returns the variables that some path through the code reads before it has set them."""
    uses, graph = analysis.compute_use_defs(blocks), analysis.compute_cfg_from_blocks(blocks)
    needed = {label: set(uses.usemap[label]) for label in blocks}
    has_grown = True
    while has_grown:
        before = sum(map(len, needed.values()))
        for label in sorted(blocks, reverse=True):
            for following, _ in graph.successors(label):
                needed[label] |= needed[following] - uses.defmap[label]
        has_grown = sum(map(len, needed.values())) > before
    return sorted(needed[min(blocks)])


def _checked(code: Any, block: Any, statement: Any, flags: dict[str, Any]) -> Iterator[Any]:
    """Yields the statements that replace one.

    `flags` has a variable for each one that may be read too early, which says whether it is set.
    """
    where, assigns = statement.loc, isinstance(statement, ir.Assign)
    value: Any = statement.value if assigns else None

    def call(function: Any, target: Any, *arguments: Any) -> list[Any]:
        named = block.scope.redefine("$stand_in", where)
        return [
            ir.Assign(ir.Global(function.__name__, function, where), named, where),
            ir.Assign(ir.Expr.call(named, arguments, (), where), target, where),
        ]

    read = [variable.name for variable in statement.list_vars()]
    if assigns:
        read.remove(statement.target.name)
    for name in flags.keys() & read:
        yield from call(_require, block.scope.redefine("$nothing", where), flags[name])
    known = value.value if isinstance(value, ir.Global | ir.FreeVar) else None
    operation = value.op if isinstance(value, ir.Expr) else None
    if operation == "getattr":
        owner = ir_utils.guard(ir_utils.get_definition, code, value.value)
        if isinstance(owner, ir.Global | ir.FreeVar) and owner.value is math:
            known = getattr(math, value.attr, None)
    if stand_in := STAND_INS.get(id(known)):
        statement.value = ir.Global(stand_in.__name__, stand_in, where)
    if operation in ("binop", "inplace_binop") and value.fn in (operator.pow, operator.ipow):
        yield from call(_power, statement.target, value.lhs, value.rhs)
    elif operation == "getitem" and _is_varying_slice(code, value.index):
        yield from call(sliced, statement.target, value.value, value.index)
    else:
        yield statement
    if assigns and statement.target.name in flags:
        yield ir.Assign(ir.Const(True, where), flags[statement.target.name], where)


def _is_varying_slice(code: Any, index: Any) -> bool:
    """Says whether an index is a slice whose bounds aren't constants."""
    made = ir_utils.guard(ir_utils.get_definition, code, index)
    if not (isinstance(made, ir.Expr) and made.op == "call"):
        return False
    function = ir_utils.guard(ir_utils.get_definition, code, made.func)
    if getattr(function, "value", None) is not slice:
        return False
    bounds = [ir_utils.guard(ir_utils.get_definition, code, bound) for bound in made.args]
    return not all(isinstance(bound, ir.Const | ir.Global | ir.FreeVar) for bound in bounds)


@register_pass(mutates_CFG=False, analysis_only=True)
class CheckTypes(FunctionPass):  # type: ignore[misc]
    """Refuses a function whose types show that it would differ from Python."""

    _name = "mcrun_check_types"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for statement in block.body:
                if why := _difference(statement, state.typemap):
                    raise errors.TypingError(why, loc=statement.loc)
        return False


def _rank(kind: Any) -> list[int]:
    """Returns the place in RANKS of each number in a type."""
    if isinstance(kind, types.BaseTuple):
        return [rank for part in kind for rank in _rank(part)]
    if isinstance(kind, types.List | types.Array):
        return _rank(kind.dtype)
    return [rank for rank, number in enumerate(RANKS) if isinstance(kind, number)]


def _difference(statement: Any, kinds: Any) -> str:
    """Returns how a statement would differ from Python, or nothing if it is known not to."""
    if isinstance(statement, ir.SetItem | ir.StaticSetItem):
        holder = kinds[statement.target.name]
        held = _rank(holder if isinstance(holder, types.List) else getattr(holder, "value_type", 0))
        if any(map(operator.gt, _rank(kinds[statement.value.name]), held)):
            return "it would round what is stored here. Begin with 0.0 for 0, or with 0 for False"
    if not isinstance(statement, ir.Assign):
        return ""
    value, made = statement.value, kinds[statement.target.name]
    if isinstance(made, types.Array) and getattr(made.dtype, "bitwidth", 64) < 64:
        return f"it reckons otherwise with {made.dtype}. Use NumPy's default types"
    if getattr(made, "typing_key", None) is isinstance:
        return "it gives a variable one type, so `isinstance` could differ"
    if not isinstance(value, ir.Expr):
        return ""
    used = [kinds[variable.name] for variable in value.list_vars()]
    method = value.attr if value.op == "getattr" else None
    if value.op == "unary" and value.fn is operator.invert and isinstance(used[0], types.Boolean):
        return "`~` of a truth value differs. Write `not`"
    if method == "argsort" or (value.op == "call" and "key" in dict(value.kws)):
        return "it puts ties in another order. Sort tuples, with no `key`"
    in_order = value.op in ("getiter", "exhaust_iter") or method == "pop"
    if value.op == "call":
        in_order = getattr(kinds[value.func.name], "typing_key", None) not in (len, sorted)
    if in_order and any(isinstance(kind, types.Set) for kind in used):
        return "its sets have another order. Put `sorted` around this one"
    return ""


class LikePython(compiler.CompilerBase):  # type: ignore[misc]
    """Numba's compiler, with the two passes above."""

    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(CheckValues, untyped_passes.InlineClosureLikes)
        passes.add_pass_after(CheckTypes, typed_passes.NopythonTypeInference)
        passes.finalize()
        return [passes]
