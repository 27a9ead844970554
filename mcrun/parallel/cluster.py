"""Workers on a Dask cluster."""

import logging
import pickle
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import cache, partial
from typing import Any

from mcrun.errors import RESUME, InputError, McrunError
from mcrun.messages import Message, announce
from mcrun.parallel.task import DIED, Failure

CONNECT_SECONDS = 4
# Source text, since compiled functions pass neither between Pythons nor through a scheduler that
# has no mcrun. A task holds paths and users' functions, which only a like worker can load.
REMOTE = """
import os, random, sys, dask.sizeof
# Dask draws for each message that it sends, which would shift the numbers of a user's `random`.
dask.sizeof.random = random.Random()
version = "none"
try:
    from mcrun import __version__ as version
    from mcrun.parallel.task import perform_pickled
    from mcrun.version import build
    version = build()
except ImportError:
    pass
setup = version, "%d.%d" % sys.version_info[:2], "Windows" if os.name == "nt" else "Unix"
answer = setup, perform_pickled(task) if task and setup == expected else None
"""
RUN = "exec(source, globals()) or answer"


class Cluster:
    """A connection to a Dask scheduler, whose workers must have this mcrun and this Python."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError(
                '--scheduler needs Dask. In mcrun\'s folder, run: pip install ".[cluster]"'
            ) from None
        warnings.filterwarnings("ignore", "Sending large graph", UserWarning, "distributed")
        for name in ("distributed", "distributed.client"):  # each has a level of its own
            logging.getLogger(name).setLevel(logging.CRITICAL)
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
        self.address = address
        self._threads = 1
        self._counted = 0.0  # when the threads were last counted
        self._counting = threading.Lock()
        self._executor = self.client.get_executor(pure=False)
        try:
            with self._connected():
                answers = self.client.run(eval, RUN, _names(None))
                threads = self.client.nthreads()
            for worker, (theirs, _) in answers.items():
                _check_setup(theirs, f"the worker {worker}")
            if not threads:
                announce(Message("delay", f"Waiting for workers to join {address}."))
        except BaseException:
            self.close()
            raise

    def capacity(self) -> int:
        """Returns how many tasks may be under way at once."""
        with self._counting:
            if time.monotonic() > self._counted + 1:  # workers come and go
                with self._connected():
                    self._threads = max(sum(self.client.nthreads().values()), 1)
                self._counted = time.monotonic()
        return 2 * self._threads  # one waits while one runs

    def run(self, assignment: bytes, meanwhile: Callable[[], None]) -> Any:
        """Returns a pickled assignment's output, or DIED if its worker has died.

        While it waits, it calls `meanwhile` about once a second.
        """
        from distributed import KilledWorker

        with self._connected():
            future = self._executor.submit(partial(eval, RUN, _names(assignment)))
        meanwhile()
        while wait([future], 1).not_done:
            meanwhile()
        if future.cancelled() or self.client.status != "running":
            raise self._lost()
        if error := future.exception():
            return DIED if isinstance(error, KilledWorker) else Failure.of(error)
        theirs, outcome = future.result()
        _check_setup(theirs, "a worker")
        return pickle.loads(outcome)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Dask has many ways to say that nobody answers
            raise self._lost(f" ({type(error).__name__})") from None

    def _lost(self, cause: str = "") -> McrunError:
        return McrunError(f"lost the scheduler at {self.address}{cause}. {RESUME}")

    def close(self) -> None:
        with suppress(Exception):
            self.client.close(timeout=1)


def connected(address: str | None) -> AbstractContextManager[Cluster | None]:
    """Gives the cluster at an address, or None if there is no address."""
    return closing(Cluster(address)) if address else nullcontext()


@cache
def _setup() -> tuple[str, str, str]:
    """Returns this process's build of mcrun, its version of Python and its kind of system."""
    setup: tuple[str, str, str] = eval(RUN, {"source": REMOTE, "task": None})[0]
    return setup


def _names(task: bytes | None) -> dict[str, Any]:
    """Returns the global names with which a worker evaluates `RUN`."""
    return {"source": REMOTE, "expected": _setup(), "task": task}


def _check_setup(theirs: tuple[str, str, str], worker: str) -> None:
    for what, there, here in zip(
        ("mcrun version", "Python", "the system"), theirs, _setup(), strict=True
    ):
        if there != here:
            raise InputError(
                f"--scheduler: {worker} has {what} {there}, and this has {here}. Use the same on "
                "every worker, or run mcrun on a machine that is like them."
            )
