"""Workers on a Dask cluster."""

import logging
import pickle
import time
import warnings
from typing import Any

from mcrun.errors import InputError, McrunError
from mcrun.sweeps.task import Failure, Task, build
from mcrun.sweeps.workers import DIED, Pending

CONNECT_SECONDS = 4


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError(
                '--scheduler needs Dask. In mcrun\'s folder, run: pip install ".[cluster]"'
            ) from None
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
        self.address, self._threads, self._counted = address, 1, 0.0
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

    def capacity(self) -> int:
        if time.monotonic() > self._counted + 1:  # workers come and go
            try:
                self._threads = max(sum(self.client.nthreads().values()), 1)
            except Exception:
                raise self._lost() from None
            self._counted = time.monotonic()
        return 2 * self._threads  # one waits while one runs

    def submit(self, task: Task) -> Pending:
        with warnings.catch_warnings(action="ignore"):  # Dask advises against large arguments
            future: Pending = self._executor.submit(self._remote, build(), pickle.dumps(task))
        return future

    def result(self, future: Pending) -> bytes | Failure:
        if future.cancelled():
            raise self._lost()
        if future.exception():
            return DIED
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
            from mcrun.sweeps.task import build, run_pickled
        except ImportError:
            return "none", None
        runs = task is not None and build() == expected
        return build(), pickle.dumps(run_pickled(task or b"")) if runs else None

    return remote


def _check_build(theirs: str, worker: str) -> None:
    if theirs != build():
        raise InputError(
            f"--scheduler: {worker} has mcrun version {theirs}, and this is {build()}. Install "
            "the same version on every worker."
        )
