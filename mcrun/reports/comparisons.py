"""Figures that compare: a sweep's combinations, and the candidates of `evaluate`."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.figure import Figure

from mcrun.arrays import Floats
from mcrun.reports import facts
from mcrun.reports.curves import by_seed, log_scale, lowest_of
from mcrun.reports.style import (
    BLUE,
    GREY,
    VERMILION,
    Picture,
    canvas,
    interval_rows,
    line_with_band,
    literal,
    room_for,
)
from mcrun.results.result import Result

MOST_NAMED_CURVES = 18
MOST_ROWS = 60
CURVES = {
    "mse": "mean squared error of the start value",
    "bias": "bias of the start value",
    "rmse": "mean rmse of the state values",
    "regret": "mean regret",
    "mean_return": "mean return while learning",
}


def titles(table: pl.DataFrame, keys: list[str]) -> list[str]:
    if not keys:
        return ["the config"] * table.height
    return [", ".join(map(facts.in_full, row)) for row in table.select(keys).rows()]


def combinations(result: Result) -> list[tuple[str, Result]]:
    """Each one's swept values as a title, and its results folder."""
    assert result.folder
    keys = result.summary["keys"]
    table = result["sweep"].unique([*keys, "folder"], maintain_order=True)
    folders = [Result.open(result.folder / Path(name).name) for name in table["folder"]]
    return list(zip(titles(table, keys), folders, strict=True))


def sweep_curves(result: Result, linear: bool) -> list[Picture]:
    keys, runs, members = result.summary["keys"], result.summary["runs"], combinations(result)
    named, pictures = len(members) <= MOST_NAMED_CURVES, []
    control = result.summary["swept_command"] == "control"
    for name in ("regret", "rmse", "mean_return") if control else ("mse", "bias", "rmse"):
        if name not in result["curves"] or not result["curves"][name].count():
            continue
        legend = room_for(title for title, _ in members) if named and keys else 0
        figure, [[axes]] = canvas(1, 1, 6.4 + legend, 4.2)
        for index, (title, member) in enumerate(members):
            style = (
                {} if named else {"color": colormaps["viridis"](index / len(members)), "ls": "-"}
            )
            label = f" {literal(title)}"  # a leading _ would hide it
            episodes, figures = _figures_by_seed(member, name)
            line_with_band(axes, episodes, figures, named, lowest_of(name), label=label, **style)
        axes.set(xscale="linear" if linear else "log", xlabel="episodes", ylabel=CURVES[name])
        axes.grid(alpha=0.3)
        zoomed = False
        if name == "bias":
            axes.axhline(0, color="black", linewidth=1)
        elif name == "mean_return":
            zoomed = zoom_past_start(axes, result["curves"][name].to_numpy())
        elif not linear:
            log_scale(axes, result["curves"][name].to_numpy())
        if legend:
            figure.legend(loc="outside right upper", title=literal(", ".join(keys)))
        caption = CURVES[name].capitalize() + (f", over {runs:,} seeds." if runs > 1 else ".")
        caption += " The first episodes lie below the frame." * zoomed
        if not named:
            caption += " Colours run from dark to light in the order of the table."
        elif runs > 1:
            caption += " The bands are 95% intervals."
        pictures.append(Picture(name.replace("_", "-"), caption, figure))
    return pictures


def zoom_past_start(axes: Any, returns: Floats) -> bool:
    """The first episodes may be worse by far, and would flatten all the rest."""
    middle, best = np.nanmedian(returns), np.nanmax(returns)
    if best > middle and np.nanmin(returns) < (floor := best - 6 * (best - middle)):
        axes.set_ylim(floor, best + (best - floor) / 20)
        return True
    return False


def _figures_by_seed(member: Result, name: str) -> tuple[Floats, Floats]:
    if name in ("regret", "mean_return"):
        return by_seed(member["curve"], name)
    episodes, figures = by_seed(member.scores(), "rmse" if name == "rmse" else "start_value")
    if name != "rmse":
        figures = figures - np.array(member.summary["start_value"]["exact"], float)
    figures = np.where(np.abs(figures) < 1e150, figures, np.nan)  # a line ends where it diverges
    return episodes, figures**2 if name == "mse" else figures


def sweep_ranking(result: Result) -> Picture:
    keys, measure = result.summary["keys"], result.summary["measure"]
    table, caption = result["ranking"], facts.ranking(result)[1]
    if table.height > MOST_ROWS:
        table = table.sort(pl.col("difference").abs(), nulls_last=True).head(MOST_ROWS)
        caption += f" These are the best {MOST_ROWS}."
    figure = ranked_rows(
        titles(table, keys), table, facts.mean_of(measure), measure.replace("_", " ")
    )
    figure.axes[0].set_ylabel(literal(", ".join(keys)))
    return Picture("ranking", caption, figure)


def ranked_rows(names: list[str], table: pl.DataFrame, mean: str, measure: str) -> Figure:
    """Each row's `mean` on the left, and its difference from the best on the right."""
    figure, [[left, right]] = canvas(1, 2, 4.2 + room_for(names) / 2, 1.2 + 0.26 * table.height)
    interval_rows(left, names, table, "mean", "ci_low", "ci_high")
    left.set_xlabel(mean)
    interval_rows(
        right, table["verdict"].to_list(), table, "difference", "difference_low", "difference_high"
    )
    right.axvline(0, color=GREY, linewidth=1)
    right.set_xlabel(f"{measure}, less that of the best")
    for axes in (left, right):
        axes.locator_params(axis="x", nbins=5)
    return figure


def evaluation(result: Result) -> list[Picture]:
    estimates, comparisons = result["estimates"], result["comparisons"]
    figure, [[axes]] = canvas(1, 1, 7.5, 1.2 + 0.24 * estimates.height)
    names = [
        f"{policy}: {estimator}" for policy, estimator in estimates["policy", "estimator"].rows()
    ]
    trusted = pl.when(pl.col("ci_low").is_not_null()).then("value")
    interval_rows(axes, names, estimates.with_columns(trusted), "value", "ci_low", "ci_high")
    if (
        doubted := estimates.select(pl.when(pl.col("ci_low").is_null()).then("value"))["value"]
    ).count():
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
