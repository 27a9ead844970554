"""Tables in JSON: a record on each line, a list of records, or any form that pandas writes."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcrun.errors import InputError
from mcrun.files.inputs import LARGER, Inputs, name_of
from mcrun.files.sheet import Score, Sheet, from_records
from mcrun.parsers import Text, typed

MAX_BYTES = 200_000_000  # it is parsed value by value


def read(inputs: Inputs, path: Path, score: Score) -> Sheet:
    """Reads a file that is one JSON document, or that has a record on each line."""
    name, text = name_of(path), inputs.text(path, MAX_BYTES, LARGER)
    # Numbers stay as typed, since they may be labels.
    decoder = json.JSONDecoder(parse_int=Text, parse_float=Text, parse_constant=str)
    line = 1
    try:
        first, end = decoder.raw_decode(text, len(text) - len(text.lstrip()))
        if not text[end:].strip():
            return _sheet(name, list(enumerate(_records(name, first, score), 1)), score)
        records = []
        for line, content in enumerate(text.split("\n"), 1):
            if content.strip():
                records.append((line, decoder.decode(content)))
        return _sheet(name, records, score)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(
            f"{name}, line {line + getattr(error, 'lineno', 1) - 1}: this isn't valid JSON "
            f"({getattr(error, 'msg', 'nested too deeply')}). Use a list of records, or one "
            "record on each line."
        ) from None


def _sheet(name: str, records: list[tuple[int, Any]], score: Score) -> Sheet:
    def values(position: int, rows: list[int]) -> list[Any]:
        by_number = dict(records)
        key = list({key: None for _, record in records for key in record})[position]
        return [typed(by_number[row].get(key)) for row in rows]

    return replace(from_records(name, records, score), values=values)


def _records(name: str, document: Any, score: Score) -> Any:
    """Returns the records of a document, in whichever form it holds its table."""
    try:
        match document:
            case {"columns": list(columns), "data": list(rows)}:
                return [dict(zip(columns, row, strict=True)) for row in rows]
            case list(records) | {"data": list(records)}:
                return records
            case dict() if all(isinstance(part, dict | list) for part in document.values()):
                return _transposed(document) if score(list(document)) else document.values()
    except (TypeError, ValueError, KeyError):
        raise InputError(f"{name}: its columns differ in length. Use a list of records.") from None
    return [document]


def _transposed(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Turns columns into records. Each column is a list, or maps the rows' names to cells."""
    first = next(iter(columns.values()))
    cells = [[c[row] for row in first] if isinstance(c, dict) else c for c in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]
