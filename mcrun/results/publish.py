"""How a finished result moves into its folder, or beside it where that would lose another."""

import itertools
import os
import shutil
from pathlib import Path
from typing import Any

import polars as pl

from mcrun.caveats import Caveat
from mcrun.files.inputs import name_of
from mcrun.results.drafts import InUse
from mcrun.results.folder import (
    MANIFEST,
    SUMMARY,
    Folder,
    Manifest,
    listed_files,
    read_manifest,
    write_json,
)
from mcrun.results.result import Result
from mcrun.results.summary import warn
from mcrun.results.writer import read_back


def publish(
    result: Result,
    folder: Folder,
    draft: Path,
    config: str,
    supersede: bool = False,
    resumable: bool = False,
    **manifest: Any,
) -> None:
    """Adds the config and the summary to a draft of the tables, and moves it into place.

    If a file there is in use, the result goes beside the folder. A `resumable` one raises the error
    instead, since it is kept elsewhere too. Further keywords go into the manifest.
    """
    (draft / "config.yaml").write_text(config, "utf-8")
    manifest |= {"complete": result.summary["complete"], "layout": result.layout}
    there = read_manifest(folder.path)
    other = there and there["complete"] and there["experiment"] != folder.experiment
    if other and not (manifest["complete"] or supersede):
        # Neither the other experiment nor this one's episodes may be lost.
        folder = _beside(folder, result, f"{folder.path} keeps its complete result.")

    def keep_earlier(old: Manifest, new: Manifest) -> None:
        if result.summary["command"] == "sweep":  # its tables are only a view of its folders
            return
        if aside := _put_aside(folder.path, old, draft, new):
            result.summary["notes"].append(
                f"{folder.path} held a result with other numbers, which is now in {name_of(aside)}."
            )
            write_json(draft / SUMMARY, result.summary)

    while True:
        write_json(draft / SUMMARY, result.summary)
        try:
            if not folder.publish(
                draft, manifest | {"tables": result.files}, supersede, keep_earlier
            ):
                kept = Caveat("folder", "The folder's complete result was kept instead.")
                warn(result.summary, kept)
            return
        except InUse as error:
            if resumable:
                raise
            why = f"{error.cause}. Its folder is unchanged, and these results lie beside it."
            folder = _beside(folder, result, why)


def _beside(folder: Folder, result: Result, why: str) -> Folder:
    """Returns a folder beside this one, points the result to it, and warns the user `why`."""
    path = Path(name_of(Path(f"{folder.path.resolve()}-{folder.experiment[:8]}")))
    warn(result.summary, Caveat("folder", why))
    result.folder, result.summary["out"] = path, str(path)
    return Folder(path, folder.experiment)


def _put_aside(folder: Path, old: Manifest, draft: Path, new: Manifest) -> Path | None:
    """Copies an earlier result beside the folder, where its paths still hold.

    Returns the copy's path, or None if its numbers are the same as the new ones.
    """
    if _same_tables(folder, old, draft, new):
        return None
    places = (Path(f"{folder.resolve()}-earlier-{number}") for number in itertools.count(1))
    aside = next(place for place in places if not os.path.lexists(place))
    aside.mkdir()
    for file in (*listed_files(folder, old, inner=False), folder / MANIFEST):
        shutil.copy2(file, aside)
    return aside


def _same_tables(folder: Path, old: Manifest, draft: Path, new: Manifest) -> bool:
    if old["tables"].keys() == new["tables"].keys() and "checksums" in old:
        return bool(old["checksums"] == new["checksums"])
    try:  # one may be CSV, and the other JSON
        theirs, ours = (
            {Path(name).stem: read_back(place / name, kinds) for name, kinds in m["tables"].items()}
            for place, m in ((folder, old), (draft, new))
        )
    except (OSError, pl.exceptions.PolarsError):
        return False
    return all(name in ours and table.equals(ours[name]) for name, table in theirs.items())
