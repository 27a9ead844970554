"""A user's function as machine code, with all the functions of theirs that it calls."""

import dis
import hashlib
import random
import re
import uuid
import warnings
from collections.abc import Callable, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numba
import numpy as np

from mcrun.compiling.kernels import c_function_of_tuple, checked
from mcrun.errors import NotCompiled
from mcrun.jit import kernel
from mcrun.user_code.objects import is_users_module, names_in, pickled
from mcrun.user_code.origin import is_installed

Built = TypeVar("Built")

_built: dict[str, Any] = {}  # by a hash of what it was built from; or else the reason for failing


def built_once(content: Any, build: Callable[[str], Built]) -> Built:
    """Returns what `build` makes, or what it made earlier in this process for equal `content`.

    `build` gets a hash of the content. Raises NotCompiled if it fails in any way.
    """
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


def compiled_address(function: Any, adapt: Callable[[Any], Any], example: Any, variant: Any) -> int:
    """Compiles a rule or a way to explore, and returns the address at which a kernel can call it.

    Args:
        adapt: Wraps the compiled function into one that takes a tuple like `example`.
        variant: All that `adapt` depends on.
    """

    def build(key: str) -> Any:
        wrapper = adapt(compiled(function, key, with_defaults=False))
        wrapper.__qualname__ += f"_{key[:16]}"
        # Only our own functions are kept on disk, so an edited file can never meet old code.
        is_ours = function.__module__.startswith("mcrun.")
        adapted = checked(wrapper, inlined=True, bounds=False)
        return c_function_of_tuple(adapted, example, key, cached=is_ours)

    return int(built_once([function, variant], build).address)


def compiled(
    function: Any,
    key: str,
    builtins: Mapping[str, Any] = {},
    with_defaults: bool = True,
    **options: Any,
) -> Any:
    """Returns a copy of a user's function that Numba will compile, with every index checked.

    Args:
        key: A hash that tells it from other functions of the same name.
        builtins: Functions that stand in for Python's own.
        options: Numba's options.
    """
    function = getattr(function, "py_func", function)
    if not isinstance(function, FunctionType):
        raise NotCompiled(f"a {type(function).__name__} isn't a plain function")
    # Numba can't pass keyword-only arguments, so they become ordinary ones.
    code = function.__code__
    code = code.replace(co_argcount=code.co_argcount + code.co_kwonlyargcount, co_kwonlyargcount=0)
    defaults = None
    if with_defaults:
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    plain = FunctionType(code, function.__globals__, None, defaults or None, function.__closure__)
    return _with_helpers(plain, key, builtins, (), options)


def _with_helpers(
    function: FunctionType,
    key: str,
    builtins: Mapping[str, Any],
    callers: tuple[Any, ...],
    options: Mapping[str, Any],
) -> Any:
    """Copies a function, and in the copy replaces each function of the user's by its own copy."""
    if function.__code__.co_name in [caller.__code__.co_name for caller in callers]:
        raise RecursionError(f"{function.__name__} calls itself")  # compiled, that could crash

    def prepared(value: Any, modules: tuple[Any, ...] = ()) -> Any:
        plain = getattr(value, "py_func", value)
        if isinstance(plain, FunctionType) and not is_installed(plain.__code__.co_filename):
            return _with_helpers(plain, key, builtins, (*callers, function), options)
        if type(value) is list and value:  # Numba takes no list from outside, but takes a tuple
            return tuple(map(prepared, value))
        if not is_users_module(value) or value in modules:
            return value
        twin = ModuleType(value.__name__)
        vars(twin).update(used(vars(value), names_in(function.__code__), (*modules, value)))
        return twin

    def used(namespace: Any, names: list[str], modules: tuple[Any, ...]) -> dict[str, Any]:
        return {name: prepared(namespace[name], modules) for name in names if name in namespace}

    cells = tuple(CellType(prepared(cell.cell_contents)) for cell in function.__closure__ or ())
    namespace = {
        "__name__": __name__,
        "reversed": _reversed,
        **builtins,
        **used(function.__globals__, _global_names(function.__code__), ()),
    }
    copy = FunctionType(function.__code__, namespace, None, function.__defaults__, cells)
    # Machine code is linked by name, and two versions of a file may be loaded at once.
    copy.__qualname__ = f"{function.__name__}_{function.__code__.co_firstlineno}_{key[:16]}"
    return checked(copy, inlined=not callers, **options)


def _global_names(code: CodeType) -> list[str]:
    names = [op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _global_names(constant)
    return names


def _reversed(sequence: Any) -> Any:
    """Stands in for `reversed`, which Numba lacks and most Monte Carlo rules want."""
    return reversed(sequence)


def _compiled_reversed(sequence: Any) -> Any:
    def of_range(sequence: Any) -> range:
        last = sequence.start + (len(sequence) - 1) * sequence.step
        return range(last, sequence.start - sequence.step, -sequence.step)

    if isinstance(sequence, numba.types.RangeType):
        return of_range
    return lambda sequence: sequence[::-1]


numba.extending.overload(_reversed, strict=False)(_compiled_reversed)


def _why(error: Exception) -> str:
    """Returns the innermost cause in Numba's pages of a message, with the user's line."""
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
    cause = cause[:200].rstrip(".:")
    for file, line in re.findall(r'File "(.*?)", line (\d+)', text):
        if not is_installed(file) and not file.startswith("<str"):
            return f"line {line}: {cause}"
    return cause


@kernel
def seed_generators(seed: int) -> None:
    """Seeds the `random` and `np.random` that compiled code has for this thread."""
    random.seed(seed)
    np.random.seed(seed ^ 0x5BD1E995)
