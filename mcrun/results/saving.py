"""The one way in which a result is written to its folder. It never loses an earlier one."""

import itertools
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from mcrun.errors import listed
from mcrun.files.inputs import name_of
from mcrun.mdp.space import text_of
from mcrun.messages import Message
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
from mcrun.results.result import SCORES, Result
from mcrun.results.summary import Summary, add_messages
from mcrun.results.tables import Tables
from mcrun.results.writer import TableWriter, read_back
from mcrun.version import build

KEPT_INSTEAD = Message("folder", "The folder's complete result was kept instead.")


class Record(NamedTuple):
    """All that a folder holds beside its tables."""

    summary: Summary
    layout: dict[str, Any]  # how to draw its states
    config: str  # as YAML
    inputs: dict[str, str]  # a hash of each file that was read


def save(
    folder: Folder,
    extension: str,
    pieces: Iterable[Tables],
    record: Callable[[], Record],
    state_columns: Collection[str] = (),
) -> Result:
    """Writes some tables as they come, and then moves them into the folder, with their `record`."""
    with folder.draft() as draft:
        writer = TableWriter(draft, extension, state_columns)
        scores = []
        for piece in pieces:
            for name, table in piece.items():
                if name == "scores":
                    scores.append(table)
                else:
                    writer.append(name, table)
        writer.finish()
        if scores:
            pl.concat(scores).write_parquet(draft / SCORES)

        summary, layout, config, inputs = record()
        (draft / CONFIG).write_text(config, "utf-8")
        manifest = {
            "inputs": inputs,
            "complete": summary["complete"],
            "layout": layout,
            "tables": writer.schemas,
        }
        if folder.in_sweep:  # another build of mcrun may give other numbers, so it reuses none
            manifest["build"] = build()
        path = _move_in(draft, folder, manifest, summary)
    return Result(summary, layout, path, writer.schemas)


def _move_in(draft: Path, folder: Folder, manifest: Manifest, summary: Summary) -> Path:
    """Moves a draft into its folder, or beside it where that would lose something. Says where."""
    there = read_manifest(folder.path)
    other = there and there["complete"] and there["experiment"] != folder.experiment
    if other and not (manifest["complete"] or folder.in_sweep):
        # Neither the other experiment nor this one's episodes may be lost.
        folder = _beside(folder, summary, f"{folder.path} keeps its complete result.")

    def keep_earlier(old: Manifest, new: Manifest) -> None:
        if lost := _what_would_be_lost(folder.path, old, draft, new):
            aside = name_of(_put_aside(folder.path, old))
            text = f"{folder.path} held {lost}, which is now in {aside}."
            add_messages(summary, Message("note", text))
            write_json(draft / SUMMARY, summary)

    while True:
        write_json(draft / SUMMARY, summary)
        try:
            if not folder.publish(draft, manifest, keep_earlier):
                add_messages(summary, KEPT_INSTEAD)
            return folder.path
        except InUse as error:
            if folder.in_sweep:
                raise
            why = f"{error.cause}. Its folder is unchanged, and these results lie beside it."
            folder = _beside(folder, summary, why)


def _beside(folder: Folder, summary: Summary, why: str) -> Folder:
    """Returns a folder beside this one, points the summary to it, and warns the user `why`."""
    path = Path(name_of(Path(f"{folder.path.resolve()}-{folder.experiment[:8]}")))
    add_messages(summary, Message("folder", why))
    summary["out"] = str(path)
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
