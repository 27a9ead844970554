"""The states in a table as its data holds them, for a user's function of the state."""

from typing import Any

from mcrun import parsers
from mcrun.files.sheet import ROW
from mcrun.files.table import Table


def original_states(table: Table, columns: list[str]) -> list[Any]:
    """Returns each row's state: a value, or a tuple where there are several columns."""
    parts = [_originals(table, column) for column in columns]
    return list(zip(*parts, strict=True)) if len(parts) > 1 else parts[0]


def _originals(table: Table, column: str) -> list[Any]:
    from_text = [_from_text(label) for label in table.frame[column].to_list()]
    if not table.sheet.values or column not in table:
        return from_text
    values = table.sheet.values(table.positions[column], table.frame[ROW].to_list())
    if not (item := table.items.get(column)):
        return values
    pairs = zip(values, from_text, strict=True)
    return [label if isinstance(cell, str) else cell[item.position] for cell, label in pairs]


def _from_text(label: str | None) -> Any:
    """Returns the number, True or False that a label spells, or else the label. `no` stays text."""
    if label is None or (
        label.lower() in parsers.TRUTHS and label.lower() not in ("true", "false")
    ):
        return label
    return parsers.typed(parsers.Text(label))
