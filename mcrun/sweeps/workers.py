"""Who runs a sweep's tasks: this process, processes of their own, or a cluster."""

import pickle
import threading
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from mcrun.commands.compare import Block, OnCluster
from mcrun.commands.plan import Plan
from mcrun.errors import InputError, McrunError
from mcrun.parallel.pool import Pool
from mcrun.parallel.worker import Worker
from mcrun.progress import Progress, Stop
from mcrun.sweeps.cluster import Cluster
from mcrun.sweeps.entry import SweepEntry
from mcrun.sweeps.task import Failure, Task, failure_of, run_pickled, run_task

Work = tuple[SweepEntry, Task]
Done = tuple[SweepEntry, Task, bytes | Failure]


def run_tasks(
    work: Iterable[Work], cluster: Cluster | None, jobs: int, apart: bool, stop: Stop
) -> Generator[Done, None, None]:
    """Yields the tasks with their outcomes as they finish, so that each is stored at once.

    Without a cluster, `apart` asks for other processes than this one.
    """
    pool = Pool[Work, Done](work, stop, ahead=2)

    def here(item: Work) -> Done:
        return *item, run_task(item[1], Progress(stop.part()), jobs)

    with ExitStack() as processes:
        if cluster:
            _keep_busy(cluster, pool)
        elif apart:
            for _ in range(jobs):
                process = processes.enter_context(closing(Process()))
                pool.add(partial(_elsewhere, process.run))
        # After a stop, a task has only some of its episodes. The pool gives no more then.
        with closing(pool.results(None if pool.workers else here, in_order=False)) as results:
            yield from results


@contextmanager
def paired_on(address: str) -> Iterator[OnCluster]:
    """Connects to a cluster, and yields a function that plays the episodes of `compare` on it."""

    def play(
        plan: Plan, blocks: Iterator[range], progress: Progress
    ) -> Generator[Block, None, None]:
        task = Task(uuid.uuid4().hex, *plan.portable(), plan.finished, range(0))
        pool = Pool[Any, Any](((None, replace(task, seeds=b)) for b in blocks), progress.stop, 1)
        _keep_busy(cluster, pool)
        with closing(pool.results()) as results:
            for *_, answer in results:
                if isinstance(answer, Failure):
                    raise McrunError(answer.message)
                yield pickle.loads(answer)

    with closing(Cluster(address)) as cluster:
        yield play


def _keep_busy(cluster: Cluster, pool: Pool[Work, Done]) -> None:
    """Adds workers to the pool up to the cluster's capacity, also as the cluster grows."""
    recruiting = threading.Lock()

    def recruit() -> None:
        with recruiting:
            while pool.workers < cluster.capacity():
                pool.add(partial(_elsewhere, partial(cluster.run, meanwhile=recruit)))

    recruit()


def _elsewhere(run: Callable[[bytes], bytes | Failure | None], item: Work) -> Done:
    """Runs a task through `run`, and once more if that gives None because its worker died."""
    try:
        content = pickle.dumps(item[1])
    except InputError as error:
        return *item, Failure(str(error))
    return *item, run(content) or run(content) or Failure("its worker died twice.")


class Process:
    """A worker process that has one task at a time, so that its death costs only that task.

    A process that has died is replaced for the next task.
    """

    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._lock = threading.Lock()
        self._closed = False

    def run(self, task: bytes) -> bytes | Failure | None:
        """Runs a pickled task. Returns None if the process has died or was closed."""
        try:
            with self._lock:
                if self._closed:
                    return None
                self._worker = self._worker or Worker()
                future = self._worker.submit(run_pickled, task)
            outcome: bytes | Failure = future.result()
        except Exception as error:
            self._end()
            return None if isinstance(error, BrokenExecutor) else failure_of(error)
        return outcome

    def _end(self) -> None:
        with self._lock:
            worker, self._worker = self._worker, None
        if worker:
            worker.close()

    def close(self) -> None:
        self._closed = True
        self._end()
