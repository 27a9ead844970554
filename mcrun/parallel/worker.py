"""A worker is a process that takes one call at a time, and ends when its parent does."""

import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing import Pipe, resource_tracker
from typing import Any

from mcrun.progress import Progress, Stopped

REPORT_SECONDS = 0.1

progress = Progress()  # in a worker: what its parent can watch, and stop


class Worker:
    """The parent's handle on one worker process."""

    def __init__(self) -> None:
        from loky import ProcessPoolExecutor

        # However the parent ends, the system closes its end of this line.
        self._line, theirs = Pipe()
        self._pool = ProcessPoolExecutor(1, initializer=_serve, initargs=(theirs,))

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Asks the process to call a function. The first call starts the process.

        Ctrl-C would reach that process too, but it is for the parent to handle.
        """
        if not hasattr(signal, "pthread_sigmask"):
            return self._submit(function, arguments)
        resource_tracker.ensure_running()  # otherwise the first start does it, and clears the mask
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            return self._submit(function, arguments)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def _submit(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Future[Any]:
        future: Future[Any] = self._pool.submit(function, *arguments)
        return future

    def advanced(self) -> int:
        """Returns how far the worker's `progress` has come since the last call."""
        amount = 0
        with suppress(EOFError, OSError):
            while self._line.poll():
                amount += self._line.recv()
        return amount

    def request_stop(self) -> None:
        with suppress(OSError):
            self._line.send(None)

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)
        self._line.close()


def _serve(line: Any) -> None:
    """Sets up a new worker process."""

    def interrupted(*_: Any) -> None:
        if progress.stop.requested and progress.stop.is_abandoning():
            raise Stopped

    signal.signal(signal.SIGINT, interrupted)
    os.dup2(2, 1)  # what a simulator prints is no result
    threading.Thread(target=_listen, args=(line,), daemon=True).start()
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})


def _listen(line: Any) -> None:
    """Reports progress and takes requests to stop. It ends the process once the parent is gone."""
    reported = 0
    with suppress(EOFError, OSError):
        while True:
            if line.poll(REPORT_SECONDS):
                line.recv()
                progress.stop.request()
                _interrupt()
            if (done := progress.done) > reported:
                line.send(done - reported)
                reported = done
    os._exit(1)


def _interrupt() -> None:
    """Wakes the main thread, even from a sleep."""
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        signal.raise_signal(signal.SIGINT)
