"""What a command gives back: a summary and tables, in memory or in a folder."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from mcrun.errors import InputError
from mcrun.files.inputs import name_of
from mcrun.results.folder import CONFIG, MANIFEST, SUMMARY, read_manifest
from mcrun.results.summary import Summary
from mcrun.results.writer import Schema, read_back

SCORES = "scores.parquet"  # of a combination: its curve as its sweep compares it


class Copy(NamedTuple):
    """What a folder held when a result was made of it."""

    contents: dict[str, bytes]  # by file name
    mark: Any  # what its manifest said of the tables


def _mark_of(folder: Path) -> Any:
    manifest = read_manifest(folder) or {}
    return manifest.get("experiment"), manifest.get("checksums")


@dataclass
class Result:
    """A command's summary and tables. A table in a folder is parsed when it is first used.

    Each table is an item and also an attribute, as in `result["values"]` and `result.values`.
    """

    summary: Summary
    layout: dict[str, Any] = field(repr=False)
    folder: Path | None = None
    files: dict[str, Schema] = field(default_factory=dict, repr=False)  # the tables in the folder
    loaded: dict[str, pl.DataFrame] = field(default_factory=dict, repr=False)
    first_pieces: dict[str, pl.DataFrame] = field(default_factory=dict, repr=False)
    config: str = field(default="", repr=False)  # its settings, unless only its folder has them
    request: Any = field(default=None, repr=False)  # for a run of this process: its problem
    copy: Copy | None = field(default=None, repr=False)

    @classmethod
    def open(cls, folder: Path) -> "Result":
        """Returns the result that a folder holds."""
        manifest = read_manifest(folder)
        try:
            if manifest is None:
                raise FileNotFoundError(2, f"it has no readable {MANIFEST}")
            summary = json.loads((folder / SUMMARY).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(
                f"{name_of(folder)} isn't a results folder: {getattr(error, 'strerror', error)}. "
                "Give the folder that a run printed, such as results/blackjack-1f3a9c2e."
            ) from None
        return cls(summary, manifest.get("layout", {}), folder, manifest["tables"])

    def held(self) -> "Result":
        """Returns the result with a copy of its files, since another run may replace the folder."""
        if not self.folder:
            return self
        contents = {}
        for file in (*self.files, CONFIG):
            with suppress(OSError):  # that is an error only once the table is wanted
                contents[file] = (self.folder / file).read_bytes()
        config = contents.pop(CONFIG, b"").decode(errors="replace")
        return replace(self, config=config, copy=Copy(contents, _mark_of(self.folder)))

    def own_folder(self) -> Path:
        """Returns its folder, and refuses if another result has moved in."""
        assert self.folder
        if self.copy and self.copy.mark != _mark_of(self.folder):
            raise InputError(
                f"{name_of(self.folder)} no longer holds this result. Run it again with another "
                "`out`, or open the folder's present result with mcrun.load."
            )
        return self.folder

    @property
    def names(self) -> list[str]:
        """The names of its tables."""
        return list(dict.fromkeys([*(Path(file).stem for file in self.files), *self.loaded]))

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """All its tables, by name."""
        return {name: self[name] for name in self.names}

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> pl.DataFrame:
        for file, schema in self.files.items():
            if name not in self.loaded and Path(file).stem == name and self.folder:
                try:
                    self.loaded[name] = read_back(file, self._content(file), schema)
                except (OSError, pl.exceptions.PolarsError) as error:
                    raise InputError(
                        f"can't read {name_of(self.folder / file)}: {str(error).splitlines()[0]}. "
                        "Run the experiment again."
                    ) from None
        return self.loaded[name]

    def _content(self, file: str) -> bytes:
        if self.copy and file in self.copy.contents:
            return self.copy.contents[file]
        return (self.own_folder() / file).read_bytes()

    def __getattr__(self, name: str) -> pl.DataFrame:
        if "loaded" not in vars(self) or name not in self:
            raise AttributeError(f"this result has no table {name!r}")
        return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.names]

    def scores(self) -> pl.DataFrame:
        """Returns the curve as a sweep compares it. Unlike the tables, it may hold infinities.

        Where the folder has no such file, the table `curve` stands in for it.
        """
        if self.folder and (self.folder / SCORES).is_file():
            return pl.read_parquet((self.folder / SCORES).read_bytes())
        return self["curve"].with_columns(pl.col("start_value").fill_null(0))

    def first_seed(self, name: str) -> pl.DataFrame:
        """Returns the first seed's rows of a table.

        A run that has just ended knows them without reading its files.
        """
        table = self.first_pieces[name] if name in self.first_pieces else self[name]
        if "seed" not in table:
            return table
        return table.filter(pl.col("seed") == pl.col("seed").first())
