"""What a finished command prints. All of it is Text, so users' labels are never read as markup."""

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mcrun.cli import charts, playback
from mcrun.reports import blocks, facts, places
from mcrun.reports.text import printable
from mcrun.results.result import Result

MOST_STATES = 12
ROOM = blocks.Room(policies=12, combinations=60)
PIPE_WIDTH = 200


def show(result: Result, trace_only: bool, to_stderr: bool) -> None:
    """Prints a result: its headline, its main figures, its tables and where it was written."""
    console = Console(stderr=to_stderr, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    if "trace" in result:
        print_table(console, result["trace"], 2, digits=True)
        console.print()
    if trace_only:
        return
    summary = result.summary
    stopped = "" if summary["complete"] or summary.get("dry_run") else " (incomplete)"
    _line(console, facts.headline(summary) + stopped, "bold")
    for block in blocks.blocks_of(result, ROOM):
        _print_block(console, result, block)
    console.print()
    _line(console, f"{'Would write to' if summary.get('dry_run') else 'Results'}: {summary['out']}")
    if "report" in summary:
        _line(console, f"Report:  {summary['report']}")


def _print_block(console: Console, result: Result, block: blocks.Block) -> None:
    match block:
        case blocks.KeyFigures(rows):
            for name, figure in rows:
                _line(console, f"  {name:<15}{figure}")
        case blocks.States(as_table):
            if not charts.draw(console, result) and as_table:
                _states(console, result)
        case blocks.Steps():
            playback.show_episodes(console, result, lambda steps: print_table(console, steps, 1))
        case blocks.Table(frame, labels, note):
            print_table(console, frame, labels)
            if note:
                _line(console, note)
        case blocks.Verdicts(sentences) if sentences:
            console.print()
            for verdict, why in sentences:
                _line(console, verdict, "bold")
                if why:
                    _line(console, f"  {why}", "dim")


def _line(console: Console, text: str, style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def print_table(console: Console, frame: pl.DataFrame, labels: int, digits: bool = False) -> None:
    """Prints a table. With `digits`, its numbers are precise enough to check by hand.

    A table too wide for the terminal goes on below, with its first `labels` columns again.
    """
    texts = {name for name, dtype in frame.schema.items() if dtype == pl.String}
    if digits:  # enough to check by hand
        frame = frame.with_columns(
            pl.Series(name, [None if x is None else f"{x:.8g}" for x in frame[name]], pl.String)
            for name, dtype in frame.schema.items()
            if dtype.is_float()
        )
    header, rows = facts.readable(frame)
    columns = [
        [Text(printable(cell)) for cell in column] for column in zip(header, *rows, strict=True)
    ]
    widths = [max(cell.cell_len for cell in column) + 2 for column in columns]
    parts = [list(range(min(labels, len(columns))))]
    for index in range(labels, len(columns)):
        used = sum(widths[shown] for shown in parts[-1])
        if len(parts[-1]) > labels and used + widths[index] - 2 > console.width:
            parts.append(list(range(labels)))
        parts[-1].append(index)
    for part in parts:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for index in part:
            left = header[index] in texts - {"value"}
            table.add_column(
                columns[index][0], justify="left" if left else "right", overflow="fold"
            )
        for row in range(1, len(rows) + 1):
            table.add_row(*(columns[index][row] for index in part))
        console.print("", table)


def _states(console: Console, result: Result) -> None:
    """Prints the first few states as a table, with their actions if there is a policy."""
    states, values = result.layout["state_columns"], result.first_seed("values")
    table = values.drop("seed", "stderr", "ess", strict=False)
    if table.height > MOST_STATES:
        table = places.drawn(table, result)
        table = table.filter(pl.col("visits") > 0) if "visits" in table else table
    # Numbers sort as numbers, although a file's labels are text.
    numbers = [pl.col(name).cast(pl.Float64, strict=False) for name in states]
    if not any(table.select(numbers).null_count().row(0)):
        table = table.sort(numbers)
    table = table.head(MOST_STATES)
    note = ""
    if "policy" in result:
        chosen = places.choices(result)
        action = places.action_in_words()
        marked = action + pl.when("#wrong").then(pl.lit(" *")).otherwise(pl.lit(""))
        table = table.join(
            chosen.select(*states, marked.alias("action")), states, "left", maintain_order="left"
        )
        table = table.select(
            pl.nth(range(len(states))), pl.nth(-1), pl.nth(range(len(states), table.width - 1))
        )
        note = charts.differences(result, chosen)
    print_table(console, table, len(states))
    if values.height > table.height:
        note = f"{table.height} of {values.height:,} states. {note}"
    if note := (facts.seed_note(result) + note).strip():
        _line(console, note, "dim")
