"""How a long job reports its progress, and how it is stopped."""

import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")


class _Stop(threading.Event):
    """For a part of a job: it stops with the job, but can also stop alone."""

    def __init__(self, outer: threading.Event) -> None:
        super().__init__()
        self._outer = outer

    def is_set(self) -> bool:
        return self._outer.is_set() or super().is_set()


class Watch:
    """Counters that a display can poll from another thread."""

    def __init__(self, outer_stop: threading.Event | None = None) -> None:
        self.stop: threading.Event = _Stop(outer_stop) if outer_stop else threading.Event()
        self.resumable = False  # whether the results so far are on disk already
        self.task, self.unit, self.done, self.total = "Preparing", "", 0, 0
        self.has_results = False  # whether stopping now leaves something to keep
        self._lock = threading.Lock()

    def begin(self, task: str, total: int = 0, unit: str = "", done: int = 0) -> None:
        self.task, self.unit, self.done, self.total = task, unit, done, total

    def advance(self, amount: int) -> None:
        with self._lock:
            self.done += amount
            self.has_results |= amount > 0

    def reading(self, rows: int, total: int) -> None:
        self.begin("Reading", total, "rows", rows)

    @contextmanager
    def keeping_results(self) -> Iterator[None]:
        """Once there are results, the first Ctrl-C asks the job to stop and keep them."""

        def interrupted(*_: Any) -> None:
            impatient = self.stop.is_set()
            self.stop.set()
            if impatient or not self.has_results:
                raise KeyboardInterrupt

        ours = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if ours:
            signal.signal(signal.SIGINT, interrupted)
        try:
            yield
        finally:
            if ours:
                signal.signal(signal.SIGINT, signal.default_int_handler)


def in_order(
    work: Callable[[Item], Output], items: Iterable[Item], threads: int, failed: threading.Event
) -> Iterator[Output]:
    """`map` on threads that keep only a little ahead. On an error it sets `failed`."""
    if threads == 1:
        yield from map(work, items)
        return
    pending: deque[Future[Output]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except Exception:
        failed.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
