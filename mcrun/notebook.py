"""A progress bar for long work in a notebook."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from typing import Any

from mcrun.progress import Progress

PATIENCE_SECONDS = 1.0
REFRESH_SECONDS = 0.25


@contextmanager
def shown_in_notebook(progress: Progress) -> Iterator[None]:
    """Shows the progress of work that takes over a second. Outside a notebook it does nothing."""
    ipython: Any = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        yield
        return
    # Its place is taken here, since a display from another thread may land in another cell.
    place = ipython.display.display({"text/plain": ""}, raw=True, display_id=True)
    finished = threading.Event()

    def refresh() -> None:
        finished.wait(PATIENCE_SECONDS)
        while not finished.wait(REFRESH_SECONDS):
            done = progress.done
            total = progress.total
            task = escape(progress.task)
            bar = f'<progress value="{done}" max="{total}"></progress>'
            bar += f" {done:,} of {total:,} {progress.unit}"
            place.update(
                {"text/html": f"{task} {bar if total else '<progress></progress>'}"}, raw=True
            )

    thread = threading.Thread(target=refresh, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        place.update({"text/plain": ""}, raw=True)
