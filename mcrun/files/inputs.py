"""The files that an experiment reads."""

import hashlib
import logging
import os
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcrun.errors import InputError

MAX_FILE_BYTES = 1_000_000_000
LARGER = "Save it as CSV or Parquet, which may be larger."
ENCODINGS = ["utf-8", "cp1252"]  # of text with no byte-order mark


@dataclass
class Inputs:
    """Reads each file once and keeps it.

    What is hashed is then what was used, and the files can travel to a worker with no shared disk.
    """

    contents: dict[Path, bytes] = field(default_factory=dict)
    home: Path = field(default_factory=Path.cwd)  # the working directory, also on a worker
    objects: dict[str, Any] = field(default_factory=dict)  # what the calling script has defined
    built: dict[str, Any] = field(default_factory=dict)  # the latest thing made from them
    rules: dict[Any, Any] = field(default_factory=dict)  # the algorithms that they have defined
    command: str = field(default_factory=lambda: uuid.uuid4().hex)  # that they were read for
    headers: set[str] = field(default_factory=set)  # of all the tables that were read
    _digests: dict[Path, str] = field(default_factory=dict)

    def only(self, files: Iterable[Path]) -> "Inputs":
        """Returns the inputs that a worker needs in order to read these files."""
        contents = {path: self.read(path) for path in files}
        return Inputs(contents, self.home, dict(self.objects), command=self.command)

    def read(
        self, path: Path, limit: int = MAX_FILE_BYTES, advice: str = "Make it smaller."
    ) -> bytes:
        """Returns a file's bytes. One of over `limit` bytes is refused, with the `advice`."""
        if path not in self.contents:
            try:
                with path.open("rb") as file:
                    # A pipe or a device has no size until it is read.
                    too_large = os.fstat(file.fileno()).st_size > limit
                    content = b"" if too_large else file.read(-1 if path.is_file() else limit + 1)
            except OSError as error:
                raise InputError(
                    f"can't read {name_of(path)}: {error.strerror}. Check the path: in a config "
                    "it is relative to that config, and in a flag to the working directory."
                ) from None
            if too_large or len(content) > limit:
                raise InputError(
                    f"{name_of(path)} is larger than the limit of {limit / 1e6:,g} MB for this "
                    f"kind of file. {advice}"
                )
            self.contents[path] = content
        return self.contents[path]

    def text(
        self, path: Path, limit: int = MAX_FILE_BYTES, advice: str = "Make it smaller."
    ) -> str:
        """Returns a file's text, decoded by its byte-order mark or else by one of `ENCODINGS`."""
        from bs4 import UnicodeDammit

        logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it would speak of replacing
        decoded = UnicodeDammit(self.read(path, limit, advice), user_encodings=ENCODINGS)
        # Past these it guesses, with whatever detector is installed, and then replaces bytes.
        marked = decoded.detector.sniffed_encoding
        known = decoded.original_encoding in ([marked] if marked else ENCODINGS)
        if decoded.unicode_markup and (not known or "\ufffd" in decoded.unicode_markup):
            raise InputError(
                f"{name_of(path)} has characters that can't be read, or that were lost when it "
                'was converted. Save the original as UTF-8, which Excel calls "CSV UTF-8".'
            )
        return decoded.unicode_markup or ""

    def digest(self, path: Path) -> str:
        """Returns a hash of a file's content."""
        if path not in self._digests:
            self._digests[path] = hashlib.sha256(self.read(path)).hexdigest()
        return self._digests[path]


def name_of(path: Any) -> str:
    """Returns a path as the user would type it, or the name of the object in its place."""
    if not isinstance(path, Path):
        return f"the {path.name}"
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
