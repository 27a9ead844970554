"""Figures of states that form a grid: heat maps, policy charts and trajectories."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from mcrun.arrays import Floats
from mcrun.reports import places
from mcrun.reports.style import ORANGE, PALETTE, SKY, VERMILION, Picture, canvas, literal, wrapped
from mcrun.results.result import Result

MOST_NUMBERED_CELLS = 50
MOST_LETTERED_CELLS = 1600
SMALLEST_FONT = 4
ARROWS = "↑→↓←"

Layout = dict[str, Any]


class Sheet:
    """A figure with axes in panels, each of which shows the same grid."""

    def __init__(
        self, result: Result, table: pl.DataFrame, layout: Layout, columns: int = 1
    ) -> None:
        """Makes the figure. Its `axes` have a row for each panel, with so many `columns`."""
        self.layout = layout
        self.table = table
        self.panels = places.panels(table)
        if "inferred" not in layout:
            self.panels.reverse()
        self.ticks = {axis: places.ticks(layout, result, axis) for axis in "xy"}
        if "map" in layout:
            self.xs, self.ys = range(len(layout["map"][0])), range(len(layout["map"]))
        else:
            self.xs, self.ys = (range(min(table[c]), max(table[c]) + 1) for c in ("#x", "#y"))
        shape = min(max(len(self.ys) / len(self.xs), 0.3), 1.5)
        if columns > 1 or len(self.panels) > 1:
            width = 3.9
        else:
            width = min(7.5, 5.5 / shape, 2.5 + len(self.xs) / 2)
        count = len(self.panels) * columns
        self.figure: Figure = wrapped(count, width, (width - 1) * shape + 1.1)
        self.axes = np.reshape(np.array(self.figure.axes), (-1, columns))
        self._width = width
        self.cells = len(self.xs) * len(self.ys)

    def panel(self, panel: int) -> pl.DataFrame:
        """Returns the rows of the table that belong to one panel."""
        return self.table.filter(pl.col("#panel") == panel)

    def paint(self, axes: Any, table: pl.DataFrame, colours: Floats, **style: Any) -> Any:
        """Colours the cell of each of the table's rows, and returns the image."""
        image = np.full((len(self.ys), len(self.xs)), np.nan)
        image[table["#y"] - self.ys[0], table["#x"] - self.xs[0]] = colours
        return self._show(axes, image, **style)

    def _show(self, axes: Any, image: Any, **style: Any) -> Any:
        extent = (self.xs[0] - 0.5, self.xs[-1] + 0.5, self.ys[0] - 0.5, self.ys[-1] + 0.5)
        square_cells = 0.3 <= len(self.ys) / len(self.xs) <= 2.5 or "map" in self.layout
        return axes.imshow(
            image,
            origin="lower",
            aspect="equal" if square_cells else "auto",
            extent=extent,
            interpolation="nearest",
            **style,
        )

    def frame(self, axes: Any, title: str) -> None:
        """Draws the map's walls and letters, and labels the axes."""
        if rows := self.layout.get("map"):
            symbols = np.array([list(row) for row in rows])
            shades = np.where(
                symbols == "#", 0.0, np.where(np.isin(symbols, [".", "S"]), np.nan, 1)
            )
            self._show(axes, shades, cmap=ListedColormap(["#555555", "#dddddd"]), vmin=0, vmax=1)
            lettered = ~np.isin(symbols, [".", "#"]) & (self.cells <= MOST_LETTERED_CELLS)
            for y, x in np.argwhere(lettered):
                corner = symbols[y, x] == "S" and "symbols" in self.layout
                size = self.font() * (0.6 if corner else 1)
                axes.text(
                    x - 0.33 * corner,
                    y - 0.3 * corner,
                    symbols[y, x],
                    ha="center",
                    va="center",
                    size=size,
                    path_effects=[withStroke(linewidth=2, foreground="white")],
                )
            axes.set_ylim(self.ys[-1] + 0.5, -0.5)
        elif self.layout["y"] == "row":
            axes.set_ylim(self.ys[-1] + 0.5, self.ys[0] - 0.5)
        names = {f"{axis}label": literal(places.title(self.layout, axis)) for axis in "xy"}
        axes.set(title=literal(title), **names)
        for axis, labels in zip((axes.xaxis, axes.yaxis), self.ticks.values(), strict=True):
            axis.set_major_formatter(
                lambda cell, _, known=labels: known.get(round(cell), f"{cell:g}")
            )
        for axis, ticks in ((axes.xaxis, self.xs), (axes.yaxis, self.ys)):
            axis.set_major_locator(
                MaxNLocator(
                    min(len(ticks), 12 if len(ticks) < 16 else 6), integer=True, min_n_ticks=1
                )
            )
        axes.spines[:].set_visible(True)

    def font(self) -> float:
        """Returns the size of a font that fits into a cell."""
        return float(min(12, 45 * (self._width - 1) / len(self.xs)))


def value_maps(result: Result) -> Picture:
    """Draws the state values as heat maps, beside the exact ones and the errors where known."""
    layout = places.layout_of(result)
    values = places.placed(result.first_seed("values"), layout, result)
    graded = "exact" in values and values["exact"].null_count() < values.height
    shown = {
        "estimate": pl.col("value"),
        "exact": pl.col("exact"),
        "error": pl.col("value") - pl.col("exact"),
    }
    shown = shown if graded else {"value": pl.col("value")}
    shared = values.select("#x", "#y", "#panel").is_duplicated().any()
    if shared:
        values = values.drop_nulls("value") if values["value"].count() else values
    cells = values.group_by("#panel", "#x", "#y").agg(**{n: e.mean() for n, e in shown.items()})
    sheet = Sheet(result, cells, layout, len(shown))

    known = cells.select(name for name in shown if name != "error").to_numpy()
    low, high = (np.nanmin(known), np.nanmax(known)) if np.isfinite(known).any() else (0, 1)
    worst = (np.nan_to_num(np.abs(cells["error"].to_numpy())).max() or 1) if graded else 1
    for row, panel in zip(sheet.axes, sheet.panels, strict=True):
        table = sheet.panel(panel)
        for axes, name in zip(row, shown, strict=True):
            style = {"cmap": "viridis", "vmin": low, "vmax": high}
            if name == "error":
                style = {"cmap": "PuOr_r", "vmin": -worst, "vmax": worst}
            image = sheet.paint(axes, table, table[name].to_numpy(), **style)
            sheet.frame(axes, ", ".join(filter(None, (name, places.panel_title(layout, panel)))))
            sheet.figure.colorbar(image, ax=axes, shrink=0.8)
            if sheet.cells <= MOST_NUMBERED_CELLS and len(sheet.xs) <= 8:
                for x, y, value in table.select("#x", "#y", name).drop_nulls().rows():
                    dark = sum(image.to_rgba(value)[:3]) < 1.4
                    text = f"{value:.1g}" if name == "error" else f"{value:.3g}"
                    size = min(9, sheet.font() * 0.5)
                    colour = "w" if dark else "k"
                    axes.text(x, y, text, ha="center", va="center", size=size, color=colour)
    caption = "State values beside the exact ones." if graded else "State values."
    if shared:
        caption += " A cell shows the mean over its states that have an estimate."
    blank = shared or cells[next(iter(shown))].null_count()
    if blank or (cells.height < sheet.cells and "map" not in layout):
        caption += " White cells have no estimate, or can't be reached."
    return Picture("values", caption, sheet.figure)


def policy_chart(result: Result) -> Picture:
    """Draws the action of each cell, and marks those that are known not to be optimal."""
    layout = places.layout_of(result)
    chosen = places.placed(places.choices(result), layout, result)
    symbols = layout["symbols"]
    sheet = Sheet(result, chosen, layout)
    arrows = set(symbols.values()) <= set(ARROWS)
    size = sheet.font() * (1.3 if arrows else min(0.8, 1.2 / max(map(len, symbols.values()))))
    lettered = sheet.cells <= MOST_LETTERED_CELLS and (arrows or size >= SMALLEST_FONT)
    colours = _colours(len(symbols))
    for axes, panel in zip(sheet.axes[:, 0], sheet.panels, strict=True):
        table = sheet.panel(panel)
        actions = table["action"].replace_strict(list(symbols), range(len(symbols))).to_numpy()
        shade = np.where(table["#tied"] | (arrows and lettered), np.nan, actions)
        sheet.paint(axes, table, shade, cmap=ListedColormap(colours), vmin=0, vmax=len(colours) - 1)
        sheet.frame(axes, places.panel_title(layout, panel))
        if not lettered:
            wrong = table.filter("#wrong")
            axes.plot(wrong["#x"], wrong["#y"], ".", color="black", markersize=1)
            continue
        for x, y, action, tied, wrong in table["#x", "#y", "action", "#tied", "#wrong"].rows():
            axes.text(
                x, y, places.MIXED if tied else symbols[action], ha="center", va="center", size=size
            )
            if wrong:
                outline = VERMILION if arrows else "black"
                axes.add_patch(
                    Rectangle((x - 0.44, y - 0.44), 0.88, 0.88, fill=False, ec=outline, lw=2)
                )
    key: list[Any] = []
    if not (arrows and lettered):
        taken = set(chosen["action"])
        key += [
            Patch(
                color=colour,
                label=literal(
                    action if symbol == action else f"{symbol} {places.action_name(layout, action)}"
                ),
            )
            for colour, (action, symbol) in zip(colours, symbols.items(), strict=True)
            if action in taken
        ]
    if places.is_graded(result):
        label = f"not optimal ({chosen['#wrong'].sum():,} of {chosen.height:,})"
        mark = Patch(fill=False, ec=VERMILION if arrows else "black", lw=2, label=label)
        key.append(
            mark if lettered else Line2D([], [], marker=".", ls="", color="black", label=label)
        )
    if key:
        sheet.figure.set_layout_engine("compressed")  # the usual one can cut off the titles
        sheet.figure.legend(
            handles=key, loc="outside lower center", ncols=min(len(key), 3 if len(key) < 7 else 6)
        )
    mixes = places.about_mixes(chosen).replace(places.MIXED, places.MIXED if lettered else "White")
    return Picture("policy", f"The policy.{mixes}", sheet.figure)


def _colours(count: int) -> list[Any]:
    if count <= 4:
        return [ORANGE, SKY][:count] if count <= 2 else [*PALETTE[2 : 2 + count]]
    return list(colormaps["Spectral"](np.linspace(0.1, 0.9, count)))


def surface(result: Result) -> Picture:
    """Draws blackjack's values as a surface, as the book does."""
    layout = places.layout_of(result)
    values = places.placed(result.first_seed("values"), layout, result).filter(pl.col("#y") >= 12)
    figure, _ = canvas(1, 1, 8.4, 3.8)
    figure.clear()
    figure.set_layout_engine("none")  # an older Matplotlib can't measure 3D axes
    for index, panel in enumerate(places.panels(values)[::-1], 1):
        axes = figure.add_subplot(1, 2, index, projection="3d")
        cells = values.filter(pl.col("#panel") == panel)
        heights = np.full((10, 10), np.nan)
        heights[cells["#y"] - 12, cells["#x"] - 1] = cells["value"].to_numpy()
        axes.plot_wireframe(
            *np.meshgrid(range(1, 11), range(12, 22)), heights, color="black", linewidth=0.7
        )
        axes.set(
            xlabel="dealer showing",
            ylabel="player sum",
            zlim=(-1, 1),
            title=places.panel_title(layout, panel),
        )
        axes.set_xticks([1, 10], ["A", "10"])
        axes.set(yticks=[12, 21], zticks=[-1, 0, 1], box_aspect=(1, 1, 0.4))
    return Picture("surface", "The values of the sums from 12 up, as a surface.", figure)


def trajectories(result: Result) -> Picture:
    """Draws the path that the policy drives from each start."""
    paths = result.first_seed("trajectories")
    sheet = Sheet(result, places.placed(paths, result.layout, result), result.layout)
    axes = sheet.axes[0][0]
    sheet.frame(axes, "")
    for (path, outcome), steps in paths.group_by("path", "outcome", maintain_order=True):
        label = f"column {steps['col'][0]}: {outcome} in {steps.height - 1}"
        nudge = 0.05 * (path - paths["path"].to_numpy().mean())  # so shared stretches all show
        axes.plot(
            steps["col"] + nudge, steps["row"] + nudge, marker="o", markersize=3.5, label=label
        )
    axes.set_xlim(-0.5, len(sheet.xs) - 0.5)
    if paths["path"].n_unique() <= 12:
        sheet.figure.legend(loc="outside lower center", ncols=2, title="start, and steps taken")
    return Picture(
        "trajectories", "The policy driven from each start, without noise.", sheet.figure
    )
