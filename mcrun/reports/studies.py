"""The figures of a sweep. One key gives the colours, and the others give panels."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.figure import Figure

from mcrun.arrays import Floats
from mcrun.reports import facts
from mcrun.reports.comparisons import ranked_rows
from mcrun.reports.curves import by_seed, lengths_tell, log_scale, lowest_of, make_room_for_spikes
from mcrun.reports.style import (
    MOST_STYLES,
    Picture,
    about_bands,
    across,
    line_style,
    line_with_band,
    literal,
    mark_best,
    room_for,
    wrapped,
)
from mcrun.results.result import Result

MOST_PANELS = 9
MOST_ROWS = 60
CURVES = {
    "mse": "mean squared error of the start value",
    "bias": "bias of the start value",
    "rmse": "rmse of the state values",
    "q_rmse": "rmse of the action values",
    "regret": "regret",
    "mean_return": "return while learning",
    "mean_length": "steps per episode",
}

Draw = Callable[[Any, pl.DataFrame, dict[str, Any]], None]  # axes, rows of the ranking, style


def pictures(result: Result, linear: bool) -> Iterator[Picture]:
    """Yields the measure against a numeric key if there is one, the ranking, and the curves."""
    table = result["ranking"]
    keys = [key for key in result.summary["keys"] if table[key].n_unique() > 1]
    keys.sort(key=lambda key: -table[key].n_unique())
    numeric = [key for key in keys if table[key].dtype.is_numeric()]
    if numeric and result.summary["measure"] in result["sweep"] and table["mean"].count():
        yield _study(result, numeric[0], [key for key in keys if key != numeric[0]])
    yield _ranking(result)
    if "curves" in result:
        members = dict(combinations(result))
        for name in _telling_curves(result):
            yield _curves(result, keys, members, name, linear)


def _telling_curves(result: Result) -> list[str]:
    """Returns those of `CURVES` that are worth a figure."""
    summary = result.summary
    curves = result["curves"]
    if summary["swept_command"] == "control":
        names = ["regret", "mean_return", "rmse"]
    elif summary["runs"] > 1:
        names = ["mse", "bias", "rmse"]
    else:
        names = ["mse", "rmse"]
    if summary["measure"] == "q_rmse":
        names.append("q_rmse")
    if "mean_length" in curves and lengths_tell(summary["swept_command"], curves):
        names.append("mean_length")
    return [name for name in names if name in curves and curves[name].count()]


def combinations(result: Result) -> list[tuple[tuple[Any, ...], Result]]:
    """Returns each combination's swept values, with the result in its folder."""
    folder = result.own_folder()
    rows = result["sweep"].select(*result.summary["keys"], "folder").unique(maintain_order=True)
    return [(row[:-1], Result.open(folder / Path(row[-1]).name)) for row in rows.rows()]


def title_of(keys: list[str], values: tuple[Any, ...]) -> str:
    """Returns the title of a combination, such as "gamma=0.9, algo=td0"."""
    return ", ".join(f"{key}={facts.in_full(v)}" for key, v in zip(keys, values, strict=True))


def _best(table: pl.DataFrame, keys: list[str], most: int) -> list[tuple[Any, ...]]:
    """Returns the values of some keys in the table's order. Of too many, it keeps the best."""
    if not keys:
        return [()]
    ranked = table.sort(pl.col("difference").abs(), nulls_last=True, maintain_order=True)
    kept = list(dict.fromkeys(ranked.select(keys).rows()))[:most]
    return [row for row in dict.fromkeys(table.select(keys).rows()) if row in kept]


def _in_panels(table: pl.DataFrame, keys: list[str], draw: Draw) -> tuple[Figure, str]:
    """Draws a line for each value of the first key, in a panel for each value of the others.

    Returns the figure, and a sentence for the caption if something was left out.
    """
    first, others = keys[:1], keys[1:]
    lines = _best(table, first, MOST_STYLES)
    panels = _best(table, others, MOST_PANELS)
    ordered = bool(first) and table[first[0]].dtype.is_numeric() and len(lines) > 3
    lines = sorted(lines) if ordered else lines
    width, height = (6.4, 4.2) if len(panels) == 1 else (3.4, 2.9)
    legend = (0.7 + room_for([*first, *(facts.in_full(*line) for line in lines)])) if first else 0
    figure = wrapped(len(panels), width + legend / across(len(panels)), height)
    handles, drawn = {}, 0
    for axes, panel in zip(figure.axes, panels, strict=True):
        if axes is not figure.axes[0]:
            axes.sharex(figure.axes[0])
            axes.sharey(figure.axes[0])
        axes.set_title(literal(title_of(others, panel)))
        axes.grid(alpha=0.3)
        for index, line in enumerate(lines):
            style = line_style(index)
            if ordered:
                style = {"color": colormaps["viridis"](0.9 * index / (len(lines) - 1)), "ls": "-"}
            handles[line] = axes.plot([], [], **style)[0]
            rows = table.filter(True, **dict(zip(keys, line + panel, strict=True)))
            if rows.height:
                draw(axes, rows, style)
            drawn += rows.height
    if first:
        # A leading _ would hide a label.
        labels = [f" {literal(facts.in_full(*line))}" for line in handles]
        figure.legend(handles.values(), labels, loc="outside right center", title=literal(first[0]))
    left_out = " Only the values that did best are drawn." if drawn < table.height else ""
    return figure, left_out


def _study(result: Result, key: str, others: list[str]) -> Picture:
    """Draws the sweep's measure against a numeric key."""
    table = result["ranking"]
    measure = result.summary["measure"]
    runs = result.summary["runs"]
    keys = result.summary["keys"]
    scores = result["sweep"].partition_by(keys, as_dict=True)
    means = np.array([part[measure].to_numpy().mean() for part in scores.values()])
    lowest = lowest_of(measure)
    log = lowest == 0 and bool(np.nanmax(means) > 20 * np.nanmin(means) > 0)
    marks = {}

    def draw(axes: Any, rows: pl.DataFrame, style: dict[str, Any]) -> None:
        rows = rows.sort(key)
        x = rows[key].to_numpy()
        y = np.array([scores[row][measure].to_numpy() for row in rows.select(keys).rows()]).T
        line_with_band(axes, x, y, band=True, lowest=lowest, log=log, **style)
        marks.update(mark_best(axes, x, y.mean(axis=0), rows["verdict"]))

    figure, caption = _in_panels(table, others, draw)
    levels = table[key].unique().sort().to_numpy()
    geometric = levels[0] > 0 and np.median(levels) < levels[-1] / 5
    for axes in figure.axes:
        axes.set(xscale="log" if geometric else "linear", xlabel=literal(key))
        if len(levels) <= 8 and geometric:
            axes.set_xticks(levels, map(facts.short, levels.tolist()))
            axes.xaxis.minorticks_off()
    if log:
        log_scale(figure.axes[0], means)
    name = measure.replace("_", " ")
    _label_rows(figure, name)
    if marks:
        figure.legend(marks.values(), marks, loc="outside upper center", ncols=2)
    if np.isnan(means).any():
        caption += " Where it is unknown or infinite, a line has no point."
    return Picture("study", f"The {name} against {key}{about_bands(runs, log)}{caption}", figure)


def _label_rows(figure: Figure, label: str) -> None:
    for axes in figure.axes:
        spec = axes.get_subplotspec()
        axes.set_ylabel(label if spec and spec.is_first_col() else "")


def _curves(
    result: Result, keys: list[str], members: dict[Any, Result], name: str, linear: bool
) -> Picture:
    """Draws one of `CURVES` against the episodes, with a line for each combination."""
    log = lowest_of(name) == 0 and not linear
    means = result["curves"][name].to_numpy()

    def draw(axes: Any, rows: pl.DataFrame, style: dict[str, Any]) -> None:
        member = members[tuple(rows[key][0] for key in result.summary["keys"])]
        episodes, runs = _by_seed(member, name)
        line_with_band(axes, episodes, runs, band=True, lowest=lowest_of(name), log=log, **style)

    figure, caption = _in_panels(result["ranking"], keys, draw)
    for axes in figure.axes:
        axes.set(xscale="linear" if linear else "log", xlabel="episodes")
        if name == "bias":
            axes.axhline(0, color="black", linewidth=1)
    title = CURVES[name]
    if name == "mse" and result.summary["runs"] == 1:
        title = title.removeprefix("mean ")
    _label_rows(figure, title)
    if log:
        log_scale(figure.axes[0], means)
    if name == "mean_return":
        caption += make_room_for_spikes(figure.axes[0], _means_by_combination(result, name), linear)
    caption = f"The {title}{about_bands(result.summary['runs'], log)}{caption}"
    return Picture(name.replace("_", "-"), caption, figure)


def _means_by_combination(result: Result, name: str) -> Floats:
    """Returns a row for each combination. Shorter ones begin with NaN."""
    curves = result["curves"]
    keys = result.summary["keys"]
    parts = curves.partition_by(keys) if keys else [curves]
    means = np.full((len(parts), max(map(len, parts))), np.nan)
    for row, part in zip(means, parts, strict=True):
        row[-len(part) :] = part[name].to_numpy()
    return means


def _by_seed(member: Result, name: str) -> tuple[Floats, Floats]:
    if name in ("regret", "mean_return", "mean_length"):
        return by_seed(member["curve"], name)
    episodes, figures = by_seed(member.scores(), name if "rmse" in name else "start_value")
    if "rmse" not in name:
        figures = figures - np.array(member.summary["start_value"]["exact"], float)
    figures = np.where(np.abs(figures) < 1e150, figures, np.nan)  # a line ends where it diverges
    return episodes, figures**2 if name == "mse" else figures


def _ranking(result: Result) -> Picture:
    keys, measure = result.summary["keys"], result.summary["measure"]
    table = facts.best_rows(result["ranking"], MOST_ROWS)
    caption = facts.ranking(result, MOST_ROWS)[1]
    names = [", ".join(map(facts.in_full, row)) for row in table.select(keys).rows()]
    figure = ranked_rows(
        names or ["the config"], table, facts.mean_of(measure), measure.replace("_", " ")
    )
    figure.axes[0].set_ylabel(literal(", ".join(keys)))
    return Picture("ranking", caption, figure)
