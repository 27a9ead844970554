"""A result as Python's callers get it: one that can show itself."""

from pathlib import Path
from types import ModuleType
from typing import Any

import polars as pl

from mcrun.reports.backend import import_matplotlib
from mcrun.results.result import Result

ACTIONS = ("action", "given_action")  # the columns that hold them


class DrawableResult(Result):
    """A result that can draw its pictures, write its report, and show itself in a notebook."""

    def __getitem__(self, name: str) -> pl.DataFrame:
        """Returns a table, in which actions that are numbers are numbers. Files hold labels."""
        table = super().__getitem__(name)
        if not self.layout.get("numeric_actions"):
            return table
        return table.with_columns(_as_numbers(table[name]) for name in ACTIONS if name in table)

    @property
    def _plain(self) -> Result:
        """The same result with labels for actions, as the pictures take it."""
        return Result(**vars(self))

    def plot(self, name: str | None = None, linear: bool = False) -> Any:
        """Returns the main picture as a Matplotlib figure, or another by name, as "regret"."""
        return _drawing().figure_of(self._plain, name, linear)

    def report(self, file: Any = None, linear: bool = False) -> Path:
        """Writes the page with all pictures, and returns its path.

        It goes into the results folder, unless a `file` is named.
        """
        path: Path = _drawing().write_report(self._plain, linear, file)
        return path

    def _repr_html_(self) -> str:
        return str(_drawing().preview(self._plain))


def _as_numbers(labels: pl.Series) -> pl.Series:
    """Returns whole numbers if all labels spell those, or else fractions, or else the labels."""
    for kind in (pl.Int64, pl.Float64):
        numbers = labels.cast(pl.String).cast(kind, strict=False)
        if numbers.null_count() == labels.null_count():
            return numbers
    return labels


def _drawing() -> ModuleType:
    """Imports the module that draws, so that Matplotlib loads only when it is needed."""
    import_matplotlib()
    from mcrun.reports import report

    return report
