"""The columns of `runs.csv` that hold each seed's estimates and comparisons.

A summary is made from that table alone, since a sweep may have stored its seeds long before.
"""

import polars as pl

from mcrun.statistics.estimates import Estimate, comparison_in, estimate_in
from mcrun.statistics.intervals import over_seeds

# Each holds an Estimate.
START = ("start_value", "stderr", "ci_low", "ci_high")
POLICY = ("policy_value", "policy_stderr", "policy_ci_low", "policy_ci_high")
GIVEN = ("initial_value", "initial_stderr", "initial_ci_low", "initial_ci_high")
LOGGER = ("logged_value", "logged_stderr", "logged_ci_low", "logged_ci_high")

# Each holds a Comparison of the learned policy.
WITH_GIVEN = ("gain", "gain_low", "gain_high")
AS_LEARNED = ("learned_gain", "learned_gain_low", "learned_gain_high")  # even if it wasn't written
WITH_LOGGER = ("difference", "difference_low", "difference_high", "verdict", "estimator", "reason")


def over_runs(runs: pl.DataFrame, columns: tuple[str, ...]) -> Estimate:
    """Returns one seed's own estimate or difference, or else the mean over the seeds."""
    if runs.height > 1:
        return over_seeds(runs[columns[0]].cast(pl.Float64).to_numpy())
    row = runs.row(0, named=True)
    if columns in (WITH_GIVEN, AS_LEARNED, WITH_LOGGER):
        return comparison_in(row, columns).estimate
    return estimate_in(row, columns)
