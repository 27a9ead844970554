"""Processes that help with work that Python itself does. They only ever save time.

This process begins at once, and they join one by one if the work lasts.
"""

import pickle
import sys
import threading
import zlib
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import wait
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, TypeVar

from mcrun.parallel import worker
from mcrun.parallel.pool import POLL_SECONDS, Pool
from mcrun.parallel.worker import Worker
from mcrun.progress import Progress

Output = TypeVar("Output")
Work = Callable[[Any], Output]  # of a number, or a range of them
Prepare = Callable[[Progress], AbstractContextManager[Work[Output]]]  # gives a helper its `work`

JOIN_SECONDS = 0.25  # between the starts of two helpers
GRACE_SECONDS = 3  # for a stopped helper to hand in what it has
MOST_COMPRESSED = 1_000_000  # bytes
SWITCH_SECONDS = 0.0005  # a busy main thread lets the others talk to the helpers this often

_opened, _work = ExitStack(), list[Work[Any]]()  # in a helper


def with_helpers(
    work: Work[Output],
    numbers: Iterable[Any],
    count: int,
    prepare: Prepare[Output],
    progress: Progress,
    trusts: Callable[[Work[Output]], bool] = lambda _: True,
    depth: int = 1,
) -> Generator[Output, None, None]:
    """In order. `trusts` may try a helper's work first. A helper gets `depth` numbers at a time."""
    pool, lock = Pool[Any, Output](numbers, progress.stop, ahead=8), threading.Lock()
    helpers: dict[Worker, bool] = {}  # and whether it is prepared

    def join(place: int, pickled: bytes) -> None:
        def remote(number: Any) -> Output:
            future, waiting = helper.submit(_do, number), True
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
                helpers[helper := Worker()] = False
                ready = helper.submit(_prepare, pickled)
            ready.result()
            helpers[helper] = True
            for _ in range(depth * trusts(remote)):
                pool.add(remote)

    switch = sys.getswitchinterval()
    try:
        with suppress(Exception):  # a user's object that can't travel
            pickled = pickle.dumps(prepare) if count else b""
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
    """A result that fits the pipe lets the helper go on before the busy parent has read it."""
    content = pickle.dumps(_work[0](number))
    return zlib.compress(content, 1 if len(content) < MOST_COMPRESSED else 0)


def _close() -> None:
    _opened.close()
