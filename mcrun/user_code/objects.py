"""Functions and classes that are given as Python objects, with no file to hash or to send."""

import functools
import hashlib
import pickle
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from mcrun.errors import InputError
from mcrun.user_code.origin import is_installed

PLACEHOLDER = "<Python object "


@dataclass(frozen=True)
class Carried:
    """A user's object with a hash of its content. Pickled, it takes the user's code along."""

    value: Any
    digest: str

    @classmethod
    def of(cls, value: Any) -> "Carried":
        return cls(value, content_hash(value))

    @property
    def name(self) -> str:
        return str(getattr(self.value, "__name__", type(self.value).__name__))

    @property
    def stem(self) -> str:
        return self.name

    def __repr__(self) -> str:
        """It stands for the object in a hash, and in a saved config."""
        return f"{PLACEHOLDER}{self.name} {self.digest[:16]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        # A worker may have no disk in common with us, and a file may be newer than its module.
        own = {value.__module__ for value in _walk(self.value) if _is_users(value)}
        modules = [sys.modules[name] for name in own - {"__main__"} if name in sys.modules]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return _unpack, (cloudpickle.dumps(self.value), self.digest)
        except Exception as error:  # any object may refuse, each in its own way
            raise InputError(
                f"it can't be sent to a worker ({error}). Put it in a file, and name that."
            ) from None
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


def refuse_placeholder(value: Any) -> None:
    if isinstance(value, str) and value.startswith(PLACEHOLDER):
        raise InputError(
            f"it was the {value[1:].rpartition(' ')[0]}, which a config can't hold. Give this key "
            "again, beside the config."
        )


def _unpack(content: bytes, digest: str) -> Carried:
    return Carried(pickle.loads(content), digest)


def content_hash(root: Any) -> str:
    """A hash of an object's data and of the user's code in it, with all that this code names."""
    digest = hashlib.sha256()
    for value in _walk(root):
        digest.update(f"<{type(value).__name__}>".encode() + _own_content(value))
    return digest.hexdigest()


def names_in(code: CodeType) -> list[str]:
    """The global names and the attributes that some code mentions."""
    inner = [name for c in code.co_consts if isinstance(c, CodeType) for name in names_in(c)]
    return list(dict.fromkeys([*code.co_names, *inner]))


def words_in(root: Any) -> set[str]:
    """Every name and string in the user's code that an object leads to."""
    return {value for value in _walk(root) if isinstance(value, str)}


def is_users_module(value: Any) -> bool:
    if not isinstance(value, ModuleType):
        return False
    folders = [str(Path(folder, "__init__.py")) for folder in vars(value).get("__path__", ())]
    file = vars(value).get("__file__") or next(iter(folders), None)
    return value.__name__ == "__main__" or not is_installed(file)


def _is_users(value: Any) -> bool:
    if isinstance(value, FunctionType):
        return not is_installed(value.__code__.co_filename)
    if isinstance(value, type):
        return value.__module__ not in sys.modules or is_users_module(sys.modules[value.__module__])
    return False


def _walk(root: Any) -> Iterator[Any]:
    seen: dict[int, Any] = {}  # it keeps them alive, so that no id is used twice
    waiting = [root]
    while waiting:
        yield (value := waiting.pop())
        if (parts := _parts(value)) and (type(value) is tuple or id(value) not in seen):
            seen[id(value)] = value
            waiting += [*reversed(parts), len(parts)]


def _parts(value: Any) -> list[Any]:
    match value:
        case int() | float() | str() | None:
            return []
        case FunctionType() if _is_users(value):
            names = names_in(value.__code__)
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            used = [*cells, *_named(value.__globals__, names, set())]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, *used]
        case CodeType():
            return [value.co_code, value.co_names, value.co_varnames, value.co_consts]
        case type() if _is_users(value):
            members = [item for item in vars(value).items() if _is_member(*item)]
            return [*value.__bases__, *members]
        case type() | ModuleType():
            return []
        case Mapping():
            return [part for item in value.items() for part in item]
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(value, key=repr)
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case property():
            return [value.fget]
    # Methods, and what decorators such as Numba's have wrapped.
    inner = [getattr(value, name, None) for name in ("__func__", "__wrapped__")]
    inner += [value.__self__] if inner[0] and hasattr(value, "__self__") else []
    own = [type(value), getattr(value, "__dict__", None)] if _is_users(type(value)) else []
    return [part for part in inner if part is not None] + own


def _is_member(name: str, value: Any) -> bool:
    return not name.startswith(("__", "_abc_")) or isinstance(value, FunctionType)


def _named(namespace: Mapping[str, Any], names: list[str], seen: set[str]) -> list[Any]:
    """What these names stand for, here and in the user's modules that they lead to."""
    found = [namespace[name] for name in names if name in namespace and not name.startswith("__")]
    for module in [value for value in found if is_users_module(value)]:
        if module.__name__ not in seen:
            found += _named(vars(module), names, seen | {module.__name__})
    return found


def _own_content(value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, int | float | str | None):  # most are, and the checks below are slow
        return repr(value).encode(errors="backslashreplace")
    if type(value).__name__ == "DataFrame":  # its `repr` leaves rows out
        return str(value.to_csv() if hasattr(value, "to_csv") else value.write_json()).encode()
    if isinstance(value, type | ModuleType | FunctionType):
        home = "" if _is_users(value) else getattr(value, "__module__", "")
        return f"{home}.{value.__name__}".encode()
    if hasattr(value, "tobytes") and not getattr(getattr(value, "dtype", None), "hasobject", True):
        return f"{value.dtype}{value.shape}".encode() + bytes(value.tobytes())
    if _parts(value):
        return b""
    return re.sub(r" at 0x\w+", "", repr(value)).encode(errors="backslashreplace")
