"""Holding each statement of a body against the list in `allowed.py`."""

import operator
from typing import Any

import numpy as np
from numba import types
from numba.core import ir, utils

from mcrun.compiling.users import containers, obstacles
from mcrun.compiling.users.allowed import (
    ALWAYS_FLOATS,
    ARRAY,
    BITS,
    BOOL,
    BOOLS,
    CONSTANT_LIST,
    DICT,
    DTYPE,
    EPISODE,
    FIELDS,
    FLOATS,
    FROZEN,
    FUNCTIONS,
    GLOBAL_DRAWS,
    INT,
    ITERATOR,
    LIST,
    LIST_METHODS,
    LISTS,
    NUMBER,
    OPERATORS,
    ORDER,
    OURS,
    PIECE,
    PLAIN_OPERATOR,
    RANGE,
    RANKS,
    RNG,
    SEQUENCE,
    SLICE,
    TEXT,
    TUPLE,
    are_comparable,
    family,
    has_form,
    in_words,
    is_in,
    plain,
)
from mcrun.compiling.users.body import is_named_tuple, unknown
from mcrun.compiling.users.containers import is_frozen, type_of_tuple
from mcrun.compiling.users.obstacles import NOWHERE, Place, Trait, findings
from mcrun.compiling.users.source import operation, reads

ROUNDED = "it would round what is stored here. Begin with 0.0 for 0, or with 0 for False"
OVERLAPPING = "the two arrays may overlap. Put `.copy()` after the second"


class Inspection:
    """Looks at each statement of a body, and notes its obstacles and traits.

    Each method returns advice about an obstacle, or nothing.
    """

    def __init__(self, blocks: dict[int, Any], kinds: dict[str, Any], calls: Any) -> None:
        self._kinds = kinds
        self._calls = calls  # the signature that Numba has chosen for each operation
        self._statements = [statement for block in blocks.values() for statement in block.body]
        assignments = [one for one in self._statements if isinstance(one, ir.Assign)]
        self._values = {one.target.name: one.value for one in assignments}
        self._place = NOWHERE

    def run(self) -> None:
        """A statement is passed over if it reads what an earlier obstacle has left unknown."""
        for statement in self._statements:
            self._place = Place.of(statement.loc)
            kinds = [self._kinds.get(name, types.unknown) for name in reads(statement)]
            advice = "" if types.unknown in kinds else self._statement(statement)
            if advice:
                findings().refuse(self._place, advice)

    def _kind(self, variable: Any) -> Any:
        return self._kinds.get(variable.name, types.unknown)

    def _note(self, trait: Trait) -> None:
        findings().note(self._place, trait)

    def _statement(self, statement: Any) -> str:
        if isinstance(statement, ir.Assign):
            return self._assignment(statement.value, statement.target)
        if isinstance(statement, ir.SetItem):
            return self._set_item(statement)
        if isinstance(statement, ir.SetAttr):
            record = self._kind(statement.target)
            if not isinstance(record, types.Record) or statement.attr not in record.fields:
                return "a field can't be set. Make a new NamedTuple with `_replace`"
            return self._all_fit([self._kind(statement.value)], record.typeof(statement.attr))
        return ""

    def _assignment(self, value: Any, target: Any) -> str:
        made = self._kind(target)
        if is_in(made, ARRAY):
            self._note(Trait.USES_NUMPY)
        if isinstance(value, ir.Var):
            return self._held([value], target)
        if operation(value) == "phi":  # it joins a variable's values from several branches
            return self._held(value.list_vars(), target)
        if not operation(value):
            return ""
        if value.op == "call" and getattr(self._values[value.func.name], "value", None) is unknown:
            return ""
        inspect = getattr(self, f"_{value.op}", None)
        advice: str = inspect(value, made) if inspect else "this form isn't compiled"
        is_method = isinstance(made, types.BoundFunction) and value.op == "getattr"
        if not (advice or family(made) or is_method):
            return self._unsupported(value)
        return advice

    def _unsupported(self, value: Any) -> str:
        if value.op == "build_list":
            return "a list's items must be of one kind, and there must be some. Use a tuple"
        kinds = [self._kind(one) for one in value.list_vars() if family(self._kind(one))]
        symbol = utils.OPERATORS_TO_BUILTINS.get(value._kws.get("fn"))
        what = f"`{symbol}`" if symbol else "this"
        if not kinds:
            return f"{what} isn't compiled"
        return f"{what} isn't compiled for {in_words(*kinds)}. Write it out with a loop"

    # What a variable may hold.

    def _held(self, sources: list[Any], target: Any) -> str:
        made = self._kind(target)
        name = target.name.partition(".")[0]
        what = "a value" if target.is_temp or name == "result" else f"`{name}`"
        for kind in map(self._kind, sources):
            if kind == types._undef_var or self._fits(kind, made):
                continue
            if family(kind) == family(made):
                return f"{what} is {in_words(kind)} whose length or items vary. Keep them the same"
            return f"{what} may be {in_words(kind)}, or {in_words(made)}. Keep to one kind"
        return ""

    def _fits(self, source: Any, target: Any, is_kept: bool = True) -> bool:
        """Says whether a value loses nothing in another type. `is_kept` is false in an array."""
        if source == types.none and isinstance(target, types.Optional):
            return True
        source = plain(source)
        target = plain(target)
        if source == target:
            return True
        if source in RANKS and target in RANKS:
            if is_kept and source == types.boolean:
                self._note(Trait.COUNTS_TRUTHS)
            if is_kept and target == types.float64:
                self._note(Trait.MIXES_NUMBERS)
            return RANKS.index(source) < RANKS.index(target)
        if isinstance(target, types.BaseTuple):
            if is_frozen(source, tuple):
                source = types.UniTuple(source.items.dtype, len(target))
            if not isinstance(source, types.BaseTuple) or len(source) != len(target):
                return False
            is_alike = type_of_tuple(source) is type_of_tuple(target)
            return is_alike and all(map(self._fits, source, target))
        for container in (types.List, types.Array):
            if isinstance(source, container) and isinstance(target, container):
                return bool(source.dtype == target.dtype)
        return False

    def _all_fit(self, sources: list[Any], target: Any) -> str:
        return "" if all(self._fits(source, target) for source in sources) else ROUNDED

    # Operations. Each gets the expression, and the type of its result.

    def _always_allowed(self, value: Any, made: Any) -> str:
        return ""

    _build_tuple = _iternext = _pair_first = _pair_second = _cast = _always_allowed

    def _build_list(self, value: Any, made: Any) -> str:
        if not is_in(made, LIST):
            return ""
        return self._all_fit(list(map(self._kind, value.items)), plain(made).dtype)

    def _getiter(self, value: Any, made: Any) -> str:
        kind = self._kind(value.value)
        if is_in(kind, SEQUENCE | ITERATOR):
            return ""
        return f"a loop over {in_words(kind)} isn't compiled"

    _exhaust_iter = _getiter

    def _unary(self, value: Any, made: Any) -> str:
        kind = self._kind(value.value)
        if value.fn is operator.invert and is_in(kind, BOOL):
            return "`~` of a truth value isn't compiled. Write `not`"
        if value.fn is operator.neg and is_in(kind, BOOL):
            self._note(Trait.COUNTS_TRUTHS)
        return "" if has_form([kind], OPERATORS[value.fn]) else self._unsupported(value)

    def _binop(self, value: Any, made: Any) -> str:
        function = PLAIN_OPERATOR.get(value.fn, value.fn)
        kinds = first, second = [self._kind(value.lhs), self._kind(value.rhs)]
        if not has_form(kinds, OPERATORS.get(function, [])):
            return obstacles.TEXT if is_in(first, TEXT) else self._unsupported(value)
        is_comparison = OPERATORS[function][:2] == ORDER
        if is_comparison and (is_in(first, PIECE) or is_in(second, PIECE)):
            return ""  # its stand-in is inspected by itself
        if is_comparison and not (is_in(first, ARRAY) or is_in(second, ARRAY)):
            in_order = function not in (operator.eq, operator.ne)
            if is_in(first, NUMBER) and in_order:
                return ""
            return "" if are_comparable(first, second, in_order) else self._unsupported(value)
        if is_in(first, BOOL) and is_in(second, BOOL) and OPERATORS[function] is not BITS:
            self._note(Trait.COUNTS_TRUTHS)
        if is_in(first, LIST) and is_in(second, LIST) and is_in(made, LIST):
            return self._all_fit([plain(kind).dtype for kind in kinds], plain(made).dtype)
        self._note_dtype(function, kinds, made)
        return ""

    def _inplace_binop(self, value: Any, made: Any) -> str:
        changed = self._kind(value.lhs)
        other = self._kind(value.rhs)
        if is_in(changed, CONSTANT_LIST):
            return obstacles.KEEPS
        if is_in(changed, LIST):
            if value.fn is not operator.iadd or not is_in(other, LIST):
                return self._unsupported(value)
            return self._all_fit([plain(other).dtype], plain(changed).dtype)
        if is_in(changed, ARRAY):
            if value.fn is operator.itruediv and not is_in(changed, FLOATS):
                return ROUNDED
            return self._binop(value, made) or self._into_array(plain(changed), value.rhs)
        return self._binop(value, made)

    def _note_dtype(self, function: Any, kinds: list[Any], made: Any) -> None:
        """An array of floats that was made of single numbers may be one of ints in Python."""
        is_certain = function in ALWAYS_FLOATS or any(is_in(one, FLOATS | DTYPE) for one in kinds)
        if is_in(made, FLOATS) and not is_certain:
            self._note(Trait.INFERS_DTYPE)

    def _getattr(self, value: Any, made: Any) -> str:
        owner = plain(self._kind(value.value))
        name = value.attr
        if is_in(owner, TUPLE):
            names = (*getattr(owner, "fields", ()), "_replace")
        elif is_in(owner, OURS) and isinstance(owner, types.BaseTuple):
            tables = {name for name in owner.fields if not is_in(made, NUMBER)}
            names = tuple(set(vars(type_of_tuple(owner))) - tables)
        elif is_in(owner, OURS | RNG):
            names = (name,)  # Numba knows only those that we have given it
        else:
            names = FIELDS.get(min(family(owner), default=""), ())
        if name in names and made != types.unknown:
            return ""
        if hasattr(type_of_tuple(owner), name):
            return f"a NamedTuple's own `.{name}` isn't compiled. Make it a plain function"
        if is_in(owner, FROZEN):
            return f"`.{name}` isn't compiled for {in_words(owner)}. Work on a copy, made by `list`"
        return f"`.{name}` isn't compiled for {in_words(owner)}"

    def _getitem(self, value: Any, made: Any) -> str:
        index = value.index if value.op == "getitem" else value.index_var
        return self._index(self._kind(value.value), self._kind(index))

    _static_getitem = _getitem

    def _index(self, holder: Any, index: Any) -> str:
        if is_in(holder, DICT):
            is_allowed = are_comparable(plain(holder).items.dtype, index, in_order=False)
        elif is_in(holder, ARRAY):
            parts = plain(index) if is_in(index, TUPLE) else [index]
            is_allowed = all(is_in(part, INT | SLICE) for part in parts)
            is_allowed |= is_in(index, BOOLS) and plain(index).ndim == plain(holder).ndim == 1
        else:
            is_allowed = is_in(holder, TUPLE | PIECE | LISTS | EPISODE) and is_in(
                index, INT | SLICE
            )
        if isinstance(index, types.Optional) or not is_allowed:
            return f"{in_words(holder)} with {in_words(index)} as its index isn't compiled"
        return ""

    def _set_item(self, statement: Any) -> str:
        holder = plain(self._kind(statement.target))
        index = self._kind(statement.index)
        if is_in(holder, DICT):
            return obstacles.CHANGING_DICT
        if is_in(holder, CONSTANT_LIST):
            return obstacles.KEEPS
        if is_in(holder, ARRAY) and not is_in(index, BOOLS):
            return self._index(holder, index) or self._into_array(holder, statement.value)
        if is_in(holder, LIST) and is_in(index, INT):
            self._note(Trait.CHANGES_LIST)
            return self._all_fit([self._kind(statement.value)], holder.dtype)
        return f"storing into {in_words(holder)} with {in_words(index)} as its index isn't compiled"

    def _into_array(self, array: Any, variable: Any) -> str:
        kind = plain(self._kind(variable))
        if not array.mutable:
            return obstacles.KEEPS
        if is_in(kind, ARRAY):
            value = self._values[variable.name]
            method = self._values[value.func.name] if operation(value) == "call" else None
            is_new = operation(value) in ("binop", "unary") or getattr(method, "attr", "") == "copy"
            # In `a[1:] -= b`, the result is stored where it already is.
            if not is_new and operation(value) != "inplace_binop":
                return OVERLAPPING
            if kind.ndim > array.ndim:
                return "the second array has more axes than the first"
            kind = kind.dtype
        return "" if self._fits(kind, array.dtype, is_kept=False) else ROUNDED

    def _call(self, value: Any, made: Any) -> str:
        callee = self._values[value.func.name]
        named = dict(value.kws)
        kinds = list(map(self._kind, [*value.args, *named.values()]))
        if operation(callee) == "getattr":
            return self._method(value, callee, kinds, made)
        if not isinstance(callee, ir.Global):
            return "a function that is chosen as it runs isn't compiled. Use an `if`"
        function = callee.value
        if is_named_tuple(function):
            return ""
        is_ours = function.__module__ == containers.__name__
        if not has_form(kinds, FUNCTIONS[function]) or named.keys() - {"dtype", "start"}:
            if is_ours:
                return self._unsupported(value)
            return f"`{function.__name__}` of {in_words(*kinds) or 'nothing'} isn't compiled"

        if function in GLOBAL_DRAWS:
            findings().global_draw = self._place
        if function is containers.backward and is_in(kinds[0], LIST):
            self._note(Trait.REVERSES_LIST)
        if is_ours and value in self._calls:  # it may bring a tuple's items to one type
            do_fit = all(map(self._fits, kinds, self._calls[value].args))
            return "" if do_fit else self._unsupported(value)
        if getattr(np, function.__name__, None) is function:
            return self._numpy(function, kinds, made)
        return ""

    def _numpy(self, function: Any, kinds: list[Any], made: Any) -> str:
        self._note(Trait.USES_NUMPY)
        self._note_dtype(function, kinds, made)
        if function in (np.array, np.asarray, np.full) and is_in(kinds[-1], DTYPE):
            return "" if is_in(made, FLOATS) else "only `dtype=float` is compiled here"
        return ""

    def _method(self, value: Any, method: Any, kinds: list[Any], made: Any) -> str:
        owner = plain(self._kind(method.value))
        name = method.attr
        if is_in(owner, RNG):
            return self._draw(value, name, kinds, made)
        if is_in(owner, OURS):
            return (
                ""
                if all(is_in(kind, NUMBER | OURS) for kind in kinds)
                else self._unsupported(value)
            )
        if is_in(owner, TUPLE):
            return "" if name == "_replace" else self._unsupported(value)
        forms: Any = LIST_METHODS[name] if is_in(owner, LIST) else [()]
        if value.kws or not has_form(kinds, forms):
            return f"`.{name}` with these arguments isn't compiled"
        if name in ("insert", "pop", "clear", "reverse"):
            self._note(Trait.CHANGES_LIST)
        if name in ("append", "insert"):
            return self._all_fit(kinds[-1:], owner.dtype)
        if name == "extend":
            return self._all_fit([plain(kinds[0]).dtype], owner.dtype)
        return ""

    def _draw(self, value: Any, name: str, kinds: list[Any], made: Any) -> str:
        takes_items = name in ("choice", "permutation", "shuffle")
        for kind in kinds:
            is_flat = is_in(kind, TUPLE | LIST | RANGE | ARRAY) and getattr(kind, "ndim", 1) == 1
            is_allowed = is_in(kind, NUMBER) or (takes_items and is_flat)
            if isinstance(kind, types.Optional) or not is_allowed:
                return f"`rng.{name}` of {in_words(kind)} isn't compiled. Draw one number at a time"
        if name == "shuffle":
            self._note(Trait.CHANGES_LIST)
        if takes_items:
            self._note_dtype(None, [], made)
        return ""
