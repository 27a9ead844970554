"""The progress bar. It polls the counters, so the work never waits for the terminal."""

import time

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from mcrun.progress import Progress


def display(progress: Progress) -> Live:
    """Returns a context that shows the bar on standard error, and removes it at the end."""
    console = Console(stderr=True, highlight=False, markup=False)
    return Live(
        console=console, get_renderable=_Line(progress), transient=True, refresh_per_second=8
    )


class _Line:
    """The line with the bar. Each call draws it anew, with the rate and the time that is left."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self._task = ""
        self._began = 0.0
        self._before = 0  # how much was done when the clock began

    def __call__(self) -> RenderableType:
        progress = self.progress
        now = time.monotonic()
        task = progress.task
        done = progress.done
        total = progress.total
        if task != self._task or not done:  # the rate leaves out compiling and resumed work
            self._task = task
            self._began = now
            self._before = done
        figures = f"{_short(done)}/{_short(total)} {progress.unit}" if total else ""
        if total and done > self._before and now > self._began:
            rate = (done - self._before) / (now - self._began)
            minutes, seconds = divmod(round(max(total - done, 0) / rate), 60)
            figures += f"  {_short(rate)}/s  {minutes}:{seconds:02d} left"
        line = Table.grid(padding=(0, 2))
        line.add_row(task, ProgressBar(total or None, done, width=24), figures)
        return line


def _short(number: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= 0.9995 * size:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"
