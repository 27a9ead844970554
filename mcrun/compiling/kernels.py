"""Making machine code. This is the one file that uses Numba's private names."""

import inspect
import operator
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numba import extending, types
from numba.core import cgutils, event, serialize
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.typing import templates

from mcrun.compiling import cache, helpers

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INLINED = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
_methods: dict[str, dict[type, Any]] = {}


def compile_kernel(function: Callable[..., Any], cached: bool) -> Any:
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    if cached:
        dispatcher._cache = KernelCache(f"{function.__module__}.{function.__qualname__}")
    return dispatcher


def checked(function: Callable[..., Any], inlined: bool, bounds: bool = True, **more: Any) -> Any:
    """A user's function may allocate, and raises an exception where Python would."""
    options = {"_nrt": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, **more}
    return numba.njit(boundscheck=bounds, error_model="python", forceinline=inlined, **options)(
        function
    )


def compile_callback(function: Any, example: Any, name: str, cached: bool) -> Any:
    """A C function that takes the `address_of` a tuple like `example`, and passes that tuple on.

    It returns 0 where `function` raises an exception, and otherwise 1.
    """
    kind = numba.typeof(example)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], context.get_value_type(kind).as_pointer())
        return _unowned(builder, kind, builder.load(pointer))

    value_at = extending.intrinsic(lambda context, address: (kind(address), lower))

    def callback(address: int) -> int:
        try:
            function(value_at(address))
        except Exception:
            return 0
        return 1

    return c_function(callback, types.int64, name, cached)


def c_function(function: Any, returns: Any, name: str, cached: bool) -> Any:
    """It takes an address. Machine code is linked by name, so each needs its own."""
    _register_waiting()
    function.__qualname__ += f"_{name[:16]}"
    compiled = CFunc(function, ((types.int64,), returns), {}, {"forceinline": True})
    if cached:
        compiled._cache = KernelCache(name)
    compiled.compile()
    return compiled


def _unowned(builder: Any, kind: Any, value: Any) -> Any:
    """A kernel's arrays have no owner, which is their first field. Once that is a constant, the
    counting of references compiles away."""
    if isinstance(kind, types.Array):
        return builder.insert_value(value, value.type.elements[0](None), 0)
    for place, member in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        part = _unowned(builder, member, builder.extract_value(value, place))
        value = builder.insert_value(value, part, place)
    return value


class KernelCache:
    """What Numba asks of a cache."""

    cache_path = None

    def __init__(self, name: str) -> None:
        self.name = name

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):
            context.refresh()
            if payload := cache.load((self.name, signature, context.codegen().magic_tuple())):
                return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            if not (compiled.library.has_dynamic_globals or compiled.lifted):  # hold addresses
                key = self.name, signature, compiled.codegen.magic_tuple()
                cache.save(key, serialize.dumps(compiled._reduce()))


def _register(helper: Any) -> None:
    if isinstance(helper, np.dtype):
        for flag in helper.names or ():
            if flag.startswith("read_"):
                _register_watch(numba.from_dtype(helper), flag)
    elif isinstance(helper, type):
        for name, method in vars(helper).items():
            if inspect.isfunction(method) and method.__module__ == helper.__module__:
                if name not in _methods:
                    _register_method_name(name, inspect.signature(method))
                _methods[name][helper] = method
    else:
        extending.register_jitable(**_INLINED)(helper)


def _register_method_name(name: str, signature: inspect.Signature) -> None:
    """Numba has one type for all named tuples, so methods of one name must share a signature."""
    by_class = _methods[name] = {}

    def choose(self: Any, *arguments: Any) -> Any:
        return by_class.get(getattr(self, "instance_class", object))

    vars(choose)["__signature__"] = signature
    options = {"jit_options": _INLINED, "strict": False}
    if name.startswith("__"):
        extending.overload(getattr(operator, name), **options)(choose)
    else:
        extending.overload_method(types.BaseNamedTuple, name, **options)(choose)


def _register_watch(kind: Any, flag: str) -> None:
    name = flag.removeprefix("read_")

    def lower(context: Any, builder: Any, _: Any, record: Any) -> Any:
        assign = context.get_setattr(flag, types.none(kind, types.boolean))
        assign(builder, (record, cgutils.true_bit))
        unwatched = context.get_getattr(kind, flag)  # the same for all other fields
        return unwatched(context, builder, kind, record, name)

    extending.lower_getattr(kind, name)(lower)


def _lower_address_of(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    place = cgutils.alloca_once_value(builder, arguments[0])
    return builder.ptrtoint(place, context.get_value_type(types.int64))


def _lower_lowest_bit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.cttz(arguments[0], cgutils.true_bit)


def _compiled_as_pair(value: Any) -> Any:
    if isinstance(value, types.BaseTuple):
        return lambda value: value
    return lambda value: (float(value), 0)


class _Fields(templates.AttributeTemplate):  # type: ignore[misc]
    """A field comes before the methods of all other named tuples: a user's may be called `step`."""

    def generic_resolve(self, kind: Any, name: str) -> Any:
        return kind[kind.fields.index(name)] if name in kind.fields else None


class _Replace(templates.AttributeTemplate):  # type: ignore[misc]
    """Numba lacks a named tuple's `_replace`, by which many simulators make their next state."""

    key = types.BaseNamedTuple

    @templates.bound_function("_replace")  # type: ignore[untyped-decorator]
    def resolve__replace(self, old: Any, unnamed: Any, changed: Any) -> Any:
        if unnamed or types.none in changed.values() or not set(changed) <= set(old.fields):
            return None
        kinds = [changed.get(name, kind) for name, kind in zip(old.fields, old, strict=True)]
        new = types.BaseTuple.from_types(list(map(types.unliteral, kinds)), old.instance_class)
        given = [types.unliteral(changed.get(name, types.none)) for name in old.fields]
        named = inspect.Parameter.POSITIONAL_OR_KEYWORD
        takes = inspect.Signature([inspect.Parameter(n, named, default=None) for n in old.fields])
        return new(*given).replace(pysig=takes)


def _lower_replace(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    items = [
        builder.extract_value(arguments[0], place) if kind == types.none else value
        for place, (kind, value) in enumerate(zip(signature.args[1:], arguments[1:], strict=True))
    ]
    new = context.make_tuple(builder, signature.return_type, items)
    context.nrt.incref(builder, signature.return_type, new)
    return new


for _key in (types.NamedTuple, types.NamedUniTuple):
    extending.infer_getattr(type("Fields", (_Fields,), {"key": _key}))
extending.infer_getattr(_Replace)
extending.lower_builtin("_replace", types.BaseNamedTuple, types.VarArg(types.Any))(_lower_replace)
extending.type_callable(helpers.address_of)(lambda context: lambda value: types.int64)
extending.lower_builtin(helpers.address_of, types.Any)(_lower_address_of)
extending.type_callable(helpers.lowest_bit)(lambda context: lambda word: types.int64)
extending.lower_builtin(helpers.lowest_bit, types.uint64)(_lower_lowest_bit)
extending.overload(helpers.as_pair, jit_options=_INLINED, strict=False)(_compiled_as_pair)


def _register_waiting() -> None:
    while helpers.unregistered:
        _register(helpers.unregistered.pop())


class _BeforeCompiling(event.Listener):  # type: ignore[misc]
    def on_start(self, compilation: Any) -> None:
        _register_waiting()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _BeforeCompiling())
