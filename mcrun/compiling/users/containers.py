"""Python's containers that Numba lacks, or would treat otherwise.

A `Frozen` is a container that compiled code can read, but can't change. It is a constant list, set
or dict, or else a tuple whose length isn't known beforehand, such as `board[:place]`. Such a tuple
becomes an ordinary one where it meets one, and hands over if its length then differs.
"""

import operator
from typing import Any

from numba import extending, types
from numba.core import cgutils


class Frozen(types.Type):  # type: ignore[misc]
    """Its `items` are a tuple or a list. Those of a dict are its keys."""

    def __init__(self, container: type, items: Any, values: Any = types.none) -> None:
        self.container = container
        self.items = items
        self.values = values
        super().__init__(f"frozen_{container.__name__}({items}, {values})")


@extending.register_model(Frozen)
class _Model(extending.models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Frozen) -> None:
        super().__init__(manager, kind, [("items", kind.items), ("values", kind.values)])


extending.make_attribute_wrapper(Frozen, "values", "frozen_values")


def is_frozen(kind: Any, *containers: type) -> bool:
    """Says whether a type is a `Frozen` of one of these containers."""
    return isinstance(kind, Frozen) and kind.container in containers


class Unifying:
    """Numba's rules for types, with ours for a variable that may hold one tuple or another."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def unify_pairs(self, first: Any, second: Any) -> Any:
        """Returns a type that can hold the values of both, or None if there is none."""
        if first == second:
            return first
        for one, other in ((first, second), (second, first)):
            if isinstance(one, types.Optional) and other != types.none:
                inner = self.unify_pairs(one.type, getattr(other, "type", other))
                return inner if inner is None else types.Optional(inner)
            if is_frozen(one, tuple) and isinstance(other, types.BaseAnonymousTuple):
                return self.unify_pairs(types.UniTuple(one.items.dtype, len(other)), other)
        if not (isinstance(first, types.BaseTuple) and isinstance(second, types.BaseTuple)):
            return self._context.unify_pairs(first, second)
        if len(first) != len(second) or type_of_tuple(first) is not type_of_tuple(second):
            return None
        items = list(map(self.unify_pairs, first, second))
        if any(item is None for item in items):
            return None
        return types.BaseTuple.from_types(items, type_of_tuple(first))

    def unify_types(self, *kinds: Any) -> Any:
        """Does the same for any number of types."""
        unified = kinds[0]
        for kind in kinds[1:]:
            unified = None if unified is None else self.unify_pairs(unified, kind)
        return unified


def _evened(context: Any, kind: Any) -> Any:
    """Returns a tuple's type with all items of one type, if there is one that holds them all."""
    if not isinstance(kind, types.BaseTuple) or not len(kind):
        return kind
    item = Unifying(context).unify_types(*map(types.unliteral, kind))
    if item is None or all(own == item for own in kind):
        return kind
    return types.BaseTuple.from_types([item] * len(kind), type_of_tuple(kind))


def type_of_tuple(kind: Any) -> type:
    """Returns the class of a named tuple's type, or else `tuple`."""
    return getattr(kind, "instance_class", tuple)


def _freezer(container: type) -> Any:
    def freeze(context: Any, items: Any, values: Any) -> Any:
        kind = Frozen(container, _evened(context, items), _evened(context, values))
        return kind(kind.items, kind.values), lower

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        frozen = context.make_helper(builder, signature.return_type)
        frozen.items, frozen.values = arguments
        context.nrt.incref(builder, signature.return_type, frozen._getvalue())
        return frozen._getvalue()

    return extending.intrinsic(freeze)


# Each takes the items, and the values of a dict or else None.
FREEZE = {container: _freezer(container) for container in (tuple, list, set, dict)}


def _view(opens: bool, evens: bool) -> Any:
    """Returns a function that leaves most values as they are."""

    def view(context: Any, value: Any) -> Any:
        if opens and isinstance(value, Frozen):
            return value.items(value), lower
        kind = _evened(context, value) if evens else value
        return kind(kind), lower

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[0]
        if signature.args[0] != signature.return_type:
            value = context.make_helper(builder, signature.args[0], value).items
        context.nrt.incref(builder, signature.return_type, value)
        return value

    return extending.intrinsic(view)


items_of = _view(opens=True, evens=True)  # for a loop
unpacked = _view(opens=True, evens=False)  # for `a, b = value`, where each keeps its type
indexed = _view(opens=False, evens=True)  # for an index that varies
# These are like `items_of`, but `allowed.py` lets them take less, as Python does.
in_order = _view(opens=True, evens=True)
of_list_or_tuple = _view(opens=True, evens=True)
of_list = _view(opens=True, evens=True)
of_dict = _view(opens=True, evens=True)


@extending.intrinsic  # type: ignore[untyped-decorator]
def as_index(context: Any, holder: Any, index: Any) -> Any:
    """Makes a whole number of a truth value, except for an array, to which it is a mask."""
    is_counted = types.unliteral(index) == types.boolean and not isinstance(holder, types.Array)
    kind = types.int64 if is_counted else index

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        context.nrt.incref(builder, kind, arguments[1])
        return arguments[1]

    return kind(holder, kind), lower


@extending.intrinsic  # type: ignore[untyped-decorator]
def as_number(context: Any, value: Any) -> Any:
    """Makes a whole number of a truth value, which Numba's `float` and `math` don't take."""
    kind = types.int64 if types.unliteral(value) == types.boolean else value

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        context.nrt.incref(builder, kind, arguments[0])
        return arguments[0]

    return kind(kind), lower


@extending.lower_cast(types.BaseNamedTuple, types.BaseNamedTuple)  # type: ignore[untyped-decorator]
def _to_named_tuple(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    items = zip(cgutils.unpack_tuple(builder, value, len(source)), source, target, strict=True)
    return context.make_tuple(builder, target, [context.cast(builder, *item) for item in items])


@extending.lower_cast(Frozen, types.BaseTuple)  # type: ignore[untyped-decorator]
def _to_tuple(context: Any, builder: Any, source: Frozen, target: Any, value: Any) -> Any:
    items = context.make_helper(builder, source, value).items
    length = context.get_function(len, types.intp(source.items))(builder, [items])
    with cgutils.if_unlikely(builder, builder.icmp_signed("!=", length, length.type(len(target)))):
        context.call_conv.return_user_exc(builder, ValueError, ())
    get = context.get_function(operator.getitem, source.items.dtype(source.items, types.intp))
    cast = []
    for place, kind in enumerate(target):
        item = get(builder, [items, length.type(place)])
        cast.append(context.cast(builder, item, source.items.dtype, kind))
    return context.make_tuple(builder, target, cast)


def backward(items: Any) -> Any:
    """Stands in for `reversed`, which Numba lacks."""


def sliced(items: Any, part: Any) -> Any:
    """Stands in for `items[part]` where the bounds vary, which Numba lacks for a tuple."""


def as_tuple(items: Any) -> Any:
    """Stands in for `tuple`."""
