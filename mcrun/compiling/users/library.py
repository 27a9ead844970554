"""Writing a call of one of Python's or NumPy's functions that Numba compiles by itself."""

import inspect
import math
from typing import Any

import numpy as np
from numba.core.unsafe import eh

from mcrun.compiling.users import containers, obstacles
from mcrun.compiling.users.allowed import REAL_FUNCTIONS, is_callable
from mcrun.compiling.users.body import Body, Known, Operand, is_named_tuple
from mcrun.compiling.users.constants import is_among, is_plain

WRONG_CALL = "a call with these arguments isn't compiled"


def library_call(
    body: Body, function: Any, arguments: list[Operand], named: dict[str, Operand]
) -> Operand:
    """Writes the call, with its arguments in the forms that Numba takes, and returns its result."""
    are_known = not named and all(map(is_plain, arguments))
    if are_known and is_among(function, (bool, slice, float)):
        return Known(function(*(one.value for one in arguments)))
    if is_among(function, (eh.mark_try_block, eh.end_try_block, eh.exception_check)):
        return Known(False)  # a user's `try` is an obstacle, so this is a comprehension's own
    if is_named_tuple(function):  # Numba would leave out the fields that have defaults
        fields = bound(inspect.signature(function), arguments, named)
        return body.refuse(WRONG_CALL) if fields is None else body.call(function, *fields)

    if function is reversed:
        function = containers.backward
    elif function is tuple:
        function = containers.as_tuple
    elif is_among(function, (float, math.floor, math.ceil, *REAL_FUNCTIONS)):
        arguments = [body.call(containers.as_number, one) for one in arguments]
    elif is_among(function, (zip, enumerate)):
        arguments = [body.call(containers.items_of, one) for one in arguments]
    elif is_among(function, (np.array, np.asarray)) and arguments:
        arguments = [body.call(containers.in_order, arguments[0]), *arguments[1:]]
    if not is_callable(function):
        return body.refuse(obstacles.about_value(function))
    return body.call(function, *arguments, **named)


def bound(
    signature: inspect.Signature, arguments: list[Operand], named: dict[str, Operand]
) -> list[Operand] | None:
    """Returns an operand for each parameter, or None if the call doesn't fit."""
    try:
        given = signature.bind(*arguments, **named).arguments
    except TypeError:
        return None
    return [given.get(name, Known(own.default)) for name, own in signature.parameters.items()]
