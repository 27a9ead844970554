"""Ways to write files so that a crash, a second command or an open spreadsheet loses nothing."""

import errno
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mcrun.errors import McrunError
from mcrun.files.inputs import name_of

PRIVATE = ".mcrun-"  # begins the name of work in progress
HEX_DIGIT = "[0-9a-f]"
DRAFT_PATTERN = PRIVATE + HEX_DIGIT * 32 + "*"  # a UUID has 32 digits
ABANDONED_SECONDS = 600  # a single file that is being written has no lock


class InUse(McrunError):
    """The error for a file that can't be replaced, as when another program has it open."""

    def __init__(self, file: Path) -> None:
        self.cause = f"{name_of(file)} can't be replaced, as when it is open in another program"
        super().__init__(f"{self.cause}. Close it, and run the same command again.")


def write_whole(path: Path, content: bytes) -> None:
    """Writes a file under another name and then renames it, so that none sees half of it."""
    draft = path.with_name(PRIVATE + uuid.uuid4().hex)
    try:
        draft.write_bytes(content)
        try:
            draft.replace(path)
        except PermissionError:
            raise InUse(path) from None
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def locked(file: Path, wait: bool = True) -> Iterator[None]:
    """Holds a lock that only one can have at a time. Without `wait`, it raises if it is taken.

    The lock dies with its process, so `kill -9` leaves none held.
    """
    from filelock import FileLock

    with ExitStack() as held:
        try:
            held.enter_context(FileLock(file, timeout=-1 if wait else 0))
        except OSError as error:
            # Some network disks have no locks. Work goes on there, but none is taken for abandoned.
            if error.errno != errno.ENOLCK or not wait:
                raise
        try:
            yield
        finally:
            with suppress(OSError):  # on Windows the library removes it, once it is closed
                file.unlink()


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """Yields an empty, hidden folder, and then removes it with whatever is left in it."""
    draft = folder / (PRIVATE + uuid.uuid4().hex)
    with locked(_lock_of(draft)):
        try:
            draft.mkdir()
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def remove_drafts(folder: Path) -> None:
    """Removes what killed commands left half written. A running one holds its draft's lock."""
    for found in folder.glob(DRAFT_PATTERN):
        with suppress(OSError):  # also that of a lock that is held
            if found.is_dir():
                with locked(_lock_of(found), wait=False):
                    shutil.rmtree(found)
            elif time.time() - found.stat().st_mtime > ABANDONED_SECONDS:
                with locked(_lock_of(found), wait=False):
                    found.unlink()


def _lock_of(draft: Path) -> Path:
    return draft.with_suffix(".lock")


def move_all(moves: Iterable[tuple[Path, Path]]) -> None:
    """Renames each file to a name that is free. If one fails, the others are moved back.

    Windows moves no file that is open.
    """
    done: list[tuple[Path, Path]] = []
    try:
        for source, target in moves:
            try:
                source.rename(target)
            except PermissionError:
                raise InUse(source) from None
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise
