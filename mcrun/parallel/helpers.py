"""Helpers are processes that share the work which Python itself does. They only ever save time.

This process begins at once, and they join one by one if the work lasts.
"""

import pickle
import sys
import threading
import zlib
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from typing import Any

from mcrun.parallel import worker
from mcrun.parallel.pool import POLL_SECONDS, Pool
from mcrun.parallel.task import Output, Task, Work
from mcrun.parallel.worker import Worker
from mcrun.progress import Progress

JOIN_SECONDS = 0.25  # between the starts of two helpers
GRACE_SECONDS = 3  # for a stopped helper to hand in what it has
MOST_COMPRESSED = 1_000_000  # bytes
SWITCH_SECONDS = 0.0005  # a busy main thread lets the others talk to the helpers this often

# In a helper, these hold the task that it has opened, and its `work`.
_opened = ExitStack()
_work: list[Work[Any]] = []


def with_helpers(
    work: Work[Output],
    numbers: Iterable[Any],
    count: int,
    task: Task[Output],
    progress: Progress,
    trusts: Callable[[Work[Output]], bool] = lambda _: True,
    depth: int = 1,
) -> Generator[Output, None, None]:
    """Yields `work` of each number in order, with the help of up to `count` processes.

    Each helper opens the `task` for its own `work`, and gets `depth` numbers at a time. `trusts`
    may try a helper's work first, and reject it.
    """
    pool = Pool[Any, Output](numbers, progress.stop, ahead=8)
    lock = threading.Lock()
    helpers: dict[Worker, bool] = {}  # and whether it is prepared

    def join(place: int, pickled: bytes) -> None:
        def remote(number: Any) -> Output:
            future = helper.submit(_do, number)
            waiting = True
            while waiting:
                waiting = bool(wait([future], POLL_SECONDS).not_done)
                with lock:
                    progress.advance(helper.advanced())
            output: Output = pickle.loads(zlib.decompress(future.result()))
            return output

        pool.over.wait(place * JOIN_SECONDS)
        with suppress(Exception):
            with lock:
                if pool.over.is_set():
                    return
                helper = Worker()
                helpers[helper] = False
                ready = helper.submit(_prepare, pickled)
            ready.result()
            helpers[helper] = True
            if trusts(remote):
                for _ in range(depth):
                    pool.add(remote)

    switch = sys.getswitchinterval()
    try:
        with suppress(Exception):  # a user's object that can't travel
            pickled = pickle.dumps(task) if count else b""
            for place in range(1, count + 1):
                sys.setswitchinterval(SWITCH_SECONDS)
                threading.Thread(target=join, args=(place, pickled), daemon=True).start()
        yield from pool.results(work)
        with lock:
            for helper in helpers:
                helper.request_stop()
        yield from pool.under_way(GRACE_SECONDS)
    finally:
        sys.setswitchinterval(switch)
        with lock:
            pool.over.set()
        _dismiss(dict(helpers), 0 if progress.stop.requested else GRACE_SECONDS)


def _dismiss(helpers: dict[Worker, bool], seconds: float) -> None:
    """Gives the prepared helpers some seconds to tidy up, and then ends all of them."""
    closing = []
    for helper in filter(helpers.get, helpers):
        helper.request_stop()
        with suppress(Exception):
            closing.append(helper.submit(_close))
    wait(closing, seconds)
    for helper in helpers:
        helper.close()


def _prepare(pickled: bytes) -> None:
    _work.append(_opened.enter_context(pickle.loads(pickled)(worker.progress)))


def _do(number: Any) -> bytes:
    """Works on one number in a helper, and returns the result pickled and compressed.

    A result that fits the pipe lets the helper go on before the busy parent has read it.
    """
    content = pickle.dumps(_work[0](number))
    return zlib.compress(content, 1 if len(content) < MOST_COMPRESSED else 0)


def _close() -> None:
    _opened.close()
