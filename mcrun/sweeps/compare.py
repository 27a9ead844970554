"""A sweep's own tables, from the results folders of its combinations."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.assessment.intervals import over_seeds
from mcrun.experiment.result import Result
from mcrun.experiment.tables import Tables

FIGURES = ("start_value", "rmse", "regret")


@dataclass(frozen=True)
class Outcome:
    """What a comparison needs of one combination."""

    values: dict[str, Any]
    folder: str
    exact: float
    start: dict[str, Any]  # the summary's
    runs: pl.DataFrame  # seed and FIGURES
    curve: pl.DataFrame | None
    changed_states: int | None

    def figure(self, name: str) -> Floats:
        return self.runs[name].to_numpy()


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
    return Outcome(
        values, result.folder.name, exact, result.summary["start_value"], runs, curve, changed
    )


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
            }
        )


def _changed_states(result: Result, first: Result) -> int | None:
    ours, theirs = result["policy"], first["policy"]
    if ours.schema != theirs.schema:
        return None
    states = result.layout["state_columns"]
    shared = ours.join(theirs, states, "semi")
    return shared.join(theirs, ours.columns, "anti").select(states).n_unique()


def ranking_measure(command: str, outcomes: list[Outcome]) -> str:
    graded = all(math.isfinite(outcome.exact) for outcome in outcomes)
    return {"predict": "squared_error", "control": "regret"}.get(
        command if graded else "", "start_value"
    )


def sweep_tables(command: str, outcomes: list[Outcome]) -> Tables:
    def labelled(outcome: Outcome, table: pl.DataFrame) -> pl.DataFrame:
        if not outcome.values:
            return table
        return pl.DataFrame([outcome.values]).join(table, how="cross", maintain_order="left_right")

    tables = {
        "sweep": pl.concat(
            labelled(o, o.runs.with_columns(folder=pl.lit(o.folder))) for o in outcomes
        ),
        "ranking": _ranking(command, outcomes),
    }
    if curves := [labelled(o, o.curve) for o in outcomes if o.curve is not None]:
        tables["curves"] = pl.concat(curves)
    return tables


@np.errstate(all="ignore")
def _ranking(command: str, outcomes: list[Outcome]) -> pl.DataFrame:
    """Each combination against the best, seed by seed: they share seeds, and so some noise."""
    measure = ranking_measure(command, outcomes)
    scores = [
        (np.nan_to_num(o.figure("start_value")) - o.exact) ** 2
        if measure == "squared_error"
        else o.figure(measure)
        for o in outcomes
    ]
    losses = np.array([score.mean() for score in scores]) * (-1 if measure == "start_value" else 1)
    best = int(np.nanargmin(losses)) if np.isfinite(losses).any() else None

    rows = []
    for index, (outcome, score) in enumerate(zip(outcomes, scores, strict=True)):
        own = measure == "regret" or command == "solve"
        mean = over_seeds(score) if own else outcome.start
        row = outcome.values | _interval(mean, "mean", "ci_low", "ci_high")
        if command == "predict" and outcome.curve is not None:
            row |= outcome.curve.select("bias", "variance", "mse").row(-1, named=True)
        if command == "solve":
            row["changed_states"] = outcome.changed_states
        paired = best is not None and len(score) == len(scores[best])
        gaps = score - scores[best or 0] if paired else np.array([np.nan])
        row |= _interval(over_seeds(gaps), "difference", "difference_low", "difference_high")
        # Exact answers need no interval; nor do seeds that all show the same gap.
        certain = command == "solve" or (len(gaps) >= 5 and np.ptp(gaps) == 0)
        clear = row["difference_low"] * row["difference_high"] > 0 or (certain and gaps[0] != 0)
        tied = "tied" if certain and gaps[0] == 0 else "unclear"
        row["verdict"] = "best" if index == best else "worse" if clear else tied
        rows.append(row)
    return pl.DataFrame(rows, infer_schema_length=None)


def _interval(found: dict[str, float | None], *names: str) -> dict[str, float]:
    figures = (found[key] for key in ("estimate", "ci_low", "ci_high"))
    return {n: math.nan if f is None else f for n, f in zip(names, figures, strict=True)}
