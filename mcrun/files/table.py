"""The one reader of the tables that users bring: models, policies, starts and logs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Bools, Ints, by_first_appearance
from mcrun.errors import InputError, shown
from mcrun.files import cells
from mcrun.files.columns import Column, Item, locate, scorer
from mcrun.files.formats import open_sheet
from mcrun.files.frames import File
from mcrun.files.inputs import Inputs
from mcrun.files.sheet import HEADER_ROWS, OVERFLOW, ROW, Sheet, from_records
from mcrun.parsers import MAX_REWARD

MAX_ROWS = 50_000_000

OnRows = Callable[[int, int], None]  # rows read, and about how many there are


@dataclass(frozen=True)
class Table:
    """The wanted columns of a file's rows that aren't blank.

    An empty cell is null, and so is a number that is marked as missing.
    """

    frame: pl.DataFrame
    sheet: Sheet
    positions: dict[str, int]  # of each column in the file
    items: Mapping[str, Item] = field(default_factory=dict)  # the columns that share a cell

    def __contains__(self, column: str) -> bool:
        return column in self.positions

    def array(self, column: str) -> Any:
        return self.frame[column].to_numpy()

    def where(self, keep: Bools) -> "Table":
        """Returns the table with only the rows to `keep`."""
        return replace(self, frame=self.frame.filter(keep))

    def take(self, rows: Ints) -> "Table":
        """Returns the table with these rows, in this order."""
        return replace(self, frame=self.frame[rows])

    def having(self, *columns: pl.Series | pl.Expr) -> "Table":
        """Returns the table with these columns added or replaced."""
        return replace(self, frame=self.frame.with_columns(columns))

    def filled(self, columns: Iterable[str], label: str) -> "Table":
        """Returns the table with a label in the empty cells of these columns."""
        blank = [name for name in columns if self.frame[name].null_count()]
        return self.having(pl.col(blank).cast(pl.String).fill_null(label).cast(categories()))

    def error(self, index: int, problem: str, *columns: str) -> InputError:
        """Returns an error that names the file, the row, and what these columns hold there."""
        row = self.frame[ROW][int(index)]
        typed = self.sheet.cells.filter(pl.col(ROW) == row).collect(engine="streaming")
        held = []
        for position in dict.fromkeys(self.positions[c] for c in columns if c in self):
            cell = (typed[str(position)][0] or "").strip()
            held.append(f"{self.sheet.header[position]} is {shown(cell) if cell else 'empty'}")
        values = f"{', '.join(held)}. " if held else ""
        return InputError(f"{self.sheet.name}, row {row}: {values}{problem}")

    def refuse(self, bad: Any, problem: str, *columns: str) -> None:
        """Raises an error for the first row that is `bad`, if there is one."""
        if bad.any():
            raise self.error(int(np.argmax(np.asarray(bad))), problem, *columns)

    def require(self, *columns: str) -> None:
        """Raises an error if one of these columns has an empty cell."""
        for column in columns:
            self.refuse(self.frame[column].is_null(), "Fill it in, or remove the row.", column)

    def text(self, column: str) -> pl.Series:
        """Returns a column as it was typed."""
        texts = _texts(self.sheet).select(pl.col(str(self.positions[column])).alias(column))
        return texts.collect(engine="streaming").to_series()

    def flags(self, column: str, default: bool, ignored: Bools | None = None) -> Bools:
        """Returns a column as true and false. `default` stands for an empty cell or no column.

        Any other label is an error, except in the `ignored` rows.
        """
        if column not in self:
            return np.full(self.frame.height, default)
        numbers, labels = self.labels(column)
        flags = cells.as_flags(labels)
        unread = (flags.is_null() & labels.is_not_null()).to_numpy()[numbers]
        self.refuse(
            unread if ignored is None else unread & ~ignored,
            "Use 1 or 0, or true or false. If the column isn't about how episodes end, rename it.",
            column,
        )
        return flags.fill_null(default).to_numpy()[numbers]

    def missing(self, column: str) -> Bools:
        """Says for each row whether its label is empty, or is a mark such as NA."""
        numbers, labels = self.labels(column)
        return labels.is_in(cells.MISSING_MARKS).fill_null(True).to_numpy()[numbers]

    def distinct(self, columns: Sequence[str]) -> tuple[Ints, Ints]:
        """Numbers the distinct combinations of labels in the order in which they appear.

        Returns each row's number, and the row in which each combination first appears.
        """
        code = np.zeros(self.frame.height, np.int64)
        for column in columns:
            category = (self.frame[column].to_physical() + 1).fill_null(0).to_numpy()
            code *= int(category.max(initial=0)) + 1
            code += category
            if code.max(initial=0) > 4 * len(code):
                code = np.unique(code, return_inverse=True)[1]
        return by_first_appearance(code)

    def labels(self, column: str) -> tuple[Ints, pl.Series]:
        """Returns each row's number among a column's distinct labels, and those labels."""
        numbers, rows = self.distinct([column])
        return numbers, self.frame[column].gather(rows).cast(pl.String)


def read_table(
    inputs: Inputs,
    path: File,
    columns: Sequence[Column],
    max_rows: int = MAX_ROWS,
    on_rows: OnRows | None = None,
) -> Table:
    """Reads and checks the wanted columns of a file or a frame. `on_rows` hears the progress."""
    sheet = open_sheet(inputs, path, scorer(columns))
    inputs.headers.update(sheet.header)
    if sheet.size > max_rows + HEADER_ROWS:
        raise InputError(f"{sheet.name} has more than the limit of {max_rows:,} rows. Use fewer.")
    return _read(sheet, columns, on_rows)


def records_table(name: str, records: Iterable[Any], columns: Sequence[Column]) -> Table:
    """Reads and checks a table that stands in a config, as a list of mappings."""
    return _read(from_records(name, enumerate(records, 1), scorer(columns)), columns, None)


def _read(sheet: Sheet, columns: Sequence[Column], on_rows: OnRows | None) -> Table:
    positions, items = locate(sheet, columns)
    found = [column for column in columns if column.name in positions]
    table = _converted(sheet, positions, found, on_rows)
    table.refuse(
        table.frame[OVERFLOW],
        f"There are more cells than column names. Put quotes around a cell that holds "
        f"{sheet.separator!r}, such as a number with a decimal comma. If the first cell is a row "
        "name, give that column a name too.",
    )
    table = _with_numbers(table, [c.name for c in found if c.kind in ("number", "limit")])
    for name, kind, *_ in found:
        if kind in ("label", "id"):
            table.refuse(_unread(table.frame, name), "Mend the formula that gave that.", name)
        if kind in ("number", "limit"):
            table.refuse(_unread(table.frame, name), "Use a number, such as 0.25 or 1/4.", name)
            size = table.frame[name].abs()
            fits = (size <= MAX_REWARD) | (size.is_infinite() & (kind == "limit"))
            advice = f"Use a number between -{MAX_REWARD:g} and {MAX_REWARD:g}."
            table.refuse(~fits.fill_null(True), advice, name)
    table = replace(table, frame=table.frame.select(ROW, *positions), items=items)
    for name, item in items.items():
        table = table.having(_item_of(table, name, item))
    constants = [c for c in columns if c.name not in positions and c.constant is not None]
    return table.having(
        *(_spelled_alike(table.frame[c.name]) for c in found if c.kind == "label"),
        *(pl.lit(c.constant).cast(categories()).alias(c.name) for c in constants),
    )


def categories() -> pl.DataType:
    """Returns a categorical type that shares its numbering with no other column."""
    return pl.Categorical(pl.Categories.random())


def _converted(
    sheet: Sheet, positions: dict[str, int], columns: list[Column], on_rows: OnRows | None
) -> Table:
    """Converts each column by its kind. A cell that can't be is null although it is `#filled`."""
    selected = []
    for name, kind, *_ in columns:
        text = pl.col(str(positions[name]))
        filled = text.is_not_null()
        if kind == "label":
            value = cells.as_label(text).cast(categories())
        elif kind == "id":
            value = pl.when(cells.as_label(text).is_not_null()).then(cells.as_label(text).hash())
        else:
            value = cells.as_plain_number(text).fill_nan(None)
            filled &= ~text.is_in(cells.MISSING_MARKS)
        selected += [value.alias(name), filled.alias(f"#filled {name}")]
    overflow = pl.col(OVERFLOW).is_not_null() if sheet.separator else pl.lit(False)
    batches, rows = [], 0
    for batch in _texts(sheet).select(ROW, *selected, overflow.alias(OVERFLOW)).collect_batches():
        batches.append(batch)
        rows += batch.height
        if on_rows:
            on_rows(rows, sheet.size)
    if not rows:
        raise InputError(f"{sheet.name} has no rows below its header. Add some.")
    return Table(pl.concat(batches), sheet, positions)


def _item_of(table: Table, column: str, item: Item) -> pl.Series:
    """Returns one item of each of the tuples that a column holds."""
    numbers, labels = table.labels(column)
    items = cells.tuple_items(labels)
    missing = labels.is_in(cells.MISSING_MARKS).fill_null(True)
    table.refuse(
        (~missing & (items.list.len() != item.size)).to_numpy()[numbers],
        f"The state has {item.size} parts. Give each its own column, or write all as a tuple.",
        column,
    )
    chosen = labels.zip_with(missing, items.list.get(item.position, null_on_oob=True))
    return chosen.cast(categories()).gather(numbers).alias(column)


def _spelled_alike(column: pl.Series) -> pl.Series:
    """Returns the labels with one spelling each. Of 1 and 1.0, the first stands for both."""
    labels = column.unique(maintain_order=True).drop_nulls().cast(pl.String)
    spellings = cells.spellings(labels)
    if spellings.n_unique() == len(labels):
        return column
    first = pl.DataFrame({"label": labels, "spelling": spellings}).select(
        pl.col("label").first().over("spelling")
    )
    return column.cast(pl.String).replace(labels, first.to_series()).cast(categories())


def _texts(sheet: Sheet) -> pl.LazyFrame:
    """Returns the rows that aren't blank, without the spaces around their cells."""
    cell = pl.exclude(ROW)
    stripped = sheet.cells.with_columns(cell.str.strip_chars().replace("", None))
    return stripped.filter(pl.any_horizontal(cell.is_not_null()))


def _unread(frame: pl.DataFrame, column: str) -> pl.Series:
    """Says for each row whether its cell holds something that couldn't be converted."""
    return frame[column].is_null() & frame[f"#filled {column}"]


def _with_numbers(table: Table, numbers: list[str]) -> Table:
    """Reads all of a file's numbers with the one decimal mark that fits them."""
    texts = _texts(table.sheet)

    def unread(frame: pl.DataFrame) -> int:
        return sum(int(_unread(frame, name).sum()) for name in numbers)

    def reading(mark: str) -> pl.DataFrame:
        source = {name: pl.col(str(table.positions[name])) for name in numbers}
        parsed = texts.select(cells.as_number(text, mark).alias(n) for n, text in source.items())
        return table.frame.with_columns(parsed.collect(engine="streaming"))

    plain = not unread(table.frame)
    semicolons = table.sheet.separator == ";"
    if not numbers or (plain and not semicolons):
        return table
    comma = reading(",")
    if semicolons and not plain and not unread(comma):
        return replace(table, frame=comma)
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
    return replace(table, frame=min(point, comma, key=unread))
