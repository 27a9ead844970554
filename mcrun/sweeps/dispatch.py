"""Handing tasks to workers, and keeping what comes back."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, wait

from mcrun.errors import InputError
from mcrun.progress import Stop
from mcrun.sweeps.entry import SweepEntry
from mcrun.sweeps.task import Failure, Task
from mcrun.sweeps.workers import DIED, Pending, Workers

POLL_SECONDS = 0.1

Work = tuple[SweepEntry, Task]


def dispatch(
    work: Iterable[Work], workers: Workers, stop: Stop
) -> Iterator[tuple[SweepEntry, Task, bytes]]:
    """Yields each task with its tables. A failure is noted, and ends its experiment."""
    queue, running = deque(work), dict[Pending, Work]()
    retried: set[tuple[SweepEntry, range]] = set()
    while queue or running:
        while len(running) < workers.capacity() and queue:
            entry, task = queue.popleft()
            try:
                if not entry.failure:
                    running[workers.submit(task)] = entry, task
            except InputError as error:
                entry.failure = str(error)
        done, _ = wait(running, POLL_SECONDS, FIRST_COMPLETED)
        if stop.requested:  # a task that saw the stop has only some of its episodes
            return
        for future in done:
            (entry, task), outcome = running.pop(future), workers.result(future)
            if outcome is DIED and (entry, task.seeds) not in retried:
                retried.add((entry, task.seeds))
                queue.appendleft((entry, task))
            elif isinstance(outcome, Failure):
                entry.failure = outcome.message
            else:
                yield entry, task, outcome
