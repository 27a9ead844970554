"""The main numbers of each command. Each is a name, and a text that says what the number means."""

from collections.abc import Mapping
from typing import Any, Literal

import polars as pl

from mcrun.errors import counted
from mcrun.reports.facts import goal, interval, short
from mcrun.results.result import Result
from mcrun.results.summary import Summary

UNKNOWN = "unknown"
FIGURE_WIDTH = 9  # so that the words after short figures line up

Row = tuple[str, str]


def of_episodes(summary: Summary) -> list[Row]:
    return [("episodes", short(summary["episodes_played"])), ("rows", short(summary["rows"]))]


def of_solution(summary: Summary) -> list[Row]:
    exact = summary["start_value"]["exact"]
    value = UNKNOWN if exact is None else f"{exact:.10g}"
    whose = "this policy's" if summary["policy"] else "the optimal policy's"
    name = "long-run rate" if summary.get("per") else "start value"
    rows = [_row(name, value, f"{whose} exact {goal(summary)}")]
    if summary["policy"] and "regret" in summary:
        rows += _best_and_regret(summary, short(summary["regret"], UNKNOWN))
    return rows + _start(summary)


def of_prediction(result: Result) -> list[Row]:
    summary = result.summary
    start = summary["start_value"]
    rows = [_row("start value", _with_interval(summary, start), "the estimated mean return")]
    if start["exact"] is None:
        return [*rows, ("exact", "none to compare with"), *_start(summary)]
    words = "the true mean return"
    if start["estimate"] is not None:
        words += f", so the estimate is off by {start['estimate'] - start['exact']:+.2g}"
    return [*rows, _row("exact", short(start["exact"]), words), _rmse(result), *_start(summary)]


def of_control(result: Result) -> list[Row]:
    summary = result.summary
    start = summary["start_value"]
    rows = _policy_value(summary)
    is_graded = start["exact"] is not None
    if is_graded:
        rows += _best_and_regret(summary, _over_seeds(summary, "regret"))
    rows += _given_policy(summary)
    if logged := summary.get("logged_value"):
        words = "the mean return of the logged episodes"
        rows.append(_row("the logger's", _with_interval(summary, logged), words))

    words = "what the learner itself believes, which may be biased"
    if is_graded and summary.get("optimal_value", start["exact"]) != start["exact"]:
        words = f"for acting with its random actions, where the best is {short(start['exact'])}"
    rows.append(_row("own estimate", short(start["estimate"], UNKNOWN), words))
    if is_graded:
        rows.append(_rmse(result))
    return rows + _unseen_states(summary) + _start(summary)


def _row(name: str, figure: str, words: str) -> Row:
    return name, f"{figure:<{FIGURE_WIDTH}}  {words}"


def _policy_value(summary: Summary) -> list[Row]:
    if not (value := summary.get("policy_value")):  # an earlier release wrote the folder
        return []
    words = f"the learned policy's {goal(summary)}"
    if summary.get("improvement", {}).get("estimate") == 0:
        words = f"the written policy's {goal(summary)}"
    if value["exact"] is not None:
        words += ", worked out exactly"
    elif value["estimate"] is not None and summary["log"]:
        words += ", in episodes that it wasn't learned from"
    elif value["estimate"] is not None:
        words += f", in {counted(summary['test_episodes'], 'test episode')}"
        if summary["runs"] > 1:
            words += " for each seed"
    return [_row("policy value", _with_interval(summary, value), words)]


def _best_and_regret(summary: Summary, regret: str) -> list[Row]:
    rows = [_row("regret", regret, "what it loses against the optimal policy")]
    if (best := summary.get("optimal_value")) is not None:
        words = f"the optimal policy's {goal(summary)}"
        rows.insert(0, _row("best possible", short(best), words))
    return rows


def _given_policy(summary: Summary) -> list[Row]:
    """Returns the figures on the policy that control began with, if it was given one."""
    if not (given := summary.get("initial_policy_value")):
        return []
    is_exact = given["exact"] is not None
    worth = short(given["exact"]) if is_exact else _with_interval(summary, given)
    rows = [_row("given policy", worth, f"the {goal(summary)} of {summary['policy_name']}")]
    gain = summary["improvement"]
    if gain["estimate"] == 0:
        return [*rows, ("improvement", "none was shown, so the given policy stands")]
    if is_exact and summary["runs"] == 1:
        gain = gain | {"ci_low": None}
    words = "the learned policy's gain over it"
    return [*rows, _row("improvement", _with_interval(summary, gain), words)]


def _rmse(result: Result) -> Row:
    """Says how many states the error covers, since it leaves out those that have no estimate."""
    summary = result.summary
    graded = result.first_seed("values").filter(pl.col("exact").is_not_null())
    estimated = graded["value"].count()
    states = f"all {graded.height:,} states" if graded.height > 1 else "the one state"
    if estimated < graded.height:
        states = f"only the {estimated:,} of {graded.height:,} states that have one"
        if summary["runs"] > 1:
            states += " in the first seed"
    words = f"the typical error of an estimated value, over {states}"
    return _row("rmse", _over_seeds(summary, "rmse"), words)


def _unseen_states(summary: Summary) -> list[Row]:
    share = summary.get("unseen_share")
    if "otherwise" not in summary or share == 0:
        return []
    who = f"{summary['otherwise']} acts where nothing was learned"
    if share is not None:
        who += f", which is in {short(100 * share)}% of the steps"
    return [("unseen states", who)]


def _start(summary: Summary) -> list[Row]:
    return [("start", words)] if (words := summary.get("start")) else []


def _over_seeds(summary: Summary, name: Literal["rmse", "regret"]) -> str:
    number = (summary["over_seeds"] or {}).get(name, {"estimate": summary[name]})
    return _with_interval(summary, number)


def _with_interval(summary: Summary, number: Mapping[str, Any]) -> str:
    """Returns an estimate as text, followed by its 95% interval if it has one."""
    span = interval(number.get("ci_low"), number.get("ci_high"))
    parts = []
    if summary["runs"] > 1:
        parts.append("mean of the seeds")
    if span:
        parts.append(f"95%: {span}")
    return short(number["estimate"], UNKNOWN) + (f"  ({', '.join(parts)})" if parts else "")
