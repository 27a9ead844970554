"""Turning what `jit` has noted into Numba's dispatchers."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numba
from numba import extending, types
from numba.core import event

from mcrun import jit
from mcrun.compiling.cache import KernelCache

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INLINED = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
_methods: dict[str, dict[type, Any]] = {}


def compile_kernel(function: Callable[..., Any], cached: bool) -> Any:
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    if cached:
        dispatcher._cache = KernelCache(f"{function.__module__}.{function.__qualname__}")
    return dispatcher


def _register(helper: Any) -> None:
    if not isinstance(helper, type):
        extending.register_jitable(**_INLINED)(helper)
        return
    for name, method in vars(helper).items():
        if inspect.isfunction(method) and method.__module__ == helper.__module__:
            if name not in _methods:
                _register_method_name(name, inspect.signature(method))
            _methods[name][helper] = method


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


def _type_stretch(context: Any) -> Any:
    return lambda array, first, length: array


def _lower_stretch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    first, length = (
        context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (1, 2)
    )
    builder.assume(builder.icmp_signed(">", length, length.type(0)))
    whole, part = (
        context.make_array(kind)(context, builder, arguments[0]),
        context.make_array(kind)(context, builder),
    )
    size = context.get_constant(
        types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype))
    )
    context.populate_array(
        part,
        data=builder.gep(whole.data, [first]),
        shape=[length],
        strides=[size],
        itemsize=size,
        meminfo=None,
    )
    return part._getvalue()


def _lower_lowest_bit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.cttz(arguments[0], context.get_constant(types.boolean, True))


extending.type_callable(jit.stretch)(_type_stretch)
extending.lower_builtin(jit.stretch, types.Array, types.Integer, types.Integer)(_lower_stretch)
extending.type_callable(jit.lowest_bit)(lambda context: lambda word: types.int64)
extending.lower_builtin(jit.lowest_bit, types.uint64)(_lower_lowest_bit)


class _BeforeCompiling(event.Listener):  # type: ignore[misc]
    def on_start(self, compilation: Any) -> None:
        while jit.unregistered:
            _register(jit.unregistered.pop())

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _BeforeCompiling())
