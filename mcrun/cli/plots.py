"""Plots of characters, for states that lie along a line."""

import numpy as np
import polars as pl
from rich.console import Console
from rich.text import Text

from mcrun.reports import places
from mcrun.reports.facts import short
from mcrun.reports.text import printable
from mcrun.results.result import Result

WIDTH = 64
HEIGHT = 9
MOST_STRETCHES = 8


def draw_line(console: Console, result: Result, layout: places.Layout) -> str:
    """Prints the values and any policy along the line. Returns a note on how to read them."""
    values = places.placed(result.first_seed("values"), layout, result)
    chosen = places.placed(places.choices(result), layout, result) if "policy" in result else None
    for panel in places.panels(values):
        here = pl.col("#panel") == panel
        title = places.panel_title(layout, panel)
        lines = _plot(values.filter(here), pl.col("value"), f"value by {layout['x']}")
        if chosen is not None:
            lines += _policy(chosen.filter(here).sort("#x"), layout)
        console.print(
            "",
            Text("\n".join(map(printable, [title, *lines] if title else lines))),
            sep="\n",
            soft_wrap=True,
        )
    unknown = values["value"].null_count()
    mixes = "" if chosen is None else places.about_mixes(chosen).strip() + " "
    note = f"{unknown:,} states have no estimate. " if unknown else ""
    return note + mixes.lstrip()


def _policy(chosen: pl.DataFrame, layout: places.Layout) -> list[str]:
    """Returns a line for each stretch of states with one action, or a plot of numeric actions."""
    action = pl.when("#tied").then(pl.lit(places.MIXED)).otherwise("action").alias("#action")
    chosen = chosen.with_columns(action)
    stretches = chosen.group_by(pl.col("#action").rle_id().alias("#run"), maintain_order=True).agg(
        pl.col("#x").min().alias("#from"),
        pl.col("#x").max().alias("#to"),
        pl.col("#action").first(),
    )
    if stretches.height > MOST_STRETCHES and places.has_numeric_actions(layout):
        return _plot(chosen, pl.col("action").cast(pl.Float64), f"action by {layout['x']}")
    lines = []
    for _, low, high, name in stretches.head(MOST_STRETCHES).rows():
        span = f"{low:g} to {high:g}" if high > low else f"{low:g}"
        lines.append(f"{layout['x']} {span}: {name}")
    more = stretches.height - MOST_STRETCHES
    if more > 0:
        lines.append(f"and {more:,} more changes of action")
    return lines


def _plot(table: pl.DataFrame, height: pl.Expr, title: str) -> list[str]:
    """Returns the lines of a plot of `height` against the column `#x`."""
    x, y = table.select("#x", height.alias("#height")).drop_nulls().to_numpy().T.reshape(2, -1)
    if not len(x):
        return []
    canvas = np.full((HEIGHT if np.ptp(y) else 1, WIDTH), " ")
    rows = np.round((y.max() - y) / (np.ptp(y) or 1) * (len(canvas) - 1)).astype(int)
    canvas[rows, np.round((x - x.min()) / (np.ptp(x) or 1) * (WIDTH - 1)).astype(int)] = "o"
    labels = {len(canvas) - 1: short(float(y.min())), 0: short(float(y.max()))}
    lines = [
        f"{labels.get(row, ''):>10} |{''.join(cells).rstrip()}" for row, cells in enumerate(canvas)
    ]
    return [
        title,
        *lines,
        f"{'':>11}+{'-' * WIDTH}",
        f"{'':>12}{x.min():<{WIDTH // 2}g}{x.max():>{WIDTH // 2}g}",
    ]
