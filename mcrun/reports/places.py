"""Where states lie on a grid, and what a policy chooses in them."""

from typing import Any

import polars as pl

from mcrun.results.result import Result


def placed(table: pl.DataFrame, layout: dict[str, Any]) -> pl.DataFrame:
    """The table with the columns #x, #y and #panel."""
    if "numbered" in layout:
        number, width = pl.col(layout["numbered"]), len(layout["map"][0])
        x, y = number % width, number // width
    else:
        x, y = pl.col(layout["x"]), pl.col(layout["y"])
    panel = pl.col(layout["panel"]) if "panel" in layout else pl.lit(0)
    table = table.with_columns(x.alias("#x"), y.alias("#y"), panel.alias("#panel"))
    if "numbered" not in layout:
        return table
    # Gymnasium numbers holes and goals too, but nobody decides anything there.
    floor = [layout["map"][y][x] in ".S" for x, y in table.select("#x", "#y").rows()]
    return table.filter(floor)


def panel_title(layout: dict[str, Any], panel: int) -> str:
    name = layout.get("panel", "").replace("_", " ")
    return name and (name if panel else f"no {name}")


def choices(result: Result) -> pl.DataFrame:
    """For each state of the first seed: its likeliest `action`, `#tied` and `#wrong`."""
    states, policy = result.layout["state_columns"], result.first_seed("policy")
    wrong = pl.lit(False)
    if "optimal" in result:
        optimal = result.first_seed("optimal").with_columns(pl.lit(True).alias("#optimal"))
        policy = policy.join(optimal, [*states, "action"], "left", maintain_order="left")
        wrong = pl.col("#optimal").is_null().any()
    likeliest = pl.col("probability") == pl.col("probability").max()
    return policy.group_by(states, maintain_order=True).agg(
        pl.col("action").filter(likeliest).first(),
        (likeliest.sum() > 1).alias("#tied"),
        wrong.alias("#wrong"),
    )


def state_names(table: pl.DataFrame, layout: dict[str, Any]) -> list[str]:
    return [", ".join(map(str, row)) for row in table.select(layout["state_columns"]).rows()]
