"""How a finished result moves into its folder, or beside it where that would lose another."""

import itertools
import json
import os
import shutil
from pathlib import Path
from typing import Any

import polars as pl

from mcrun.caveats import Caveat
from mcrun.errors import listed
from mcrun.files.inputs import name_of
from mcrun.mdp.space import text_of
from mcrun.results.drafts import InUse
from mcrun.results.folder import (
    CONFIG,
    MANIFEST,
    SUMMARY,
    Folder,
    Manifest,
    edited_tables,
    inner_results,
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
    (draft / CONFIG).write_text(config, "utf-8")
    manifest |= {"complete": result.summary["complete"], "layout": result.layout}
    there = read_manifest(folder.path)
    other = there and there["complete"] and there["experiment"] != folder.experiment
    if other and not (manifest["complete"] or supersede):
        # Neither the other experiment nor this one's episodes may be lost.
        folder = _beside(folder, result, f"{folder.path} keeps its complete result.")

    def keep_earlier(old: Manifest, new: Manifest) -> None:
        if lost := _what_would_be_lost(folder.path, old, draft, new):
            aside = name_of(_put_aside(folder.path, old))
            result.summary["notes"].append(f"{folder.path} held {lost}, which is now in {aside}.")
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


def _what_would_be_lost(folder: Path, old: Manifest, draft: Path, new: Manifest) -> str:
    """Says what a folder holds that the draft lacks, if there is anything."""
    if edited := edited_tables(folder, old):
        return f"a result with your changes to {listed(edited)}"
    if ranked := _ranked(draft):  # a sweep loses nothing when its lists or its seeds only grow
        return "" if _ranked(folder) <= ranked else "a sweep with other lists"
    return "" if _same_tables(folder, old, draft, new) else "a result with other numbers"


def _ranked(folder: Path) -> set[str]:
    """Returns the combinations that a folder ranks. It has none unless it is a sweep's."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
    except (OSError, ValueError):
        return set()
    keys = sorted(summary.get("keys", ()))
    return {text_of(tuple(row[key] for key in keys)) for row in summary.get("ranking", ())}


def _put_aside(folder: Path, old: Manifest) -> Path:
    """Copies an earlier result beside the folder, where its paths still hold. Returns where."""
    places = (Path(f"{folder.resolve()}-earlier-{number}") for number in itertools.count(1))
    aside = next(place for place in places if not os.path.lexists(place))
    for place, manifest in [(folder, old), *inner_results(folder, old)]:
        copy = aside / place.relative_to(folder)
        copy.mkdir()
        for file in (*listed_files(place, manifest), place / MANIFEST):
            shutil.copy2(file, copy)
    return aside


def _tables(folder: Path, manifest: Manifest) -> dict[str, pl.DataFrame]:
    return {
        Path(name).stem: read_back(name, (folder / name).read_bytes(), schema)
        for name, schema in manifest["tables"].items()
    }


def _same_tables(folder: Path, old: Manifest, draft: Path, new: Manifest) -> bool:
    if old["tables"].keys() == new["tables"].keys() and "checksums" in old:
        return bool(old["checksums"] == new["checksums"])
    try:  # one may be CSV, and the other JSON
        theirs = _tables(folder, old)
        ours = _tables(draft, new)
    except (OSError, pl.exceptions.PolarsError):
        return False
    return all(name in ours and table.equals(ours[name]) for name, table in theirs.items())
