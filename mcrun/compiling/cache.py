"""Machine code on disk. Whatever goes wrong here costs a compilation, and nothing more.

Numba's own cache misses changes in helpers from other files, and trusts what it reads.
"""

import functools
import hashlib
import os
import re
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numba
import numpy as np
import platformdirs

from mcrun.messages import Message, announce
from mcrun.version import __version__

CHECKSUM_BYTES = 32
FUNCTIONS = "functions"  # the subfolder for users' functions, which get a new file with each edit
MOST_BYTES_OF_FUNCTIONS = 100_000_000
PACKAGE = Path(__file__).parents[1]
# Code in these folders may be compiled without any mark on it.
COMPILED_FOLDERS = ("compiling", "methods", "exploration")
IMPORT = re.compile(r"^ *from mcrun\b([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def cache_home() -> Path:
    """Returns the folder in which mcrun keeps what it can make again."""
    chosen = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    return Path(chosen, "mcrun") if chosen else platformdirs.user_cache_path("mcrun", False)


def kernel_sources() -> list[Path]:
    """Returns the files that have compiled code, and those from which they import anything."""
    depth = len(PACKAGE.parts)
    files = {".".join(f.parts[depth:]).removesuffix(".py"): f for f in PACKAGE.rglob("*.py")}
    found = set()
    for module, file in files.items():
        source = file.read_text("utf-8")
        if module.partition(".")[0] in COMPILED_FOLDERS or "from mcrun.jit import" in source:
            found.add(module)
            found.update(_imported_by(source))
    return [files[module] for module in sorted(found & files.keys())]


def _imported_by(source: str) -> Iterator[str]:
    """Yields every module of ours that an import might mean, whether or not there is one."""
    for module, names in IMPORT.findall(source):
        yield module.lstrip(".")
        yield from (f"{module}.{name}".lstrip(".") for name in re.findall(r"\w+", names))


@functools.cache
def cache_folder() -> Path | None:
    """Returns a writable folder that is named after the kernels' source, if there can be one."""
    source = b"".join(file.read_bytes() for file in kernel_sources())
    folder = cache_home() / f"{__version__}+{hashlib.sha256(source).hexdigest()[:12]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


@functools.cache
def announce_compiling() -> None:
    """Tells the user, once, why there is a delay."""
    again = "This is done once for each algorithm and kind of problem."
    if not cache_folder():
        again = "Set NUMBA_CACHE_DIR to a folder that can keep the result."
    announce(Message("note", f"Compiling, which takes a few seconds. {again}"))


def load(key: object, subfolder: str = "") -> bytes | None:
    """Returns some machine code, if its file is there and matches its checksum."""
    with suppress(OSError):
        content = _path(key, subfolder).read_bytes()
        checksum, payload = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() == checksum:
            return payload
    return None


def save(key: object, payload: bytes, subfolder: str = "") -> None:
    """Writes some machine code, so that the file appears whole or not at all."""
    with suppress(OSError):
        path = _path(key, subfolder)
        path.parent.mkdir(mode=0o700, exist_ok=True)  # a user's code may hold private numbers
        draft = path.with_name(uuid.uuid4().hex)
        try:
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        if subfolder == FUNCTIONS:
            _remove_oldest(path.parent)


def _remove_oldest(folder: Path) -> None:
    """Removes the oldest functions, until the rest are within their limit."""
    files = {file: file.stat() for file in folder.iterdir()}
    size = 0
    for file in sorted(files, key=lambda file: files[file].st_mtime, reverse=True):
        size += files[file].st_size
        if size > MOST_BYTES_OF_FUNCTIONS:
            file.unlink(missing_ok=True)


def _path(key: object, subfolder: str) -> Path:
    if not (folder := cache_folder()):
        raise FileNotFoundError
    versions = numba.__version__, np.__version__, sys.version
    digest = hashlib.sha256(repr((key, versions)).encode())
    return folder / subfolder / f"{digest.hexdigest()[:32]}.kernel"
