"""Where tasks run on one machine: in this process, or in processes of their own."""

import os
import pickle
import signal
import threading
import time
from concurrent.futures import Future
from multiprocessing import resource_tracker
from typing import Any, Protocol

from mcrun.progress import Progress
from mcrun.sweeps.task import Failure, Task, run_pickled, run_task

Pending = Future[Any]

DIED = Failure("its worker died twice.")  # the first time, the task is tried again


class Workers(Protocol):
    def capacity(self) -> int:
        """How many tasks may be under way."""

    def submit(self, task: Task) -> Pending: ...

    def result(self, future: Pending) -> bytes | Failure: ...

    def close(self) -> None: ...


class InProcess:
    """Runs each task as it is submitted."""

    def __init__(self, progress: Progress, threads: int) -> None:
        self.progress, self.threads = progress, threads

    def capacity(self) -> int:
        return 1

    def submit(self, task: Task) -> Pending:
        future = Pending()
        future.set_result(run_task(task, Progress(self.progress.stop.part()), self.threads))
        return future

    def result(self, future: Pending) -> bytes | Failure:
        outcome: bytes | Failure = future.result()
        return outcome

    def close(self) -> None:
        pass


class Processes:
    """One process in each pool, so that a death costs only the task that it was running."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._idle: list[Any] = []
        self._busy: dict[Pending, Any] = {}

    def capacity(self) -> int:
        return self.count

    def submit(self, task: Task) -> Pending:
        from loky import BrokenProcessPool, ProcessPoolExecutor

        content = pickle.dumps(task)
        if self._idle:
            pool = self._idle.pop()
        else:
            pool = ProcessPoolExecutor(1, initializer=_serve, initargs=(os.getpid(),))
        try:
            future: Pending = _ignoring_interrupts(pool.submit, run_pickled, content)
        except BrokenProcessPool:  # it died while idle
            return self.submit(task)
        self._busy[future] = pool
        return future

    def result(self, future: Pending) -> bytes | Failure:
        pool = self._busy.pop(future)
        if future.exception():
            pool.shutdown(kill_workers=True)
            return DIED
        self._idle.append(pool)
        outcome: bytes | Failure = future.result()
        return outcome

    def close(self) -> None:
        for pool in (*self._busy.values(), *self._idle):
            pool.shutdown(kill_workers=True)


def _ignoring_interrupts(start: Any, *arguments: Any) -> Any:
    """A new process inherits the mask. Ctrl-C reaches it too, but is for this one to handle."""
    if not hasattr(signal, "pthread_sigmask"):
        return start(*arguments)
    resource_tracker.ensure_running()  # otherwise the first start does it, and clears the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        return start(*arguments)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)  # what a simulator prints is no result
    threading.Thread(target=end_with_parent, daemon=True).start()
