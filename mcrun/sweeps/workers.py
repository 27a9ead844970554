"""Where tasks run on one machine: in this process, or in processes of their own."""

import pickle
from concurrent.futures import BrokenExecutor, Future
from typing import Any, Protocol

from mcrun.parallel.worker import Worker
from mcrun.progress import Progress
from mcrun.sweeps.task import Failure, Task, failure_of, run_pickled, run_task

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
    """Each worker has one task at a time, so that a death costs only that."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._idle: list[Worker] = []
        self._busy: dict[Pending, Worker] = {}

    def capacity(self) -> int:
        return self.count

    def submit(self, task: Task) -> Pending:
        content = pickle.dumps(task)
        worker = self._idle.pop() if self._idle else Worker()
        try:
            future = worker.submit(run_pickled, content)
        except BrokenExecutor:  # it died while idle
            worker.close()
            return self.submit(task)
        self._busy[future] = worker
        return future

    def result(self, future: Pending) -> bytes | Failure:
        worker = self._busy.pop(future)
        if error := future.exception():
            worker.close()
            return DIED if isinstance(error, BrokenExecutor) else failure_of(error)
        self._idle.append(worker)
        outcome: bytes | Failure = future.result()
        return outcome

    def close(self) -> None:
        for worker in (*self._busy.values(), *self._idle):
            worker.close()
