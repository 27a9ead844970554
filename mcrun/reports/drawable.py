"""A result as Python's callers get it: one that can show itself."""

from pathlib import Path
from types import ModuleType
from typing import Any

from mcrun.reports.backend import import_matplotlib
from mcrun.results.result import Result


class DrawableResult(Result):
    def plot(self, name: str | None = None, linear: bool = False) -> Any:
        """The main picture as a Matplotlib figure, or another by its name, such as "regret"."""
        return _drawing().figure_of(self, name, linear)

    def report(self, file: Any = None, linear: bool = False) -> Path:
        """Write the page with all pictures: into the results folder, or as this one new file."""
        path: Path = _drawing().write_report(self, linear, file)
        return path

    def _repr_html_(self) -> str:
        return str(_drawing().preview(self))


def _drawing() -> ModuleType:
    """Matplotlib loads only when a result is asked to show itself."""
    import_matplotlib()
    from mcrun.reports import report

    return report
