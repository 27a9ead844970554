"""Figures of states that form no grid."""

import numpy as np
import polars as pl
from matplotlib.colors import LogNorm

from mcrun.reports import places
from mcrun.reports.style import (
    BLUE,
    GREY,
    VERMILION,
    Picture,
    canvas,
    interval_rows,
    literal,
    room_for,
)
from mcrun.results.result import Result

MOST_NAMED = 40
MOST_POINTS = 2000
MOST_ACTIONS = 25


def value_plot(result: Result) -> Picture:
    """Draws the values of a few states by name.

    Those of many are drawn against the exact values, or as a histogram if none are known.
    """
    values = places.drawn(result.first_seed("values"), result)
    unknown = values["value"].null_count()
    omitted = f" {unknown:,} have no estimate." if unknown and values.height > MOST_NAMED else ""
    graded = "exact" in values and values["exact"].count() > 0
    if values.height > MOST_NAMED:
        values = values.drop_nulls("value")
    if values.height <= MOST_NAMED:
        names = places.state_names(values, result.layout)
        figure, [[axes]] = canvas(1, 1, 5.6 + room_for(names), 1.3 + 0.24 * values.height)
        interval_rows(axes, names, values, "value", "ci_low", "ci_high")
        if graded:
            axes.plot(
                values["exact"],
                range(values.height),
                "|",
                color=VERMILION,
                ms=13,
                mew=1.5,
                label="exact",
            )
            figure.legend(loc="outside upper center", ncols=2)
        axes.set(xlabel="value", ylabel=literal(", ".join(result.layout["state_columns"])))
        return Picture(
            "values", "State values, with 95% intervals where they hold." + omitted, figure
        )

    if not graded:
        figure, [[axes]] = canvas(1, 1, 6.4, 3.8)
        axes.hist(values["value"], bins=40, color=BLUE)
        axes.set(xlabel="value", ylabel="states")
        return Picture("values", f"The values of {values.height:,} states.{omitted}", figure)

    values = values.drop_nulls("exact")
    exact, estimate = values["exact"].to_numpy(), values["value"].to_numpy()
    figure, [[left, right]] = canvas(1, 2, 4.6, 4.2)
    for axes, origin, label in (
        (left, 0 * exact, "estimate"),
        (right, exact, "estimate less exact"),
    ):
        if values.height <= MOST_POINTS:
            low, high = (values[end].to_numpy() - origin for end in ("ci_low", "ci_high"))
            axes.vlines(exact, low, high, color=BLUE, alpha=0.35, linewidth=0.8)
            axes.plot(exact, estimate - origin, ".", color=BLUE, markersize=4)
        else:
            cells = axes.hexbin(exact, estimate - origin, gridsize=60, mincnt=1, norm=LogNorm())
            figure.colorbar(cells, ax=axes, label="states")
        axes.set(xlabel="exact value", ylabel=label)
    left.axline((exact[0], exact[0]), slope=1, color=GREY, linewidth=1, label="no error")
    right.axhline(0, color=GREY, linewidth=1)
    left.legend()
    bars = ", with 95% intervals where they hold" if values.height <= MOST_POINTS else ""
    return Picture(
        "values",
        f"Estimates against exact values in {values.height:,} states{bars}.{omitted}",
        figure,
    )


def policy_plot(result: Result) -> Picture:
    """Draws the actions of a few states by name, or else counts the states for each action."""
    layout = result.layout
    chosen = places.drawn(places.choices(result), result)
    policy = places.drawn(result.first_seed("policy"), result)
    graded = places.is_graded(result)
    actions = result.first_seed("action_values")["action"].unique(maintain_order=True).to_list()
    if chosen.height <= MOST_NAMED and len(actions) <= MOST_ACTIONS:
        names = places.state_names(chosen, layout)
        slant = 0.7 * room_for(actions)
        width = 3.2 + 0.3 * len(actions) + max(room_for(names), slant)
        figure, [[axes]] = canvas(1, 1, width, 1.5 + 0.24 * len(names) + slant)

        def mark(table: pl.DataFrame, **style: object) -> None:
            cells = zip(table["action"], places.state_names(table, layout), strict=True)
            points = np.array([(actions.index(a), names.index(s)) for a, s in cells]).reshape(-1, 2)
            axes.scatter(*points.T, **style)

        mark(policy, s=45 * policy["probability"].to_numpy(), color=BLUE, label="chosen")
        if graded:
            mark(
                places.drawn(result["optimal"], result).join(
                    chosen, layout["state_columns"], "semi"
                ),
                s=130,
                facecolors="none",
                edgecolors=GREY,
                label="optimal",
            )
            wrong = policy.join(result["optimal"], result["optimal"].columns, "anti")
            mark(wrong, s=70, marker="x", color=VERMILION, label="not optimal")
            figure.legend(loc="outside upper center", ncols=3, columnspacing=0.8, handletextpad=0.1)
        turned = {"rotation": 45, "ha": "right"} if max(map(len, actions)) > 4 else {}
        axes.set_xticks(range(len(actions)), map(literal, actions), **turned)
        axes.set_yticks(range(len(names)), map(literal, names))
        axes.set(
            xlabel="action",
            ylabel="state",
            xlim=(-0.6, len(actions) - 0.4),
            ylim=(len(names) - 0.4, -0.6),
        )
        axes.grid(alpha=0.2)
        return Picture("policy", "The policy's action in each state.", figure)

    counts = (
        chosen.group_by(
            pl.when("#tied").then(pl.lit("(at random)")).otherwise("action").alias("action")
        )
        .agg(pl.len(), pl.col("#wrong").sum())
        .sort("len", "action", descending=[True, False])
    )
    rest = ""
    if counts.height > MOST_ACTIONS:
        rest = f" {counts.height - MOST_ACTIONS:,} rarer actions aren't shown."
    counts = counts.head(MOST_ACTIONS)
    figure, [[axes]] = canvas(1, 1, 5.6 + room_for(counts["action"]), 1.3 + 0.28 * counts.height)
    rows, right = range(counts.height), counts["len"] - counts["#wrong"]
    axes.barh(rows, right, color=BLUE, label="optimal")
    if graded:
        axes.barh(
            rows, counts["#wrong"], left=right, color=VERMILION, hatch="//", label="not optimal"
        )
        figure.legend(loc="outside upper center", ncols=2)
    axes.set_yticks(rows, [literal(places.action_name(layout, a)) for a in counts["action"]])
    axes.invert_yaxis()
    axes.set(xlabel="states", ylabel="action")
    return Picture("policy", "In how many states the policy takes each action." + rest, figure)
