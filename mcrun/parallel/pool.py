"""A pool does `map` over workers. A worker is any function, which a thread keeps busy.

It may do the work itself, or wait for another process or a cluster. Workers can join at any time.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from itertools import takewhile
from typing import Any, Generic, TypeVar

from mcrun.errors import NotCompiled
from mcrun.progress import Stop

Item = TypeVar("Item")
Output = TypeVar("Output")

POLL_SECONDS = 0.05


class Pool(Generic[Item, Output]):
    """Hands items to its workers as they become free, and collects their results."""

    def __init__(self, items: Iterable[Item], stop: Stop, ahead: int) -> None:
        """For each worker, `ahead` items may be under way or wait for their turn."""
        self._items = iter(items)
        self._stop = stop
        self._ahead = ahead
        self._pending = deque[tuple[Item, Future[Output]]]()
        self._changed = threading.Condition()
        self.workers = 0
        self.over = threading.Event()  # once it is set, no more items are taken

    def add(self, work: Callable[[Item], Output]) -> None:
        """Adds a worker, and starts the thread that keeps it busy."""
        self.workers += 1
        threading.Thread(target=self._keep_busy, args=(work,), daemon=True).start()

    def results(
        self, here: Callable[[Item], Output] | None = None, in_order: bool = True
    ) -> Generator[Output, None, None]:
        """Yields the results until there are no more, or until a stop.

        With `here` this thread works too, and does again whatever has failed out of turn. So the
        results and the errors are those of a plain loop. But a worker that finds machine code at
        fault is believed.
        """
        try:
            while not self._stop.requested:
                with self._changed:
                    ready = self._ready(in_order)
                    taken = self._take() if here and not ready else None
                    if not (ready or taken):
                        if self.over.is_set() and not self._pending:
                            return
                        self._changed.wait(POLL_SECONDS)
                if ready:
                    item, future = ready
                    error = future.exception()
                    if here and error and not isinstance(error, NotCompiled):
                        yield here(item)
                    else:
                        yield future.result()
                elif here and taken:
                    in_turn = taken is self._pending[0]
                    self._attempt(here, *taken, () if in_turn else Exception)
        finally:
            self.over.set()

    def under_way(self, seconds: float | None) -> list[Output]:
        """Returns what the workers still hand in within some seconds, once the pool is over."""
        with self._changed:
            futures = [future for _, future in self._pending]
        wait([future for future in futures if not future.cancelled()], seconds)
        return [f.result() for f in futures if f.done() and not f.cancelled() and not f.exception()]

    def _ready(self, in_order: bool) -> tuple[Item, Future[Output]] | None:
        """Removes and returns a finished item. With `in_order`, only the oldest will do."""
        for place, (_, future) in enumerate(self._pending):
            if future.done():
                ready = self._pending[place]
                del self._pending[place]
                self._changed.notify()
                return ready
            if in_order:
                break
        return None

    def _take(self) -> tuple[Item, Future[Output]] | None:
        """Returns the next item with a future for its result, or None if none may be taken now."""
        full = len(self._pending) >= self._ahead * (1 + self.workers)
        if full or self._stop.requested or self.over.is_set():
            return None
        for item in self._items:
            taken = item, Future[Output]()
            self._pending.append(taken)
            return taken
        self.over.set()
        return None

    def _keep_busy(self, work: Callable[[Item], Output]) -> None:
        """Gives a worker one item after another. A worker that fails gets no more."""
        while not self.over.is_set():
            with self._changed:
                if not (taken := self._take()):
                    self._changed.wait(POLL_SECONDS)
            if taken and not self._attempt(work, *taken, BaseException):
                return

    def _attempt(
        self, work: Callable[[Item], Output], item: Item, future: Future[Output], kept: Any
    ) -> bool:
        """Works on an item, and says whether that succeeded.

        An error of the kinds that are `kept` is stored in the future, where it waits for its turn.
        """
        try:
            future.set_result(work(item))
        except kept as error:
            future.set_exception(error)
        finally:
            future.cancel()  # unless it is done, so that nobody waits for it
            with self._changed:
                self._changed.notify_all()
        return not future.exception()


def on_threads(
    work: Callable[[Item], Output], items: Iterable[Item], threads: int, stop: Stop
) -> Generator[Output, None, None]:
    """Yields `work` of each item in order, using threads. That is only faster for compiled work.

    After a stop, it still yields what was under way.
    """
    pool = Pool[Item, Output](items, stop, ahead=2)
    for _ in range(threads - 1):
        pool.add(work)
    try:
        if threads == 1:  # handing out the items would slow down tiny runs
            yield from map(work, takewhile(lambda _: not stop.requested, items))
        else:
            yield from pool.results(work)
    except NotCompiled:  # the work will be begun again
        raise
    except Exception:
        stop.request()
        raise
    finally:
        rest = pool.under_way(None)
    yield from rest
