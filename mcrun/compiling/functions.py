"""A user's function as machine code, with all that it calls of theirs."""

import ctypes
import dis
import hashlib
import random
import re
import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numba
import numpy as np

from mcrun.compiling.callbacks import Pointer
from mcrun.errors import NotCompiled
from mcrun.jit import kernel
from mcrun.user_code.objects import is_users_module, names_in, pickled
from mcrun.user_code.origin import is_installed

Built = TypeVar("Built")

_built: dict[str, Any] = {}


def compiled_pointer(
    function: Any, layers: Sequence[Callable[[Any], Any]], example: Any, variant: Any
) -> Any:
    """Each of `layers` wraps the function, and the last one takes a tuple like `example`.

    `variant` has all else that this depends on.
    """

    def build(key: str) -> Any:
        from mcrun.compiling.kernels import checked, compile_callback

        adapted = compiled(function, key, with_defaults=False)
        for layer in layers:
            wrapper = layer(adapted)
            wrapper.__qualname__ += f"_{key[:16]}"
            adapted = checked(wrapper, inlined=True, bounds=False)
        return compile_callback(adapted, example, key, function.__module__.startswith("mcrun."))

    return pointer_to(built_once([function, variant], build))


def pointer_to(c_function: Any) -> Any:
    return ctypes.cast(c_function.address, Pointer)


def built_once(content: Any, build: Callable[[str], Built]) -> Built:
    """`build` gets a hash of the content. Only our own functions are kept on disk, so an edited
    file can never meet old code."""
    try:
        key = hashlib.sha256(pickled(content)).hexdigest()
    except Exception:  # then no machine code is known to be its own
        key = uuid.uuid4().hex
    if key not in _built:
        try:
            with warnings.catch_warnings(action="ignore"):
                _built[key] = build(key)
        except Exception as error:  # Numba fails in many ways, and Python is always there
            _built[key] = NotCompiled(_why(error))
    if isinstance(_built[key], NotCompiled):
        raise NotCompiled(str(_built[key]))
    built: Built = _built[key]
    return built


def compiled(
    function: Any,
    key: str,
    builtins: Mapping[str, Any] = {},
    with_defaults: bool = True,
    **options: Any,
) -> Any:
    """`builtins` stand in for Python's own, and `options` are Numba's."""
    function = getattr(function, "py_func", function)
    if not isinstance(function, FunctionType):
        raise NotCompiled(f"a {type(function).__name__} isn't a plain function")
    code = function.__code__  # Numba can't pass keyword-only arguments
    code = code.replace(co_argcount=code.co_argcount + code.co_kwonlyargcount, co_kwonlyargcount=0)
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    defaults = defaults * with_defaults
    plain = FunctionType(code, function.__globals__, None, defaults or None, function.__closure__)
    return _compiled(plain, key, builtins, (), **options)


def _compiled(
    function: FunctionType,
    digest: str,
    builtins: Mapping[str, Any],
    callers: tuple[Any, ...],
    **options: Any,
) -> Any:
    """Every index is checked. It works on copies, so the user's own functions stay as they are."""
    from mcrun.compiling.kernels import checked

    if function.__code__.co_name in [caller.__code__.co_name for caller in callers]:
        raise RecursionError(f"{function.__name__} calls itself")  # compiled, that could crash

    def prepared(value: Any, seen: tuple[Any, ...] = ()) -> Any:
        plain = getattr(value, "py_func", value)
        if isinstance(plain, FunctionType) and not is_installed(plain.__code__.co_filename):
            return _compiled(plain, digest, builtins, (*callers, function), **options)
        if type(value) is list and value:  # Numba takes no list from outside, and can't change this
            return tuple(map(prepared, value))
        if not is_users_module(value) or value in seen:
            return value
        twin = ModuleType(value.__name__)
        vars(twin).update(used(vars(value), names_in(function.__code__), (*seen, value)))
        return twin

    def used(namespace: dict[str, Any], names: list[str], seen: tuple[Any, ...]) -> dict[str, Any]:
        return {name: prepared(namespace[name], seen) for name in names if name in namespace}

    cells = tuple(CellType(prepared(cell.cell_contents)) for cell in function.__closure__ or ())
    namespace = {
        "__name__": __name__,
        "reversed": _reversed,
        **builtins,
        **used(function.__globals__, _globals(function.__code__), ()),
    }
    copy = FunctionType(function.__code__, namespace, None, function.__defaults__, cells)
    # Machine code is linked by name, and two versions of a file may be loaded at once.
    copy.__qualname__ = f"{function.__name__}_{function.__code__.co_firstlineno}_{digest[:16]}"
    return checked(copy, inlined=not callers, **options)


def _globals(code: CodeType) -> list[str]:
    inner = [name for c in code.co_consts if isinstance(c, CodeType) for name in _globals(c)]
    return [op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"] + inner


def _reversed(sequence: Any) -> Any:
    """Numba lacks `reversed`, and most Monte Carlo rules want it."""
    return reversed(sequence)


def _compiled_reversed(sequence: Any) -> Any:
    def of_range(sequence: Any) -> range:
        last = sequence.start + (len(sequence) - 1) * sequence.step
        return range(last, sequence.start - sequence.step, -sequence.step)

    return (
        of_range if isinstance(sequence, numba.types.RangeType) else lambda sequence: sequence[::-1]
    )


numba.extending.overload(_reversed, strict=False)(_compiled_reversed)


def _why(error: Exception) -> str:
    """Numba's message is pages long. This is its innermost cause, with the user's line."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    lines = [line.strip() for line in text.splitlines()]
    causes = [line for line in lines if line and "Failed in nopython mode" not in line]
    cause = causes[0] if causes else type(error).__name__
    if cause.startswith("No implementation of function") and len(causes) > 1:
        cause = f"no implementation of {causes[1].removeprefix('>>> ')}"
    if "yield in a closure" in cause:
        cause = "it has no generator expressions, so put square brackets around this one"
    if cause.startswith("Can't unify return type"):
        cause = "its returns differ in type, as 0 does from 0.5, or a number from a name"
    if "NumPyRandomGeneratorType" in cause:
        cause = "it draws from a generator of its own, and not only from `rng`"
    places = re.findall(r'File "(.*?)", line (\d+)', text)
    own = [line for file, line in places if not is_installed(file) and not file.startswith("<str")]
    return f"line {own[0]}: {cause[:200].rstrip('.:')}" if own else cause[:200].rstrip(".:")


@kernel
def seed_generators(seed: int) -> None:
    """Compiled code has its own `random` and `np.random`, for each thread."""
    random.seed(seed)
    np.random.seed(seed ^ 0x5BD1E995)
