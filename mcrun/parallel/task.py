"""A *task* is work that a thread, another process or a Dask worker can do alike.

Opening a task gives its `work`, which is a function of one item, such as a seed or a range of
episodes. A task can be pickled, so a worker opens it for itself. Threads share one that is open.
"""

import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from mcrun.errors import McrunError, NotCompiled
from mcrun.progress import Progress

Output = TypeVar("Output")
Work = Callable[[Any], Output]
Task = Callable[[Progress], AbstractContextManager[Work[Output]]]


class Assignment(NamedTuple):
    """One item of a task."""

    task: Task[Any]
    item: Any


@dataclass(frozen=True)
class Failure:
    """Why an assignment has no output. It is returned and not raised, so that others go on."""

    message: str
    needs_python: bool = False  # the work can be done, but not by machine code

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """The message names the error's type, unless that is one of mcrun's own."""
        if isinstance(error, McrunError):
            return cls(str(error), isinstance(error, NotCompiled))
        return cls(f"{type(error).__name__}: {error}")


DIED = Failure("its worker died.")


def perform(assignment: Assignment, progress: Progress) -> Any:
    """Opens the task, and returns the output for its item, or else a `Failure`."""
    try:
        with assignment.task(progress) as work:
            return work(assignment.item)
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) and progress.stop.requested:
            raise
        return Failure.of(error)


def perform_pickled(assignment: bytes) -> bytes:
    """Does the same in a worker, from pickled bytes to pickled bytes."""
    try:
        loaded = pickle.loads(assignment)
    except Exception as error:  # a user's object may need a package that this worker lacks
        return pickle.dumps(Failure(f"a worker can't load it: {type(error).__name__}: {error}"))
    return pickle.dumps(perform(loaded, Progress()))
