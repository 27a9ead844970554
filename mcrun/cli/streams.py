"""Standard output and error that never raise, so that no reader decides the exit status."""

import errno
import os
import sys
from collections.abc import Callable
from typing import Any

BROKEN_PIPE = (errno.EPIPE, errno.EINVAL)  # the second is what Windows says


class Stream:
    """A stream that discards what is written once it has failed. `failure` keeps the error."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            # A broken pipe only means that the reader has seen enough, as with `| head`.
            self.failure = None if error.errno in BROKEN_PIPE else error
            _discard(self._stream.fileno())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def guard_streams() -> Stream:
    """Replaces standard output and error with a `Stream` each, and returns the first."""
    guarded = []
    for descriptor, stream in enumerate((sys.stdout, sys.stderr), 1):
        if stream is None:  # it was closed, and the next file opened would get its number
            _discard(descriptor)
            stream = os.fdopen(descriptor, "w", closefd=False)
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        guarded.append(Stream(stream))
    sys.stdout, sys.stderr = guarded
    return guarded[0]


def _discard(descriptor: int) -> None:
    """Points a file descriptor at the null device."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    if nowhere == descriptor:
        os.set_inheritable(descriptor, True)
    else:
        os.dup2(nowhere, descriptor)
        os.close(nowhere)
