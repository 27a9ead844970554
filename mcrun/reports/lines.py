"""Figures of states that lie along a line."""

from typing import Any

import polars as pl

from mcrun.reports import places
from mcrun.reports.style import BLUE, GREY, VERMILION, Picture, canvas, literal
from mcrun.results.result import Result

MOST_MARKED = 40


def _panels(
    table: pl.DataFrame, layout: places.Layout, label: str
) -> tuple[Any, list[tuple[Any, Any]]]:
    """Returns a figure, and for each panel its axes and the filter that selects its rows."""
    panels = places.panels(table)
    figure, grid = canvas(len(panels), 1, 7, 3.8 if len(panels) == 1 else 2.6)
    for (axes,), panel in zip(grid, panels, strict=True):
        axes.set(
            xlabel=literal(layout["x"]),
            ylabel=label,
            title=literal(places.panel_title(layout, panel)),
        )
        axes.grid(alpha=0.3)
    return figure, [
        (axes, pl.col("#panel") == panel) for (axes,), panel in zip(grid, panels, strict=True)
    ]


def _legend(figure: Any) -> None:
    lines = [zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes]
    if len(known := {label: handle for pairs in lines for handle, label in pairs}) > 1:
        figure.legend(known.values(), known, loc="outside upper center", ncols=len(known))


def value_line(result: Result) -> Picture:
    """Draws the state values along the line, with their intervals and the exact values."""
    layout = places.layout_of(result)
    values = places.placed(result.first_seed("values"), layout, result).sort("#x")
    figure, panels = _panels(values, layout, "value")
    for axes, here in panels:
        table = values.filter(here)
        x, marker = table["#x"].to_numpy(), "o" if table.height <= MOST_MARKED else "."
        if "ci_low" in table and table["ci_low"].count():
            low, high = table["ci_low"].to_numpy(), table["ci_high"].to_numpy()
            axes.vlines(x, low, high, color=BLUE, alpha=0.35, label="95% interval")
        label = "estimate" if "exact" in table else "value"
        axes.plot(
            x, table["value"].to_numpy(), color=BLUE, marker=marker, markersize=3.5, label=label
        )
        if "exact" in table and table["exact"].count():
            axes.plot(
                x, table["exact"].to_numpy(), "--", color=VERMILION, linewidth=1.2, label="exact"
            )
    _legend(figure)
    caption = "State values."
    if values["value"].null_count():
        caption += " The line has gaps where there is no estimate."
    return Picture("values", caption, figure)


def policy_line(result: Result) -> Picture:
    """Draws the policy's actions along the line, with the optimal ones where they are known."""
    layout = places.layout_of(result)
    policy = result.first_seed("policy")
    numeric = places.has_numeric_actions(layout)
    actions = list(layout["symbols"])
    height = pl.col("action").replace_strict(
        {a: float(a if numeric else i) for i, a in enumerate(actions)}
    )
    taken = places.placed(policy, layout, result).with_columns(height.alias("#height"))
    figure, panels = _panels(taken, layout, "action")
    for axes, here in panels:
        table = taken.filter(here)
        if "optimal" in result:
            best = (
                places.placed(result["optimal"], layout, result)
                .filter(here)
                .with_columns(height.alias("#height"))
            )
            axes.scatter(
                best["#x"],
                best["#height"],
                s=34,
                facecolors="none",
                edgecolors=GREY,
                linewidths=0.6,
                label="optimal",
            )
            wrong = table.join(best, ["#x", "action"], "anti")
            if wrong.height:
                axes.scatter(
                    wrong["#x"],
                    wrong["#height"],
                    s=34,
                    marker="x",
                    color=VERMILION,
                    label="not optimal",
                )
        axes.scatter(
            table["#x"],
            table["#height"],
            s=12 * table["probability"].to_numpy(),
            color=BLUE,
            label="chosen",
        )
        if numeric:
            axes.locator_params(axis="y", integer=True)
        else:
            axes.set_yticks(range(len(actions)), map(literal, actions))
            axes.set_ylim(-0.6, len(actions) - 0.4)
    _legend(figure)
    caption = "The policy's action in each state."
    if (taken["probability"] < 1).any():
        caption += " A smaller dot is a lower probability."
    return Picture("policy", caption, figure)
