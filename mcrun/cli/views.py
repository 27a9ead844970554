"""What a finished command prints. All of it is Text, so users' labels are never read as markup."""

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mcrun.cli import charts
from mcrun.cli.session import printable
from mcrun.experiment.result import Result
from mcrun.reports import facts, places

MOST_STATES = 12
MOST_COMBINATIONS = 60
PIPE_WIDTH = 200


def show(result: Result, trace_only: bool, to_stderr: bool) -> None:
    console = Console(stderr=to_stderr, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    if "trace" in result:
        console.print(table_of(result["trace"], digits=True), "")
    if trace_only:
        return
    summary = result.summary
    stopped = "" if summary["complete"] or summary.get("dry_run") else " (incomplete)"
    _line(console, facts.headline(summary) + stopped, "bold")
    for name, figure in facts.key_figures(summary):
        _line(console, f"  {name:<13}{figure}")
    if "values" in result:
        console.print()
        if not charts.draw(console, result):
            _states(console, result)
    if "estimates" in result:
        _evaluation(console, result)
    if "ranking" in result:
        table, note = facts.ranking(result)
        console.print("", table_of(table.head(MOST_COMBINATIONS)))
        more = table.height - MOST_COMBINATIONS
        _line(console, note + (f" The ranking table has {more:,} more rows." if more > 0 else ""))
    if summary.get("dry_run"):
        console.print("", table_of(result["combinations"]))
    console.print()
    _line(console, f"{'Would write to' if summary.get('dry_run') else 'Results'}: {summary['out']}")
    if "report" in summary:
        _line(console, f"Report:  {summary['report']}")


def _line(console: Console, text: str, style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def table_of(frame: pl.DataFrame, digits: bool = False) -> Table:
    if digits:  # enough to check by hand
        frame = frame.with_columns(
            pl.Series(name, [None if x is None else f"{x:.8g}" for x in frame[name]], pl.String)
            for name, dtype in frame.schema.items()
            if dtype.is_float()
        )
    header, rows = facts.readable(frame)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name in header:
        text = frame.schema.get(name) == pl.String and not digits
        table.add_column(
            Text(printable(name)), justify="left" if text else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def _states(console: Console, result: Result) -> None:
    states, values = result.layout["state_columns"], result.first_seed("values")
    table = values.drop("seed", "stderr", "ess", strict=False)
    if "visits" in table and table.height > MOST_STATES:
        table = table.filter(pl.col("visits") > 0)
    table, note = table.head(MOST_STATES), ""
    if "policy" in result:
        chosen = places.choices(result)
        action = pl.when("#tied").then(pl.lit("(tie)")).otherwise("action")
        marked = action + pl.when("#wrong").then(pl.lit(" *")).otherwise(pl.lit(""))
        table = table.join(
            chosen.select(*states, marked.alias("action")), states, "left", maintain_order="left"
        )
        table = table.select(
            pl.nth(range(len(states))), pl.nth(-1), pl.nth(range(len(states), table.width - 1))
        )
        note = charts.differences(result, chosen)
    console.print(table_of(table))
    if values.height > table.height:
        note = f"{table.height} of {values.height:,} states. {note}"
    if note := (charts.seed_note(result) + note).strip():
        _line(console, note, "dim")


def _evaluation(console: Console, result: Result) -> None:
    console.print("", table_of(result["estimates"]), "", table_of(result["diagnostics"]), "")
    for verdict in facts.verdicts(result):
        _line(console, verdict, "bold")
