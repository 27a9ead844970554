"""Which figures a results folder gets, and writing them into it."""

import io
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import matplotlib.style
import numpy as np

from mcrun.reports import comparisons, curves, grids, states
from mcrun.reports.page import page
from mcrun.reports.style import DPI, RC, Picture, literal
from mcrun.results.folder import Folder, read_manifest, write_whole
from mcrun.results.result import Result

MOST_DRAWN_COMBINATIONS = 6
PAGE = "report.html"


def write_report(result: Result) -> Path:
    assert result.folder
    manifest = read_manifest(result.folder)
    assert manifest
    folder = Folder(result.folder, manifest["experiment"])
    files, captioned = {}, []
    with (
        matplotlib.style.context(["default", RC]),
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page has the labels as text
        for picture in _pictures(result):
            png = io.BytesIO()
            picture.figure.savefig(png, format="png", dpi=DPI)
            files[f"{picture.name}.png"] = png.getvalue()
            captioned.append((picture.caption, png.getvalue()))
    config = (result.folder / "config.yaml").read_text("utf-8", "replace")
    files[PAGE] = page(result, config, captioned).encode(errors="replace")
    folder.own(files=list(files))
    for name, content in files.items():
        write_whole(result.folder / name, content)
    return result.folder / PAGE


def _pictures(result: Result) -> Iterator[Picture]:
    if "values" in result:
        yield from _of_states(result)
    if "curve" in result:
        yield from curves.learning_curves(result)
    if "curves" in result:
        yield from comparisons.sweep_curves(result)
    if "ranking" in result:
        yield comparisons.sweep_ranking(result)
        yield from _of_combinations(result)
    if "estimates" in result:
        yield from comparisons.evaluation(result)
    if "episodes" in result:
        yield comparisons.logged_episodes(result)


def _of_states(result: Result) -> Iterator[Picture]:
    layout = result.layout
    pictures = [grids.value_maps(result) if "x" in layout else states.value_plot(result)]
    if "policy" in result:
        chart = grids.policy_chart if "symbols" in layout else states.policy_plot
        pictures.insert(0, chart(result))
    if "trajectories" in result:
        pictures.insert(0, grids.trajectories(result))
    seed = f" Seed {result.summary['seed']}." if (result.summary["runs"] or 1) > 1 else ""
    for picture in pictures:
        yield replace(picture, caption=picture.caption + seed)


def _of_combinations(result: Result) -> Iterator[Picture]:
    """A few combinations are drawn here too, unless many seeds make one seed's maps moot."""
    if result.summary["combinations"] > MOST_DRAWN_COMBINATIONS or result.summary["runs"] > 1:
        return
    keys = ", ".join(result.summary["keys"])
    for number, (values, member) in enumerate(comparisons.combinations(result), 1):
        title = f"{keys}: {values}" if keys else values
        for picture in _of_states(member):
            picture.figure.suptitle(literal(title))
            yield Picture(f"{picture.name}-{number}", f"{title}. {picture.caption}", picture.figure)
