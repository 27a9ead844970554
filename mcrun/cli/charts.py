"""Grids in the terminal: the blackjack chart, arrows on a map, values and trajectories."""

from typing import Any

import polars as pl
from rich.columns import Columns
from rich.console import Console
from rich.text import Text

from mcrun.reports import places
from mcrun.results.result import Result

MOST_ROWS = 40
PLAIN_ARROWS = str.maketrans("↑→↓←", "^>v<")

Cells = dict[tuple[int, int], Text]  # by x and y


def draw(console: Console, result: Result) -> bool:
    """False where the states form no grid that fits."""
    layout, note = result.layout, ""
    if "trajectories" in result:
        paths = result.first_seed("trajectories")
        panels = {
            0: {(x, y): Text(str(p % 10), "cyan") for p, x, y in paths["path", "col", "row"].rows()}
        }
        ends = paths.unique("path")["outcome"]
        note = f"Paths without noise, by start: {(ends == 'finish').sum()} of {len(ends)} finish."
    elif "symbols" not in layout or len(layout.get("map", "")) > MOST_ROWS:
        return False
    elif "policy" in result:
        chosen = places.placed(places.choices(result), layout)
        panels = _panels(
            chosen, [_choice(row, layout, console) for row in chosen.iter_rows(named=True)]
        )
        note = differences(result, chosen) + (" ? is a tie." if chosen["#tied"].any() else "")
        if "map" not in layout:
            note = ", ".join(f"{s} {a}" for a, s in layout["symbols"].items()) + ". " + note
    else:
        values = places.placed(result.first_seed("values"), layout)
        largest = max((abs(value) for value in values["value"].drop_nulls()), default=0)
        form = ".2f" if 0.1 <= largest < 10 else ".1f" if 10 <= largest < 1000 else ".3g"
        texts = [Text("?" if value is None else format(value, form)) for value in values["value"]]
        panels, note = _panels(values, texts), "State values."

    grids = [_grid(cells, layout, places.panel_title(layout, key)) for key, cells in panels.items()]
    if max(len(line) for grid in grids for line in grid.plain.splitlines()) > console.width:
        return False
    console.print("", Columns(grids, padding=(1, 4)))
    if "map" not in layout:
        note = f"Rows: {layout['y']}. Columns: {layout['x']}.\n{note}"
    if note := (seed_note(result) + note).strip():
        console.print(Text(note, "dim"), soft_wrap=True)
    return True


def seed_note(result: Result) -> str:
    return f"Seed {result.summary['seed']}. " if (result.summary["runs"] or 1) > 1 else ""


def differences(result: Result, chosen: pl.DataFrame) -> str:
    if "optimal" not in result:
        return ""
    wrong = chosen["#wrong"].sum()
    if not wrong and result.first_seed("runs")["may_loop"][0]:
        return "Each action ties with the best, but together they may loop for ever."
    if not wrong:
        return "Optimal in every state."
    return f"* differs from the optimal policy ({wrong:,} of {chosen.height:,} states)."


def _choice(row: dict[str, Any], layout: dict[str, Any], console: Console) -> Text:
    symbols = layout["symbols"]
    symbol = "?" if row["#tied"] else symbols[row["action"]]
    if not console.encoding.startswith("utf"):
        symbol = symbol.translate(PLAIN_ARROWS)
    if row["#wrong"]:
        return Text(symbol + "*", "bold reverse")
    two_actions = len(symbols) == 2 and row["action"] == next(iter(symbols))
    return Text(symbol + " ", "yellow" if two_actions else "cyan")


def _panels(table: pl.DataFrame, texts: list[Text]) -> dict[int, Cells]:
    panels: dict[int, Cells] = {}
    for (panel, x, y), text in zip(table["#panel", "#x", "#y"].rows(), texts, strict=True):
        panels.setdefault(panel, {})[x, y] = text
    return panels


def _grid(cells: Cells, layout: dict[str, Any], title: str) -> Text:
    width = max(len(text) for text in cells.values())
    marked = any(text.plain[-1] in " *" for text in cells.values())
    if "map" in layout:
        rows = [
            [cells.get((x, y), Text(symbol + " " * marked, "dim")) for x, symbol in enumerate(row)]
            for y, row in enumerate(layout["map"])
        ]
    else:
        xs, ys = (sorted({cell[axis] for cell in cells}) for axis in (0, 1))
        rows = [[Text(""), *(Text(f"{x}" + " " * marked, "dim") for x in xs)]]
        rows += [[Text(str(y), "dim"), *(cells[x, y] for x in xs)] for y in reversed(ys)]
        width = max(width, *(len(text) for text in rows[0]))
    gap = "" if marked and width > 2 else " "
    lines = [Text(gap).join(Text(" " * (width - len(text))) + text for text in row) for row in rows]
    return Text("\n").join([Text(title), *lines] if title else lines)
