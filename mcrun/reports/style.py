"""What all figures share."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from mcrun.arrays import Floats
from mcrun.statistics.intervals import margin_of

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
PINK = "#CC79A7"
SKY = "#56B4E9"
ORANGE = "#E69F00"
PALETTE = (BLUE, VERMILION, GREEN, PINK, SKY, ORANGE)
DASHES = ("-", "--", ":")
MOST_STYLES = len(PALETTE) * len(DASHES)
GREY = "#666666"
DPI = 130
LABEL_LENGTH = 70
CHARACTER_INCHES = 0.07

RC: dict[Any, Any] = {
    "axes.prop_cycle": cycler(linestyle=DASHES) * cycler(color=PALETTE),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
}


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Lets a notebook show the figure, although pyplot doesn't know of it."""
        return png(self)


def png(figure: Figure) -> bytes:
    """Returns a figure as the bytes of a PNG file."""
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=DPI)
    return content.getvalue()


@dataclass(frozen=True)
class Picture:
    """A figure with its caption, and with the name that its file gets."""

    name: str
    caption: str
    figure: Figure

    def __post_init__(self) -> None:
        """Widens the figure to fit its legends, since Matplotlib minds only their height."""
        for legend in self.figure.legends:
            inches = legend.get_window_extent().width / self.figure.dpi + 0.2
            self.figure.set_figwidth(max(self.figure.get_figwidth(), inches))


def canvas(rows: int, columns: int, width: float, height: float) -> tuple[Figure, Any]:
    """Returns a figure and its grid of axes, each of which is about this many inches."""
    figure = _Figure((columns * width, rows * height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def wrapped(count: int, width: float, height: float) -> Figure:
    """Returns a figure with so many axes, in rows of up to three."""
    figure, grid = canvas(-(-count // across(count)), across(count), width, height)
    for unused in grid.flat[count:]:
        unused.remove()
    return figure


def across(count: int) -> int:
    """Returns how many of so many axes stand in one row."""
    return 2 if count == 4 else min(count, 3)


def literal(label: object) -> str:
    """Returns a user's label shortened, and safe from being read as a formula."""
    text = "".join(character if character.isprintable() else " " for character in str(label))
    if len(text) > LABEL_LENGTH:  # similar labels tend to differ at one end or the other
        text = f"{text[: LABEL_LENGTH // 2]}…{text[-LABEL_LENGTH // 2 :]}"
    return text.replace("$", r"\$")


def room_for(labels: Iterable[object]) -> float:
    """Returns the inches that the longest of these labels needs."""
    return CHARACTER_INCHES * max((len(literal(label)) for label in labels), default=0)


def line_style(index: int) -> dict[str, Any]:
    """Returns the colour and the dashes of a line.

    Neighbours differ in their dashes too, so that one shows through an equal one.
    """
    turn, colour = divmod(index, len(PALETTE))
    return {"color": PALETTE[colour], "ls": DASHES[(turn + colour) % len(DASHES)]}


def line_with_band(
    axes: Any, x: Floats, runs: Floats, band: bool, lowest: float, log: bool, **style: Any
) -> None:
    """Draws the mean of `runs` wherever all of them have a figure.

    With `band` it also draws the 95% interval, which reaches no lower than `lowest`. `log` says
    whether the axis will be logarithmic.
    """
    known = np.isfinite(runs).all(axis=0)
    x, runs = x[known], runs[:, known]
    mean = runs.mean(axis=0)
    (line,) = axes.plot(x, mean, marker="." if len(x) <= 12 else "", **style)
    if band and len(runs) > 1:
        margin = margin_of(runs.std(axis=0, ddof=1) / np.sqrt(len(runs)), len(runs))
        low = np.maximum(mean - margin, lowest)
        drawn = low > mean / 5 if log else None  # it would flood all below
        axes.fill_between(x, low, mean + margin, drawn, color=line.get_color(), alpha=0.15, lw=0)


def about_bands(runs: int, log: bool) -> str:
    """Returns the end of a caption's first sentence, which explains the bands if there are any."""
    if runs == 1:
        return "."
    where = " where they are clear of 0" if log else ""
    return f": the mean of {runs:,} seeds, with 95% intervals{where}."


def mark_best(axes: Any, x: Any, y: Any, verdicts: Any) -> dict[str, Any]:
    """Marks the best point and those that can't be told from it. Returns the marks by label."""
    marks = {}
    for kinds, style, label in (
        (["best"], {"marker": "*", "ms": 14, "mfc": VERMILION}, "best"),
        (["unclear", "tied"], {"marker": "o", "mfc": "none"}, "can't be told from the best"),
    ):
        if (chosen := verdicts.is_in(kinds).fill_null(False).to_numpy()).any():
            marks[label] = axes.plot(x[chosen], y[chosen], ls="", mec="black", zorder=3, **style)[0]
    return marks


def interval_rows(
    axes: Any, labels: list[str], table: Any, value: str, low: str, high: str
) -> None:
    """Draws a labelled row for each estimate, with its interval where it has one.

    `value`, `low` and `high` name columns of the table.
    """
    rows, middle = range(len(labels)), table[value].to_numpy()
    if low in table:
        axes.hlines(rows, table[low].to_numpy(), table[high].to_numpy(), color=BLUE, linewidth=2)
    axes.plot(middle, rows, "o", color=BLUE, markersize=4.5, label="estimate")
    axes.set_yticks(rows, [literal(label) for label in labels])
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(axis="x", alpha=0.3)
