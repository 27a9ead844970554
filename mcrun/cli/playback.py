"""The episodes of `play`, shown on the map, as the simulator draws them, or as a table."""

from collections.abc import Callable

import polars as pl
from rich.columns import Columns
from rich.console import Console
from rich.text import Text

from mcrun.cli import charts
from mcrun.errors import counted
from mcrun.reports import places
from mcrun.reports.facts import short
from mcrun.reports.text import frame
from mcrun.results.result import Result


def show_episodes(
    console: Console, result: Result, print_table: Callable[[pl.DataFrame], None]
) -> None:
    """Prints each episode under a heading that gives its length and its total reward."""
    layout = result.layout
    for (number,), steps in result["episodes"].group_by("episode", maintain_order=True):
        cut = ", and was stopped" if steps["truncated"][-1] else ""
        total = short(float(steps["reward"].sum()))
        console.print(
            "",
            Text(f"Episode {number}: {counted(steps.height, 'step')}, paying {total}{cut}", "bold"),
            sep="\n",
        )
        frames = None
        if "frames" in result:
            frames = result["frames"].filter(episode=number).drop_nulls("text")
        if "map" in layout and len(layout["map"]) <= charts.MOST_ROWS:
            _on_map(console, result, steps)
        elif frames is not None and frames.height:
            said = [
                f"{places.action_name(layout, action)} pays {short(reward)}"
                for action, reward in steps["action", "reward"].rows()
            ]
            captions = [*said, "end"]
            console.print(
                Columns(
                    [frame(text, captions[step]) for step, text in frames["step", "text"].rows()],
                    padding=(1, 3),
                )
            )
        else:
            print_table(steps.drop("episode", "truncated", "counted"))


def _on_map(console: Console, result: Result, steps: pl.DataFrame) -> None:
    """Prints the map with the last action taken in each cell, and below it all the actions."""
    layout = result.layout
    placed = places.placed(steps, layout, result)
    signs = [layout.get("symbols", {}).get(action, "o") for action in placed["action"]]
    signs = [
        sign if console.encoding.startswith("utf") else sign.translate(charts.PLAIN_ARROWS)
        for sign in signs
    ]
    cells = {
        cell: Text(sign, "cyan")
        for cell, sign in zip(placed["#x", "#y"].rows(), signs, strict=True)
    }
    if cells:
        console.print(charts.grid(cells, layout))
    console.print(Text(" ".join(signs if "symbols" in layout else placed["action"]), "dim"))
