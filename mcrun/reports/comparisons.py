"""Figures that set estimates side by side, and those of a log."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from mcrun.reports.style import BLUE, GREY, VERMILION, Picture, canvas, interval_rows, room_for
from mcrun.results.result import Result


def ranked_rows(names: list[str], table: pl.DataFrame, mean: str, measure: str) -> Figure:
    """Draws each row's mean, and beside it any difference from the best.

    `mean` and `measure` are the words for the two axes.
    """
    panels = 2 if table["difference"].count() else 1
    width = 4.2 + room_for(names) / panels
    figure, [row] = canvas(1, panels, width, 1.2 + 0.26 * table.height)
    interval_rows(row[0], names, table, "mean", "ci_low", "ci_high")
    row[0].set_xlabel(mean)
    if panels == 2:
        verdicts = table["verdict"].fill_null("").to_list()
        interval_rows(row[1], verdicts, table, "difference", "difference_low", "difference_high")
        _zoom_past_the_worst(row[1], table)
        row[1].axvline(0, color=GREY, linewidth=1)
        row[1].set_xlabel(f"{measure}, less that of the best")
    for axes in row:
        axes.locator_params(axis="x", nbins=5)
    return figure


def _zoom_past_the_worst(axes: Any, table: pl.DataFrame) -> None:
    """Lets an arrow stand for a poor baseline, which would hide the contenders' intervals."""
    gaps = table["difference"].to_numpy()
    ends = table.select("difference", "difference_low", "difference_high").to_numpy().astype(float)
    reach = np.nan_to_num(np.abs(ends), posinf=0).max(axis=1)
    usual = np.median(reach[reach > 0]) if (reach > 0).sum() > 2 else np.inf
    if (far := np.abs(gaps) > 10 * usual).any():
        low, high = min(np.nanmin(ends[~far]), 0), max(np.nanmax(ends[~far]), 0)
        low, high = low - (high - low) / 10, high + (high - low) / 10
        axes.set_xlim(low, high)
        for row in np.flatnonzero(far):
            edge, marker = (low, "<") if gaps[row] < 0 else (high, ">")
            axes.plot(edge, row, marker, color=BLUE, clip_on=False)


def evaluation(result: Result) -> list[Picture]:
    """Draws the paired differences and the estimates of `evaluate`."""
    estimates, comparisons = result["estimates"], result["comparisons"]
    figure, [[axes]] = canvas(1, 1, 7.5, 1.2 + 0.24 * estimates.height)
    names = [
        f"{policy}: {estimator}" for policy, estimator in estimates["policy", "estimator"].rows()
    ]
    trusted = pl.when(pl.col("ci_low").is_not_null()).then("value")
    interval_rows(axes, names, estimates.with_columns(trusted), "value", "ci_low", "ci_high")
    doubted = estimates.select(pl.when(pl.col("ci_low").is_null()).then("value"))["value"]
    if doubted.count():
        axes.plot(doubted, range(len(names)), "x", color=GREY, label="not trusted")
    exact = estimates.join(result["diagnostics"], "policy", "left", maintain_order="left")["exact"]
    if exact.count():
        axes.plot(exact, range(len(exact)), "|", color=VERMILION, ms=15, mew=1.5, label="exact")
    figure.legend(loc="outside upper center", ncols=3)
    axes.set_xlabel("value of an episode")

    paired, [[axes]] = canvas(1, 1, 7.5, 1.2 + 0.3 * comparisons.height)
    names = [
        f"{a} - {b}: {verdict}"
        for a, b, verdict in comparisons["policy", "against", "verdict"].rows()
    ]
    interval_rows(axes, names, comparisons, "difference", "ci_low", "ci_high")
    axes.axvline(0, color=GREY, linewidth=1)
    axes.set_xlabel("difference in value")
    return [
        Picture("comparisons", "Paired differences, with 95% intervals where they hold.", paired),
        Picture(
            "estimates",
            "Each policy by each estimator, with 95% intervals where they hold.",
            figure,
        ),
    ]


def logged_episodes(result: Result) -> Picture:
    """Draws histograms of the returns and the lengths of the episodes of `sample`."""
    discount = pl.lit(result.summary["gamma"]).pow(pl.col("step"))
    episodes = (
        result["episodes"]
        .group_by("episode")
        .agg(pl.len(), (discount * pl.col("reward")).sum().alias("#return"))
    )
    figure, [[left, right]] = canvas(1, 2, 4.2, 3.4)
    for axes, column, label in ((left, "#return", "return"), (right, "len", "rows")):
        values, counts = np.unique(episodes[column].to_numpy(), return_counts=True)
        if len(values) <= 30:
            axes.bar(values, counts, 0.8 * min(np.diff(values), default=1), color=BLUE)
        else:
            axes.hist(values, 30, weights=counts, color=BLUE)
        axes.set(xlabel=label, ylabel="episodes")
    return Picture("episodes", "The returns and lengths of the logged episodes.", figure)
