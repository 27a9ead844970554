"""This module makes a method of a user's function, whose arguments say what it wants."""

import dis
import inspect
import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from types import CodeType
from typing import Any

from mcrun import parsers
from mcrun.errors import InputError, shown
from mcrun.learning.signature import IN_CONTROL, IN_PREDICTION, OFFERED, Signature
from mcrun.methods import fitted_model
from mcrun.methods.arguments import Averages, Step
from mcrun.methods.method import Method, Need
from mcrun.user_code.function import UserFunction


def own_method(command: str, function: UserFunction) -> Method:
    """Returns the method whose rule is a user's function, after checking its arguments."""
    rule = function.plain
    control = command == "control"
    with parsers.about(function.name):
        check_function(rule)
        signature = Signature.of(rule, _averages(rule))
        if control and signature.names == ("model",):
            return replace(fitted_model.METHOD, name=function.name, rule=rule, origin=function)
        _check(signature, control)
    method = Method(
        name=function.name,
        summary="your own",
        rule=rule,
        parameters=_keys(signature, control),
        needs=(Need.CHOICE,) if "round" in signature.names else (),
        average="any" if signature.averages else None,
        averages=signature.averages,
        origin=function,
    )
    off_policy = replace(method, off_policy=True)

    def variant(stated: Mapping[str, Any]) -> Method | None:
        second_policy = "policy" if "log" in stated else "behavior"
        return off_policy if second_policy in stated else None

    return off_policy if control else replace(method, variant=variant)


def check_function(function: Any) -> None:
    """Refuses a class or a generator function, since calling it wouldn't run the user's rule."""
    if isinstance(function, type):
        raise InputError("it is a class, and no function.")
    if inspect.isgeneratorfunction(function):
        raise InputError("it has a `yield`, so a call would run none of it. Remove that.")
    if inspect.isfunction(function) and (flag := _inverted_flag(function.__code__)):
        raise InputError(f"`~` makes -1 or -2 of `{flag}`. Write `not` in its place.")


@lru_cache(64)  # a sweep asks for each combination
def _inverted_flag(code: CodeType) -> str | None:
    """Returns a step's truth value that has a `~` before it, if there is one."""
    for first, second in itertools.pairwise(dis.get_instructions(code)):
        is_flag = first.opname == "LOAD_ATTR" and Step.__annotations__.get(first.argval) is bool
        if is_flag and second.opname == "UNARY_INVERT":
            return str(first.argval)
    return None


def _averages(rule: Any) -> list[str]:
    """Returns the names of the arguments that are annotated as `Averages`."""
    found = []
    for name, argument in inspect.signature(rule).parameters.items():
        kind = argument.annotation
        if name[0].isupper() and isinstance(kind, str):  # it was quoted, or postponed
            try:
                kind = eval(kind, getattr(rule, "__globals__", {}))
            except Exception as error:
                raise InputError(f"the annotation of `{name}` can't be read: {error}.") from None
        if kind is Averages:
            found.append(name)
    return found


def _keys(signature: Signature, control: bool) -> dict[str, Any]:
    """Returns the config keys that the rule's arguments give a meaning to, with their defaults."""
    keys: dict[str, Any] = {"behavior": None, "initial_value": 0.0}
    if control:
        keys |= {"explore": None, "epsilon": "auto" if "softness" in signature.names else 0.1}
    elif not signature.by_step:
        keys["cut"] = None
    if signature.averages:
        keys["visit"] = "first"
        if control:
            keys |= {"recency": "auto", "step_size": None}
    if "step_size" in signature.names:
        keys["step_size"] = 0.1
    if "round" in signature.names:
        keys["rounds"] = 20
    return keys


def _check(signature: Signature, control: bool) -> None:
    """Refuses a rule whose arguments mcrun can't supply, or that has no table of estimates."""
    names = signature.names
    averages = signature.averages
    if ("episode" in names) == ("step" in names):
        raise InputError("it must take either `episode` or `step`, to say when it is called.")
    may_be_averages = {"Q"} if control else {"V", "Q"}
    if other := set(averages) - may_be_averages:
        raise InputError(
            f"only {'Q' if control else 'V and Q'} can be `Averages` here. Without the annotation, "
            f"`{min(other)}` is an array."
        )
    offered = list(OFFERED)
    if not control:
        offered.extend(IN_PREDICTION)
    elif averages:
        offered.extend(IN_CONTROL)
    if signature.by_step:
        offered = [name for name in offered if name not in ("round", "softness")]
    for name in names:
        if name not in (*offered, *signature.tables):
            advice = "Give it a default to make it a parameter, or use one of these: V, Q, "
            advice += f"another capital letter, {', '.join(offered)}."
            if name in IN_CONTROL:
                advice = "That is for control, with `episode` and `Q: mcrun.Averages`."
            raise InputError(f"mcrun has nothing to pass as {shown(name)}. {advice}")
    if control and "Q" not in names:
        raise InputError(
            "control acts on `Q`, which it doesn't take. Add Q, or use `mcrun predict`."
        )
    if not {"V", "Q"} & set(names):
        raise InputError("it must take `V` or `Q`, and write its estimates there.")


def parameter_value(given: Any, default: Any) -> Any:
    """Returns what was typed, read as the kind of value that its default is."""
    if isinstance(default, bool):
        return parsers.truth(given)
    if isinstance(default, int | float):
        number = parsers.number()(given)
        return int(number) if isinstance(default, int) and number.is_integer() else number
    return str(given) if isinstance(default, str) else parsers.typed(given)
