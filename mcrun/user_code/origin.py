"""This module tells a user's code from what is installed, so that errors show only their lines."""

import functools
import os
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcrun.errors import McrunError, UserCodeError

PACKAGE = Path(__file__).parents[1]
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


@functools.cache
def is_installed(file: str | None) -> bool:
    """Says whether a file belongs to Python, a library or mcrun."""
    if not file or file.startswith(("<frozen", "<mcrun>")):
        return True
    path = Path(os.path.abspath(file))
    if path.is_relative_to(PACKAGE):
        return not path.is_relative_to(PACKAGE / "configs")
    library = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(library) or path.is_relative_to(STANDARD_LIBRARY)


@contextmanager
def reported(name: str, kind: type[UserCodeError]) -> Iterator[None]:
    """Reports an exception from outside mcrun with the user's own lines, and no others."""
    try:
        yield
    except McrunError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not is_installed(frame.filename)]
        if isinstance(error, OSError) and not own:  # such as a full disk under the results
            raise
        outside = [f for f in frames if f.line and not Path(f.filename).is_relative_to(PACKAGE)]
        lines = traceback.format_list(own or outside[-1:]) + traceback.format_exception_only(error)
        raise kind(f"{name} raised an exception:\n{''.join(lines).rstrip()}") from error
