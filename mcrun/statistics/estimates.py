"""The two records in which every command gives its numbers: an estimate, and a comparison.

In both, NaN stands for what is unknown. They become cells only when a table is made.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from mcrun.parsers import finite


class Interval(TypedDict):
    """An estimate as a summary holds it. None stands for what is unknown."""

    estimate: float | None
    stderr: float | None
    ci_low: float | None
    ci_high: float | None


class Estimate(NamedTuple):
    """A number with its standard error and its 95% interval."""

    value: float = math.nan
    stderr: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan

    @property
    def width(self) -> float:
        """The width of the interval on its wider side, or NaN if there is none."""
        below = self.value - self.ci_low
        above = self.ci_high - self.value
        return math.nan if math.isnan(below + above) else max(below, above)

    def for_summary(self) -> Interval:
        return Interval(
            estimate=finite(self.value),
            stderr=finite(self.stderr),
            ci_low=finite(self.ci_low),
            ci_high=finite(self.ci_high),
        )


class Comparison(NamedTuple):
    """How much better one thing is than another, with a 95% interval and a verdict."""

    difference: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    verdict: str | None = None
    estimator: str | None = None  # that has decided, in a log
    reason: str | None = None  # why it is unclear, or what it could have missed

    @property
    def estimate(self) -> Estimate:
        """The difference with its interval."""
        return Estimate(self.difference, math.nan, self.ci_low, self.ci_high)

    def reversed(self) -> "Comparison":
        """Returns the same comparison from the other's side."""
        opposite = {"better": "worse", "worse": "better"}.get(self.verdict or "", self.verdict)
        return self._replace(
            difference=0.0 - self.difference,
            ci_low=0.0 - self.ci_high,
            ci_high=0.0 - self.ci_low,
            verdict=opposite,
        )


def cells(record: Estimate | Comparison, columns: Sequence[str]) -> dict[str, Any]:
    """Returns a record's first fields as cells of a row, under these names."""
    return dict(zip(columns, record, strict=False))


def estimate_in(row: Mapping[str, Any], columns: Sequence[str]) -> Estimate:
    """Returns the estimate that `cells` has put into a row."""
    return Estimate(*(_number(row[name]) for name in columns))


def comparison_in(row: Mapping[str, Any], columns: Sequence[str]) -> Comparison:
    """Returns the comparison that `cells` has put into a row."""
    difference, low, high, *words = (row[name] for name in columns)
    return Comparison(_number(difference), _number(low), _number(high), *words)


def _number(cell: float | None) -> float:
    return math.nan if cell is None else cell
