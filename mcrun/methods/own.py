"""A user's function as a method. Its arguments say what it wants."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from types import FunctionType
from typing import Any

from mcrun import parsers
from mcrun.errors import InputError, shown
from mcrun.learning.rule_arguments import Wishes
from mcrun.methods.method import Method, Need
from mcrun.user_code.function import UserFunction

KEYS: dict[str, dict[str, Any]] = {
    "predict": {"behavior": None, "initial_value": 0.0, "cut": None},
    "control": {"behavior": None, "initial_value": 0.0, "epsilon": 0.1},
}


def own_method(command: str, function: UserFunction) -> Method:
    rule = getattr(function.value, "py_func", function.value)  # the user may have compiled it
    with parsers.about(function.name):
        if isinstance(rule, type):
            raise InputError("it is a class, and no function.")
        wishes = Wishes.of(rule)
        _check(command, rule, wishes)
    keys = dict(KEYS[command])
    if wishes.stepwise:
        keys.pop("cut", None)
    method = Method(function.name, "your own", rule, keys, average=None, origin=function)
    needs = (Need.PROBABILITIES,) if wishes.mentions("ratio", "probability") else ()
    off_policy = replace(method, off_policy=True, needs=needs)

    def variant(stated: Mapping[str, Any]) -> Method | None:
        return off_policy if ("policy" if "log" in stated else "behavior") in stated else None

    return off_policy if command == "control" else replace(method, variant=variant)


def _check(command: str, rule: Any, wishes: Wishes) -> None:
    names = inspect.signature(rule).parameters
    if ("episode" in names) == ("step" in names):
        raise InputError("it must take either `episode` or `step`, to say when it is called.")
    if wishes.unknown:
        raise InputError(
            f"mcrun has nothing to pass as {shown(wishes.unknown[0])}. Give it a default to make "
            "it a parameter, or use one of these: episode, step, V, Q, another capital letter, "
            "gamma, n, epsilon."
        )
    if command == "control" and "Q" not in wishes.tables:
        raise InputError(
            "control acts on `Q`, which it doesn't take. Add Q, or use `mcrun predict`."
        )
    if not {"V", "Q"} & set(wishes.tables):
        raise InputError("it must take `V` or `Q`, and write its estimates there.")
    if isinstance(rule, FunctionType) and inspect.isgeneratorfunction(rule):
        raise InputError("it has a `yield`, so a call would run none of it. Remove that.")


def parameter_value(given: Any, default: Any) -> Any:
    """What was typed, read as the kind of value that its default is."""
    if isinstance(default, bool):
        return parsers.truth(given)
    if isinstance(default, int | float):
        number = parsers.number()(given)
        return int(number) if isinstance(default, int) and number.is_integer() else number
    return str(given) if isinstance(default, str) else parsers.typed(given)
