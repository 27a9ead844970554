"""The figures of `compare`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from mcrun.reports import facts
from mcrun.reports.comparisons import ranked_rows
from mcrun.reports.style import BLUE, VERMILION, Picture, canvas, literal, mark_best, room_for
from mcrun.results.result import Result

MOST_ROWS = 20
MOST_TICKS = 20


def pictures(result: Result) -> Iterator[Picture]:
    """Yields the values by parameter, the ranking and the spread of returns, where each applies."""
    table = facts.candidates(result)[0]
    if grid := _grid(result, table):
        yield grid
    which = f" These are the best {MOST_ROWS}." if table.height > MOST_ROWS else ""
    table = table.head(MOST_ROWS)
    if table.height > 1:
        figure = ranked_rows(
            table["policy"].to_list(), table.rename({"value": "mean"}), "value", "value"
        )
        caption = (
            "Each policy's value, and its paired difference from the best, with 95% intervals."
        )
        yield Picture("comparisons", caption + which, figure)
    if table.height == 1 or not result.summary.get("per"):
        yield _spread(result, table, which)


def _spread(result: Result, table: pl.DataFrame, which: str) -> Picture:
    """Draws the quantiles of each policy's returns. `which` ends the caption."""
    names = table["policy"].to_list()
    returns = result["quantiles"].filter(measure="reward")
    levels = np.array([returns.filter(policy=name)["value"].to_numpy() for name in names])
    figure, [[axes]] = canvas(1, 1, 6 + room_for(names), 1.3 + 0.3 * len(names))
    rows = range(len(names))
    for depth, (width, share) in enumerate(((1, 98), (4, 90), (10, 50))):
        ends = levels[:, depth], levels[:, -1 - depth]
        axes.hlines(
            rows, *ends, color=BLUE, lw=width, alpha=0.3 + 0.2 * depth, label=f"the middle {share}%"
        )
    axes.plot(levels[:, 3], rows, "|", color="black", ms=12, label="median")
    axes.plot(table["value"], rows, "o", color=VERMILION, ms=4.5, label="mean")
    axes.set_yticks(rows, list(map(literal, names)))
    per = result.summary.get("per")
    label = f"reward per {literal(per)} in an episode" if per else "return of an episode"
    axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=label)
    figure.legend(loc="outside upper center", ncols=5)
    return Picture("returns", "How the returns of single episodes are spread." + which, figure)


def _grid(result: Result, table: pl.DataFrame) -> Picture | None:
    """Draws the value by parameter, for the policy that was tried with the most values.

    Returns None if no policy was tried with at least three.
    """
    families = defaultdict(list)
    for row in result.summary["parameters"]:
        families[row["of"], *row["values"]].append(
            {"policy": row["policy"], "values": row["values"]}
        )
    if not families or len(rows := max(families.values(), key=len)) < 3:
        return None
    of = literal(next(key[0] for key, family in families.items() if family is rows))
    grid = pl.DataFrame(
        [
            {f"#{k}": float(v) for k, v in r["values"].items()} | {"policy": r["policy"]}
            for r in rows
        ]
    )
    varied = [name for name in grid.columns[:-1] if grid[name].n_unique() > 1]
    varied = sorted(varied, key=lambda name: -grid[name].n_unique())
    grid = (
        table.join(grid, "policy", maintain_order="left")
        .unique(varied[:2], keep="first")
        .sort(varied[:2])
    )
    figure, [[axes]] = canvas(1, 1, 6.6, 4.4)
    draw = _line if len(varied) == 1 else _heat_map
    caption = draw(axes, grid, varied[:2])
    axes.set(xlabel=literal(varied[0][1:]), title=of)
    if others := ", ".join(name[1:] for name in varied[2:]):
        caption += f" Each cell is the best over {others}."
    return Picture("grid", caption, figure)


def _line(axes: Any, grid: pl.DataFrame, varied: list[str]) -> str:
    """Draws the value against one parameter, and returns the caption."""
    x, value = grid[varied[0]].to_numpy(), grid["value"].to_numpy()
    axes.plot(x, value, ".-", color=BLUE)
    axes.fill_between(
        x, grid["ci_low"].to_numpy(), grid["ci_high"].to_numpy(), color=BLUE, alpha=0.15, lw=0
    )
    _mark_best(axes, x, value, grid)
    axes.set_ylabel("value")
    axes.grid(alpha=0.3)
    return "The value against the parameter, with 95% intervals."


def _heat_map(axes: Any, grid: pl.DataFrame, varied: list[str]) -> str:
    """Draws the value against two parameters, and returns the caption."""
    (columns, x), (rows, y) = (
        np.unique(grid[name].to_numpy(), return_inverse=True) for name in varied
    )
    cells = np.full((len(rows), len(columns)), np.nan)
    cells[y, x] = values = grid["value"].to_numpy()
    floor = np.quantile(values, 0.2)  # the poorest would take all the colours
    image = axes.imshow(
        cells, origin="lower", aspect="auto", vmin=floor if floor < values.max() else None
    )
    axes.figure.colorbar(image, label="value", extend="min")
    for axis, levels in ((axes.xaxis, columns), (axes.yaxis, rows)):
        places = range(0, len(levels), -(-len(levels) // MOST_TICKS))
        axis.set_ticks(places, [f"{levels[place]:g}" for place in places])
    _mark_best(axes, x, y, grid)
    axes.set_ylabel(literal(varied[1][1:]))
    return "The value for each pair of parameters."


def _mark_best(axes: Any, x: Any, y: Any, grid: pl.DataFrame) -> None:
    if marks := mark_best(axes, x, y, grid["verdict"]):
        axes.figure.legend(marks.values(), marks, loc="outside upper center", ncols=2)
