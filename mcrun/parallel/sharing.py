"""`map` over this process and some helpers, which only ever save time.

This process begins at once, and helpers join one by one if the work lasts. Whatever fails out of
turn is done again here in its turn. So the results and the errors are those of a plain loop.
"""

import pickle
import sys
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, Generic, TypeVar

from mcrun.parallel import worker
from mcrun.parallel.worker import Worker
from mcrun.progress import Progress

Output = TypeVar("Output")
Work = Callable[[int], Output]
Setup = Callable[[Progress], AbstractContextManager[Work[Output]]]  # gives a helper its `work`

JOIN_SECONDS = 0.25  # between the starts of two helpers
POLL_SECONDS = 0.05
GRACE_SECONDS = 3  # for a stopped helper to hand in what it has
SWITCH_SECONDS = 0.0005  # a busy main thread lets the others talk to the helpers this often
AHEAD = 8  # results that may wait for their turn, for each process

_opened, _work = ExitStack(), list[Work[Any]]()  # in a helper


class Sharing(Generic[Output]):
    def __init__(
        self,
        work: Work[Output],
        numbers: Iterable[int],
        setup: Setup[Output],
        progress: Progress,
        trusts: Callable[[Work[Output]], bool] = lambda _: True,
        depth: int = 1,
    ) -> None:
        """`trusts` may try a helper's work first. A helper gets `depth` numbers at a time."""
        self.work, self.setup, self.progress = work, setup, progress
        self.trusts, self.depth = trusts, depth
        self._numbers, self._pending = iter(numbers), deque[tuple[int, Future[Output]]]()
        self._lock, self._over = threading.Lock(), threading.Event()
        self._workers: dict[Worker, bool] = {}  # and whether it is set up

    def results(self, helpers: int) -> Generator[Output, None, None]:
        """In order. After a stop, only those that are under way."""
        switch = sys.getswitchinterval()
        try:
            if helpers:
                sys.setswitchinterval(SWITCH_SECONDS)
                with suppress(Exception):  # a user's object that can't travel
                    _start(self._recruit, pickle.dumps(self.setup), helpers)
            yield from self._in_order()
        finally:
            sys.setswitchinterval(switch)
            self._dismiss()

    def _in_order(self) -> Generator[Output, None, None]:
        stop = self.progress.stop
        while not stop.requested:
            if self._pending and self._pending[0][1].done():
                number, future = self._pending.popleft()
                yield self.work(number) if future.exception() else future.result()
            elif taken := self._take():
                if taken is self._pending[0]:
                    taken[1].set_result(self.work(taken[0]))
                else:
                    _attempt(self.work, *taken)
            elif self._pending:
                wait([self._pending[0][1]], POLL_SECONDS)
            else:
                return
        with self._lock:
            futures = [future for _, future in self._pending]
            for helper in self._workers:
                helper.request_stop()
        wait(futures, GRACE_SECONDS)
        yield from (f.result() for f in futures if f.done() and not f.exception())

    def _take(self) -> tuple[int, Future[Output]] | None:
        with self._lock:
            full = len(self._pending) >= AHEAD * (1 + len(self._workers))
            if full or self.progress.stop.requested or self._over.is_set():
                return None
            if (number := next(self._numbers, None)) is None:
                self._over.set()
                return None
            self._pending.append(taken := (number, Future[Output]()))
            return taken

    def _recruit(self, setup: bytes, helpers: int) -> None:
        """Start a helper, and a little later the next."""
        if self._over.wait(JOIN_SECONDS):
            return
        if helpers > 1:
            _start(self._recruit, setup, helpers - 1)
        with suppress(Exception):
            with self._lock:
                if self._over.is_set():
                    return
                self._workers[helper := Worker()] = False
                ready = helper.submit(_set_up, setup)
            ready.result()
            self._workers[helper] = True

            def remote(number: int) -> Output:
                future = helper.submit(_do, number)
                while wait([future], POLL_SECONDS).not_done:
                    self._watch(helper)
                self._watch(helper)
                output: Output = pickle.loads(zlib.decompress(future.result()))
                return output

            for _ in range(self.depth * self.trusts(remote)):
                _start(self._feed, remote)

    def _feed(self, remote: Work[Output]) -> None:
        while not self._over.is_set():
            if not (taken := self._take()):
                time.sleep(POLL_SECONDS / 10)
            elif not _attempt(remote, *taken):
                return

    def _watch(self, helper: Worker) -> None:
        with self._lock:
            self.progress.advance(helper.advanced())

    def _dismiss(self) -> None:
        with self._lock:
            self._over.set()
            workers = dict(self._workers)
        closing = []
        for helper in filter(workers.get, workers):
            helper.request_stop()
            with suppress(Exception):
                closing.append(helper.submit(_close))
        wait(closing, 0 if self.progress.stop.requested else GRACE_SECONDS)
        for helper in workers:
            helper.close()


def _start(function: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _attempt(work: Work[Output], number: int, future: Future[Output]) -> bool:
    try:
        future.set_result(work(number))
    except Exception as error:
        future.set_exception(error)
    return not future.exception()


def _set_up(setup: bytes) -> None:
    _work.append(_opened.enter_context(pickle.loads(setup)(worker.progress)))


def _do(number: int) -> bytes:
    """A result that fits the pipe lets the helper go on before the busy parent has read it."""
    return zlib.compress(pickle.dumps(_work[0](number)), 1)


def _close() -> None:
    _opened.close()
