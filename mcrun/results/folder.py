"""Results folders: they appear whole or not at all, and never cost a user a file."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import Enum, auto
from pathlib import Path
from typing import Any

from mcrun.errors import InputError, listed
from mcrun.files.inputs import name_of
from mcrun.results.drafts import (
    PRIVATE,
    InUse,
    draft_in,
    locked,
    move_all,
    remove_drafts,
    write_whole,
)

FORMAT = 1
MANIFEST = "manifest.json"
SUMMARY = "summary.json"
CONFIG = "config.yaml"
PARTS = PRIVATE + "parts"  # a sweep's finished seeds
LOCK = PRIVATE + "lock"
LITTER = (PRIVATE, ".DS_Store", "Thumbs.db", "desktop.ini")

Manifest = dict[str, Any]


def read_manifest(folder: Path) -> Manifest | None:
    """Returns the record of which experiment a folder holds, and which files mcrun wrote.

    Returns None if there is none, or if it is damaged or names a file outside the folder.
    """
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
    """Returns a short hash of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def edited_tables(folder: Path, manifest: Manifest) -> list[str]:
    """Returns the names of the tables that are no longer as mcrun wrote them."""
    written = manifest.get("checksums", {})
    present = [name for name in written if name in manifest["files"] and (folder / name).is_file()]
    return [name for name in present if checksum(folder / name) != written[name]]


def write_json(path: Path, value: Any) -> None:
    write_whole(path, (json.dumps(value, indent=1, allow_nan=False) + "\n").encode())


class IfTaken(Enum):
    """What happens where a folder holds another experiment."""

    REFUSE = auto()
    REPLACE = auto()
    PUT_ASIDE = auto()


class Folder:
    """Where one experiment's results go. Making one checks that they can.

    Args:
        inputs: The files that the experiment reads, which must never be replaced.
        in_sweep: Whether it is a sweep's, or one of its combinations'. Such a folder only shows
            seeds that are stored elsewhere too, so it can always be written again.
    """

    def __init__(
        self,
        path: Path,
        experiment: str,
        if_taken: IfTaken = IfTaken.REFUSE,
        inputs: Iterable[Path] = (),
        in_sweep: bool = False,
    ) -> None:
        self.path = path
        self.experiment = experiment
        self.if_taken = if_taken
        self.in_sweep = in_sweep
        self._inputs = {file.resolve() for file in inputs}
        try:
            nearest = next(filter(os.path.lexists, (path, *path.absolute().parents)))
            tempfile.TemporaryFile(dir=nearest, prefix=PRIVATE).close()
            if os.path.lexists(path):
                self._admit([SUMMARY, MANIFEST, CONFIG])
        except OSError as error:
            raise InputError(
                f"--out: can't write to {name_of(path)}: {error.strerror}. Choose another folder."
            ) from None

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Yields an empty folder on the same disk, to fill and then `publish`."""
        beside = self.path if self.path.exists() else self.path.absolute().parent
        beside.mkdir(parents=True, exist_ok=True)
        for folder in {beside, self.path.absolute().parent}:
            remove_drafts(folder)
        with draft_in(beside) as draft:
            yield draft

    def publish(
        self,
        draft: Path,
        manifest: Manifest,
        before_replacing: Callable[[Manifest, Manifest], None],
    ) -> bool:
        """Moves the draft into place, and says whether it did.

        It doesn't if the draft is incomplete and a complete result is there, except in a sweep.

        `before_replacing` gets the old and the new manifest when a result that may be worth
        keeping is about to go.
        """
        names = sorted(
            (file.name for file in draft.iterdir() if file.name != MANIFEST),
            key=lambda name: name == SUMMARY,
        )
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
        with locked(self.path / LOCK):
            old = self._admit(names) or {**manifest, "files": [], "complete": False}
            if old["complete"] and not manifest["complete"] and not self.in_sweep:
                return False
            same = old["experiment"] == self.experiment
            if same:
                manifest["folders"] = sorted({*old["folders"], *manifest["folders"]})
            leaving = listed_files(self.path, old)
            if not same:
                for place, own in inner_results(self.path, old):
                    if not edited_tables(place, own):
                        leaving += [*listed_files(place, own), place / MANIFEST]
            is_worth_keeping = old["complete"] and (same or self.if_taken is IfTaken.PUT_ASIDE)
            if is_worth_keeping or edited_tables(self.path, old):
                before_replacing(old, manifest)
            # Until the last file is in, the folder owns all of them and claims to be nothing.
            both = {"files": sorted({*old["files"], *names}), "complete": False}
            write_json(self.path / MANIFEST, old | both)
            with draft_in(self.path) as aside:
                try:
                    move_all(
                        [(file, aside / str(number)) for number, file in enumerate(leaving)]
                        + [(draft / name, self.path / name) for name in names]
                    )
                except InUse:
                    write_json(self.path / MANIFEST, old)
                    raise
            write_json(self.path / MANIFEST, manifest)
            if not same:
                shutil.rmtree(self.path / PARTS, ignore_errors=True)
                for name in old["folders"]:
                    with suppress(OSError):  # it holds a user's files
                        (self.path / name).rmdir()
        return True

    def own(self, files: Sequence[str] = (), folders: Sequence[str] = ()) -> None:
        """Records that mcrun is about to write these into the published folder."""
        with locked(self.path / LOCK):
            manifest = self._admit(list(files))
            assert manifest
            for kind, names in (("files", files), ("folders", folders)):
                manifest[kind] = sorted({*manifest[kind], *names})
            write_json(self.path / MANIFEST, manifest)

    def _admit(self, names: list[str]) -> Manifest | None:
        """Checks that `names` may be written here, and returns the present manifest, if any."""
        # In this order, since a manifest lists each file before that appears.
        present = {file.name for file in self.path.iterdir() if not file.name.startswith(LITTER)}
        old = read_manifest(self.path)
        here = name_of(self.path)
        if old and old["experiment"] != self.experiment:
            owned = _folded(self.path.resolve() / name for name in (*old["files"], *old["folders"]))
            if needed := [file for file in self._inputs if owned & _folded([file, file.parent])]:
                raise InputError(
                    f"--out: this run reads {name_of(needed[0])}, and writing to {here} would "
                    "remove it. Choose another folder."
                )
        is_taken = present and (old is None or old["experiment"] != self.experiment)
        if is_taken and self.if_taken is IfTaken.REFUSE:
            holds, fix = ("another experiment", "replace") if old else ("other files", "add to")
            raise InputError(
                f"--out: {here} holds {holds}. Choose a new or empty folder, or {fix} what is "
                "there with --force."
            )
        # A user's Policy.csv is policy.csv on Windows and macOS, unless both are plainly there.
        taken = _folded(set(names) - present)
        clashing = {name for name in present if name in names or name.casefold() in taken}
        if foreign := clashing - ({MANIFEST, *old["files"]} if old else set()):
            raise InputError(
                f"--out: {here} holds {listed(sorted(foreign))}, which mcrun didn't write and "
                "won't replace. Move that away, or choose another folder."
            )
        return old


def _folded(paths: Iterable[Path | str]) -> set[str]:
    return {str(path).casefold() for path in paths}


def listed_files(folder: Path, manifest: Manifest) -> list[Path]:
    """Returns the manifest's files that are there under their very names."""
    names = set(os.listdir(folder)) & set(manifest["files"])
    return [folder / name for name in sorted(names, key=lambda name: name != SUMMARY)]


def inner_results(folder: Path, manifest: Manifest) -> Iterator[tuple[Path, Manifest]]:
    """Yields the results folders inside a sweep's, each with its manifest."""
    for name in manifest["folders"]:
        place = folder / name
        if not place.is_symlink() and (own := read_manifest(place)):
            yield place, own
