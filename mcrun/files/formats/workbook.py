"""Excel workbooks. An empty cell has a meaning, so nothing else may pass for one."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from mcrun.errors import InputError
from mcrun.files.inputs import LARGER, Inputs, name_of
from mcrun.files.sheet import HEADER_ROWS, ROW, Score, Sheet, as_text, header_of

MAX_BYTES = 50_000_000


def read(inputs: Inputs, path: Path, score: Score) -> Sheet:
    """Reads the worksheet that has the most of the wanted columns."""
    name, content = name_of(path), inputs.read(path, MAX_BYTES, LARGER)
    with _parsing(name):
        title, header_row, header = _find_header(name, _sheets(content, values=True), score)
        sheet = _sheets(content, values=True)[title]
        wanted = [index for index, cell in enumerate(header) if score([cell])]
        rows = list(sheet.iter_rows(max_col=len(header)))
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            # openpyxl's streaming reader shows neither merged cells nor this flag.
            xml, book = archive.read(sheet._worksheet_path), archive.read("xl/workbook.xml")
        if re.search(rb"<(\w+:)?f[ >]", xml):
            never_opened = bool(re.search(rb'fullCalcOnLoad="(1|true)"', book))
            formulas = _sheets(content, values=False)[title].iter_rows(max_col=len(header))
            for row, typed in list(zip(rows, formulas, strict=True))[header_row:]:
                for index in wanted:
                    _check_computed(name, row[index], typed[index], never_opened)
        cells = [[cell.value for cell in row] for row in rows]
        for merged in re.findall(rb'mergeCell ref="([^"]+)"', xml):
            _spread(cells, merged.decode())
    columns = {str(i): [as_text(row[i]) for row in cells[header_row:]] for i in range(len(header))}
    frame = pl.LazyFrame(columns, dict.fromkeys(columns, pl.String))
    return Sheet(
        name,
        header,
        frame.with_row_index(ROW, header_row + 1),
        len(cells),
        values=lambda position, numbers: [cells[number - 1][position] for number in numbers],
    )


@contextmanager
def _parsing(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # they are about styles
            yield
    except InputError:
        raise
    except Exception as error:  # a damaged file raises whatever the zip or XML parser meets
        raise InputError(f"{name} isn't an .xlsx workbook ({error}). Save it again.") from None


def _sheets(content: bytes, values: bool) -> dict[str, Any]:
    import openpyxl

    book: Any = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=values)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs save wrong ones
    return {sheet.title: sheet for sheet in book.worksheets}


def _find_header(name: str, sheets: dict[str, Any], score: Score) -> tuple[str, int, list[str]]:
    """Returns the sheet's title, and the number and cells of the row with most wanted names."""
    candidates = [
        (score(header_of(row)), -number, title, header_of(row))
        for title, sheet in sheets.items()
        for number, row in enumerate(sheet.iter_rows(max_row=HEADER_ROWS, values_only=True), 1)
        if row
    ]
    if not candidates:
        raise InputError(f"{name} is empty. It needs a header row and data.")
    best, above, title, header = max(candidates)
    if best and (rivals := [t for found, _, t, _ in candidates if found == best and t != title]):
        raise InputError(
            f"{name}: the sheets {rivals[0]!r} and {title!r} both have the columns. "
            "Save the one that you mean as its own file."
        )
    return title, -above, header


def _check_computed(name: str, cell: Any, typed: Any, never_opened: bool) -> None:
    """Refuses a formula that was never computed. Libraries leave its value out, or put 0."""
    blank = cell.value is None and cell.data_type != "str"
    if typed.data_type == "f" and (blank or (never_opened and cell.value == 0)):
        raise InputError(
            f"{name}, row {typed.row}: the formula in {typed.coordinate} was never computed. Open "
            "the file in a spreadsheet, recalculate and save it, or write values in place of "
            "formulas."
        )


def _spread(cells: list[list[Any]], merged: str) -> None:
    """Copies a merged cell's value into each cell that it covers."""
    from openpyxl.utils.cell import range_boundaries

    bounds: Any = range_boundaries(merged)
    left, top, right, bottom = bounds
    if top <= len(cells) and left <= len(cells[0]):
        for row in cells[top - 1 : bottom]:
            row[left - 1 : right] = [cells[top - 1][left - 1]] * len(row[left - 1 : right])
