"""Where states lie in a picture, and what a policy chooses in them."""

import base64
from typing import Any

import numpy as np
import polars as pl

from mcrun.errors import counted
from mcrun.results.result import Result

MOST_PANELS = 6
MOST_SIDE = 400  # different values along one axis of a grid
ARROWS = {"up": "↑", "right": "→", "down": "↓", "left": "←"}
MIXED = "?"
NEARLY_SURE = 0.9
MOST_MIXED = 3

Layout = dict[str, Any]


def layout_of(result: Result) -> Layout:
    """Returns the environment's own layout, or else one that fits the shape of the state.

    One column of numbers gives a line, and two a grid. One more with few values gives panels.
    If nothing fits, the layout has no `x`.
    """
    layout = result.layout
    if "x" in layout or "shapeless" in layout or "values" not in result:
        return layout
    states = drawn(result.first_seed("values"), result).select(layout["state_columns"])
    sizes = {name: size for name in states.columns if (size := states[name].n_unique()) > 1}
    axes = [name for name in sizes if not _numbers(states[name]).null_count()]
    smallest = min(sizes, key=lambda name: (name in axes, sizes[name]), default=None)
    small = smallest is not None and len(sizes) > 1 and sizes[smallest] <= MOST_PANELS
    has_panel = small and (len(sizes) == 3 or smallest not in axes or sizes[str(smallest)] == 2)
    axes = [name for name in axes if not (has_panel and name == smallest)]
    fits = len(axes) == 1 or (len(axes) == 2 and max(sizes[name] for name in axes) <= MOST_SIDE)
    if not fits or len(axes) + has_panel != len(sizes):
        return layout
    x, *y = reversed(axes) if axes[0] == "row" or "time" in axes else axes
    found: Layout = {"x": x, "inferred": True}
    if y:
        found["y"] = y[0]
    if has_panel:
        found["panel"] = smallest
    return layout | found | {"symbols": _symbols(result)}


def _numbers(labels: pl.Series) -> pl.Series:
    return labels.cast(pl.Float64, strict=False).fill_nan(None)


def _symbols(result: Result) -> dict[str, str]:
    """Returns a short sign for each action. Numbers stand for themselves, in their order."""
    actions = result.first_seed("action_values")["action"].unique(maintain_order=True)
    if not _numbers(actions).null_count():
        return {action: action for action in sorted(actions, key=float)}
    if set(actions) <= set(ARROWS):
        return {action: ARROWS[action] for action in actions}
    letters = [action[:1].upper() for action in actions]
    usable = len(set(letters)) == len(letters) and all(map(str.isalpha, letters))
    return {a: letters[i] if usable else str(i + 1) for i, a in enumerate(actions)}


def has_numeric_actions(layout: Layout) -> bool:
    """Says whether each action is its own symbol, as numbers are."""
    return all(action == symbol for action, symbol in layout["symbols"].items())


def drawn(table: pl.DataFrame, result: Result) -> pl.DataFrame:
    """Returns the table without the states that no episode comes to, or where nothing happens."""
    layout, values = result.layout, result.first_seed("values")
    own = "x" in layout and "only" not in layout  # an environment's own picture shows all
    if own:
        return table
    bits = np.frombuffer(base64.b64decode(layout.get("undrawn", "")), np.uint8)
    kept = values.filter(np.unpackbits(bits, count=values.height) == 0) if len(bits) else values
    if "undrawn" not in layout and "visits" in values:
        kept = values.filter(pl.col("visits") > 0)
    kept = kept.filter(**layout["only"]) if "only" in layout else kept
    if not kept.height:
        return table
    return table.join(kept, layout["state_columns"], "semi", maintain_order="left")


def left_out(result: Result) -> str:
    """Returns a sentence on how many states aren't drawn, or nothing if all are."""
    values = result.first_seed("values")
    if not (count := values.height - drawn(values, result).height):
        return ""
    return f" Left out, as never reached or with nothing to decide: {counted(count, 'state')}."


def placed(table: pl.DataFrame, layout: Layout, result: Result) -> pl.DataFrame:
    """Returns the drawn rows, with the columns #x, #y and #panel. On a grid, x and y are cells."""
    table = drawn(table, result) if "values" in result else table
    if "numbered" in layout:
        number, width = pl.col(layout["numbered"]), len(layout["map"][0])
        x, y = number % width, number // width
    elif "y" not in layout:
        x, y = pl.col(layout["x"]).cast(pl.Float64), pl.lit(0)
    else:
        x, y = (_cell(layout, result, axis) for axis in "xy")
    panel = pl.col(layout["panel"]) if "panel" in layout else pl.lit(0)
    table = table.with_columns(x.alias("#x"), y.alias("#y"), panel.alias("#panel"))
    if "numbered" not in layout:
        return table
    # Gymnasium numbers holes and goals too, but nobody decides anything there.
    floor = [layout["map"][y][x] in ".S" for x, y in table.select("#x", "#y").rows()]
    return table.filter(floor)


def _levels(layout: Layout, result: Result, axis: str) -> list[Any]:
    return sorted(drawn(result.first_seed("values"), result)[layout[axis]].unique(), key=float)


def _cell(layout: Layout, result: Result, axis: str) -> pl.Expr:
    if "inferred" not in layout:
        return pl.col(layout[axis])
    levels = _levels(layout, result, axis)
    return pl.col(layout[axis]).replace_strict(
        levels, list(range(len(levels))), return_dtype=pl.Int64
    )


def ticks(layout: Layout, result: Result, axis: str) -> dict[int, str]:
    """Returns the labels of the cells along an axis, where they aren't the cells' own numbers."""
    if "inferred" in layout:
        return dict(enumerate(map(str, _levels(layout, result, axis))))
    return {1: "A"} if axis == "x" and "cards" in layout else {}


def title(layout: Layout, axis: str) -> str:
    """Returns the title of an axis, which is "x", "y" or "panel"."""
    return str(layout.get("titles", {}).get(layout[axis], layout[axis]))


def action_name(layout: Layout, action: str) -> str:
    """Returns an action as a reader should see it: its title if it has one."""
    return str(layout.get("titles", {}).get(action, action))


def panels(table: pl.DataFrame) -> list[Any]:
    """Returns the values of the column `#panel`, each once and in order."""
    labels = table["#panel"].unique()
    return sorted(labels, key=str if _numbers(labels).null_count() else float)


def panel_title(layout: Layout, panel: Any) -> str:
    """Returns the heading of one panel, or nothing if the layout has no panels."""
    if "panel" not in layout:
        return ""
    name = title(layout, "panel")
    if "inferred" in layout:
        return f"{name} = {panel}"
    return (name if panel else f"no {name}").replace("_", " ")


def choices(result: Result) -> pl.DataFrame:
    """Returns a row for each state of the first seed, with the policy's likeliest `action`.

    `#random` says whether it takes several actions, and `#mix` lists them with their shares.
    `#tied` says whether none of them stands out, and `#wrong` whether one isn't optimal.
    """
    states, policy = result.layout["state_columns"], result.first_seed("policy")
    wrong = pl.lit(False)
    if "optimal" in result:
        optimal = result.first_seed("optimal").with_columns(pl.lit(True).alias("#optimal"))
        policy = policy.join(optimal, [*states, "action"], "left", maintain_order="left")
        wrong = pl.col("#optimal").is_null().any()
    # A logger's frequencies may be kept, and the largest of those is no recommendation.
    nearly_sure = NEARLY_SURE if result.summary["command"] == "control" else 0
    likeliest = pl.col("probability") == pl.col("probability").max()
    return policy.group_by(states, maintain_order=True).agg(
        pl.col("action").filter(likeliest).first(),
        ((likeliest.sum() > 1) | (pl.col("probability").max() < nearly_sure)).alias("#tied"),
        pl.format("{} {}%", "action", (100 * pl.col("probability")).round().cast(pl.Int64))
        .sort_by("probability", descending=True, maintain_order=True)
        .alias("#mix"),
        (pl.len() > 1).alias("#random"),
        wrong.alias("#wrong"),
    )


def action_in_words() -> pl.Expr:
    """Returns the words for a row of `choices`: its action, or how it mixes several."""
    more = (
        pl.when(pl.col("#mix").list.len() > MOST_MIXED).then(pl.lit(", ...")).otherwise(pl.lit(""))
    )
    mix = "at random: " + pl.col("#mix").list.head(MOST_MIXED).list.join(", ") + more
    return pl.when("#random").then(mix).otherwise("action")


def is_graded(result: Result) -> bool:
    """Says whether the policy might not be optimal, and the optimal actions are known."""
    return "optimal" in result and (
        result.summary["command"] != "solve" or bool(result.summary["policy"])
    )


def about_mixes(chosen: pl.DataFrame) -> str:
    """Returns the sentences that say how random choices are drawn, if there are any."""
    note = ""
    if chosen["#tied"].any():
        note += f" {MIXED} takes several actions at random."
    if (chosen["#random"] & ~chosen["#tied"]).any():
        note += " A random choice shows its likeliest action."
    return note


def state_names(table: pl.DataFrame, layout: Layout) -> list[str]:
    """Returns the name of each row's state, with commas between its parts."""
    return [", ".join(map(str, row)) for row in table.select(layout["state_columns"]).rows()]
