"""A long job reports its progress, and can be stopped, through the classes here."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

CALL_SECONDS = 0.02  # how long one call of a kernel should take
MOST_WORK = 2**20  # steps in one call


class Stopped(BaseException):
    """It is raised into work that a stop abandons."""


class Stop:
    """A flag that tight loops can read. A part of a job stops with it, but can also stop alone."""

    def __init__(self) -> None:
        self.requested = False
        self._abandoning: set[int] = set()  # threads whose work is better dropped than waited for
        self._parts: WeakSet[Stop] = WeakSet()

    def request(self) -> None:
        self.requested = True
        for part in self._parts:
            part.request()

    def abandoning(self, work: Callable[..., None], *arguments: Any) -> None:
        """Does work that may block for any time, in such a way that Ctrl-C breaks it off."""
        thread = threading.get_ident()
        try:
            self._abandoning.add(thread)
            work(*arguments)
            self._abandoning.discard(thread)
        except Stopped:
            pass
        finally:
            self._abandoning.discard(thread)

    def abandoning_threads(self) -> set[int]:
        """Returns the ids of the threads that are inside `abandoning`, here or in a part."""
        return self._abandoning.union(*(part.abandoning_threads() for part in self._parts))

    def is_abandoning(self) -> bool:
        """Says whether the calling thread is inside `abandoning`."""
        return threading.get_ident() in self.abandoning_threads()

    def part(self) -> "Stop":
        """Returns a new flag that is set along with this one, and that can also be set alone."""
        part = Stop()
        self._parts.add(part)
        part.requested |= self.requested
        return part


class Pace:
    """Chooses how much work a kernel does in one call, since Ctrl-C is noticed only between two."""

    def __init__(self) -> None:
        self._work = 8

    @contextmanager
    def timing(self) -> Iterator[int]:
        """Gives the number of steps for the call inside, and adapts it to how long that takes."""
        began = time.perf_counter()
        yield self._work
        if time.perf_counter() - began < CALL_SECONDS:
            self._work = min(4 * self._work, MOST_WORK)
        else:
            self._work = max(self._work // 2, 1)


class Progress:
    """Counters that a display can poll from another thread."""

    def __init__(self, stop: Stop | None = None) -> None:
        self.stop = stop or Stop()
        self.resumable = False  # whether the results so far are on disk already
        self.task = "Preparing"
        self.unit = ""
        self.done = 0
        self.total = 0
        self.has_results = False  # whether stopping now leaves something to keep
        self._lock = threading.Lock()

    def begin(self, task: str, total: int = 0, unit: str = "", done: int = 0) -> None:
        """Begins a new task, which will count up to `total` in the given `unit`."""
        self.task = task
        self.unit = unit
        self.done = done
        self.total = total

    def advance(self, amount: int) -> None:
        """Counts more work as done. Any thread may call it."""
        with self._lock:
            self.done += amount
            self.has_results |= amount > 0

    def reading(self, rows: int, total: int) -> None:
        """Reports how many rows of a file have been read."""
        self.begin("Reading", total, "rows", rows)

    @contextmanager
    def keeping_results(self) -> Iterator[None]:
        """Once there are results, the first Ctrl-C asks the job to stop and keep them."""

        def interrupted(*_: Any) -> None:
            impatient = self.stop.requested
            self.stop.request()
            if impatient or not self.has_results:
                raise KeyboardInterrupt
            if self.stop.is_abandoning():
                raise Stopped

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
