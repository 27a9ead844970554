"""This module names, hashes, copies and pickles what a user gives as a Python object.

Such a function or class has no file that could be hashed, or sent to a worker.
"""

import hashlib
import io
import pickle
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from mcrun.errors import InputError, listed
from mcrun.user_code.origin import is_installed

PLACEHOLDER = "<Python object "
TITLES = {
    "<lambda>": "function",
    "Problem": "model",
    "Functions": "simulator",
    **dict.fromkeys(("DataFrame", "LazyFrame", "dict"), "table"),
    **dict.fromkeys(("ndarray", "list", "tuple"), "array"),
}
_REGISTRY = threading.RLock()  # cloudpickle has one for all threads


@dataclass(frozen=True)
class UserObject:
    """A user's object with a hash of its content. Pickled, it takes the user's code along."""

    value: Any
    digest: str

    @classmethod
    def of(cls, value: Any) -> "UserObject":
        return cls(value, content_hash(value))

    @property
    def name(self) -> str:
        return title_of(self.value)

    @property
    def stem(self) -> str:
        return self.name

    def __repr__(self) -> str:
        """It stands for the object in a hash, and in a saved config."""
        return f"{PLACEHOLDER}{_own_name(self.value)} {self.digest[:16]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return _unpack, (pickled(self.value), self.digest)
        except Exception as error:  # any object may refuse, each in its own way
            raise InputError(
                f"it can't be sent to a worker ({error}). Put it in a file, and name that."
            ) from None


def _own_name(value: Any) -> str:
    return str(getattr(value, "__name__", type(value).__name__))


def title_of(value: Any) -> str:
    """Returns what tables and pictures call an object that has no label."""
    if isinstance(value, partial):
        given = [*map(str, value.args), *(f"{key}={one}" for key, one in value.keywords.items())]
        return f"{title_of(value.func)}({', '.join(text[:20] for text in given)})"
    name = _own_name(value if callable(value) else getattr(value, "unwrapped", value))
    return TITLES.get(name, name)


def refuse_placeholder(value: Any) -> None:
    """Refuses the text that stands for a Python object in a saved config."""
    if isinstance(value, str) and value.startswith(PLACEHOLDER):
        raise InputError(
            f"it was the {value[1:].rpartition(' ')[0]}, which a config can't hold. Give this key "
            "again, beside the config."
        )


def _unpack(content: bytes, digest: str) -> UserObject:
    return UserObject(pickle.loads(content), digest)


def pickled(value: Any) -> bytes:
    """Pickles a value with all the user's code that it names.

    A worker may not have their files, or may have older ones.
    """
    with _by_value():
        return bytes(cloudpickle.dumps(value))


def copied(objects: list[UserObject]) -> list[Any]:
    """Returns copies of the objects' values, with the globals and closures that they use.

    The code itself isn't copied, so that it keeps its file's name.
    """
    codes: dict[int, CodeType] = {}

    class Writer(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> int | None:
            return id(codes.setdefault(id(value), value)) if isinstance(value, CodeType) else None

    class Reader(pickle.Unpickler):
        def persistent_load(self, key: int) -> CodeType:
            return codes[key]

    if not objects:
        return []
    try:
        with _by_value():
            content = io.BytesIO()
            Writer(content).dump([one.value for one in objects])
        return list(Reader(io.BytesIO(content.getvalue())).load())
    except Exception as error:  # any object may refuse, each in its own way
        raise InputError(
            f"each seed gets a fresh copy of {listed(one.name for one in objects)}, and that can't "
            f"be made ({error}). Put it in a file, and name that."
        ) from None


@contextmanager
def _by_value() -> Iterator[None]:
    """Makes cloudpickle store the contents of the user's modules, and not only their names."""
    modules = [
        m for name, m in sys.modules.copy().items() if is_users_module(m) and m.__name__ == name
    ]
    with _REGISTRY, ExitStack() as registered:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
            registered.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


class _Repeatable(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out what differs in the next process, such as a class's id or a set's order."""

    def persistent_id(self, value: Any) -> Any:
        """Pickle asks this about every object, but asks `reducer_override` about no set."""
        if isinstance(value, set | frozenset):
            return " ".join(sorted(map(content_hash, value)))
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return str, (value.co_code, value.co_consts, value.co_names)
        if isinstance(value, type) and value is not str:
            return str, (value.__qualname__,)
        return super().reducer_override(value)


def content_hash(value: Any) -> str:
    """Returns a hash that tells objects apart. It can't prove that one behaves as it did."""
    content = io.BytesIO()
    try:
        _Repeatable(content).dump(value)
    except Exception:  # what can't be looked into is like nothing else
        return uuid.uuid4().hex
    return hashlib.sha256(content.getvalue()).hexdigest()


def names_in(code: CodeType) -> list[str]:
    """Returns the global names and the attributes that some code mentions."""
    inner = [name for c in code.co_consts if isinstance(c, CodeType) for name in names_in(c)]
    return list(dict.fromkeys([*code.co_names, *inner]))


def is_users_module(value: Any) -> bool:
    """Says whether a value is a module of the user's own, and not an installed one."""
    if not isinstance(value, ModuleType):
        return False
    file = vars(value).get("__file__") or next(
        (str(Path(folder, "__init__.py")) for folder in vars(value).get("__path__", ())), None
    )
    return value.__name__ == "__main__" or not is_installed(file)
