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

Curves = dict[str, Floats]  # by figure. Each has a row for a seed, and a column for a checkpoint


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
    curve = changed = None
    if "runs" in result:
        seeds = result["runs"]["seed"]
        figures, curve = _figures_of_runs(result, exact)
    else:
        seeds = pl.Series("seed", [None], pl.Int64)
        figures = {"start_value": np.array([exact])}
        changed = _changed_states(result, first)
    unknown = np.full(len(seeds), np.nan)
    runs = {
        "seed": seeds,
        **{name: figures.get(name, unknown) for name in FIGURES},
        "folder": [result.folder.name] * len(seeds),
        **{name: figures.get(name, unknown) for name in MORE_FIGURES},
    }
    numbers = b"".join(column.tobytes() for column in figures.values())
    return Outcome(
        values=values,
        exact=exact,
        start=estimate_in(result.summary["start_value"], list(Interval.__annotations__)),
        runs=pl.DataFrame(runs),
        curve=curve,
        changed_states=changed,
        digest=hash((numbers, "curve" in result and result["curve"].hash_rows().sum())),
    )


@np.errstate(all="ignore")
def _figures_of_runs(result: Result, exact: float) -> tuple[dict[str, Floats], pl.DataFrame]:
    """Returns each seed's figures, and the curve over all seeds."""
    runs = result["runs"]
    curve = _by_seed(result["curve"], runs.height)
    scores = _by_seed(result.scores(), runs.height)
    episodes = curve["episode"][0]

    figures = {name: _numbers(runs[name]) for name in (*FIGURES, *MORE_FIGURES) if name in runs}
    figures["mean_return"] = _mean_returns(curve["mean_return"], episodes)
    if math.isfinite(exact):
        figures["rmse"] = scores["rmse"][:, -1]
        figures["q_rmse"] = scores["q_rmse"][:, -1]
        figures["squared_error"] = (scores["start_value"][:, -1] - exact) ** 2
        figures["mean_rmse"] = _means(scores["rmse"], episodes)
        figures["mean_regret"] = _means(scores["regret"], episodes)
    return figures, _over_seeds(curve, scores, exact)


def _numbers(column: pl.Series) -> Floats:
    return np.asarray(column.to_numpy(), np.float64)


def _by_seed(table: pl.DataFrame, seeds: int) -> Curves:
    """Returns a curve's columns as arrays. One that the table lacks is unknown throughout."""
    unknown = np.full((seeds, table.height // seeds), np.nan)
    columns = {column.name: _numbers(column).reshape(seeds, -1) for column in table}
    return defaultdict(lambda: unknown, columns)


def _means(figures: Floats, episodes: Floats) -> Floats:
    """Returns each seed's mean of a figure over all episodes.

    The episodes between two checkpoints at which it is known are taken to lie on a straight line.
    """
    is_known = ~np.isnan(figures)
    is_known[:, -1] = True  # without the last figure, the mean is unknown too
    places = np.where(is_known, np.arange(len(episodes)), -1)
    previous = np.maximum.accumulate(places, axis=1)[:, :-1]  # for each but the first checkpoint
    skipped = episodes[1:] - episodes[previous] - 1
    middle = (figures[:, 1:] + np.take_along_axis(figures, previous, axis=1)) / 2
    has_gap = is_known[:, 1:] & (previous >= 0) & (skipped > 0)
    total = figures.sum(axis=1, where=is_known) + (middle * skipped).sum(axis=1, where=has_gap)
    return np.asarray(total / episodes[-1])


def _mean_returns(returns: Floats, episodes: Floats) -> Floats:
    """Returns each seed's mean return, weighing each checkpoint by its number of episodes."""
    weights = np.diff(episodes, prepend=0) * ~np.isnan(returns)
    return np.asarray(np.nansum(returns * weights, axis=1) / weights.sum(axis=1))


def _over_seeds(curve: Curves, scores: Curves, exact: float) -> pl.DataFrame:
    """Returns a row for each checkpoint, with its figures taken over all seeds."""
    estimates = scores["start_value"]
    # One seed's error can't be split into a bias and a variance.
    comparable = estimates if len(estimates) > 1 else np.full_like(estimates, np.nan)
    return pl.DataFrame(
        {
            "episode": curve["episode"][0].astype(np.int64),
            "bias": comparable.mean(axis=0) - exact,
            "variance": comparable.var(axis=0),
            "mse": ((estimates - exact) ** 2).mean(axis=0),
            "n_estimated": np.isfinite(curve["start_value"]).sum(axis=0),
            "rmse": scores["rmse"].mean(axis=0),
            "regret": curve["regret"].mean(axis=0),
            "mean_return": curve["mean_return"].mean(axis=0),
            "q_rmse": scores["q_rmse"].mean(axis=0),
            "mean_length": curve["mean_length"].mean(axis=0),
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
        labels = [pl.Series(key, [value] * table.height) for key, value in outcome.values.items()]
        return pl.DataFrame([*labels, *table])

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
            row |= {name: outcome.curve[name][-1] for name in ("bias", "variance", "mse")}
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
