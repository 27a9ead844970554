"""What a result says, in words and short numbers, for the terminal and the page alike."""

import math
from typing import Any

import polars as pl

from mcrun.config.keys import PER_STEP
from mcrun.errors import counted, listed
from mcrun.results.result import Result
from mcrun.results.summary import Summary

MOST_DEPARTURES = 12
MEASURES = {
    "squared_error": "the lowest squared error of the start value",
    "regret": "the lowest regret",
    "start_value": "the highest start value",
    "policy_value": "the policy that is worth most",
    "rmse": "the lowest rmse",
    "q_rmse": "the lowest rmse of the action values",
    "mean_rmse": "the lowest rmse, as a mean over all episodes",
    "mean_regret": "the lowest regret, as a mean over all episodes",
    "mean_return": "the highest mean return, over all episodes",
}


def short(value: Any, missing: str = "") -> str:
    """Returns a value as short text, with floats rounded. None becomes `missing`."""
    if value is None:
        return missing
    if isinstance(value, float) and value and 1e3 <= abs(value) < 1e12:
        return f"{value:,.{max(0, 5 - int(math.log10(abs(value))))}f}"
    if isinstance(value, float):
        return f"{value + 0.0:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


def in_full(value: Any) -> str:
    """Returns a value as text, with 15 digits for a float."""
    return f"{value:.15g}" if isinstance(value, float) else short(value)


def interval(low: float | None, high: float | None) -> str:
    """Returns "low to high", or nothing if an end is unknown."""
    if low is None or high is None:
        return ""
    if high <= low:
        digits = 4
    else:  # enough digits to tell the two ends apart
        needed = 3 + int(math.log10(max(-low, high) / (high - low)))
        digits = min(max(4, needed), 15)
    size = max(-low, high)
    if 1e3 <= size < 1e12:  # as `short` writes these
        decimals = max(digits - 1 - int(math.log10(size)), 0)
        return f"{low:,.{decimals}f} to {high:,.{decimals}f}"
    return f"{low:.{digits}g} to {high:.{digits}g}"


def goal(summary: Summary) -> str:
    """Returns the words for what a policy's worth is measured in."""
    per = summary.get("per")
    if not per:
        return "mean return"
    return "reward per step" if per == PER_STEP else f"reward per unit of {per}"


def headline(summary: Summary) -> str:
    """Returns the line that says what was run."""
    command, runs = summary["command"], summary["runs"] or 1
    if command == "sweep":
        seeds = f" × {runs:,} seeds" if runs > 1 else ""
        combinations = counted(summary["combinations"], "combination")
        return f"sweep of {summary['swept_command']}: {combinations}{seeds}"
    what = summary["algo"] or command
    if command == "compare":
        count = len(summary["comparisons"])
        what = f"compare {count:,} {'policy' if count == 1 else 'policies'}"
    parts = [f"{what} on {summary['log'] or summary['env']}"]
    policy = summary["policy"] if isinstance(summary["policy"], str) else summary.get("policy_name")
    if policy:
        parts.append(f"{'from' if command == 'control' else 'policy'} {policy}")
    stops = command == "compare" or summary.get("precision_met") is not None
    episodes = summary["episodes_played"] if stops else summary["episodes"]
    seeds = f" × {runs:,} seeds" if runs > 1 else ""
    if summary.get("sampled"):
        parts.append(counted(round(summary["steps"]), "sampled step") + seeds)
    elif "horizon" in summary:
        parts.append(f"{counted(episodes or 0, 'episode')} of {summary['horizon']:,} steps")
    elif episodes:
        parts.append(counted(episodes, "episode") + seeds)
    if summary.get("per"):
        parts.append(f"long-run {goal(summary)}")
    if summary["gamma"] != 1:
        parts.append(f"gamma {summary['gamma']}")
    return ", ".join(parts)


def candidates(result: Result) -> list[pl.DataFrame]:
    """Returns the tables of `compare`, best policy first: the returns, and any other measures."""
    gaps = result["comparisons"].select(
        "policy", "difference", "verdict", difference_low="ci_low", difference_high="ci_high"
    )
    worst = (
        result["quantiles"]
        .filter(level=0.05)
        .select("policy", "measure", pl.col("value").alias("5% are below"))
    )
    table = result["estimates"].join(gaps, "policy", maintain_order="left")
    table = table.join(worst, ["policy", "measure"], maintain_order="left")
    table = table.sort("difference", descending=True, maintain_order=True)
    own = ["value", "ci_low", "ci_high", "per_step", "5% are below"]
    if per := result.summary.get("per"):
        own = ["value", "ci_low", "ci_high"]
        table = table.filter(pl.col("measure") != per)
    gap = ["difference", "difference_low", "difference_high", "verdict"] if gaps.height > 1 else []
    is_reward = pl.col("measure") == "reward"
    returns = table.filter(is_reward).select("policy", *own, "exact", *gap)
    others = table.filter(~is_reward).pivot("measure", index="policy", values="value")
    return [returns, others] if others.height else [returns]


def departures(result: Result) -> pl.DataFrame:
    """Returns the states in which the first seed's policy gains the most over the given one."""
    if "departures" not in result:
        return pl.DataFrame()
    table = result["departures"].filter(seed=result.first_seed("values")["seed"][0])
    shares = [f"{share:.2%}" for share in table["share_of_steps"]]
    return table.select(
        *result.layout["state_columns"],
        pl.col("given_action").fill_null("at random").alias("given action"),
        pl.col("action").alias("learned action"),
        pl.col("gain_per_visit").alias("gain at each visit"),
        pl.Series("share of the steps", shares, pl.String),
    ).head(MOST_DEPARTURES)


def estimates(result: Result) -> pl.DataFrame:
    """Returns the table of `evaluate`, in which what can't be trusted is in brackets.

    The logger has only one row, since its estimators all agree.
    """
    table = result["estimates"]
    logged = pl.col("policy") == table["policy"][0]
    table = table.filter(~logged | pl.col("policy").is_first_distinct())
    table = table.with_columns(
        estimator=pl.when(logged).then(pl.lit("mean return")).otherwise("estimator")
    )
    if "doubt" not in table:  # an earlier release wrote the folder
        return table
    texts = [
        f"({short(v)})" if doubt and v is not None else short(v)
        for v, doubt in table["value", "doubt"].rows()
    ]
    doubts = table["doubt"].str.replace_all("_", " ").alias("not trusted")
    return table.with_columns(doubts, value=pl.Series(texts)).drop("doubt")


def readable(table: pl.DataFrame) -> tuple[list[str], list[list[str]]]:
    """Returns a header and rows of text. An interval is one column, and no column is empty."""
    ends = {"ci_low": "ci_high", "difference_low": "difference_high"}
    columns: dict[str, list[str]] = {}
    for name in table.columns:
        if name in ends:
            title = "95% interval" if name == "ci_low" else "95% of the difference"
            columns[title] = [interval(*row) for row in table.select(name, ends[name]).rows()]
        elif name == "ess":
            columns[name] = [
                short(round(size) if (size or 0) >= 100 else size) for size in table[name]
            ]
        elif name not in ends.values():
            columns[name] = [short(value) for value in table[name]]
    columns = {name: texts for name, texts in columns.items() if any(texts)}
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def mean_of(measure: str) -> str:
    """Returns the words for what a ranking's column `mean` is the mean of."""
    return "start value" if measure == "squared_error" else measure.replace("_", " ")


def best_rows(table: pl.DataFrame, most: int) -> pl.DataFrame:
    """Returns the `most` best rows of a sweep's ranking, in the order that they have there."""
    return table.filter(pl.col("difference").abs().fill_null(math.inf).rank("ordinal") <= most)


def ranking(result: Result, most: int) -> tuple[pl.DataFrame, str]:
    """Returns a sweep's closing table, and a note on how to read it."""
    measure = result.summary["measure"]
    table = best_rows(result["ranking"], most)
    mean = mean_of(measure)
    note = _about_verdicts(result)
    if result["ranking"].height > most:
        which = "best" if table["difference"].count() else "first"
        note += f" These are the {which} {most} of {result['ranking'].height:,}."
    hidden = set()
    if result.summary["runs"] == 1:
        hidden |= {"bias", "variance", "mse"}
    if mean != "start value":  # which these belong to
        hidden |= {"bias", "variance", "mse"}
    # Swept values name their rows, so they are never rounded.
    table = table.with_columns(
        pl.Series(key, list(map(in_full, table[key]))) for key in result.summary["keys"]
    )
    return table.rename({"mean": mean}).drop(hidden, strict=False), note


def _about_verdicts(result: Result) -> str:
    summary = result.summary
    best = MEASURES[summary["measure"]]
    apart = listed(f"`{key}`" for key in summary.get("ranked_apart", ()))
    if apart and not result["ranking"]["difference"].count():
        return f"Each {apart} is another problem, so none is ranked. `rank_by` would rank them."
    if summary["runs"] > 1:
        note = f"The best has {best}. Differences from it are paired by seed; `unclear` may be "
        note += "only noise."
    elif summary["swept_command"] == "solve":
        note = f"The best has {best}."
    else:
        note = f"Differences are from the row with {best}. One seed can't separate a difference "
        note += "from noise, so a verdict needs more `runs`."
    if apart:
        note += f" Each {apart} is another problem, and is ranked apart."
    return note


def seed_note(result: Result) -> str:
    """Returns a note on whose tables are shown, if there are several seeds.

    After a stop, the first seed may have none.
    """
    several = (result.summary["runs"] or 1) > 1
    return f"Seed {result.first_seed('values')['seed'][0]}. " if several else ""
