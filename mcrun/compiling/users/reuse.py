"""A user's functions are compiled once, and their machine code then serves later runs too.

It is found by the fingerprints of their flattened bodies, which hold every helper and constant
as it is now. So an edited function never meets old code, wherever the edit was made.
"""

import io
import pickle
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

from mcrun.compiling import cache
from mcrun.compiling.kernels import processor
from mcrun.compiling.users.body import is_named_tuple
from mcrun.compiling.users.obstacles import Findings, findings

Built = TypeVar("Built")


class Key(NamedTuple):
    """What some machine code is made from."""

    text: str  # it is the same in every process
    classes: tuple[type, ...]  # of named tuples. They are new whenever the user's file is run


class Attempt(NamedTuple):
    """What came of compiling. Nothing is built if there were obstacles."""

    built: Any
    found: Findings


_attempts: dict[Key, Attempt] = {}  # those of this process


def built_once(content: list[Any], build: Callable[[], Built]) -> Built:
    """Returns what `build` makes, or what it made earlier for equal `content`.

    The content consists of fingerprints, shapes and plain values. Call this inside
    `obstacles.collecting`.
    """
    found = findings()
    # An attempt keeps what was found before it began, so that must be equal too.
    key = _key_of([content, list(found.obstacles), [trait.name for trait in found.traits]])
    if key not in _attempts:
        _attempts[key] = _loaded(key) or _compiled(key, build)
    built, earlier = _attempts[key]
    found.obstacles |= earlier.obstacles
    found.traits |= earlier.traits
    found.global_draw = found.global_draw or earlier.global_draw
    found.check()
    return cast(Built, built)


def _key_of(content: list[Any]) -> Key:
    """Describes each named tuple's class by its fields, and by a number that tells twins apart."""
    classes: list[type] = []

    def described(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [described(part) for part in (type(value), *value)]
        is_class_of_tuples = is_named_tuple(value)
        if not is_class_of_tuples:
            return value
        if value not in classes:
            classes.append(value)
        return classes.index(value), value.__module__, value.__qualname__, value._fields

    text = repr(described(content))
    return Key(text, tuple(classes))


def _compiled(key: Key, build: Callable[[], Any]) -> Attempt:
    found = findings()
    built = None
    with warnings.catch_warnings(action="ignore"), found.catching():
        built = build()
    attempt = Attempt(built, found)
    if not found.obstacles:  # a failure may be this process's own, such as a lack of memory
        _save(key, attempt)
    return attempt


def _save(key: Key, attempt: Attempt) -> None:
    """Stores an attempt, with each of the key's classes replaced by its place among them."""
    places = {id(kind): place for place, kind in enumerate(key.classes)}

    class Writer(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return places.get(id(value))

    payload = io.BytesIO()
    with suppress(pickle.PicklingError):  # the code has the address of a large array
        Writer(payload).dump(attempt)
        cache.save((key.text, processor()), payload.getvalue(), cache.FUNCTIONS)


def _loaded(key: Key) -> Attempt | None:
    """Returns the stored attempt, if there is one, with this key's own classes in it."""

    class Reader(pickle.Unpickler):
        def persistent_load(self, place: int) -> type:
            return key.classes[place]

    with suppress(Exception):
        if payload := cache.load((key.text, processor()), cache.FUNCTIONS):
            return cast(Attempt, Reader(io.BytesIO(payload)).load())
    return None
