"""Which figures a result gets, and how they are written into its folder."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from html import escape
from itertools import islice
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from mcrun import parsers
from mcrun.errors import InputError, suggest
from mcrun.files.inputs import name_of
from mcrun.parsers import normalise_name
from mcrun.reports import candidates, comparisons, curves, grids, lines, places, states, studies
from mcrun.reports.animation import animation
from mcrun.reports.facts import seed_note
from mcrun.reports.page import findings, page
from mcrun.reports.style import RC, Picture, literal, png
from mcrun.results.drafts import write_whole
from mcrun.results.folder import Folder, read_manifest
from mcrun.results.result import Result

MOST_DRAWN_COMBINATIONS = 6
MOST_CHARTED_ACTIONS = 40
PAGE = "report.html"


@contextmanager
def _style() -> Iterator[None]:
    with (
        matplotlib.style.context(["default", RC]),
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page has the labels as text
        yield


def write_report(result: Result, linear: bool = False, file: Any = None) -> Path:
    """Writes the pictures and the page into the results folder, and returns the page's path.

    With a `file`, or with no folder, only the page is written.
    """
    with _style():
        images = {f"{p.name}.png": (p.caption, png(p.figure)) for p in _pictures(result, linear)}
    if result.summary["command"] == "play" and (moving := animation(result)):
        images = {"animation.gif": moving, **images}
    content = page(result, list(images.values())).encode(errors="replace")
    if file is not None or not result.folder:
        path = parsers.path(file or PAGE)
        if path.exists() and b"<footer>mcrun " not in path.read_bytes():
            raise InputError(f"{name_of(path)} isn't mcrun's, and is kept. Name another file.")
        write_whole(path, content)
        return path
    manifest = read_manifest(result.own_folder())
    assert manifest
    files = {name: image for name, (_, image) in images.items()} | {PAGE: content}
    Folder(result.folder, manifest["experiment"]).own(files=list(files))
    for name, content in files.items():
        write_whole(result.folder / name, content)
    return result.folder / PAGE


def figure_of(result: Result, name: str | None, linear: bool) -> Figure:
    """Returns the figure that has this name, or the main one if `name` is None."""
    names = []
    with _style():
        for picture in _pictures(result, linear):
            if name is None or normalise_name(name) == normalise_name(picture.name):
                return picture.figure
            names.append(picture.name)
    raise InputError(f"this result has no such picture. {suggest(name, names) if names else ''}")


def preview(result: Result) -> str:
    """Returns the HTML that a notebook shows: the summary and the main picture."""
    with _style():
        images = [(p.caption, png(p.figure)) for p in islice(_pictures(result, False), 1)]
    if result.summary["command"] == "play" and (moving := animation(result)):
        images = [moving]
    tables = escape(", ".join(result.names))
    return f"<div>{findings(result, images, 'h4')}<p>Tables: {tables}</p></div>"


def _pictures(result: Result, linear: bool) -> Iterator[Picture]:
    """Yields all the pictures of a result, with the main one first."""
    match result.summary["command"]:
        case "predict" | "control":
            yield from _of_states(result)
            yield from curves.learning_curves(result, linear)
        case "solve":
            yield from _of_states(result)
        case "compare":
            yield from candidates.pictures(result)
        case "evaluate":
            yield from comparisons.evaluation(result)
        case "sample":
            yield comparisons.logged_episodes(result)
        case "sweep" if "ranking" in result:
            yield from studies.pictures(result, linear)
            yield from _of_combinations(result)


def _of_states(result: Result) -> Iterator[Picture]:
    """Yields the pictures of the policy and the values that suit the shape of the states."""
    layout = places.layout_of(result)
    on_grid = "y" in layout
    on_line = "x" in layout and not on_grid
    drawers = []
    if "trajectories" in result:
        drawers.append(grids.trajectories)
    if "policy" in result:
        actions = len(layout.get("symbols", ()))
        if on_grid and 0 < actions <= MOST_CHARTED_ACTIONS:
            drawers.append(grids.policy_chart)
        elif on_line and (places.has_numeric_actions(layout) or actions <= MOST_CHARTED_ACTIONS):
            drawers.append(lines.policy_line)
        else:
            drawers.append(states.policy_plot)
    if on_grid:
        drawers.append(grids.value_maps)
    elif on_line:
        drawers.append(lines.value_line)
    else:
        drawers.append(states.value_plot)
    if "cards" in layout:
        drawers.append(grids.surface)
    seed = f" {seed_note(result)}".rstrip()
    for draw in drawers:
        picture = draw(result)
        yield replace(picture, caption=picture.caption + places.left_out(result) + seed)


def _of_combinations(result: Result) -> Iterator[Picture]:
    """Yields the states' pictures for each combination of a small sweep with one seed."""
    if result.summary["combinations"] > MOST_DRAWN_COMBINATIONS or result.summary["runs"] > 1:
        return
    for number, (values, member) in enumerate(studies.combinations(result), 1):
        title = studies.title_of(result.summary["keys"], values) or "the config"
        for picture in _of_states(member):
            picture.figure.suptitle(literal(title))
            yield Picture(f"{picture.name}-{number}", f"{title}. {picture.caption}", picture.figure)
