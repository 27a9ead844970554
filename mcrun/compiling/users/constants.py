"""What is known of a function's constants before it runs.

Compiled code can change nothing outside itself. So a global, a default, or an attribute of one of
those has the same value at every call.
"""

import inspect
import operator
from types import FunctionType, ModuleType
from typing import Any

from mcrun.compiling.users import stand_ins
from mcrun.compiling.users.body import PLAIN, Known, Operand
from mcrun.user_code.origin import is_installed

MISSING = object()
# Functions of mcrun's in these places are written out as a user's are.
OURS = (
    stand_ins.__name__,
    "mcrun.methods.",
    "mcrun.exploration.",
    "mcrun.worlds.",
    "mcrun.playing.",
    "mcrun.policies.",
)


def is_among(value: Any, functions: Any) -> bool:
    """Says whether a value is one of some functions. It may have an `==` of its own."""
    return any(value is function for function in functions)


def is_plain(operand: Operand, *more: type) -> bool:
    """Says whether an operand is a constant number, text or None, or else of one of `more`."""
    return isinstance(operand, Known) and type(operand.value) in (*PLAIN, *more)


def can_be_folded(function: Any, first: Operand, second: Operand) -> bool:
    """Says whether an operator's result is a constant, as in a slice's bound or a switch."""
    if not (isinstance(first, Known) and isinstance(second, Known)):
        return False
    if function in (operator.is_, operator.is_not):
        return second.value is None
    if function in (operator.eq, operator.ne):
        return is_plain(first) and is_plain(second)
    are_whole = type(first.value) is type(second.value) is int
    return are_whole and function in (operator.add, operator.sub, operator.mul)


def is_plain_function(value: Any) -> bool:
    """Says whether a function is the user's, one of our stand-ins, or a rule of ours."""
    if type(value) is not FunctionType:
        return False
    module = value.__globals__.get("__name__", "")
    return not is_installed(value.__code__.co_filename) or module.startswith(OURS)


def constant_attribute(owner: Any, name: str) -> Any:
    """Returns an attribute that is simply stored, or a method of the user's, or else MISSING."""
    if type(owner) is ModuleType:
        return getattr(owner, name, MISSING)
    if isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
        return getattr(owner, name)
    if isinstance(type(owner).__getattribute__, FunctionType):
        return MISSING
    stored = inspect.getattr_static(owner, name, MISSING)
    if isinstance(stored, staticmethod) or is_plain_function(stored):
        return getattr(owner, name)
    return MISSING if hasattr(type(stored), "__get__") else stored


def constant_item(holder: Any, index: Any) -> Any:
    """Returns an item of a constant container, or else MISSING."""
    if type(holder) in (tuple, list, dict):
        try:
            return holder[index]
        except (LookupError, TypeError):
            pass
    return MISSING
