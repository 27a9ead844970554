"""Settings as users type them, and what they mean.

A config file and a flag both give text, and only its key says whether `010` or `no` is a number,
a truth value or a label. The Python API gives typed values to the same functions.
"""

import math
import os
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from mcrun.errors import InputError, shown, suggest

Parser = Callable[[Any], Any]

MAX_REWARD = 1e50
NUMERAL = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Text(str):
    """Text that knows the folder its paths start from, and whether it was in quotes."""

    base = Path()
    quoted = False

    @classmethod
    def at(cls, text: str, base: Path, quoted: bool = False) -> "Text":
        result = cls(text)
        result.base, result.quoted = base, quoted
        return result


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Begin the message of any InputError with what it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


def whole_number(lowest: int, highest: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        exact = _decimal(value)
        if exact is None or not lowest <= exact <= highest or exact != exact.to_integral_value():
            raise InputError(
                f"got {shown(value)}; use a whole number from {lowest:,} to {highest:,}."
            )
        return int(exact)

    return parse


def number(lowest: float = -MAX_REWARD, highest: float = MAX_REWARD) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        exact = _decimal(value)
        if exact is None or not lowest <= float(exact) <= highest:
            raise InputError(f"got {shown(value)}; use a number from {lowest:g} to {highest:g}.")
        return float(exact) + 0.0

    return parse


def _decimal(value: Any) -> Decimal | None:
    text = str(value).strip()
    return Decimal(text.replace("_", "")) if NUMERAL.fullmatch(text) else None


def normalise_name(name: object) -> str:
    """A name without its letter case, hyphens, underscores and spaces."""
    return re.sub(r"[-_\s]", "", unicodedata.normalize("NFC", str(name))).casefold()


def one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        for choice in choices:
            if normalise_name(choice) == normalise_name(value):
                return choice
        raise InputError(f"{shown(value)} is unknown. {suggest(value, choices)}")

    return parse


def truth(value: Any) -> bool:
    if (word := str(value).strip().lower()) not in TRUTHS:
        raise InputError(f"got {shown(value)}; use true or false.")
    return TRUTHS[word]


def label(value: Any) -> str:
    if value is None or isinstance(value, Mapping | list | tuple):
        raise InputError(f"got {shown(value)}; use a single name or number.")
    return unicodedata.normalize("NFC", str(value).strip())


def labels(value: Any) -> list[str]:
    return [label(item) for item in (value if isinstance(value, list | tuple) else [value])]


def path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not str(value) or "\0" in str(value):
        raise InputError(f"got {shown(value)}; use the path of a file.")
    base = value.base if isinstance(value, Text) else Path()
    return (base / os.path.expanduser(value)).absolute()


class Function(NamedTuple):
    """A function in a user's file."""

    file: Path
    name: str


def function_in(text: Any, example: str = "") -> Function | None:
    """The function that `sim.py:make_env` names. With an `example`, a bare file is an error."""
    if example and str(text).lower().endswith((".py", ".py:")):
        raise InputError(f"name its function, as in {str(text).rstrip(':')}:{example}.")
    if match := re.fullmatch(r"(.+\.py):(\w+)", str(text), re.IGNORECASE):
        return Function(path(Text.at(match[1], getattr(text, "base", Path()))), match[2])
    return None


def looks_like_path(value: Any) -> bool:
    """Decided without the disk, so that a stray file never changes what a name means."""
    return isinstance(value, os.PathLike) or bool(re.search(r"[/\\]|\.\w+$", str(value)))


def fields(value: Any, parsers: Mapping[str, Parser], required: Iterable[str] = ()) -> Any:
    """Parses a mapping with known keys, and puts those in their order. Null counts as absent."""
    if not isinstance(value, Mapping):
        raise InputError(f"got {shown(value)}; use a mapping with the keys {', '.join(parsers)}.")
    parsed = {}
    for key, item in value.items():
        if key not in parsers:
            advice = suggest(key, parsers) if parsers else "Remove it."
            raise InputError(f"unknown key {shown(key)}. {advice}")
        if item is not None:
            with about(key):
                parsed[str(key)] = parsers[key](item)
    for key in required:
        if key not in parsed:
            raise InputError(f"the key {shown(key)} is missing. Add it.")
    return {key: parsed[key] for key in parsers if key in parsed}


def typed(value: Any) -> Any:
    """Unquoted text as the number or truth value that it spells, for keys that aren't mcrun's."""
    if isinstance(value, Mapping):
        return {typed(key): typed(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return [typed(item) for item in value]
    if not isinstance(value, Text):
        return value.item() if hasattr(value, "item") else value
    if not value.quoted and value.lower() in TRUTHS:
        return TRUTHS[value.lower()]
    if value.quoted or (exact := _decimal(value)) is None or re.match(r"[-+]?0\d", value):
        return str(value)
    return float(exact) if re.search(r"[.eE]", value) else int(exact)


class Parsed(ABC):
    """A setting that has been parsed into a class of its own."""

    @abstractmethod
    def stated(self) -> Any:
        """Returns it as a config would state it."""


def parts_of(value: Any, *whole: type) -> list[Any]:
    """All single values within some settings. Tuples of the kinds `whole` count as such."""
    if isinstance(value, Parsed):
        return parts_of(value.stated(), *whole)
    if isinstance(value, Mapping | list | tuple) and not isinstance(value, whole):
        inner = value.values() if isinstance(value, Mapping) else value
        return [part for item in inner for part in parts_of(item, *whole)]
    return [value]


def finite(value: Any) -> float | None:
    """A figure for a summary, where what is unknown is None."""
    return float(value) if value is not None and math.isfinite(value) else None
