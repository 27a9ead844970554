"""The probabilities in a table, which must sum to 1 as far as their rounding lets one tell."""

from collections.abc import Callable

import numpy as np

from mcrun.arrays import Floats, Ints, totals
from mcrun.files.table import Table

NEGLIGIBLE = 1.000001e-5
FEWEST_DECIMALS = 3  # with fewer, a typing error would pass for rounding
MOST_ROUNDING = 0.01
FLOAT_ERROR = 1e-6  # also of 32-bit floats


def rounding_allowance(groups: Ints, probability: Floats, count: int) -> Floats:
    """Returns how far each group's sum may be from 1: half a unit of the last decimal per row."""
    allowance = np.zeros(count)
    for decimals in range(8, FEWEST_DECIMALS - 1, -1):
        finer = np.abs(probability - probability.round(decimals)) > 1e-10
        allowance[totals(groups, finer, count) == 0] = 0.499 * 10.0**-decimals
    return np.clip(allowance * totals(groups, probability > 0, count), NEGLIGIBLE, MOST_ROUNDING)


def within_one(probability: Floats) -> Floats:
    """Moves probabilities that lie a rounding error outside 0 to 1 onto the nearer end."""
    nearest = probability.clip(0, 1)
    return np.where(np.abs(probability - nearest) <= FLOAT_ERROR, nearest, probability)


def read_probabilities(table: Table) -> Floats:
    """Returns the column `probability` after checking it, or all ones if there is none."""
    if "probability" not in table:
        return np.ones(table.frame.height)
    table.require("probability")
    probability: Floats = table.array("probability")
    probability = within_one(probability)
    table.refuse((probability < 0) | (probability > 1), "Use one from 0 to 1.", "probability")
    return probability


def check_sums(table: Table, groups: Ints, subject: Callable[[int], str]) -> list[str]:
    """Checks that each group of rows sums to 1. Returns a note if some are off by rounding.

    `groups` has each row's group, and `subject` gives the words for a group in a message.
    """
    probability, count = read_probabilities(table), int(groups.max(initial=0)) + 1
    sums = totals(groups, probability, count)
    gaps = np.abs(sums - 1)[groups]
    if not (gaps > NEGLIGIBLE).any():
        return []

    def describe(row: int) -> str:
        return f"{subject(int(groups[row]))} sum to {sums[groups[row]]:.10g}"

    if len(wrong := np.flatnonzero(gaps > rounding_allowance(groups, probability, count)[groups])):
        fix = "Make them sum to 1. Fractions such as 1/3 are exact."
        fix = fix if "probability" in table else "Add a `probability` column."
        raise table.error(wrong[0], f"{describe(wrong[0])}. {fix}")
    return [
        f"In {table.sheet.name}, {describe(int(gaps.argmax()))}. That was taken for rounding, and "
        "such probabilities were scaled to sum to 1."
    ]
