"""Handing tasks to workers, and keeping what comes back."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, wait

from mcrun.errors import InputError
from mcrun.sweeps.store import Stored
from mcrun.sweeps.task import Failure, Task
from mcrun.sweeps.workers import DIED, Pending, Workers
from mcrun.watch import Stop

POLL_SECONDS = 0.1

Work = tuple[Stored, Task]


def dispatch(
    work: Iterable[Work], workers: Workers, stop: Stop
) -> Iterator[tuple[Stored, Task, bytes]]:
    """Yields each task with its tables. A failure is noted, and ends its experiment."""
    queue, running = deque(work), dict[Pending, Work]()
    retried: set[tuple[Stored, range]] = set()
    while queue or running:
        while len(running) < workers.capacity() and queue:
            stored, task = queue.popleft()
            try:
                if not stored.failure:
                    running[workers.submit(task)] = stored, task
            except InputError as error:
                stored.failure = str(error)
        done, _ = wait(running, POLL_SECONDS, FIRST_COMPLETED)
        if stop.requested:  # a task that saw the stop has only some of its episodes
            return
        for future in done:
            (stored, task), outcome = running.pop(future), workers.result(future)
            if outcome is DIED and (stored, task.seeds) not in retried:
                retried.add((stored, task.seeds))
                queue.appendleft((stored, task))
            elif isinstance(outcome, Failure):
                stored.failure = outcome.message
            else:
                yield stored, task, outcome
