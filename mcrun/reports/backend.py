"""A way to import Matplotlib, whatever `MPLBACKEND` says."""

import os
import sys
from contextlib import suppress


def import_matplotlib() -> None:
    """Imports Matplotlib with `MPLBACKEND` hidden, and then sets that backend if it is known.

    The import would fail under an unknown one, such as Jupyter's in another environment.
    mcrun's figures need no backend, but the caller's own may.
    """
    if "matplotlib" in sys.modules or not (backend := os.environ.pop("MPLBACKEND", None)):
        return
    try:
        import matplotlib
    finally:
        os.environ["MPLBACKEND"] = backend
    with suppress(ValueError):
        matplotlib.rcParams["backend"] = backend
