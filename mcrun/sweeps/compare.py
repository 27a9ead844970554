"""A sweep's own tables, from the results folders of its combinations."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.results.result import Result
from mcrun.results.tables import Tables
from mcrun.statistics.estimates import Comparison, Estimate, Interval, cells, estimate_in
from mcrun.statistics.intervals import ROUNDING, margin_of, over_seeds, verdict_of

FIGURES = ("start_value", "rmse", "regret", "policy_value")
MORE_FIGURES = ("q_rmse", "squared_error", "mean_rmse", "mean_regret", "mean_return")
PROBLEM_KEYS = ("env", "log", "gamma", "per", "horizon", "start")
WITH_BEST = ("difference", "difference_low", "difference_high", "verdict")
HIGHER_IS_BETTER = ("start_value", "policy_value", "mean_return")


@dataclass(frozen=True)
class Outcome:
    """What a comparison needs of one combination."""

    values: dict[str, Any]
    exact: float
    start: Estimate  # the summary's
    runs: pl.DataFrame  # seed, FIGURES, folder and MORE_FIGURES
    curve: pl.DataFrame | None
    changed_states: int | None
    digest: int  # equal for combinations that come to the very same

    def score(self, measure: str) -> Floats:
        """Returns the measure for each seed."""
        return self.runs[measure].to_numpy()


def read_outcome(values: dict[str, Any], result: Result, first: Result) -> Outcome:
    """Reads the outcome of a combination whose swept keys have these `values`.

    In a sweep of `solve`, its policy is compared with that of the `first` combination.
    """
    assert result.folder
    exact = result.summary["start_value"]["exact"]
    exact = math.nan if exact is None else exact
    if "runs" in result:
        scores = result.scores()
        last = scores.filter(pl.col("episode") == pl.col("episode").max())
        runs = result["runs"].with_columns(mean_return=_mean_returns(result["curve"]))
        if math.isfinite(exact):
            means = {f"mean_{n}": _means(scores, n) for n in ("rmse", "regret") if n in scores}
            error = (last["start_value"] - exact) ** 2
            runs = runs.with_columns(last["rmse"], last["q_rmse"], squared_error=error, **means)
        curve, changed = _over_seeds(result["curve"], scores, exact), None
    else:
        runs = pl.DataFrame(
            {"seed": [None], "start_value": [exact]}, {"seed": pl.Int64, "start_value": pl.Float64}
        )
        curve, changed = None, _changed_states(result, first)
    unknown = pl.lit(None, pl.Float64)
    runs = runs.with_columns(unknown.alias(n) for n in (*FIGURES, *MORE_FIGURES) if n not in runs)
    runs = runs.select("seed", *FIGURES, *MORE_FIGURES)
    digest = hash((runs.hash_rows().sum(), "curve" in result and result["curve"].hash_rows().sum()))
    runs.insert_column(1 + len(FIGURES), pl.lit(result.folder.name).alias("folder"))
    return Outcome(
        values=values,
        exact=exact,
        start=estimate_in(result.summary["start_value"], list(Interval.__annotations__)),
        runs=runs,
        curve=curve,
        changed_states=changed,
        digest=digest,
    )


def _means(scores: pl.DataFrame, name: str) -> pl.Series:
    """Returns each seed's mean of a figure over all episodes.

    The episodes between two checkpoints are taken to lie on a straight line.
    """
    figure, gap = pl.col(name), pl.col("episode").diff()
    between = pl.when(gap > 1).then((figure + figure.shift()) / 2 * (gap - 1)).otherwise(0)
    mean = (figure.sum() + between.sum()) / pl.col("episode").max()
    known = scores.filter(figure.is_not_nan() | (pl.col("episode") == pl.col("episode").max()))
    return known.group_by("seed", maintain_order=True).agg(mean)[name]


def _mean_returns(curve: pl.DataFrame) -> pl.Series:
    """Returns each seed's mean return, weighing each checkpoint by its number of episodes."""
    gap = (
        pl.col("episode").diff().fill_null(pl.col("episode")) * pl.col("mean_return").is_not_null()
    )
    mean = (pl.col("mean_return") * gap).sum() / gap.sum()
    return curve.group_by("seed", maintain_order=True).agg(mean)["mean_return"]


def _over_seeds(curve: pl.DataFrame, scores: pl.DataFrame, exact: float) -> pl.DataFrame:
    """Returns a row for each checkpoint, with its figures taken over all seeds."""
    episodes = curve["episode"].unique(maintain_order=True)

    def by_seed(name: str, table: pl.DataFrame = curve) -> Floats:
        column = table[name].to_numpy() if name in table else np.full(curve.height, np.nan)
        return column.reshape(-1, len(episodes))

    estimates = by_seed("start_value", scores)
    # One seed's error can't be split into a bias and a variance.
    comparable = estimates if len(estimates) > 1 else np.full_like(estimates, np.nan)
    with np.errstate(all="ignore"):
        return pl.DataFrame(
            {
                "episode": episodes,
                "bias": comparable.mean(axis=0) - exact,
                "variance": comparable.var(axis=0),
                "mse": ((estimates - exact) ** 2).mean(axis=0),
                "n_estimated": np.isfinite(by_seed("start_value")).sum(axis=0),
                "rmse": by_seed("rmse", scores).mean(axis=0),
                "regret": by_seed("regret").mean(axis=0),
                "mean_return": by_seed("mean_return").mean(axis=0),
                "q_rmse": by_seed("q_rmse", scores).mean(axis=0),
                "mean_length": by_seed("mean_length").mean(axis=0),
            }
        )


def _changed_states(result: Result, first: Result) -> int | None:
    """Counts the states where the policy differs from the first one's, if their columns agree."""
    ours, theirs = result["policy"], first["policy"]
    if ours.schema != theirs.schema:
        return None
    states = result.layout["state_columns"]
    shared = ours.join(theirs, states, "semi")
    return shared.join(theirs, ours.columns, "anti").select(states).n_unique()


def ranking_measure(command: str, outcomes: list[Outcome], rank_by: str | None) -> str:
    """Returns the measure to rank by, which is `rank_by` if that was given.

    Otherwise estimators are judged by their error and learners by their regret, but policies by
    their value.
    """
    if rank_by:
        return "squared_error" if rank_by == "mse" else rank_by
    graded = all(math.isfinite(outcome.exact) for outcome in outcomes)
    if command == "control":
        return "regret" if graded else "policy_value"
    policies = any(key.partition(".")[0] == "policy" for key in outcomes[0].values)
    return "squared_error" if graded and command == "predict" and not policies else "start_value"


def sweep_tables(command: str, measure: str, outcomes: list[Outcome], apart: list[str]) -> Tables:
    """Returns the tables `sweep` and `ranking`, and `curves` if the combinations have any.

    Combinations that differ in a key of `apart` aren't ranked against one another.
    """

    def labelled(outcome: Outcome, table: pl.DataFrame) -> pl.DataFrame:
        if not outcome.values:
            return table
        return pl.DataFrame([outcome.values]).join(table, how="cross", maintain_order="left_right")

    tables = {
        "sweep": pl.concat(labelled(o, o.runs) for o in outcomes),
        "ranking": _rankings(command, measure, outcomes, apart),
    }
    if curves := [labelled(o, o.curve) for o in outcomes if o.curve is not None]:
        tables["curves"] = pl.concat(curves)
    return tables


def problem_keys(swept: Iterable[str]) -> list[str]:
    """Returns the swept keys that make another problem, whose values mean something else."""
    return [key for key in swept if key.partition(".")[0] in PROBLEM_KEYS]


def _rankings(
    command: str, measure: str, outcomes: list[Outcome], apart: list[str]
) -> pl.DataFrame:
    """Returns a row for each combination, which sets it against the best on its own problem."""
    by_problem = defaultdict(list)
    for place, outcome in enumerate(outcomes):
        by_problem[tuple(outcome.values[key] for key in apart)].append(place)
    rows = {}
    for places in by_problem.values():
        rivals = [outcomes[place] for place in places]
        for place, row in zip(places, ranking(command, measure, rivals), strict=True):
            if len(rivals) == 1 and len(by_problem) > 1:
                row |= cells(Comparison(), WITH_BEST)
            rows[place] = row
    table = pl.DataFrame([rows[place] for place in sorted(rows)], infer_schema_length=None)
    return table.cast({"verdict": pl.String})


@np.errstate(all="ignore")
def ranking(command: str, measure: str, outcomes: list[Outcome]) -> list[dict[str, Any]]:
    """Sets each combination against the best, seed by seed, since they share some noise.

    One with an unknown figure in any seed has no mean, and so is neither best nor worse. One whose
    error is infinite is worse. One seed gives no verdict, since it can't tell a gap from noise.
    """
    scores = [outcome.score(measure) for outcome in outcomes]
    sign = -1 if measure in HIGHER_IS_BETTER else 1
    losses = sign * np.array([score.mean() for score in scores])
    best = int(np.nanargmin(losses)) if np.isfinite(losses).any() else None
    lead = np.array([np.nan]) if best is None else scores[best]

    margins = _Margins([score for score in scores if len(score) == len(lead)])
    rows = []
    for index, (outcome, score) in enumerate(zip(outcomes, scores, strict=True)):
        # A summary knows when its start value's interval can't be trusted.
        mean = over_seeds(score, -np.inf if measure in HIGHER_IS_BETTER else 0)
        if measure in ("start_value", "squared_error") and command != "solve":
            mean = outcome.start
        row = outcome.values | {"mean": mean.value, "ci_low": mean.ci_low, "ci_high": mean.ci_high}
        if command == "predict" and outcome.curve is not None:
            row |= outcome.curve.select("bias", "variance", "mse").row(-1, named=True)
        if command == "solve":
            row["changed_states"] = outcome.changed_states
        gaps = score - lead if len(score) == len(lead) else np.array([np.nan])
        gaps[np.abs(gaps) <= ROUNDING * np.abs(lead).max()] = 0
        exact = command == "solve" or (best is not None and outcome.digest == outcomes[best].digest)
        gap = gaps.mean()
        margin = margins.of(gaps)
        certain = np.ptp(gaps) == 0 and (exact or margins.no_accident(len(gaps), bool(gap)))
        clear = math.isinf(gap) or abs(gap) > margin
        verdict = None
        if command == "solve" or len(score) > 1:
            verdict = verdict_of(index == best, gap, clear, bool(certain))
        rows.append(row | cells(Comparison(gap, gap - margin, gap + margin, verdict), WITH_BEST))
    return rows


class _Margins:
    """Half the intervals of paired differences, such that all hold together 95% of the time.

    The best was picked from among all, so every pair counts, and not only those that are shown.
    """

    def __init__(self, scores: list[Floats]) -> None:
        table = np.array([score for score in scores if np.isfinite(score).all()], ndmin=2)
        count, seeds = table.shape
        self.pairs = max(count * (count - 1) / 2, 1)
        self.freedom = (count - 1) * (seeds - 1)
        residuals = table - table.mean(axis=0) if seeds else table
        self.pooled = (
            2 * residuals.var(axis=1).sum() * seeds / self.freedom if self.freedom > 0 else 0
        )

    def of(self, gaps: Floats) -> float:
        """Returns the margin of one pair's mean gap, or NaN if its gaps don't vary."""
        if len(gaps) < 2 or not np.ptp(gaps) > 0:
            return math.nan
        seeds, variance = len(gaps), gaps.var(ddof=1)
        if self.pairs == 1:
            return float(margin_of(np.sqrt(variance / seeds), seeds))
        # A few seeds say little of one pair's variance, and all pairs together say more. Either
        # way of judging gets half of the 5%.
        alone = margin_of(np.sqrt(variance / seeds), seeds, 2 * self.pairs)
        pooled = np.sqrt(max(variance, self.pooled) / seeds)
        return float(min(alone, margin_of(pooled, self.freedom + 1, 2 * self.pairs)))

    def no_accident(self, seeds: int, differ: bool) -> bool:
        """Says whether so many equal gaps, which give no interval, are too many for chance.

        By chance, each has the first one's sign half the time.
        """
        return bool(2 * 0.5**seeds * (self.pairs if differ else 1) <= 0.05)
