"""Writing a function out as one body, with each helper and comprehension at the place of its call.

No statement is dropped for being unused, since Python might raise an exception there. A branch is
dropped if a constant rules it out.
"""

import builtins
import inspect
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from numba.core import ir

from mcrun.compiling.users import containers, obstacles, stand_ins
from mcrun.compiling.users.body import Body, Known, Operand, is_named_tuple, unknown
from mcrun.compiling.users.constants import (
    MISSING,
    can_be_folded,
    constant_attribute,
    constant_item,
    is_among,
    is_plain,
    is_plain_function,
)
from mcrun.compiling.users.library import WRONG_CALL, bound, library_call
from mcrun.compiling.users.source import GlobalName, Source, operation, reads, source_of
from mcrun.user_code.origin import is_installed

# These take an iterator, and go through it once.
FOLDS = (min, max, sum, math.prod, any, all, list, tuple, sorted)
CONSUMERS = (*FOLDS, zip, enumerate)
ITERATORS = (zip, enumerate, reversed)
AS_THEY_ARE = ("inplace_binop", "build_list", "iternext", "pair_first", "pair_second")
UNREADABLE = "this form isn't compiled. Write it in smaller steps"
STARRED = "`*` or `**` isn't compiled in this call. Write the arguments out"


class Inner(NamedTuple):
    """A comprehension, or a lambda that is a `key`."""

    code: CodeType
    namespace: dict[str, Any]
    cells: list[Operand]  # its free variables


class Method(NamedTuple):
    """A stand-in for a method, with the value whose method it is."""

    function: Callable[..., Any]
    owner: Operand


def flattened(function: FunctionType) -> Body:
    """Returns the body of a function whose arguments are all positional."""
    code = function.__code__
    body = Body(ir.Loc(code.co_filename, 0))
    names = code.co_varnames[: code.co_argcount]
    arguments = [body.assign(ir.Arg(name, place, body.loc)) for place, name in enumerate(names)]
    result = _called(body, function, arguments, {}, callers=())
    body.add(ir.Return(body.assign(ir.Expr.cast(body.variable(result), body.loc)), body.loc))
    return body


def _called(
    body: Body,
    function: FunctionType,
    arguments: list[Operand],
    named: dict[str, Operand],
    callers: tuple[CodeType, ...],
) -> Operand:
    """Writes out a call of a function, and returns its result."""
    code = function.__code__
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR):
        return body.refuse(f"`{code.co_name}` has `*`, `**` or `yield`. Write a plain function")
    values = bound(inspect.signature(function, follow_wrapped=False), arguments, named)
    if values is None:
        return body.refuse(WRONG_CALL)
    cells: list[Operand] = [Known(cell.cell_contents) for cell in function.__closure__ or ()]
    return _written_out(body, Inner(code, function.__globals__, cells), values, callers)


def _number_of_arguments(function: Operand) -> int:
    """Returns how many a user's function or NamedTuple takes, or 0 if that may vary."""
    if not isinstance(function, Known):
        return 0
    if not (is_plain_function(function.value) or is_named_tuple(function.value)):
        return 0
    parameters = inspect.signature(function.value, follow_wrapped=False).parameters.values()
    if any(parameter.default is not parameter.empty for parameter in parameters):
        return 0
    return len(parameters)


def _written_out(
    body: Body,
    inner: Inner,
    arguments: list[Operand],
    callers: tuple[CodeType, ...],
    until: bool | None = None,
) -> Operand:
    code = inner.code
    if code in callers and not is_installed(code.co_filename):
        return body.refuse(f"`{code.co_name}` calls itself. Use a loop")
    found = obstacles.in_instructions(code, code.co_filename)
    for place, advice in found:
        obstacles.findings().refuse(place, advice)
    try:
        source = source_of(code, code.co_filename)
    except Exception as error:
        if not found:
            loc = getattr(error, "loc", None) or ir.Loc(code.co_filename, code.co_firstlineno)
            obstacles.findings().refuse(obstacles.Place.of(loc), UNREADABLE)
        return body.call(unknown)
    place_of_call = body.loc
    result = Call(body, source, inner, arguments, (*callers, code), until).write()
    body.loc = place_of_call
    return result


class Call:
    """Writes out one call of one function.

    A generator expression is written as a list comprehension. But with `until`, it stops at the
    first item that has this truth value, and gives what `any` or `all` would.
    """

    def __init__(
        self,
        body: Body,
        source: Source,
        inner: Inner,
        arguments: list[Operand],
        callers: tuple[CodeType, ...],
        until: bool | None,
    ) -> None:
        self.body = body
        self.source = source
        self.inner = inner
        self.arguments = arguments
        self.callers = callers
        self.until = until
        self.operands: dict[str, Operand] = {}  # for each of the source's variables
        self.labels: dict[int, int] = {}  # for each of the source's blocks that is reached
        self.is_generator = bool(source.code.co_flags & inspect.CO_GENERATOR)
        self.result = body.new_variable("result")
        self.end: int | None = None  # the block after the call
        # For each variable that may be read too early, one that says whether it is set.
        self.is_set = {name: body.new_variable("$is_set") for name in source.read_too_early}

    def write(self) -> Operand:
        body = self.body
        for flag in self.is_set.values():
            body.assign(ir.Const(False, body.loc), flag)
        if self.is_generator and self.until is None:
            body.assign(ir.Expr.build_list([], body.loc), self.result)
        waiting = self.source.labels
        body.jump(self._label(waiting[0]))
        while reached := [label for label in waiting if label in self.labels]:
            label = reached[0]
            waiting.remove(label)
            body.present = self.labels[label]
            self._write_block(self.source.blocks[label])
        if self.end is None:  # it always raises an exception
            body.present = body.new_block()
            return Known(None)
        body.present = self.end
        return self.result

    def _label(self, label: int) -> int:
        if label not in self.labels:
            self.labels[label] = self.body.new_block()
        return self.labels[label]

    def _write_block(self, block: Any) -> None:
        body = self.body
        if any(isinstance(statement, ir.Raise | ir.TryRaise) for statement in block.body):
            body.hand_over()  # Python will make the message
            return
        for statement in block.body:
            if not is_installed(self.source.code.co_filename):  # otherwise the call is to blame
                body.loc = statement.loc
            for name, flag in self.is_set.items():
                if name in reads(statement):
                    body.require(flag)
            self._write_statement(statement)

    def _write_statement(self, statement: Any) -> None:
        body = self.body
        if isinstance(statement, ir.Assign):
            self._set(statement.target, self._value(statement.value, statement.target))
        elif isinstance(statement, ir.SetItem):
            parts = map(self._variable, (statement.target, statement.index, statement.value))
            body.add(ir.SetItem(*parts, body.loc))
        elif isinstance(statement, ir.SetAttr):
            if isinstance(self._operand(statement.target), Known):
                body.refuse(obstacles.KEEPS)
                return
            target = self._variable(statement.target)
            body.add(ir.SetAttr(target, statement.attr, self._variable(statement.value), body.loc))
        elif isinstance(statement, ir.Jump):
            body.jump(self._label(statement.target))
        elif isinstance(statement, ir.Branch):
            self._branch(statement)
        elif isinstance(statement, ir.Return):
            if not self.is_generator:
                self._return(self._operand(statement.value))
            elif self.until is None:
                self._return(None)  # the result is the list
            else:
                self._return(Known(not self.until))
        else:
            body.refuse("this statement isn't compiled")
            if statement.is_terminator:
                body.hand_over()

    def _branch(self, statement: Any) -> None:
        condition = self._operand(statement.cond)
        if isinstance(condition, Known):
            self.body.jump(self._label(statement.truebr if condition.value else statement.falsebr))
        else:
            self.body.branch(condition, *map(self._label, (statement.truebr, statement.falsebr)))

    def _return(self, operand: Operand | None) -> None:
        if operand is not None:
            self.body.assign(self.body.variable(operand), self.result)
        if self.end is None:
            self.end = self.body.new_block()
        self.body.jump(self.end)

    # Variables.

    def _operand(self, variable: Any) -> Operand:
        if variable.name not in self.operands:
            self.operands[variable.name] = self.body.new_variable(variable.unversioned_name)
        return self.operands[variable.name]

    def _variable(self, variable: Any) -> Any:
        return self.body.variable(self._operand(variable))

    def _set(self, target: Any, operand: Operand) -> None:
        body = self.body
        is_only_value = len(self.source.definitions[target.name]) == 1
        # A value that is made in one place needs no copy, if each read follows this statement.
        is_settled = isinstance(operand, Known) or (
            operand.name.startswith("$value") and target.name not in self.is_set
        )
        if is_only_value and is_settled and target.name not in self.operands:
            self.operands[target.name] = operand
        else:
            body.assign(body.variable(operand), self._operand(target))
        if target.name in self.is_set:
            body.assign(ir.Const(True, body.loc), self.is_set[target.name])

    # Expressions. Each operation has a method `_write_OPERATION`, unless it needs no change.

    def _value(self, value: Any, target: Any) -> Operand:
        if isinstance(value, ir.Var):
            return self._operand(value)
        if isinstance(value, ir.Arg):
            return self.arguments[value.index]
        if isinstance(value, ir.FreeVar):
            return self.inner.cells[value.index]
        if isinstance(value, ir.Const | ir.Global):
            is_name = isinstance(value.value, GlobalName)
            return self._global(value.value.name) if is_name else Known(value.value)
        if isinstance(value, ir.Yield):
            return self._yield(self._operand(value.value))
        if value.op in AS_THEY_ARE:
            return self._write_as_it_is(value, target)
        write = getattr(self, f"_write_{value.op}", None)
        return write(value, target) if write else self.body.refuse(UNREADABLE)

    def _global(self, name: str) -> Operand:
        value = self.inner.namespace.get(name, vars(builtins).get(name, MISSING))
        return self.body.refuse(f"`{name}` isn't defined") if value is MISSING else Known(value)

    def _write_as_it_is(self, value: Any, target: Any, /, **replaced: Any) -> Operand:
        def renamed(part: Any) -> Any:
            if isinstance(part, list | tuple):
                return list(map(renamed, part))
            return self._variable(part) if isinstance(part, ir.Var) else part

        parts = {name: renamed(part) for name, part in value._kws.items() if name not in replaced}
        return self.body.assign(ir.Expr(value.op, self.body.loc, **parts, **replaced))

    def _write_cast(self, value: Any, target: Any) -> Operand:
        return self._operand(value.value)

    def _write_undef(self, value: Any, target: Any) -> Operand:
        return self.body.refuse("a comprehension's variable is used elsewhere too. Rename it")

    def _write_build_tuple(self, value: Any, target: Any) -> Operand:
        items = list(map(self._operand, value.items))
        if operation(self.source.only_use(target)) == "make_function":
            return Known(items)
        return self.body.tuple_of(items)

    def _write_build_set(self, value: Any, target: Any) -> Operand:
        items = list(map(self._operand, value.items))
        use = self.source.only_use(target)
        is_searched = operation(use) == "binop" and use.fn is operator.contains
        if not is_searched or self.source.definition(use.lhs) is not value:
            return self.body.refuse(obstacles.SETS)
        return self.body.tuple_of(items)

    def _write_build_map(self, value: Any, target: Any) -> Operand:
        keys = [self._operand(key) for key, _ in value.items]
        known = {key.value for key in keys if is_plain(key, tuple)}
        if not keys or len(known) < len(keys):
            return self.body.refuse(obstacles.CHANGING_DICT)
        values = self.body.tuple_of([self._operand(own) for _, own in value.items])
        return self.body.call(containers.FREEZE[dict], self.body.tuple_of(keys), values)

    def _write_make_function(self, value: Any, target: Any) -> Operand:
        use = self.source.only_use(target)
        if operation(use) != "call" or value.defaults:
            return self.body.refuse(obstacles.INNER)
        cells = self._operand(value.closure).value if value.closure else []
        return Known(Inner(value.code, self.inner.namespace, cells))

    def _write_getiter(self, value: Any, target: Any) -> Operand:
        items = self.body.call(containers.items_of, self._operand(value.value))
        return self.body.assign(ir.Expr.getiter(items, self.body.loc))

    def _write_exhaust_iter(self, value: Any, target: Any) -> Operand:
        return self._unpacked(self._operand(value.value), value.count)

    def _unpacked(self, operand: Operand, count: int) -> Operand:
        """Returns a tuple of the items, and hands over unless there are `count` of them."""
        items = self.body.call(containers.unpacked, operand)
        return self.body.assign(ir.Expr.exhaust_iter(items, count, self.body.loc))

    def _write_unary(self, value: Any, target: Any) -> Operand:
        if value.fn is operator.not_:  # Numba has it for fewer types than `bool`
            truth = self._call(bool, [self._operand(value.value)], {})
            return self._write_as_it_is(value, target, value=self.body.variable(truth))
        return self._write_as_it_is(value, target)

    def _write_binop(self, value: Any, target: Any) -> Operand:
        first = self._operand(value.lhs)
        second = self._operand(value.rhs)
        if value.rhs.name.startswith("$common_constant"):
            return Known(
                False
            )  # Python 3.14 asks if it may write out `any`, `all` or `tuple` itself
        if value.fn is operator.contains:
            return self._call(stand_ins.contains, [first, second], {})
        if can_be_folded(value.fn, first, second):
            return Known(value.fn(first.value, second.value))
        if value.fn is operator.pow and is_plain(second) and second.value in range(-99, 0):
            exponent = self.body.variable(Known(float(second.value)))  # so the power is a float
            return self._write_as_it_is(value, target, rhs=exponent)
        return self._write_as_it_is(value, target)

    def _write_getattr(self, value: Any, target: Any) -> Operand:
        owner = self._operand(value.value)
        use = self.source.only_use(target)
        is_called = operation(use) == "call" and self.source.definition(use.func) is value
        if isinstance(owner, Known):
            attribute = constant_attribute(owner.value, value.attr)
            if attribute is not MISSING:
                return Known(attribute)
        if is_called and value.attr in stand_ins.METHODS:
            return Known(Method(stand_ins.METHODS[value.attr], owner))
        return self._write_as_it_is(value, target)

    def _write_getitem(self, value: Any, target: Any) -> Operand:
        holder = self._operand(value.value)
        index = self._operand(value.index)
        made = self.source.definition(value.index)
        if not isinstance(index, Known) and operation(made) == "call":
            function = self._operand(made.func)
            if isinstance(function, Known) and function.value is slice:
                return self.body.call(containers.sliced, holder, index)
        return self._item(holder, index)

    def _write_static_getitem(self, value: Any, target: Any) -> Operand:
        return self._item(self._operand(value.value), Known(value.index))

    def _item(self, holder: Operand, index: Operand) -> Operand:
        body = self.body
        is_fixed = isinstance(index, Known) and type(index.value) in (int, slice)
        if isinstance(holder, Known) and is_plain(index, type):
            item = constant_item(holder.value, index.value)
            if item is not MISSING:
                return Known(item)
        holder = body.variable(holder)
        variable = body.variable(index)
        if is_fixed:
            return body.assign(ir.Expr.static_getitem(holder, index.value, variable, body.loc))
        place = body.call(containers.as_index, holder, variable)
        return body.assign(ir.Expr.getitem(body.call(containers.indexed, holder), place, body.loc))

    def _yield(self, item: Operand) -> Operand:
        body = self.body
        if self.until is None:
            body.call(body.assign(ir.Expr.getattr(self.result, "append", body.loc)), item)
            return Known(None)
        decided = body.new_block()
        undecided = body.new_block()
        order = (decided, undecided) if self.until else (undecided, decided)
        body.branch(body.call(bool, item), *order)
        body.present = decided
        self._return(Known(self.until))
        body.present = undecided
        return Known(None)

    # Calls.

    def _write_call(self, value: Any, target: Any) -> Operand:
        body = self.body
        function = self._operand(value.func)
        arguments = list(map(self._operand, value.args))
        named = {name: self._operand(variable) for name, variable in value.kws}
        if value.vararg or value.varkwarg:
            count = _number_of_arguments(function)
            if value.varkwarg or arguments or named or not count:
                return body.refuse(STARRED)
            items = self._unpacked(self._operand(value.vararg), count)
            arguments = [self._item(items, Known(place)) for place in range(count)]
        if not isinstance(function, Known):  # a method
            if getattr(self.source.definition(value.func), "attr", "") in ("choice", "permutation"):
                arguments = [body.call(containers.in_order, one) for one in arguments]
                named = {name: body.call(containers.in_order, one) for name, one in named.items()}
            return body.call(function, *arguments, **named)
        if isinstance(function.value, Inner):
            return self._call_inner(function.value, arguments, named, target)
        if is_among(function.value, ITERATORS) and not self._is_consumed(target):
            return body.refuse("an iterator is compiled only where a loop takes it at once")
        if is_among(function.value, (any, all)) and self._is_decided(value):
            return arguments[0]
        return self._call(function.value, arguments, named)

    def _call(self, function: Any, arguments: list[Operand], named: dict[str, Operand]) -> Operand:
        body = self.body
        function = getattr(function, "py_func", function)
        if isinstance(function, Method):
            return self._call(function.function, [function.owner, *arguments], named)
        if type(function) is MethodType and is_plain_function(function.__func__):
            return self._call(function.__func__, [Known(function.__self__), *arguments], named)
        if type(function) is partial:
            given = {name: Known(own) for name, own in function.keywords.items()}
            return self._call(
                function.func, [*map(Known, function.args), *arguments], given | named
            )
        if is_plain_function(function):
            return _called(body, function, arguments, named, self.callers)

        if is_among(function, (min, max)) and len(arguments) > 1:
            if named:
                return self._call(function, [body.tuple_of(arguments)], named)
            of_two = stand_ins.WITH_TWO_ARGUMENTS[function]
            return reduce(lambda *both: self._call(of_two, list(both), {}), arguments)
        if is_among(function, stand_ins.FUNCTIONS):
            return self._call(stand_ins.FUNCTIONS[function], arguments, named)
        if is_among(function, stand_ins.WITH_TWO_ARGUMENTS) and len(arguments) + len(named) == 2:
            return self._call(stand_ins.WITH_TWO_ARGUMENTS[function], arguments, named)

        return library_call(body, function, arguments, named)

    def _call_inner(
        self, inner: Inner, arguments: list[Operand], named: dict[str, Operand], target: Any
    ) -> Operand:
        if named or len(arguments) != inner.code.co_argcount:
            return self.body.refuse(obstacles.INNER)
        until = None
        if inner.code.co_flags & inspect.CO_GENERATOR:
            consumer = self._consumer(target)
            if not is_among(consumer, FOLDS) or not self._is_alone(target):
                return self.body.refuse("put square brackets around this generator expression")
            until = {any: True, all: False}.get(consumer)
        return _written_out(self.body, inner, arguments, self.callers, until)

    def _consumer(self, variable: Any) -> Any:
        """Returns the function that takes a passing value, if it is known."""
        use = self.source.only_use(variable)
        function = self.operands.get(use.func.name) if operation(use) == "call" else None
        return function.value if isinstance(function, Known) else None

    def _is_alone(self, variable: Any) -> bool:
        """Says whether nothing else happens between making a value and passing it."""
        use = self.source.only_use(variable)
        return len(use.args) == 1 and not use.kws

    def _is_consumed(self, variable: Any) -> bool:
        if operation(self.source.only_use(variable)) in ("getiter", "exhaust_iter"):
            return True
        return is_among(self._consumer(variable), CONSUMERS)

    def _is_decided(self, call: Any) -> bool:
        """Says whether the argument of `any` or `all` is a generator, which gave the answer."""
        made = self.source.definition(call.args[0]) if len(call.args) == 1 else None
        if made is None or operation(made) != "call":
            return False
        inner = self.operands.get(made.func.name)
        if not (isinstance(inner, Known) and isinstance(inner.value, Inner)):
            return False
        return bool(inner.value.code.co_flags & inspect.CO_GENERATOR)
