"""Result tables. Arrays hold NaN for what is unknown; `without_nan` makes it null at the end."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mcrun.arrays import Bools, Floats, Ints
from mcrun.mdp.lookup import label_frame
from mcrun.mdp.space import Space

Tables = dict[str, pl.DataFrame]


class Rows(NamedTuple):
    """One seed's part of a table. Making frames would be much of a short run, so that waits."""

    seed: int | None
    numbers: Mapping[str, Any]  # arrays, by column
    labels: pl.DataFrame | None = None
    labelled: Any = None  # the row of `labels` for each of its own


Run = dict[str, Rows | list[dict[str, Any]]]  # by table. Some are a list of records


class Labels:
    """Puts the names of states and actions beside their numbers."""

    def __init__(self, space: Space, sorts: bool = False) -> None:
        """Labels a space. With `sorts`, rows go by the states' labels and not by their numbers."""
        self.states = label_frame(space)
        actions = pl.DataFrame([pl.Series("action", space.actions, pl.String)])
        self.pairs = self.states[space.pair_state].hstack(actions[space.pair_action])
        self._states, self._pairs = np.arange(space.states), np.arange(space.pairs)
        if sorts:
            order = self.states.select(pl.arg_sort_by(list(space.columns))).to_series().to_numpy()
            sizes = np.diff(space.first_pair)[order]
            self._pairs += np.repeat(space.first_pair[order] - np.cumsum(sizes) + sizes, sizes)
            self._states = order.astype(np.int64)

    def by_state(
        self, seed: int | None, columns: Mapping[str, Any], kept: Bools | None = None
    ) -> Rows:
        """Returns a row for each state, or only for those `kept`, given arrays by state."""
        states = self._states if kept is None else self._states[kept[self._states]]
        return _rows(seed, columns, self.states, states)

    def by_pair(
        self, seed: int | None, columns: Mapping[str, Any], kept: Bools | None = None
    ) -> Rows:
        """Returns a row for each pair of a state and an action, or only for those `kept`."""
        pairs = self._pairs if kept is None else self._pairs[kept[self._pairs]]
        return _rows(seed, columns, self.pairs, pairs)

    def policy(self, seed: int | None, policy: Floats) -> Rows:
        """Returns a row for each pair that the policy may take, with its probability."""
        return self.by_pair(seed, {"probability": policy}, policy > 0)

    def chosen(self, pairs: Bools) -> pl.DataFrame:
        """Returns the labels of the pairs that are marked true."""
        return self.pairs.filter(pairs)


def _rows(seed: int | None, columns: Mapping[str, Any], labels: pl.DataFrame, rows: Ints) -> Rows:
    """Returns these rows of each column. A column that is None is unknown in all of them."""
    unknown = np.full(len(rows), np.nan)
    numbers = {name: unknown if own is None else own[rows] for name, own in columns.items()}
    return Rows(seed, numbers, labels, rows)


def height_of(part: Rows | list[Any]) -> int:
    """Returns the number of rows in one seed's part of a table."""
    return len(next(iter(part.numbers.values())) if isinstance(part, Rows) else part)


def tables_of(runs: list[Run]) -> Tables:
    """Returns the tables of several runs, with the rows of one run after another."""
    return {name: _table([run[name] for run in runs]) for name in runs[0]}


def _table(parts: list[Any]) -> pl.DataFrame:
    if not isinstance(first := parts[0], Rows):
        frame = pl.DataFrame([row for part in parts for row in part], infer_schema_length=None)
        return pl.DataFrame([own.cast(pl.String) if own.dtype == pl.Null else own for own in frame])
    columns = []
    if first.seed is not None:
        seeds = np.repeat([part.seed for part in parts], list(map(height_of, parts)))
        columns.append(pl.Series("seed", seeds))
    if first.labels is not None:
        columns += _labels_of(parts).get_columns()
    for name in first.numbers:
        arrays = [part.numbers[name] for part in parts]
        columns.append(pl.Series(name, np.concatenate(arrays) if arrays[1:] else arrays[0]))
    return pl.DataFrame(columns)


def _labels_of(parts: list[Any]) -> pl.DataFrame:
    """Returns the labels of all rows. Seeds share one frame, unless they found their states."""
    frames = {id(part.labels): part.labels for part in parts}
    heights = [frame.height for frame in frames.values()]
    starts = dict(zip(frames, accumulate(heights, initial=0), strict=False))
    rows = [part.labelled + starts[id(part.labels)] for part in parts]
    return concatenated(list(frames.values()))[np.concatenate(rows)]


def stacked(pieces: list[Tables]) -> Tables:
    """Joins several sets of the same tables into one set."""
    return {name: concatenated([tables[name] for tables in pieces]) for name in pieces[0]}


def concatenated(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """Joins frames one below another, and widens a column's type where they differ.

    A column of states may hold whole numbers in one seed, and fractions in another.
    """
    return pl.concat(parts, how="vertical_relaxed")
