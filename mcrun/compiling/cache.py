"""Compiled kernels on disk. Whatever goes wrong here costs a compilation, and nothing more.

Numba's own cache misses changes in helpers from other files, and trusts what it reads.
"""

import functools
import hashlib
import logging
import os
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import numba
import platformdirs

from mcrun.version import build

CHECKSUM_BYTES = 32


def cache_home() -> Path:
    """Returns the folder in which mcrun keeps what it can make again."""
    chosen = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    return Path(chosen, "mcrun") if chosen else platformdirs.user_cache_path("mcrun", False)


@functools.cache
def cache_folder() -> Path | None:
    """Returns a writable folder that is named after mcrun's source, if there can be one."""
    folder = cache_home() / build()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


@functools.cache
def _announce() -> None:
    again = "Later runs start at once." if cache_folder() else "Set NUMBA_CACHE_DIR to keep them."
    logging.getLogger("mcrun").info("Compiling the kernels that this run needs. %s", again)


def load(key: object) -> bytes | None:
    """Returns a kernel's machine code, if its file is there and matches its checksum."""
    with suppress(OSError):
        content = _path(key).read_bytes()
        checksum, payload = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() == checksum:
            return payload
    _announce()
    return None


def save(key: object, payload: bytes) -> None:
    """Writes a kernel's machine code, so that the file appears whole or not at all."""
    with suppress(OSError):
        draft = _path(key).with_name(uuid.uuid4().hex)
        try:
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(_path(key))
        finally:
            draft.unlink(missing_ok=True)


def _path(key: object) -> Path:
    if not (folder := cache_folder()):
        raise FileNotFoundError
    digest = hashlib.sha256(repr((key, numba.__version__, sys.version)).encode())
    return folder / f"{digest.hexdigest()[:32]}.kernel"
