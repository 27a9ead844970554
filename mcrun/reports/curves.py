"""The figures of learning curves."""

from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.reports.style import BLUE, PALETTE, Picture, canvas, line_with_band
from mcrun.results.result import Result

SPIKE = 10  # a figure that is so many times the usual size would flatten the rest
MOST_LINES = 10  # up to so many runs, each has its own line
TITLES = {
    "start_value": "the learner's estimate of the start value",
    "rmse": "root mean squared error of the state values",
    "q_rmse": "root mean squared error of the action values",
    "regret": "regret of the greedy policy",
    "mean_return": "mean return since the last checkpoint",
    "mean_length": "steps per episode",
}


def learning_curves(result: Result, linear: bool) -> list[Picture]:
    """Draws each figure of `TITLES` that the result's curve has against the episodes."""
    curve, exact = result["curve"], result.summary["start_value"]["exact"]
    work = "thousands of sampled steps" if result.summary.get("sampled") else "episodes"
    pictures = []
    for name, title in TITLES.items():
        if name not in curve or not curve[name].count():
            continue
        if name == "mean_length" and not lengths_tell(result.summary["command"], curve):
            continue
        figure, [[axes]] = canvas(1, 1, 6.4, 3.8)
        episodes, runs = by_seed(curve, name)
        band = name != "start_value" or result.summary["start_value"]["ci_low"] is not None
        log = lowest_of(name) == 0 and not linear
        how = _draw_runs(axes, episodes, runs, band=band, lowest=lowest_of(name), log=log)
        axes.set(xscale="linear" if linear else "log", xlabel=work, ylabel=title)
        if log:
            log_scale(axes, runs)
        if name == "start_value" and exact is not None:
            axes.axhline(
                exact, color="black", linewidth=1, linestyle="--", label=f"exact: {exact:.5g}"
            )
        caption = f"{title.capitalize()}: {how}."
        if lowest_of(name) < 0:
            drawn = runs if len(runs) <= MOST_LINES else runs.mean(axis=0, keepdims=True)
            caption += make_room_for_spikes(axes, drawn, linear)
        if len(axes.get_legend_handles_labels()[0]) > 1:
            axes.legend()
        axes.grid(alpha=0.3)
        pictures.append(Picture(name.replace("_", "-"), caption, figure))
    return pictures


def lengths_tell(command: str, curve: pl.DataFrame) -> bool:
    """Says whether the episodes' lengths are worth a figure. Only control changes them."""
    return command == "control" and curve["mean_length"].drop_nulls().n_unique() > 1


def lowest_of(name: str) -> float:
    """Returns the lowest value that a measure can have, which is 0 for an error or a length."""
    return 0 if name.endswith(("mse", "regret", "error", "length")) else -np.inf


def by_seed(curve: pl.DataFrame, name: str) -> tuple[Floats, Floats]:
    """Returns the checkpoints, and a row of figures for each seed.

    The row of a seed that was stopped ends in NaN.
    """
    episodes, column = np.unique(curve["episode"].to_numpy(), return_inverse=True)
    seeds, row = np.unique(curve["seed"].to_numpy(), return_inverse=True)
    runs = np.full((len(seeds), len(episodes)), np.nan)
    runs[row, column] = curve[name].to_numpy()
    return episodes, runs


def _draw_runs(
    axes: Any, episodes: Floats, runs: Floats, band: bool, lowest: float, log: bool
) -> str:
    """Draws the runs or their mean or both, and returns the caption's words for that."""
    few = len(runs) <= MOST_LINES
    alone = len(runs) == 1
    if few:
        for index, run in enumerate(runs):
            known = np.isfinite(run)
            style: dict[str, Any] = {"color": PALETTE[index % len(PALETTE)]}
            style |= {"marker": ".", "markersize": 4} if alone else {"linewidth": 0.8}
            if index == 0:
                style["label"] = "this run" if alone else "each run, in colour"
            axes.plot(episodes[known], run[known], "-", **style)
    if alone:
        return "one run"
    colour = "black" if few else BLUE
    band = band and not few  # a few runs show their own spread
    line_with_band(
        axes, episodes, runs, band=band, lowest=lowest, log=log, color=colour, label="mean"
    )
    if few:
        return f"each of {len(runs)} runs, and their mean"
    drawn = f"the mean of {len(runs):,} runs"
    if band:
        drawn += " with its 95% interval"
        if log:
            drawn += " where that is clear of 0"
    return drawn


def log_scale(axes: Any, figures: Floats) -> None:
    """Makes the y axis logarithmic where that helps, since errors fall by powers of ten.

    An error that reaches 0 gets a short linear stretch to land on.
    """
    positive = figures[figures > 0]
    if not len(positive):
        return
    if (figures == 0).any():
        axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())), linscale=0.5)
        axes.set_ylim(-positive.min() / 20, 1.5 * positive.max())
    elif positive.max() > 10 * positive.min():  # otherwise its ticks would say little
        axes.set_yscale("log")
        axes.set_ylim(positive.min() / 1.5, 1.5 * positive.max())


def make_room_for_spikes(axes: Any, curves: Floats, linear: bool) -> str:
    """Keeps some huge figures from flattening the rest of the curves, which are given as rows.

    Returns a sentence for the caption, if it has changed the y axis.
    """
    sizes = np.abs(curves)
    late = sizes[:, sizes.shape[1] // 2 :]
    if not np.isfinite(late).any():
        return ""
    usual = np.nanquantile(late, 0.9)
    if not 0 < SPIKE * usual < np.nanmax(sizes):
        return ""
    if linear:
        shown = np.clip(curves, -SPIKE / 2 * usual, SPIKE / 2 * usual)
        margin = usual / 2
        axes.set_ylim(np.nanmin(shown) - margin, np.nanmax(shown) + margin)
        return " Some figures are so large that they lie outside the frame."
    edge = 10 ** np.floor(np.log10(usual))
    axes.set_yscale("symlog", linthresh=edge)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.autoscale(axis="y")
    return f" Beyond ±{edge:g}, the axis is logarithmic."
