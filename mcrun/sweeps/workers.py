"""Where tasks run: in this process, in local processes, or on a Dask cluster."""

import logging
import os
import pickle
import signal
import threading
import time
import warnings
from concurrent.futures import Future
from typing import Any

from mcrun.errors import InputError, McrunError
from mcrun.sweeps.task import Failure, Task, build, run_task
from mcrun.watch import Watch

CONNECT_SECONDS = 4

Pending = Future[Any]


class Here:
    """Runs each task at once. The other kinds of workers have the same methods."""

    def __init__(self, watch: Watch, jobs: int) -> None:
        self.watch, self.jobs = watch, jobs

    def has_room(self, running: int) -> bool:
        return not running

    def submit(self, task: Task) -> Pending:
        inner, future = Watch(), Pending()
        # A failing task sets its own flag, which must not stop the sweep.
        finished = threading.Event()
        threading.Thread(target=self._relay_stop, args=(inner, finished), daemon=True).start()
        try:
            future.set_result(run_task(task, inner, self.jobs))
        finally:
            finished.set()
        return future

    def _relay_stop(self, inner: Watch, finished: threading.Event) -> None:
        while not finished.wait(0.05):
            if self.watch.stop.is_set():
                inner.stop.set()

    def result(self, future: Pending) -> bytes | Failure | None:
        """None if the task's worker died, so that it may be tried again."""
        outcome: bytes | Failure = future.result()
        return outcome

    def close(self) -> None:
        pass


class Processes(Here):
    """One process in each pool, so that a death costs only the task that it was running."""

    def __init__(self, watch: Watch, jobs: int) -> None:
        super().__init__(watch, jobs)
        self._idle: list[Any] = []
        self._busy: dict[Pending, Any] = {}

    def has_room(self, running: int) -> bool:
        return running < self.jobs

    def submit(self, task: Task) -> Pending:
        from loky import BrokenProcessPool, ProcessPoolExecutor

        if self._idle:
            pool = self._idle.pop()
        else:
            pool = ProcessPoolExecutor(1, initializer=_serve, initargs=(os.getpid(),))
        try:
            future: Pending = _ignoring_interrupts(pool.submit, run_task, task)
        except BrokenProcessPool:  # it died while idle
            return self.submit(task)
        self._busy[future] = pool
        return future

    def result(self, future: Pending) -> bytes | Failure | None:
        pool = self._busy.pop(future)
        if future.exception():
            pool.shutdown(kill_workers=True)
            return None
        self._idle.append(pool)
        return super().result(future)

    def close(self) -> None:
        for pool in (*self._busy.values(), *self._idle):
            pool.shutdown(kill_workers=True)


def _ignoring_interrupts(start: Any, *arguments: Any) -> Any:
    """A new process inherits the mask. Ctrl-C reaches it too, but is for this one to handle."""
    if not hasattr(signal, "pthread_sigmask"):
        return start(*arguments)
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

    os.dup2(2, 1)  # what a simulator prints is no result
    threading.Thread(target=end_with_parent, daemon=True).start()


class Cluster(Here):
    def __init__(self, watch: Watch, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError(
                '--scheduler needs Dask. In mcrun\'s folder, run: pip install ".[cluster]"'
            ) from None
        super().__init__(watch, 1)
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        try:
            with warnings.catch_warnings(action="ignore"):
                self.client = distributed.Client(
                    address, timeout=CONNECT_SECONDS, set_as_default=False
                )
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(
                f"--scheduler: no Dask scheduler answers at {address} ({error}). Check the "
                "address, and that `dask scheduler` is running."
            ) from None
        self.address, self._counted = address, 0.0
        self._executor = self.client.get_executor(pure=False)
        self._remote = _remote_function()
        try:
            for worker, (theirs, _) in self.client.run(self._remote, build(), None).items():
                _check_build(theirs, f"the worker {worker}")
            if not self.client.nthreads():
                logging.getLogger("mcrun").warning("Waiting for workers to join %s.", address)
        except BaseException:
            self.close()
            raise

    def has_room(self, running: int) -> bool:
        if time.monotonic() > self._counted + 1:  # workers come and go
            try:
                self.jobs = max(sum(self.client.nthreads().values()), 1)
            except Exception:
                raise self._lost() from None
            self._counted = time.monotonic()
        return running < 2 * self.jobs

    def submit(self, task: Task) -> Pending:
        with warnings.catch_warnings(action="ignore"):  # Dask advises against large arguments
            future: Pending = self._executor.submit(self._remote, build(), pickle.dumps(task))
        return future

    def result(self, future: Pending) -> bytes | Failure | None:
        if future.cancelled():
            raise self._lost()
        if future.exception():
            return None
        theirs, outcome = future.result()
        _check_build(theirs, "a worker")
        unpickled: bytes | Failure = pickle.loads(outcome)
        return unpickled

    def _lost(self) -> McrunError:
        return McrunError(
            f"lost the scheduler at {self.address}. The same command resumes the sweep."
        )

    def close(self) -> None:
        self.client.close(timeout=1)


def _remote_function() -> Any:
    """A local function is sent by value: it runs whatever mcrun a worker has, and the scheduler
    needs none."""

    def remote(expected: str, task: bytes | None) -> tuple[str, bytes | None]:
        import pickle

        try:
            from mcrun.sweeps.task import build, run_task
        except ImportError:
            return "none", None
        runs = task is not None and build() == expected
        return build(), pickle.dumps(run_task(pickle.loads(task or b""))) if runs else None

    return remote


def _check_build(theirs: str, worker: str) -> None:
    if theirs != build():
        raise InputError(
            f"--scheduler: {worker} has mcrun version {theirs}, and this is {build()}. Install "
            "the same version on every worker."
        )
