"""This module reads and checks the maps, drawn as text, of the gridworld and the racetrack."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mcrun.errors import InputError, shown
from mcrun.files.inputs import Inputs, name_of

MAX_BYTES = 2_000_000

Cell = tuple[int, int]


@dataclass(frozen=True)
class Drawing:
    """The lines of a map as the user wrote them, with a name for messages."""

    name: str
    lines: list[str]

    def rows(self, legend: dict[str, str]) -> list[str]:
        """Returns the rows, after checking that they are a rectangle of the legend's symbols."""
        numbered = [(n, line.rstrip().upper()) for n, line in enumerate(self.lines, 1)]
        numbered = [(n, line) for n, line in numbered if line]
        if not numbered:
            raise InputError(f"{self.name} is empty. Draw it with {_describe(legend)}.")
        # Mazes are often drawn with blanks for floor. Beside dots, blanks could be mere spacing.
        blank = " " if any("." in line for _, line in numbered) else "."
        rows = [line.replace(" ", blank) for _, line in numbered]
        for (number, _), row in zip(numbered, rows, strict=True):
            if stray := row.lstrip("".join(legend))[:1]:
                raise InputError(
                    f"{self.name}, line {number}: {shown(stray)} isn't a map symbol. "
                    f"Use {_describe(legend)}."
                )
            if len(row) != len(rows[0]):
                raise InputError(
                    f"{self.name}, line {number}: this row has {len(row)} cells and the first "
                    f"has {len(rows[0])}. Fill the short rows with '.' or '#'."
                )
        return rows


def read_drawing(name: str, source: Path | list[str], inputs: Inputs) -> Drawing:
    if isinstance(source, Path):
        return Drawing(name_of(source), inputs.text(source, MAX_BYTES).splitlines())
    return Drawing(name, source)


def grid_of(rows: list[str]) -> NDArray[np.str_]:
    """Returns the symbols as an array, in which even a huge map is quick to measure."""
    return np.array(rows).view("U1").reshape(len(rows), -1)


def cells_of(rows: list[str]) -> dict[Cell, str]:
    """Returns the symbol at each (row, column)."""
    return {(r, c): symbol for r, row in enumerate(rows) for c, symbol in enumerate(row)}


def _describe(legend: dict[str, str]) -> str:
    return ", ".join(f"{symbol} ({meaning})" for symbol, meaning in legend.items())
