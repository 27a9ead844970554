"""Every table format as one thing: a header, and cells of text."""

import csv
import io
import json
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from mcrun.errors import InputError
from mcrun.files.inputs import Inputs, name_of

ROW = "#row"
OVERFLOW = "#overflow"
HEADER_ROWS = 50  # how far down the header is looked for
MAX_RECORDS_BYTES = 200_000_000  # these formats are parsed value by value
MAX_WORKBOOK_BYTES = 50_000_000

Score = Callable[[Sequence[str]], int]  # how many of the wanted columns a row names


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str]
    cells: pl.LazyFrame  # ROW, then text columns "0", "1", ...; a text file adds OVERFLOW
    size: int  # about how many rows
    separator: str = ""


def open_sheet(inputs: Inputs, path: Path, score: Score) -> Sheet:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".gz", ".zip"):
        raise InputError(f"{name_of(path)}: {suffix} files aren't read. Save it as CSV or .xlsx.")
    reader = {
        ".xlsx": _workbook,
        ".xlsm": _workbook,
        ".parquet": _parquet,
        ".json": _json,
        ".jsonl": _json,
        ".ndjson": _json,
    }.get(suffix, _delimited)
    return reader(inputs, path, score)


def from_records(name: str, records: Iterable[tuple[int, Any]]) -> Sheet:
    """A sheet from numbered mappings."""
    records = list(records)
    for number, record in records:
        if not isinstance(record, Mapping):
            raise InputError(f"{name}, row {number}: use a mapping of column names to values.")
    header = list({key: None for _, record in records for key in record})
    rows = [[record.get(key) for key in header] for _, record in records]
    return _from_rows(name, header, rows, [number for number, _ in records])


def _from_rows(name: str, header: Sequence[Any], rows: Sequence[Any], numbers: Any) -> Sheet:
    columns = {
        str(index): [None if index >= len(r) or r[index] is None else str(r[index]) for r in rows]
        for index in range(len(header))
    }
    schema = {ROW: pl.UInt32, **dict.fromkeys(columns, pl.String)}
    cells = pl.LazyFrame({ROW: list(numbers), **columns}, schema=schema)
    return Sheet(name, _texts(header), cells, len(rows))


def _texts(row: Sequence[Any]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in row]


def _delimited(inputs: Inputs, path: Path, score: Score) -> Sheet:
    name = name_of(path)
    text = inputs.text(path)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        candidates = [
            (score(row), -number, len(row), separator, row)
            for separator in ",;\t|"
            for number, row in enumerate(islice(_rows(text[:100_000], separator), HEADER_ROWS))
        ]
        if not candidates:
            raise InputError(f"{name} is empty. It needs a header row and data.")
        _, above, width, separator, header = max(candidates)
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
        schema=dict.fromkeys([*map(str, range(width)), OVERFLOW], pl.String),
        missing_columns="insert",
        truncate_ragged_lines=True,
        row_index_name=ROW,
        row_index_offset=1,
    )
    below_header = cells.filter(pl.col(ROW) > 1 - above)
    return Sheet(name, _texts(header), below_header, data.count(b"\n"), separator)


def _rows(text: str, separator: str) -> Iterable[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _requoted(name: str, text: str, separator: str) -> str:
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


def _workbook(inputs: Inputs, path: Path, score: Score) -> Sheet:
    import openpyxl

    name, content = name_of(path), inputs.read(path, MAX_WORKBOOK_BYTES)
    sheets = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # they are about styles
            for sheet in openpyxl.load_workbook(io.BytesIO(content), True, data_only=True):
                sheet.reset_dimensions()  # some programs save wrong ones
                sheets[sheet.title] = list(sheet.iter_rows(values_only=True))
    except Exception as error:  # a damaged file raises whatever the zip or XML parser meets
        raise InputError(f"{name} isn't an .xlsx workbook ({error}). Save it again.") from None
    headers = {
        title: max((score(_texts(row)), -index) for index, row in enumerate(rows[:HEADER_ROWS]))
        for title, rows in sheets.items()
        if rows
    }
    if not headers:
        raise InputError(f"{name} is empty. It needs a header row and data.")
    best = max(found for found, _ in headers.values())
    title, *rivals = [title for title, (found, _) in headers.items() if found == best]
    if rivals and best:
        raise InputError(
            f"{name}: the sheets {title!r} and {rivals[0]!r} both have the columns. "
            "Save the one that you mean as its own file."
        )
    header, *rows = sheets[title][-headers[title][1] :]
    first = 2 - headers[title][1]
    return _from_rows(name, header, rows, range(first, first + len(rows)))


def _parquet(inputs: Inputs, path: Path, score: Score) -> Sheet:
    try:
        frame = pl.read_parquet(inputs.read(path))
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{name_of(path)} isn't a Parquet file ({error}).") from None
    header = [name for name in frame.columns if score([name])]
    for name in header:
        if frame.schema[name].is_nested() or frame.schema[name] in (pl.Duration, pl.Binary):
            raise InputError(
                f"{name_of(path)}: the column {name!r} holds {frame.schema[name]}. "
                "Use columns of text, numbers or dates."
            )
    texts = [pl.nth(frame.columns.index(name)).cast(pl.String) for name in header]
    cells = frame.lazy().select(text.alias(str(index)) for index, text in enumerate(texts))
    others = [name for name in frame.columns if name not in header]
    return Sheet(name_of(path), header + others, cells.with_row_index(ROW, 1), frame.height)


def _json(inputs: Inputs, path: Path, score: Score) -> Sheet:
    name, text = name_of(path), inputs.text(path, MAX_RECORDS_BYTES)
    # Numbers stay as typed, since they may be labels.
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode
    line = 1
    try:
        if text.lstrip().startswith("["):
            return from_records(name, enumerate(decode(text), 1))
        records = []
        for line, content in enumerate(text.split("\n"), 1):
            if content.strip():
                records.append((line, decode(content)))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(
            f"{name}, line {line + getattr(error, 'lineno', 1) - 1}: this isn't valid JSON "
            f"({getattr(error, 'msg', 'nested too deeply')}). Use a list of records, or one "
            "record on each line."
        ) from None
    return from_records(name, records)
