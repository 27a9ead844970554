"""Handing assignments to processes of their own, or to a cluster, and surviving their deaths."""

import pickle
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from mcrun.errors import InputError
from mcrun.parallel.cluster import Cluster
from mcrun.parallel.pool import Pool
from mcrun.parallel.task import DIED, Assignment, Failure, perform, perform_pickled
from mcrun.parallel.worker import Worker
from mcrun.progress import Progress, Stop

Done = tuple[Assignment, Any]  # with its output, or a Failure


def perform_all(
    assignments: Iterable[Assignment], workers: Cluster | int, stop: Stop, in_order: bool
) -> Generator[Done, None, None]:
    """Yields each assignment with its output.

    `workers` is a cluster, or a number of processes. With 0, this process does the work.
    """
    pool = Pool[Assignment, Done](assignments, stop, ahead=1 if in_order else 2)

    def here(assignment: Assignment) -> Done:
        return assignment, perform(assignment, Progress(stop.part()))

    with ExitStack() as processes:
        if isinstance(workers, Cluster):
            _keep_busy(workers, pool)
        else:
            for _ in range(workers):
                process = processes.enter_context(closing(Process()))
                pool.add(partial(_elsewhere, process.run))
        # After a stop, an output may be incomplete. The pool gives no more then.
        with closing(pool.results(None if pool.workers else here, in_order)) as results:
            yield from results


def _keep_busy(cluster: Cluster, pool: Pool[Assignment, Done]) -> None:
    """Adds workers to the pool up to the cluster's capacity, also as the cluster grows."""
    recruiting = threading.Lock()

    def recruit() -> None:
        with recruiting:
            while pool.workers < cluster.capacity():
                pool.add(partial(_elsewhere, partial(cluster.run, meanwhile=recruit)))

    recruit()


def _elsewhere(run: Callable[[bytes], Any], assignment: Assignment) -> Done:
    """Has an assignment done through `run`, and once more if its worker has died."""
    try:
        pickled = pickle.dumps(assignment)
    except InputError as error:
        return assignment, Failure.of(error)
    output = run(pickled)
    if output is DIED:
        output = run(pickled)
    return assignment, Failure("its worker died twice.") if output is DIED else output


class Process:
    """A worker process that has one assignment at a time, so that its death costs only that.

    A process that has died is replaced for the next assignment.
    """

    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._lock = threading.Lock()
        self._closed = False

    def run(self, assignment: bytes) -> Any:
        """Returns a pickled assignment's output, or DIED if the process has died or was closed."""
        try:
            with self._lock:
                if self._closed:
                    return DIED
                self._worker = self._worker or Worker()
                future = self._worker.submit(perform_pickled, assignment)
            return pickle.loads(future.result())
        except Exception as error:
            self._end()
            return DIED if isinstance(error, BrokenExecutor) else Failure.of(error)

    def _end(self) -> None:
        with self._lock:
            worker, self._worker = self._worker, None
        if worker:
            worker.close()

    def close(self) -> None:
        self._closed = True
        self._end()
