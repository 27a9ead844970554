"""Result tables. Arrays hold NaN for what is unknown; `without_nan` makes it null at the end."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Bools, Floats, Ints
from mcrun.episodes.lookup import label_frame
from mcrun.mdp.space import Space

Tables = dict[str, pl.DataFrame]


class Labels:
    """Puts the names of states and actions beside their numbers."""

    def __init__(self, space: Space, sorts: bool = False) -> None:
        """With `sorts`, the tables go by the states' labels, and not by their numbers."""
        self.states = label_frame(space)
        self._orders: tuple[slice | Ints, slice | Ints] = slice(None), slice(None)
        if sorts:
            order = self.states.select(pl.arg_sort_by(list(space.columns))).to_series().to_numpy()
            sizes = np.diff(space.first_pair)[order]
            shifts = np.repeat(space.first_pair[order] - np.cumsum(sizes) + sizes, sizes)
            self._orders = order, shifts + np.arange(space.pairs)
        actions = pl.Series("action", space.actions, pl.String).gather(space.pair_action)
        self.pairs = self.states[space.pair_state].with_columns(actions)

    def by_state(self, seed: int | None, columns: Mapping[str, Any]) -> pl.DataFrame:
        return _joined(seed, self.states, columns)[self._orders[0]]

    def by_pair(self, seed: int | None, columns: Mapping[str, Any]) -> pl.DataFrame:
        return _joined(seed, self.pairs, columns)[self._orders[1]]

    def policy(self, seed: int | None, policy: Floats) -> pl.DataFrame:
        return self.by_pair(seed, {"probability": policy}).filter(pl.col("probability") > 0)

    def chosen(self, pairs: Bools) -> pl.DataFrame:
        return self.pairs.filter(pairs)


def _joined(seed: int | None, labels: pl.DataFrame, columns: Mapping[str, Any]) -> pl.DataFrame:
    size = labels.height
    first = [] if seed is None else [pl.Series("seed", np.full(size, seed))]
    numbers = [
        pl.Series(name, np.full(size, np.nan) if column is None else np.ascontiguousarray(column))
        for name, column in columns.items()
    ]
    return pl.DataFrame([*first, *labels.get_columns(), *numbers])


def stacked(runs: list[Tables]) -> Tables:
    return {name: concatenated([tables[name] for tables in runs]) for name in runs[0]}


def concatenated(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """A column of states may hold whole numbers in one seed, and fractions in another."""
    return pl.concat(parts, how="vertical_relaxed")
