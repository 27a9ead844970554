"""Charts of states for the terminal. By their shape, states form a grid, a map or a line."""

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
    """Prints a chart of the states, and says whether it did.

    It doesn't where they have no shape, are too many to fit, or are few enough for a table.
    """
    layout = places.layout_of(result)
    if "x" not in layout or len(layout.get("map", "")) > MOST_ROWS:
        return False
    if "y" not in layout:
        if result.first_seed("values").height <= MOST_LISTED:
            return False
        note = plots.draw_line(console, result, layout)
        if "policy" in result:
            note += differences(result, places.drawn(places.choices(result), result), mark="")
    else:
        grid_note = _draw_grid(console, result, layout)
        if grid_note is None:
            return False
        note = grid_note
    note = seed_note(result) + note + places.left_out(result)
    note = note.replace("\n ", "\n").strip()
    if note:
        console.print(Text(printable(note, "\n"), "dim"), soft_wrap=True)
    return True


def _draw_grid(console: Console, result: Result, layout: places.Layout) -> str | None:
    """Prints the states as grids. Returns a note on how to read them, or None if it can't."""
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
        form = _number_format(largest)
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


def _number_format(largest: float) -> str:
    if 0.1 <= largest < 10:
        return ".2f"
    if 10 <= largest < 1000:
        return ".1f"
    return ".3g"


def _width(grids: list[Text]) -> int:
    return max(len(line) for grid in grids for line in grid.plain.splitlines())


def differences(result: Result, chosen: pl.DataFrame, mark: str = "* differs") -> str:
    """Returns a sentence on how the `chosen` actions differ from the optimal ones.

    It is empty if the policy isn't graded. Where some differ, the sentence begins with `mark`.
    """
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
    """Returns the cell for a row of `places.choices`. A star marks an action that is wrong."""
    symbols = layout["symbols"]
    symbol = _plain(places.MIXED if row["#tied"] else symbols[row["action"]], console)
    if row["#wrong"]:
        return Text(symbol + "*", "bold reverse")
    two_actions = len(symbols) == 2 and row["action"] == next(iter(symbols))
    return Text(symbol + " ", "yellow" if two_actions else "cyan")


def _grids(
    result: Result, layout: places.Layout, table: pl.DataFrame, texts: list[Text]
) -> list[Text]:
    """Returns a grid for each panel, given a text for each row of the table."""
    panels: dict[Any, Cells] = {panel: {} for panel in places.panels(table)}
    for (panel, x, y), text in zip(table["#panel", "#x", "#y"].rows(), texts, strict=True):
        panels[panel][x, y] = text
    ticks = [places.ticks(layout, result, axis) for axis in "xy"]
    return [
        grid(cells, layout, places.panel_title(layout, key), *ticks)
        for key, cells in panels.items()
    ]


def grid(cells: Cells, layout: places.Layout, title: str = "", *ticks: dict[int, str]) -> Text:
    """Returns the cells in aligned rows, on the map if there is one.

    Without a map, `ticks` must be given: first the labels along x, and then those along y.
    """
    width = max(len(text) for text in cells.values())
    marked = any(text.plain[-1] in " *" for text in cells.values())
    pad = " " if marked else ""  # in the place where a cell has its mark
    if "map" in layout:
        rows = [
            [cells.get((x, y), Text(symbol + pad, "dim")) for x, symbol in enumerate(row)]
            for y, row in enumerate(layout["map"])
        ]
    else:
        xs = sorted({x for x, _ in cells})
        ys = sorted({y for _, y in cells})
        row_pad = pad if width > 2 else ""
        rows = [[Text(""), *(Text(ticks[0].get(x, str(x)) + pad, "dim") for x in xs)]]
        rows += [
            [
                Text(ticks[1].get(y, str(y)) + row_pad, "dim"),
                *(cells.get((x, y), Text("")) for x in xs),
            ]
            for y in (ys if layout["y"] == "row" else reversed(ys))
        ]
        width = max(width, *(len(text) for text in rows[0]), *(len(row[0]) for row in rows))
    gap = "" if marked and width > 2 else " "
    lines = [Text(gap).join(Text(" " * (width - len(text))) + text for text in row) for row in rows]
    return Text("\n").join([Text(printable(title)), *lines] if title else lines)
