"""A user's states and actions as the cells of a table."""

from collections.abc import Iterable, Sequence
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np

Cells = tuple[Any, ...]  # a state, as a number or a text for each column

NUMBERS: Any = (int, float, np.bool_, Real)  # the first two are the quickest to check


def text_of(value: Any, inner: bool = False) -> str:
    """Equal values get the same text: 1, 1.0 and True agree, and a set has no order."""
    if isinstance(value, Enum):
        return str(value.name)
    if isinstance(value, tuple | frozenset):
        texts = [text_of(part, True) for part in value]
        text = " ".join(texts if isinstance(value, tuple) else sorted(texts))
        return f"({text})" if inner or not text else text
    if isinstance(value, NUMBERS) and value % 1 == 0:
        return str(int(value))
    text = str(value)
    return text if text and text == text.strip() else f'"{text}"'  # a reader drops bare blanks


def column_names(state: Any) -> list[str]:
    if not (isinstance(state, tuple) and state):
        return ["state"]
    return list(getattr(state, "_fields", (f"state_{index}" for index in range(len(state)))))


def cells_of(state: Any, columns: int) -> Cells:
    """Where a tuple has grown, the last column holds the rest."""
    parts = state if isinstance(state, tuple) else (state,)
    if len(parts) != columns:
        parts = (*parts[: columns - 1], *[()] * (columns - 1 - len(parts)), parts[columns - 1 :])
    return tuple([part if isinstance(part, NUMBERS) else text_of(part) for part in parts])


def column_of(cells: Sequence[Any]) -> Any:
    """Whole numbers if all are, else numbers if all are, else text."""
    if all(issubclass(kind, NUMBERS) for kind in set(map(type, cells))):
        numbers = np.array(cells, np.float64)
        if (numbers % 1).any():
            return numbers
        if np.abs(numbers).max(initial=0) < 2**63 - 1024:
            return np.array(cells, np.int64)
    return np.array(list(map(text_of, cells)), object)


def name_of_state(columns: Iterable[str], cells: Iterable[Any]) -> str:
    texts = [repr(cell[:77]) if isinstance(cell, str) else text_of(cell) for cell in cells]
    if len(texts) == 1:
        return f"state {texts[0]}"
    return f"state ({', '.join(map(' '.join, zip(columns, texts, strict=True)))})"
