"""A result as Python's callers get it: one that can show itself."""

from pathlib import Path
from types import ModuleType
from typing import Any

from mcrun.reports.backend import import_matplotlib
from mcrun.results.result import Result


class DrawableResult(Result):
    """A result that can draw its pictures, write its report, and show itself in a notebook."""

    def plot(self, name: str | None = None, linear: bool = False) -> Any:
        """Returns the main picture as a Matplotlib figure, or another by name, as "regret"."""
        return _drawing().figure_of(self, name, linear)

    def report(self, file: Any = None, linear: bool = False) -> Path:
        """Writes the page with all pictures, and returns its path.

        It goes into the results folder, unless a `file` is named.
        """
        path: Path = _drawing().write_report(self, linear, file)
        return path

    def _repr_html_(self) -> str:
        return str(_drawing().preview(self))


def _drawing() -> ModuleType:
    """Imports the module that draws, so that Matplotlib loads only when it is needed."""
    import_matplotlib()
    from mcrun.reports import report

    return report
