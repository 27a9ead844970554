"""Keeping a folder's earlier result, where the same experiment now gives other numbers."""

import itertools
import os
import shutil
from pathlib import Path

import polars as pl

from mcrun.results.folder import MANIFEST, Manifest, listed_files
from mcrun.results.writer import read_back


def put_aside(folder: Path, old: Manifest, draft: Path, new: Manifest) -> Path | None:
    """Copy it beside the folder, where the paths in its config still hold. Returns the copy."""
    if _same_tables(folder, old, draft, new):
        return None
    places = (Path(f"{folder.resolve()}-earlier-{number}") for number in itertools.count(1))
    (aside := next(place for place in places if not os.path.lexists(place))).mkdir()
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
