"""Text with a separator between its cells."""

import csv
import io
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import polars as pl

from mcrun.errors import InputError
from mcrun.files.inputs import Inputs, name_of
from mcrun.files.sheet import HEADER_ROWS, OVERFLOW, ROW, Score, Sheet, header_of

SEPARATORS = ",;\t| "
HEAD_CHARACTERS = 100_000


def read(inputs: Inputs, path: Path, score: Score) -> Sheet:
    """Reads CSV or similar text, and finds out its separator and its header row."""
    name, text = name_of(path), inputs.text(path)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        separator, header_row, header = _find_header(name, text[:HEAD_CHARACTERS], score)
        # Polars is fast, but follows only the quoting that programs write, not what people type.
        regular = rf'(?:[^"]++|(?<![^{separator}\n])(?:"[^"]*+")++(?![^{separator}\n]))*+'
        if '"' in text and not re.fullmatch(regular, text):
            text = _requoted(name, text, separator)
    except csv.Error as error:
        raise InputError(f"{name} isn't a table of text ({error}). Save it as CSV.") from None
    data = text.encode()
    del text
    cells = pl.scan_csv(
        inputs.read(path) if data == inputs.read(path) else data,
        has_header=False,
        separator=separator,
        schema=dict.fromkeys([*map(str, range(len(header))), OVERFLOW], pl.String),
        missing_columns="insert",
        truncate_ragged_lines=True,
        row_index_name=ROW,
        row_index_offset=1,
    )
    below_header = cells.filter(pl.col(ROW) > header_row)
    return Sheet(name, header_of(header), below_header, data.count(b"\n"), separator)


def _find_header(name: str, head: str, score: Score) -> tuple[str, int, list[str]]:
    """Returns the separator, and the number and cells of the row with the most wanted names."""
    head = re.sub(r"^# ", "", head, flags=re.MULTILINE)  # NumPy writes its header as a comment
    candidates = [
        (score(row), separator != " ", -number, len(row), separator, row)
        for separator in SEPARATORS
        for number, row in enumerate(islice(_rows(head, separator), HEADER_ROWS), 1)
    ]
    if not candidates:
        raise InputError(f"{name} is empty. It needs a header row and data.")
    *_, above, _, separator, header = max(candidates)
    # R's write.table begins each row with its number in quotes, and gives that column no name.
    below = "\n".join(head.split("\n")[-above : 1 - above])
    if re.match(rf'"\d+"[{separator}]', below):
        first = next(iter(_rows(below, separator)))
        if len(first) == len(header) + 1 and first[-1] != "":
            header = ["", *header]
    return separator, -above, header


def _rows(text: str, separator: str) -> Iterable[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=separator != " ")


def _requoted(name: str, text: str, separator: str) -> str:
    """Returns the text with its quotes as a program would write them."""
    # An open quote would swallow the rows below it, and this last line with them.
    output = io.StringIO()
    row: list[str] = []
    writer = csv.writer(output, delimiter=separator, lineterminator="\n")
    number = 0
    for number, row in enumerate(_rows(text + "\n\n", separator), 1):  # noqa: B007
        writer.writerow(row)
    if row:
        raise InputError(f'{name}, row {number}: a quote (") is never closed. Close or remove it.')
    return output.getvalue()
