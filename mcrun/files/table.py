"""The one reader of the tables that users bring: models, policies, starts and logs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from mcrun.arrays import Bools, Ints, by_first_appearance
from mcrun.errors import InputError, listed, shown
from mcrun.files import cells
from mcrun.files.inputs import Inputs
from mcrun.files.sheets import HEADER_ROWS, OVERFLOW, ROW, Sheet, from_records, open_sheet
from mcrun.files.values import MAX_REWARD, squeezed

MAX_ROWS = 50_000_000

Progress = Callable[[int, int], None]  # rows read, and about how many there are


class Column(NamedTuple):
    """An `id` is only ever compared, so it is kept as a hash. An `order` is read as a plain number
    where it is one, and `Table.text` gives the rest."""

    name: str
    kind: Literal["label", "id", "number", "order", "flag"]
    optional: bool = False
    headers: tuple[str, ...] = ()  # what a file may call it, if not `name`; the first found wins


@dataclass(frozen=True)
class Table:
    """The wanted columns of a file's rows that aren't blank. An empty cell is null."""

    frame: pl.DataFrame
    sheet: Sheet
    positions: dict[str, int]  # of each column in the file

    def __contains__(self, column: str) -> bool:
        return column in self.positions

    def array(self, column: str) -> Any:
        return self.frame[column].to_numpy()

    def where(self, keep: Bools) -> "Table":
        return Table(self.frame.filter(keep), self.sheet, self.positions)

    def take(self, rows: Ints) -> "Table":
        return Table(self.frame[rows], self.sheet, self.positions)

    def error(self, index: int, problem: str, *columns: str) -> InputError:
        """An error that names the file, the row, and what these columns hold there."""
        row = self.frame[ROW][int(index)]
        typed = self.sheet.cells.filter(pl.col(ROW) == row).collect(engine="streaming")
        held = []
        for position in (self.positions[column] for column in columns):
            cell = (typed[str(position)][0] or "").strip()
            held.append(f"{self.sheet.header[position]} is {shown(cell) if cell else 'empty'}")
        values = f"{', '.join(held)}. " if held else ""
        return InputError(f"{self.sheet.name}, row {row}: {values}{problem}")

    def refuse(self, bad: Any, problem: str, *columns: str) -> None:
        """Raise for the first row that is `bad`, if any."""
        if bad.any():
            raise self.error(int(np.argmax(np.asarray(bad))), problem, *columns)

    def require(self, *columns: str) -> None:
        for column in columns:
            self.refuse(self.frame[column].is_null(), "Fill it in, or remove the row.", column)

    def text(self, column: str) -> pl.Series:
        """A column as it was typed."""
        texts = _texts(self.sheet).select(pl.col(str(self.positions[column])).alias(column))
        return texts.collect(engine="streaming").to_series()

    def distinct(self, columns: Sequence[str]) -> tuple[Ints, Ints]:
        """Number the distinct labels as they first appear: each row's number, and those rows."""
        code = np.zeros(self.frame.height, np.int64)
        for column in columns:
            category = (self.frame[column].to_physical() + 1).fill_null(0).to_numpy()
            code *= int(category.max(initial=0)) + 1
            code += category
            if code.max(initial=0) > 4 * len(code):
                code = np.unique(code, return_inverse=True)[1]
        return by_first_appearance(code)

    def labels(self, column: str) -> tuple[Ints, pl.Series]:
        """Each row's number among a column's distinct labels, and those labels."""
        numbers, rows = self.distinct([column])
        return numbers, self.frame[column].gather(rows).cast(pl.String)


def named(columns: Iterable[Column], own_names: Mapping[str, Any]) -> list[Column]:
    """The columns, looked for under the user's own names first."""
    return [
        column._replace(headers=(own_names[column.name], *(column.headers or (column.name,))))
        if isinstance(own_names.get(column.name), str)
        else column
        for column in columns
    ]


def read_table(
    inputs: Inputs,
    path: Path,
    columns: Sequence[Column],
    max_rows: int = MAX_ROWS,
    progress: Progress | None = None,
) -> Table:
    wanted = {squeezed(name) for column in columns for name in column.headers or (column.name,)}
    sheet = open_sheet(inputs, path, lambda row: len(wanted.intersection(map(squeezed, row))))
    if sheet.size > max_rows + HEADER_ROWS:
        raise InputError(f"{sheet.name} has more than the limit of {max_rows:,} rows. Use fewer.")
    return _read(sheet, columns, progress)


def records_table(name: str, records: Iterable[Any], columns: Sequence[Column]) -> Table:
    """A table that stands in a config."""
    return _read(from_records(name, enumerate(records, 1)), columns, None)


def _read(sheet: Sheet, columns: Sequence[Column], progress: Progress | None) -> Table:
    positions = _positions(sheet, columns)
    found = [column for column in columns if column.name in positions]
    texts = _texts(sheet)
    source = {name: pl.col(str(position)) for name, position in positions.items()}
    convert: dict[str, Callable[[pl.Expr], pl.Expr]] = {
        "label": lambda text: cells.as_label(text).cast(pl.Categorical(pl.Categories.random())),
        "id": lambda text: pl.when(text.is_not_null()).then(cells.as_label(text).hash()),
        "order": cells.as_plain_number,
        "number": cells.as_plain_number,
        "flag": cells.as_flag,
    }
    query = texts.select(
        ROW,
        *(convert[column.kind](source[column.name]).alias(column.name) for column in found),
        *(text.is_not_null().alias(f"#filled {name}") for name, text in source.items()),
        (pl.col(OVERFLOW).is_not_null() if sheet.separator else pl.lit(False)).alias(OVERFLOW),
    )
    batches, rows = [], 0
    for batch in query.collect_batches():
        batches.append(batch)
        rows += batch.height
        if progress:
            progress(rows, sheet.size)
    if not rows:
        raise InputError(f"{sheet.name} has no rows below its header. Add some.")
    table = Table(pl.concat(batches), sheet, positions)
    table.refuse(
        table.frame[OVERFLOW],
        f"There are more cells than column names. Put quotes around a cell that holds "
        f"{sheet.separator!r}, such as a number with a decimal comma.",
    )
    table = _with_numbers(table, texts, [c.name for c in found if c.kind == "number"])
    for name, kind, *_ in found:
        if kind == "flag":
            table.refuse(_unread(table.frame, name), "Use 1 or 0, or true or false.", name)
        if kind == "number":
            table.refuse(_unread(table.frame, name), "Use a number, such as 0.25 or 1/4.", name)
            huge = ~(table.frame[name].abs() <= MAX_REWARD).fill_null(True)
            table.refuse(huge, f"Use a number between -{MAX_REWARD:g} and {MAX_REWARD:g}.", name)
    return Table(table.frame.select(ROW, *positions), sheet, positions)


def _texts(sheet: Sheet) -> pl.LazyFrame:
    """The rows that aren't blank, without the spaces around their cells."""
    cell = pl.exclude(ROW)
    stripped = sheet.cells.with_columns(cell.str.strip_chars().replace("", None))
    return stripped.filter(pl.any_horizontal(cell.is_not_null()))


def _unread(frame: pl.DataFrame, column: str) -> pl.Series:
    return frame[column].is_null() & frame[f"#filled {column}"]


def _positions(sheet: Sheet, columns: Sequence[Column]) -> dict[str, int]:
    header = pl.DataFrame({"name": sheet.header}, schema={"name": pl.String})
    names = [squeezed(name) for name in header.select(cells.unguarded(pl.col("name")))["name"]]
    positions = {}
    for column in columns:
        candidates = column.headers or (column.name,)
        name = next((name for name in candidates if squeezed(name) in names), None)
        if name is not None and names.count(squeezed(name)) > 1:
            raise InputError(f"{sheet.name} has two columns named {shown(name)}. Rename one.")
        if name is not None:
            positions[column.name] = names.index(squeezed(name))
        elif not column.optional:
            raise InputError(
                f"{sheet.name} has no column {shown(candidates[0])}; it has "
                f"{listed(map(shown, sheet.header), 12) or 'none'}. Add or rename one, or give "
                "the file's own names with the key `columns`."
            )
    return positions


def _with_numbers(table: Table, texts: pl.LazyFrame, numbers: list[str]) -> Table:
    """Read all of a file's numbers with the one decimal mark that fits them."""

    def unread(frame: pl.DataFrame) -> int:
        return sum(int(_unread(frame, name).sum()) for name in numbers)

    def reading(mark: str) -> pl.DataFrame:
        source = {name: pl.col(str(table.positions[name])) for name in numbers}
        parsed = texts.select(cells.as_number(text, mark).alias(n) for n, text in source.items())
        return table.frame.with_columns(parsed.collect(engine="streaming"))

    plain, semicolons = not unread(table.frame), table.sheet.separator == ";"
    if not numbers or (plain and not semicolons):
        return table
    comma = reading(",")
    if semicolons and not plain and not unread(comma):
        return Table(comma, table.sheet, table.positions)
    point = table.frame if plain else reading(".")
    if not unread(point) and not unread(comma):
        for name in numbers:
            marks = texts.select(pl.col(str(table.positions[name])).str.contains(",")).collect()
            # Where cells aren't separated by semicolons, a lone point is a decimal point.
            doubtful = (point[name] != comma[name]) & (marks.to_series() | semicolons)
            table.refuse(
                doubtful.fill_null(False),
                "Its mark could separate decimals or thousands. Save the file without thousands "
                "separators, or with another number of decimals.",
                name,
            )
    return Table(min(point, comma, key=unread), table.sheet, table.positions)
