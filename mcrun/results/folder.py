"""Results folders: they appear whole or not at all, and never cost a user a file."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from mcrun.errors import InputError, listed
from mcrun.files.inputs import name_of

FORMAT = 1
MANIFEST = "manifest.json"
SUMMARY = "summary.json"
PRIVATE = ".mcrun-"  # begins the name of work in progress
PARTS = PRIVATE + "parts"  # a sweep's finished seeds
ABANDONED_SECONDS = 600  # a file that is being written has no lock
LITTER = (PRIVATE, ".DS_Store", "Thumbs.db")

Manifest = dict[str, Any]


def read_manifest(folder: Path) -> Manifest | None:
    """The record of which experiment a folder holds, and which of its files mcrun wrote."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise InputError(f"{name_of(folder)} was written by a newer mcrun. Upgrade to open it.")
        # A folder may come from someone else, and these files get opened and removed.
        names = [*manifest["files"], *manifest["folders"], *manifest["tables"]]
        plain = all(Path(name).name == name and name not in ("", "..") for name in names)
        return dict(manifest) if plain and manifest["experiment"] else None
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError):
        return None


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def write_json(path: Path, value: Any) -> None:
    write_whole(path, (json.dumps(value, indent=1, allow_nan=False) + "\n").encode())


def write_whole(path: Path, content: bytes) -> None:
    draft = path.with_name(PRIVATE + uuid.uuid4().hex)
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """One writer at a time. The lock dies with its process, so `kill -9` leaves none behind."""
    if sys.platform == "win32":
        if not wait:
            raise BlockingIOError
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


class Folder:
    """Where one experiment's results go. Making one checks that they can."""

    def __init__(
        self, path: Path, experiment: str, force: bool = False, inputs: Iterable[Path] = ()
    ) -> None:
        self.path, self.experiment, self.force = path, experiment, force
        self._inputs = {file.resolve() for file in inputs}
        try:
            nearest = next(filter(os.path.lexists, (path, *path.absolute().parents)))
            tempfile.TemporaryFile(dir=nearest, prefix=PRIVATE).close()
            if os.path.lexists(path):
                with locked(path):
                    self._admit([SUMMARY, MANIFEST, "config.yaml"])
        except OSError as error:
            raise InputError(
                f"--out: can't write to {name_of(path)}: {error.strerror}. Choose another folder."
            ) from None

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder on the same disk, to fill and then `publish`."""
        beside = self.path if self.path.exists() else self.path.absolute().parent
        draft = beside / (PRIVATE + uuid.uuid4().hex)
        beside.mkdir(parents=True, exist_ok=True)
        for folder in {beside, self.path.absolute().parent}:
            remove_drafts(folder)
        with ExitStack() as stack:
            with locked(beside):  # so that nobody finds the draft before it has its own lock
                draft.mkdir()
                stack.enter_context(locked(draft))
            stack.callback(shutil.rmtree, draft, ignore_errors=True)
            yield draft

    def publish(self, draft: Path, manifest: Manifest, supersede: bool = False) -> bool:
        """Move the draft into place, unless it is incomplete and a complete result is there.

        A sweep may `supersede` even that, since its own files are only a view of its folders.
        """
        names = sorted((file.name for file in draft.iterdir()), key=lambda name: name == SUMMARY)
        manifest = {"folders": [], "tables": {}, **manifest, "files": names}
        manifest["checksums"] = {name: checksum(draft / name) for name in manifest["tables"]}
        manifest |= {"format": FORMAT, "experiment": self.experiment}
        write_json(draft / MANIFEST, manifest)
        if not self.path.exists():
            try:
                draft.rename(self.path)
                return True
            except OSError:
                if not self.path.is_dir():  # otherwise another command just got there first
                    raise
        with locked(self.path):
            old = self._admit(names) or {**manifest, "files": [], "complete": False}
            if old["complete"] and not manifest["complete"] and not supersede:
                return False
            same = old["experiment"] == self.experiment
            if same:
                manifest["folders"] = sorted({*old["folders"], *manifest["folders"]})
            # Until the last file is in, the folder owns all of them and claims to be nothing.
            both = {"files": sorted({*old["files"], *names}), "complete": False}
            write_json(self.path / MANIFEST, old | both)
            if not same:
                remove_results(self.path, old)
            for name in set(old["files"]) - set(names):
                (self.path / name).unlink(missing_ok=True)
            for name in names:
                (draft / name).replace(self.path / name)
            write_json(self.path / MANIFEST, manifest)
        return True

    def own(self, files: Sequence[str] = (), folders: Sequence[str] = ()) -> None:
        """Record that mcrun is about to write these into the published folder."""
        with locked(self.path):
            manifest = self._admit(list(files))
            assert manifest
            for kind, names in (("files", files), ("folders", folders)):
                manifest[kind] = sorted({*manifest[kind], *names})
            write_json(self.path / MANIFEST, manifest)

    def _admit(self, names: list[str]) -> Manifest | None:
        """The manifest of what is there, if `names` may be written over it."""
        old, here = read_manifest(self.path), name_of(self.path)
        present = {file.name for file in self.path.iterdir() if not file.name.startswith(LITTER)}
        if old and old["experiment"] != self.experiment:
            owned = {self.path.resolve() / name for name in (*old["files"], *old["folders"])}
            if needed := [file for file in self._inputs if owned & {file, file.parent}]:
                raise InputError(
                    f"--out: this run reads {name_of(needed[0])}, and writing to {here} would "
                    "remove it. Choose another folder."
                )
        if present and not self.force and (old is None or old["experiment"] != self.experiment):
            holds, fix = ("another experiment", "replace") if old else ("other files", "add to")
            raise InputError(
                f"--out: {here} holds {holds}. Choose a new or empty folder, or {fix} what is "
                "there with --force."
            )
        if foreign := (present & set(names)) - ({MANIFEST, *old["files"]} if old else set()):
            raise InputError(
                f"--out: {here} holds {listed(sorted(foreign))}, which mcrun didn't write and "
                "won't replace. Move that away, or choose another folder."
            )
        return old


def remove_drafts(folder: Path) -> None:
    """Remove what killed commands left half written. A running command holds its draft's lock."""
    for draft in folder.glob(PRIVATE + "[0-9a-f]" * 32):
        with suppress(OSError):
            if draft.is_dir():
                with locked(folder), locked(draft, wait=False):
                    shutil.rmtree(draft)
            elif time.time() - draft.stat().st_mtime > ABANDONED_SECONDS:
                draft.unlink()


def remove_results(folder: Path, manifest: Manifest) -> None:
    """Remove the files that a manifest lists, and the results folders that it lists."""
    for name in sorted(manifest["files"], key=lambda name: name != SUMMARY):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / PARTS, ignore_errors=True)
    for inner in (folder / name for name in manifest["folders"]):
        if not inner.is_symlink() and (inner_manifest := read_manifest(inner)):
            remove_results(inner, inner_manifest)
            (inner / MANIFEST).unlink()
            if not any(inner.iterdir()):
                inner.rmdir()
