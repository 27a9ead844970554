"""An *obstacle* is something that keeps a function from being compiled. Each says what to write."""

import dis
import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from mcrun.errors import NotCompiled

MOST_NAMED = 8

ONLY_RNG = "this generator isn't compiled. In a simulator, draw only from `rng`"
KEEPS = "it keeps something between calls. Put that into the state"
SETS = "a set is compiled only as a constant. Use a list"
CHANGING_DICT = "a dict is compiled only if it never changes. Use a list or a NamedTuple"
INNER = "a function inside a function isn't compiled. Move it out"
TEXT = "text can only be compared. Use numbers in its place"
BY_INSTRUCTION = {
    "PUSH_EXC_INFO": "`try` and `with` aren't compiled. Test with an `if`",
    "STORE_GLOBAL": KEEPS,
    "IMPORT_NAME": "an `import` is compiled only outside the function. Move it out",
    "DELETE_FAST": "`del` isn't compiled. Leave it out",
    "DELETE_SUBSCR": "`del` isn't compiled. Use `pop`",
    "UNPACK_EX": "a starred name before `=` isn't compiled. Use slices",
    "MAP_ADD": CHANGING_DICT,
    "SET_ADD": SETS,
}


class Place(NamedTuple):
    """A line of the user's source."""

    file: str
    line: int

    @classmethod
    def of(cls, loc: Any) -> "Place":
        """Returns the place that one of Numba's own stands for."""
        if getattr(loc, "line", 0) <= 0:
            return NOWHERE
        return cls(os.path.basename(loc.filename), loc.line)


NOWHERE = Place("", 0)


class Obstacle(NotCompiled):
    """One that leaves no way to look further."""


class Trait(Enum):
    """Something that agrees with Python, unless another trait is there too."""

    USES_NUMPY = auto()
    COUNTS_TRUTHS = auto()
    MIXES_NUMBERS = auto()  # a whole number is held as a float, since it is one elsewhere
    INFERS_DTYPE = auto()
    REVERSES_LIST = auto()
    CHANGES_LIST = auto()


# The advice is given for the line of the first trait.
CLASHES = {
    (Trait.COUNTS_TRUTHS, Trait.USES_NUMPY): (
        "a truth value serves as a number, and NumPy's own don't add up. Put `int` around it"
    ),
    (Trait.INFERS_DTYPE, Trait.MIXES_NUMBERS): (
        "this array may be one of whole numbers. Give it `dtype=float`"
    ),
    (Trait.REVERSES_LIST, Trait.CHANGES_LIST): (
        "a list that changes can't be `reversed`. Loop over its places, or over `items[::-1]`"
    ),
}


class Findings:
    """What has been found in some functions that are compiled together."""

    def __init__(self) -> None:
        self.obstacles: dict[tuple[Place, str], None] = {}
        self.traits: dict[Trait, Place] = {}  # where each came first
        self.global_draw: Place | None = None  # a call of `random` or `np.random`

    def refuse(self, place: Place, advice: str) -> None:
        self.obstacles[place, advice] = None

    def note(self, place: Place, trait: Trait) -> None:
        if self.traits.get(trait, NOWHERE) == NOWHERE:
            self.traits[trait] = place

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Turns any failure inside into an obstacle. Numba has many, and Python is always there."""
        try:
            yield
        except Exception as error:
            if isinstance(error, Obstacle):
                self.refuse(NOWHERE, str(error))
            elif not self.obstacles and not isinstance(error, NotCompiled):
                self.refuse(NOWHERE, "write it with only numbers, tuples and lists")

    def check(self) -> None:
        """Raises NotCompiled if there is any obstacle, and names them all."""
        for (first, second), advice in CLASHES.items():
            if first in self.traits and second in self.traits:
                self.refuse(self.traits[first], advice)
        texts = []
        named = ""  # the latest file that was named
        for (file, line), advice in sorted(self.obstacles):
            where = f"line {line}" if file == named else f"{file}, line {line}"
            texts.append(f"{where}: {advice}" if line else advice)
            named = file
        if len(texts) > MOST_NAMED:
            texts[MOST_NAMED:] = [f"and {len(texts) - MOST_NAMED} more"]
        if texts:
            raise NotCompiled("; ".join(texts))


_findings: ContextVar[Findings] = ContextVar("findings")


def findings() -> Findings:
    """Returns the findings of the present compilation. Numba can't pass them to our passes."""
    return _findings.get(Findings())


@contextmanager
def findings_apart() -> Iterator[Findings]:
    """Gives all that is compiled inside its own findings."""
    token = _findings.set(Findings())
    try:
        yield _findings.get()
    finally:
        _findings.reset(token)


@contextmanager
def collecting() -> Iterator[Findings]:
    """Collects the obstacles of all that is compiled inside, and then raises NotCompiled if any."""
    with findings_apart() as found, found.catching():
        yield found
    found.check()


@lru_cache(maxsize=512)
def in_instructions(code: CodeType, file: str) -> list[tuple[Place, str]]:
    """Returns the obstacles that a function's bytecode shows, each with its place in the `file`."""
    found = []
    line = code.co_firstlineno
    for instruction in dis.get_instructions(code):
        line = (instruction.positions and instruction.positions.lineno) or line
        place = Place(os.path.basename(file), line)
        if instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars:
            found.append((place, KEEPS))
        elif advice := BY_INSTRUCTION.get(instruction.opname):
            found.append((place, advice))
    return found


def about_value(value: Any) -> str:
    """Returns what to write in place of a value or a function that isn't compiled."""
    owner = getattr(value, "__self__", value)
    if isinstance(owner, random.Random | np.random.Generator | np.random.RandomState):
        return ONLY_RNG
    if isinstance(value, Enum):
        return "an Enum isn't compiled. Use plain numbers"
    if isinstance(value, str) or any(value is function for function in (str, repr, format)):
        return TEXT
    if value is dict or isinstance(value, dict):
        return "this kind of dict isn't compiled. Use a plain one that never changes, or a list"
    if value is set or value is frozenset:
        return SETS
    if value is print:
        return "`print` isn't compiled. Leave it out"
    if isinstance(value, ModuleType):
        return f"the module {value.__name__} isn't compiled"
    if isinstance(value, type) and value.__module__ != "builtins":
        return f"the class {value.__name__} isn't compiled. Use a NamedTuple"
    if hasattr(value, "__wrapped__"):
        return f"the decorator of `{value.__name__}` isn't compiled. Leave it out"
    if callable(value) and hasattr(value, "__name__"):
        return f"`{value.__name__}` isn't compiled. Write it out with loops and `math`"
    return f"the class {type(value).__name__} isn't compiled. Use a number, a tuple or a NamedTuple"
