"""A sweep's own tables, from the results folders of its combinations."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.assessment.intervals import Interval, over_seeds
from mcrun.results.result import Result
from mcrun.results.tables import Tables

ROUNDING = 1e-11
SEEDS_THAT_AGREE = 6  # so many equal gaps are no accident, although they give no interval
FIGURES = ("start_value", "rmse", "regret", "policy_value")
HIGHER_IS_BETTER = ("start_value", "policy_value")


@dataclass(frozen=True)
class Outcome:
    """What a comparison needs of one combination."""

    values: dict[str, Any]
    folder: str
    exact: float
    start: Interval  # the summary's
    runs: pl.DataFrame  # seed and FIGURES
    curve: pl.DataFrame | None
    changed_states: int | None
    digest: int  # equal for combinations that come to the very same

    def score(self, measure: str) -> Floats:
        """For each seed."""
        if measure == "squared_error":
            return ((self.runs["start_value"] - self.exact) ** 2).to_numpy()
        return self.runs[measure].to_numpy()


def read_outcome(values: dict[str, Any], result: Result, first: Result) -> Outcome:
    assert result.folder
    exact = result.summary["start_value"]["exact"]
    exact = math.nan if exact is None else exact
    if "runs" in result:
        runs, curve, changed = result["runs"], _over_seeds(result["curve"], exact), None
    else:
        runs = pl.DataFrame(
            {"seed": [None], "start_value": [exact]}, {"seed": pl.Int64, "start_value": pl.Float64}
        )
        curve, changed = None, _changed_states(result, first)
    unknown = pl.lit(None, pl.Float64)
    runs = runs.select("seed", *(pl.col(n) if n in runs else unknown.alias(n) for n in FIGURES))
    digest = hash((runs.hash_rows().sum(), "curve" in result and result["curve"].hash_rows().sum()))
    start = result.summary["start_value"]
    return Outcome(values, result.folder.name, exact, start, runs, curve, changed, digest)


def _over_seeds(curve: pl.DataFrame, exact: float) -> pl.DataFrame:
    episodes = curve["episode"].unique(maintain_order=True)

    def by_seed(name: str) -> Floats:
        column = curve[name].to_numpy() if name in curve else np.full(curve.height, np.nan)
        return column.reshape(-1, len(episodes))

    # As in the book, an estimate that doesn't exist yet counts as 0.
    estimates = np.nan_to_num(by_seed("start_value"))
    with np.errstate(all="ignore"):
        return pl.DataFrame(
            {
                "episode": episodes,
                "bias": estimates.mean(axis=0) - exact,
                "variance": estimates.var(axis=0),
                "mse": ((estimates - exact) ** 2).mean(axis=0),
                "n_estimated": np.isfinite(by_seed("start_value")).sum(axis=0),
                "rmse": by_seed("rmse").mean(axis=0),
                "regret": by_seed("regret").mean(axis=0),
                "mean_return": by_seed("mean_return").mean(axis=0),
            }
        )


def _changed_states(result: Result, first: Result) -> int | None:
    ours, theirs = result["policy"], first["policy"]
    if ours.schema != theirs.schema:
        return None
    states = result.layout["state_columns"]
    shared = ours.join(theirs, states, "semi")
    return shared.join(theirs, ours.columns, "anti").select(states).n_unique()


def ranking_measure(command: str, outcomes: list[Outcome], rank_by: str | None) -> str:
    """Estimators are judged by their error and learners by their regret, but policies by value."""
    if rank_by:
        return "squared_error" if rank_by == "mse" else rank_by
    graded = all(math.isfinite(outcome.exact) for outcome in outcomes)
    if command == "control":
        return "regret" if graded else "policy_value"
    policies = any(key.partition(".")[0] == "policy" for key in outcomes[0].values)
    return "squared_error" if graded and command == "predict" and not policies else "start_value"


def sweep_tables(command: str, measure: str, outcomes: list[Outcome]) -> Tables:
    def labelled(outcome: Outcome, table: pl.DataFrame) -> pl.DataFrame:
        if not outcome.values:
            return table
        return pl.DataFrame([outcome.values]).join(table, how="cross", maintain_order="left_right")

    tables = {
        "sweep": pl.concat(
            labelled(o, o.runs.with_columns(folder=pl.lit(o.folder))) for o in outcomes
        ),
        "ranking": _ranking(command, measure, outcomes),
    }
    if curves := [labelled(o, o.curve) for o in outcomes if o.curve is not None]:
        tables["curves"] = pl.concat(curves)
    return tables


@np.errstate(all="ignore")
def _ranking(command: str, measure: str, outcomes: list[Outcome]) -> pl.DataFrame:
    """Each combination against the best, seed by seed: they share seeds, and so some noise.

    One with an unknown figure in any seed has no mean, and so is neither best nor worse.
    """
    scores = [outcome.score(measure) for outcome in outcomes]
    losses = np.array([score.mean() for score in scores]) * (
        -1 if measure in HIGHER_IS_BETTER else 1
    )
    best = int(np.nanargmin(losses)) if np.isfinite(losses).any() else None
    lead = np.array([np.nan]) if best is None else scores[best]

    rows = []
    for index, (outcome, score) in enumerate(zip(outcomes, scores, strict=True)):
        # A summary knows when its start value's interval can't be trusted.
        mean = over_seeds(score, -np.inf if measure in HIGHER_IS_BETTER else 0)
        if measure in ("start_value", "squared_error") and command != "solve":
            mean = outcome.start
        row = outcome.values | _interval(mean, "mean", "ci_low", "ci_high")
        if command == "predict" and outcome.curve is not None:
            errors = outcome.curve.select("bias", "variance", "mse").row(-1, named=True)
            row |= (
                errors if outcome.start["estimate"] is not None else dict.fromkeys(errors, math.nan)
            )
        if command == "solve":
            row["changed_states"] = outcome.changed_states
        gaps = score - lead if len(score) == len(lead) else np.array([np.nan])
        gaps[np.abs(gaps) <= ROUNDING * np.abs(lead).max()] = 0
        row |= _interval(over_seeds(gaps), "difference", "difference_low", "difference_high")
        same = best is not None and outcome.digest == outcomes[best].digest
        row["verdict"] = "best" if index == best else _verdict(gaps, command == "solve" or same)
        rows.append(row)
    return pl.DataFrame(rows, infer_schema_length=None)


def _verdict(gaps: Floats, exact: bool) -> str:
    if not np.isfinite(gaps).all():
        return "unclear"
    if exact or (len(gaps) >= SEEDS_THAT_AGREE and np.ptp(gaps) == 0):
        return "worse" if gaps[0] else "tied"
    _, low, high = _interval(over_seeds(gaps), "mean", "low", "high").values()
    return "worse" if low * high > 0 else "unclear"


def _interval(found: Interval, *names: str) -> dict[str, float]:
    figures = found["estimate"], found["ci_low"], found["ci_high"]
    return {n: math.nan if f is None else f for n, f in zip(names, figures, strict=True)}
