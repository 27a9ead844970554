"""Making machine code, and teaching Numba the functions of `helpers.py`.

This file uses Numba's private names, so `pyproject.toml` allows only the versions that are tested.
A function whose name begins with `_lower` writes LLVM instructions, which is how Numba is extended.
"""

import ctypes
import functools
import inspect
import itertools
import operator
import pickle
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils, event, serialize
from numba.core.bytecode import FunctionIdentity
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing import templates
from numba.core.typing.ctypes_utils import to_ctypes

from mcrun.arrays import Struct
from mcrun.compiling import cache, helpers
from mcrun.compiling.helpers import FAILURE

DISABLED = bool(numba.config.DISABLE_JIT)  # then a debugger can step through the kernels

# Without `_nrt` nothing can be allocated, and so no references are counted.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INLINED = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
_CALLED = types.int64(types.int64, types.int64)  # the signature that `helpers.call` expects

_methods: dict[str, dict[type, Any]] = {}  # of our named tuples: by name, and then by class

# Machine code is linked by name, and Numba ends each name with a number from this count. If every
# process began at 1, two different functions from the cache could have the same name.
FunctionIdentity._unique_ids = itertools.count(secrets.randbits(62))


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Returns the function as Numba will compile it, or load it, at its first call."""
    if DISABLED:
        return np.errstate(all="ignore")(function)  # the random counter overflows on purpose
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(f"{function.__module__}.{function.__qualname__}")
    return dispatcher


def entry_point(kernel: Any, arguments: tuple[Any, ...]) -> Any:
    """Returns a kernel's machine code for the types of these arguments."""
    if DISABLED:
        return kernel
    return kernel.compile(tuple(map(numba.typeof, arguments)))


def checked(function: Callable[..., Any], inlined: bool, bounds: bool = True, **more: Any) -> Any:
    """Compiles a function as a user's must be: it may allocate, and may raise exceptions."""
    options = {"_nrt": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, **more}
    jit = numba.njit(boundscheck=bounds, error_model="python", forceinline=inlined, **options)
    return jit(function)


class CFunction:
    """Machine code that kernels call at its `address`, and that Python calls through `ctypes`.

    It can be pickled, unless it holds addresses that only this process has.
    """

    def __init__(self, library: Any, name: str, signature: Any, source: Any = None) -> None:
        self._source = source  # it keeps alive the large arrays whose addresses the code holds
        self._library = library
        self._name = name
        self._signature = signature
        self.address: int = library.get_pointer_to_function(name)
        kinds = map(to_ctypes, (signature.return_type, *signature.args))
        self.ctypes = ctypes.CFUNCTYPE(*kinds)(self.address)

    def calls(self, name: str) -> bool:
        """Says whether code that has just been compiled mentions a function with `name` in it."""
        return name in self._library.get_llvm_str()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._library.has_dynamic_globals:
            raise pickle.PicklingError("it holds addresses")
        return _linked, (self._library.serialize_using_object_code(), self._name, self._signature)


@functools.cache
def _linked(code: Any, name: str, signature: Any) -> CFunction:
    """Returns a function that was pickled. Code can't be unlinked, so each is linked only once."""
    with global_compiler_lock:
        context = cpu_target.target_context
        rtsys.initialize(context)
        return CFunction(context.codegen().unserialize_library(code), name, signature)


def c_function(function: Any, signature: Any = _CALLED, cached_as: str = "") -> CFunction:
    """Compiles a function so that it can be called at its address."""
    _register_waiting()
    compiled = CFunc(function, (signature.args, signature.return_type), {}, {"forceinline": True})
    if cached_as:
        compiled._cache = KernelCache(cached_as)
    compiled.compile()
    return CFunction(compiled._library, compiled.native_name, signature, source=function)


def external_function(function: Any, name: str, signature: Any) -> Any:
    """Lets machine code call a C library's `function` by a name, which holds in any process."""
    binding.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
    return types.ExternalFunction(name, signature)


def c_function_of_tuple(function: Any, example: Any) -> CFunction:
    """Returns a C function that passes `function` the tuple whose `address_of` it is given.

    That tuple must have the types of `example`. The C function returns 0, or else FAILURE.
    """
    kind = numba.typeof(example)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], context.get_value_type(kind).as_pointer())
        return _unowned(builder, kind, builder.load(pointer))

    tuple_at = extending.intrinsic(lambda context, address: (kind(address), lower))

    def guarded(_: int, address: int) -> int:
        try:
            function(tuple_at(address))
        except Exception:
            return FAILURE
        return 0

    return c_function(guarded)


def _unowned(builder: Any, kind: Any, value: Any) -> Any:
    """Says that the arrays in a value have no owner, so that no references to them are counted."""
    if isinstance(kind, types.Array):
        no_owner = value.type.elements[0](None)
        return builder.insert_value(value, no_owner, 0)
    if isinstance(kind, types.BaseTuple):
        for place, member in enumerate(kind):
            part = _unowned(builder, member, builder.extract_value(value, place))
            value = builder.insert_value(value, part, place)
    return value


def processor() -> Any:
    """Returns the kind of processor that machine code is made for."""
    return cpu_target.target_context.codegen().magic_tuple()


class KernelCache:
    """Answers what Numba asks of a cache, from the files of `cache.py`."""

    cache_path = None

    def __init__(self, name: str) -> None:
        self.name = name

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Returns the machine code for these types, or None if it must be compiled."""
        with suppress(Exception):
            if payload := cache.load((self.name, signature, processor())):
                rtsys.initialize(context)  # unlike `context.refresh`, it imports no compiler
                return CompileResult._rebuild(context, *pickle.loads(payload))
        cache.announce_compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Keeps machine code, unless it holds addresses that only this process has."""
        with suppress(Exception):
            if not (compiled.library.has_dynamic_globals or compiled.lifted):
                key = self.name, signature, processor()
                cache.save(key, serialize.dumps(compiled._reduce()))


# What `inline` has taken note of.


def _register_waiting() -> None:
    while helpers.unregistered:
        helper = helpers.unregistered.pop()
        if not isinstance(helper, type):
            extending.register_jitable(**_INLINED)(helper)
        elif issubclass(helper, Struct):
            _register_watched_fields(helper)
        else:
            _register_methods(helper)


def _register_methods(named_tuple: type) -> None:
    for name, method in vars(named_tuple).items():
        if inspect.isfunction(method) and method.__module__ == named_tuple.__module__:
            if name not in _methods:
                _register_method_name(name, inspect.signature(method))
            _methods[name][named_tuple] = method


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


def _register_watched_fields(struct: type[Struct]) -> None:
    for name in struct.layout.names or ():
        if name.startswith("read_"):
            _register_watched_field(numba.from_dtype(struct.layout), name)


def _register_watched_field(kind: Any, flag: str) -> None:
    name = flag.removeprefix("read_")

    def lower(context: Any, builder: Any, _: Any, record: Any) -> Any:
        assign = context.get_setattr(flag, types.none(kind, types.boolean))
        assign(builder, (record, cgutils.true_bit))
        read_any_field = context.get_getattr(kind, flag)
        return read_any_field(context, builder, kind, record, name)

    extending.lower_getattr(kind, name)(lower)


class _BeforeCompiling(event.Listener):  # type: ignore[misc]
    """Registers the inline functions of modules that were imported since the last compilation."""

    def on_start(self, compilation: Any) -> None:
        _register_waiting()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _BeforeCompiling())


# The functions of `helpers.py`.


def _lower_on_stack(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    copy = cgutils.alloca_once(builder, context.get_data_type(signature.args[0]))
    copy.align = 8
    _copy_record(builder, signature.args[0], copy, arguments[0])
    return copy


def _lower_write_back(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    _copy_record(builder, signature.args[0], *arguments)
    return context.get_dummy_value()


def _copy_record(builder: Any, kind: Any, target: Any, source: Any) -> None:
    cgutils.raw_memcpy(builder, target, source, cgutils.intp_t(1), kind.size)


def _lower_address_of(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    place = cgutils.alloca_once_value(builder, arguments[0])
    return builder.ptrtoint(place, context.get_value_type(types.int64))


def _lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    function, *passed = arguments
    kind = ir.FunctionType(function.type, [function.type, function.type])
    return builder.call(builder.inttoptr(function, kind.as_pointer()), passed)


def _lower_word_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address, place = arguments
    words = builder.inttoptr(address, address.type.as_pointer())
    return builder.load(builder.gep(words, [place]))


def _lower_lowest_bit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.cttz(arguments[0], cgutils.true_bit)


def _compiled_as_pair(value: Any) -> Any:
    if isinstance(value, types.BaseTuple):
        return lambda value: value
    return lambda value: (float(value), 0)


def _teach(function: Any, returns: Any, lower: Any, *takes: Any) -> None:
    """`returns` gives the type of the result, or a whole signature, from the arguments' types."""
    extending.type_callable(function)(lambda context: returns)
    extending.lower_builtin(function, *takes)(lower)


_WORDS = (types.int64,) * 3
_teach(helpers.on_stack, lambda record: record, _lower_on_stack, types.Record)
_teach(helpers.write_back, lambda old, new: types.none, _lower_write_back, *[types.Record] * 2)
_teach(helpers.address_of, lambda value: types.int64, _lower_address_of, types.Any)
_teach(helpers.call, lambda f, argument, address: types.int64(*_WORDS), _lower_call, *_WORDS)
_teach(
    helpers.word_at, lambda address, place: types.int64(*_WORDS[:2]), _lower_word_at, *_WORDS[:2]
)
_teach(helpers.lowest_bit, lambda word: types.int64, _lower_lowest_bit, types.uint64)
extending.overload(helpers.as_pair, jit_options=_INLINED, strict=False)(_compiled_as_pair)


# What users' named tuples need.


class _Fields(templates.AttributeTemplate):  # type: ignore[misc]
    """Puts a field before the methods of our named tuples, since a user's may be called `step`."""

    def generic_resolve(self, kind: Any, name: str) -> Any:
        return kind[kind.fields.index(name)] if name in kind.fields else None


class _Replace(templates.AttributeTemplate):  # type: ignore[misc]
    """Adds a named tuple's `_replace`, by which many simulators make their next state."""

    key = types.BaseNamedTuple

    @templates.bound_function("_replace")  # type: ignore[untyped-decorator]
    def resolve__replace(self, old: Any, unnamed: Any, changed: Any) -> Any:
        """Returns the signature of a call. A field that isn't changed is passed as None."""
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
