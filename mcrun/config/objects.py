"""Python objects among the keys. Each is identified by its content, and can travel to a worker."""

import copy
from collections.abc import Mapping
from os import PathLike
from typing import Any

from mcrun.config.algo import is_function
from mcrun.errors import InputError
from mcrun.files.frames import is_frame, is_pandas, polars_frame
from mcrun.user_code.objects import UserObject, content_hash

POLICY_FORMS = {"file", "seed", "base", "epsilon"}  # any other mapping is from states to actions
POLICIES = ("policy", "behavior", "base", "otherwise")


def wrapped(key: str, value: Any) -> Any:
    """Returns a key's value with its tables, policies and environments wrapped as `UserObject`s.

    The key may be a dotted one.
    """
    last = key.rpartition(".")[2]
    if last in ("env", "log", "file", *POLICIES) and is_frame(value):
        return UserObject.of(value) if is_pandas(value) else UserObject(*polars_frame(value))
    if key.startswith("sweep"):
        if isinstance(value, Mapping):
            return {inner: wrapped(f"{key}.{inner}", item) for inner, item in value.items()}
        options = value.tolist() if hasattr(value, "tolist") else value
        swept = key.removeprefix("sweep.")
        return (
            [wrapped(swept, o) for o in options] if isinstance(options, list | tuple) else options
        )
    if key == "start" and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, str | PathLike | UserObject | None):
        return value
    if last == "base" and isinstance(value, int | float):  # a function's parameter of that name
        return value
    if last in (*POLICIES, "env") and isinstance(value, Mapping):
        if last == "env" or POLICY_FORMS & value.keys() or is_function(value.get("name")):
            return {inner: wrapped(f"{key}.{inner}", item) for inner, item in value.items()}
        if any(map(callable, value.values())):
            raise InputError(
                f"{key}: a dict goes from states to actions. To name several policies, give a "
                "list such as [{'base': f, 'label': 'low'}, {'base': g, 'label': 'high'}]."
            )
        return UserObject(dict(value), content_hash(_in_text_order(value)))
    if last in POLICIES or (last == "name" and key.partition(".")[0] in POLICIES):
        return UserObject.of(value.to_dict() if hasattr(value, "to_dict") else value)
    if key in ("env", "env.name") and not isinstance(value, int | float | list | tuple):
        return _environment(value)
    if hasattr(value, "tolist") and not key.startswith(("algo", "explore")):
        return value.tolist()
    return value


def _in_text_order(value: Any) -> Any:
    """Returns a policy's dict as a sorted list, since the order of its keys means nothing."""
    if not isinstance(value, Mapping):
        return value
    return [(key, _in_text_order(value[key])) for key in sorted(value, key=repr)]


def _environment(value: Any) -> UserObject:
    if type(value).__module__ == "mcrun.problems.problem":  # a model
        return UserObject(value, value.digest())
    if callable(value) or type(value).__module__ == "mcrun.worlds.functions":
        return UserObject.of(value)
    if not hasattr(value, "observation_space"):
        raise InputError(
            f"env: got {type(value).__name__}; use a name, a file, a DataFrame, a Gymnasium "
            "environment, mcrun.simulator(...), or for arrays mcrun.model(P, R)."
        )
    try:
        return UserObject.of(copy.deepcopy(value))
    except Exception as error:  # any object may refuse, each in its own way
        raise InputError(
            f"env: each run needs its own copy, and this can't be copied ({error}). Give a "
            "function that makes it."
        ) from None
