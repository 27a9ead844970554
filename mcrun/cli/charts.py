"""States in the terminal, by their shape: a grid of actions or values, a map, or a line."""

from typing import Any

import numpy as np
import polars as pl
from rich.columns import Columns
from rich.console import Console
from rich.text import Text

from mcrun.cli import plots
from mcrun.reports import places
from mcrun.reports.facts import seed_note
from mcrun.reports.text import printable
from mcrun.results.result import Result

MOST_ROWS = 40
MOST_LISTED = 12  # so few states on a line are better shown as a table
PLAIN_ARROWS = str.maketrans("↑→↓←", "^>v<")

Cells = dict[tuple[int, int], Text]  # by x and y


def draw(console: Console, result: Result) -> bool:
    """False where the states have no shape, or it doesn't fit."""
    layout = places.layout_of(result)
    if "x" not in layout or len(layout.get("map", "")) > MOST_ROWS:
        return False
    if "y" not in layout:
        if result.first_seed("values").height <= MOST_LISTED:
            return False
        note = plots.draw_line(console, result, layout)
        note += (
            differences(result, places.drawn(places.choices(result), result), "")
            if "policy" in result
            else ""
        )
    elif (found := _draw_grid(console, result, layout)) is None:
        return False
    else:
        note = found
    if note := (seed_note(result) + note + places.left_out(result)).replace("\n ", "\n").strip():
        console.print(Text(printable(note, "\n"), "dim"), soft_wrap=True)
    return True


def _draw_grid(console: Console, result: Result, layout: places.Layout) -> str | None:
    """Returns how to read it."""
    if "trajectories" in result:
        paths = result.first_seed("trajectories")
        table = places.placed(paths, layout, result)
        texts = [Text(str(path % 10), "cyan") for path in table["path"]]
        ends = paths.unique("path")["outcome"]
        note = f"Paths without noise, by start: {(ends == 'finish').sum()} of {len(ends)} finish."
    elif "symbols" not in layout:
        return None
    elif "policy" in result:
        table = places.placed(places.choices(result), layout, result)
        texts = [_choice(row, layout, console) for row in table.iter_rows(named=True)]
        note = differences(result, table) + places.about_mixes(table)
        if "map" not in layout and not places.has_numeric_actions(layout):
            signs = ", ".join(
                f"{_plain(s, console)} {places.action_name(layout, a)}"
                for a, s in layout["symbols"].items()
            )
            note = f"{signs}. {note.strip()}"
    else:
        table = places.placed(result.first_seed("values"), layout, result)
        largest = max((abs(value) for value in table["value"].drop_nulls()), default=0)
        form = ".2f" if 0.1 <= largest < 10 else ".1f" if 10 <= largest < 1000 else ".3g"
        texts = [Text("?" if value is None else format(value, form)) for value in table["value"]]
        note = "State values."

    grids = _grids(result, layout, table, texts)
    if _width(grids) > console.width and "value" in table and table["value"].count():
        values = table["value"].to_numpy()
        low, high = np.nanmin(values), np.nanmax(values)
        tenths = np.minimum(10 * (values - low) / (high - low or 1), 9)
        grids = _grids(
            result, layout, table, [Text("?" if np.isnan(t) else str(int(t))) for t in tenths]
        )
        note = f"State values, from 0 for {low:.4g} to 9 for {high:.4g}."
    if (
        _width(grids) > console.width
        or max(len(grid.plain.splitlines()) for grid in grids) > MOST_ROWS + 2
    ):
        return None
    console.print("", Columns(grids, padding=(1, 4)))
    if "map" in layout:
        return note
    return (
        f"Rows: {places.title(layout, 'y')}. Columns: {places.title(layout, 'x')}.\n{note.strip()}"
    )


def _width(grids: list[Text]) -> int:
    return max(len(line) for grid in grids for line in grid.plain.splitlines())


def differences(result: Result, chosen: pl.DataFrame, mark: str = "* differs") -> str:
    if not places.is_graded(result):
        return ""
    wrong = chosen["#wrong"].sum()
    loops = (
        result.summary["regret"] != 0
        if "runs" not in result
        else result.first_seed("runs")["may_loop"][0]
    )
    if not wrong and loops:
        return "Each action ties with the best, but together they may loop for ever."
    if not wrong:
        return "Optimal in every state."
    return (
        f"{mark or 'It differs'} from the optimal policy ({wrong:,} of {chosen.height:,} states)."
    )


def _plain(symbol: str, console: Console) -> str:
    return symbol if console.encoding.startswith("utf") else symbol.translate(PLAIN_ARROWS)


def _choice(row: dict[str, Any], layout: places.Layout, console: Console) -> Text:
    symbols = layout["symbols"]
    symbol = _plain(places.MIXED if row["#tied"] else symbols[row["action"]], console)
    if row["#wrong"]:
        return Text(symbol + "*", "bold reverse")
    two_actions = len(symbols) == 2 and row["action"] == next(iter(symbols))
    return Text(symbol + " ", "yellow" if two_actions else "cyan")


def _grids(
    result: Result, layout: places.Layout, table: pl.DataFrame, texts: list[Text]
) -> list[Text]:
    panels: dict[Any, Cells] = {panel: {} for panel in places.panels(table)}
    for (panel, x, y), text in zip(table["#panel", "#x", "#y"].rows(), texts, strict=True):
        panels[panel][x, y] = text
    ticks = [places.ticks(layout, result, axis) for axis in "xy"]
    return [
        grid(cells, layout, places.panel_title(layout, key), *ticks)
        for key, cells in panels.items()
    ]


def grid(cells: Cells, layout: places.Layout, title: str = "", *ticks: dict[int, str]) -> Text:
    width = max(len(text) for text in cells.values())
    marked = any(text.plain[-1] in " *" for text in cells.values())
    if "map" in layout:
        rows = [
            [cells.get((x, y), Text(symbol + " " * marked, "dim")) for x, symbol in enumerate(row)]
            for y, row in enumerate(layout["map"])
        ]
    else:
        xs, ys = (sorted({cell[axis] for cell in cells}) for axis in (0, 1))
        rows = [[Text(""), *(Text(ticks[0].get(x, str(x)) + " " * marked, "dim") for x in xs)]]
        rows += [
            [
                Text(ticks[1].get(y, str(y)) + " " * (marked and width > 2), "dim"),
                *(cells.get((x, y), Text("")) for x in xs),
            ]
            for y in (ys if layout["y"] == "row" else reversed(ys))
        ]
        width = max(width, *(len(text) for text in rows[0]), *(len(row[0]) for row in rows))
    gap = "" if marked and width > 2 else " "
    lines = [Text(gap).join(Text(" " * (width - len(text))) + text for text in row) for row in rows]
    return Text("\n").join([Text(printable(title)), *lines] if title else lines)
