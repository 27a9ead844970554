"""The columns that are wanted from a table, and where a file has them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import polars as pl

from mcrun.errors import InputError, listed, shown
from mcrun.files import cells
from mcrun.files.sheet import Score, Sheet
from mcrun.parsers import normalise_name

OwnNames = Mapping[str, Any]  # the key `columns`


class Item(NamedTuple):
    """One of the `size` items of a tuple in a single column."""

    headers: tuple[str, ...]
    position: int
    size: int


class Column(NamedTuple):
    """A column that is wanted from a table. Its `kind` says how the cells are read.

    A `label` is kept as text, and a `number` as a float. An `id` is only ever compared, so it is
    kept as a hash. An `order` is read as a plain number where it is one, and `Table.text` gives the
    rest. A `limit` is a number that may be infinite.
    """

    name: str
    kind: Literal["label", "id", "number", "limit", "order"]
    optional: bool = False
    headers: tuple[str, ...] = ()  # what a file may call it, if not `name`; the first found wins
    item: Item | None = None  # where to look if it has no column of its own
    constant: str | None = None  # what all rows hold if the file lacks it

    @property
    def names(self) -> tuple[str, ...]:
        """The headers to look for, in order."""
        return self.headers or (self.name,)


TERMINATED = (
    *("terminated", "terminateds", "is_terminated", "termination", "terminations"),
    *("terminal", "terminals", "is_terminal"),
)
_TIME_LIMITS = (
    *("truncated", "truncateds", "is_truncated", "truncation", "truncations"),
    *("timeout", "timeouts", "TimeLimit.truncated", "info.TimeLimit.truncated"),
)
# These say that an episode is over, and may be `terminated or truncated`.
OVER = Column("#over", "label", optional=True, headers=("done", "dones", "is_done", "is_last"))
DONE = Column("done", "label", optional=True, headers=(*TERMINATED, *OVER.headers))
TRUNCATED = Column("truncated", "label", optional=True, headers=_TIME_LIMITS)


def named(columns: Iterable[Column], own_names: OwnNames) -> list[Column]:
    """Returns the columns, each to be looked for under the user's own name first."""
    return [
        column._replace(headers=(own_names[column.name], *column.names))
        if isinstance(own_names.get(column.name), str)
        else column
        for column in columns
    ]


def state_columns(names: Sequence[str], own: str | Sequence[str] | None) -> list[Column]:
    """Returns a column for each of the `names` of a state's parts.

    `own` is the user's name for each, or for one column that holds a tuple of all.
    """
    single = (own,) if isinstance(own, str) else ()
    if len(names) == 1 and (single or not own):
        return [Column(names[0], "label", headers=(*single, names[0], "state"))]
    theirs = names if single or not own else own
    if len(theirs) != len(names):
        raise InputError(
            f"columns: `state` needs one name for each of the environment's: {', '.join(names)}."
        )
    return [
        Column(
            name, "label", headers=(their, name), item=Item((*single, "state"), index, len(names))
        )
        for index, (name, their) in enumerate(zip(names, theirs, strict=True))
    ]


def next_state_columns(state: Sequence[Column], own: str | Sequence[str] | None) -> list[Column]:
    """Returns, for each column of the state, the one that holds it a step later."""
    single = (own,) if isinstance(own, str) else ()
    if len(state) == 1 and (single or not own):
        return [
            Column("#next 0", "label", headers=(*single, f"next_{state[0].names[0]}", "next_state"))
        ]
    if own and not single and len(own) != len(state):
        raise InputError("columns: `next_state` needs one name for each column of `state`.")
    return [
        Column(
            f"#next {index}",
            "label",
            headers=(own[index],) if own and not single else (f"next_{column.names[0]}",),
            item=Item((*single, "next_state"), index, len(state)),
        )
        for index, column in enumerate(state)
    ]


def scorer(columns: Sequence[Column]) -> Score:
    """Returns a function that counts the wanted names in a row, so as to find the header."""
    names = [name for c in columns for name in (*c.names, *(c.item.headers if c.item else ()))]
    wanted = set(map(normalise_name, names))
    return lambda row: len(wanted.intersection(normalise_name(name.lstrip("'")) for name in row))


def locate(sheet: Sheet, columns: Sequence[Column]) -> tuple[dict[str, int], dict[str, Item]]:
    """Returns the position of each column that the file has, and which are items of a tuple.

    It raises an error if a required column is missing, or if a wanted name stands twice.
    """
    header = pl.DataFrame({"name": sheet.header}, schema={"name": pl.String})
    names = [
        normalise_name(name) for name in header.select(cells.unguarded(pl.col("name")))["name"]
    ]
    positions: dict[str, int] = {}
    items = {}
    for column in sorted(columns, key=lambda column: column.optional):
        taken = [names[position] for position in positions.values()] if column.optional else []
        candidates = (*column.names, *(column.item.headers if column.item else ()))
        found = [name for name in candidates if normalise_name(name) in names]
        found = [
            name for name in found if normalise_name(name) not in taken or name not in column.names
        ]
        if found and names.count(normalise_name(found[0])) > 1:
            raise InputError(f"{sheet.name} has two columns named {shown(found[0])}. Rename one.")
        if found:
            positions[column.name] = names.index(normalise_name(found[0]))
            if column.item and found[0] not in column.names:
                items[column.name] = column.item
        elif not column.optional and column.constant is None:
            has_costs = column.name == "reward" and "cost" in names
            hint = " Name costs as {cost: cost}." if has_costs else ""
            raise InputError(
                f"{sheet.name} has no column {shown(candidates[0])}; it has "
                f"{listed(map(shown, sheet.header), 12) or 'none'}. Add or rename one, or give "
                f"the file's own names with the key `columns`.{hint}"
            )
    return positions, items
