"""The verdicts of `evaluate` and `compare`, as sentences."""

from collections import defaultdict
from typing import Any

from mcrun.errors import listed
from mcrun.logs.verdicts import RESTS_ON
from mcrun.reports.facts import interval, short
from mcrun.results.summary import Summary


def verdicts_of_log(summary: Summary, proviso: str = "") -> list[tuple[str, str]]:
    """Returns each verdict as a sentence, with why it is unclear, or else what it rests on.

    The `proviso` is added to each clear one.
    """
    found = []
    for row in summary.get("comparisons", ()):
        ours = row["policy"]
        theirs = row["against"]
        span = interval(row["ci_low"], row["ci_high"])
        why = row.get("reason") or ""
        if row["difference"] == row["ci_low"] == row["ci_high"] == 0:
            text = f"{ours} and {theirs} act alike in all that this log shows."
            why = ""
        elif row["verdict"] == "unclear":
            basis = f" (difference {short(row['difference'])}, 95%: {span})" if span else ""
            text = f"This log can't tell whether {ours} is better than {theirs}{basis}."
        else:
            size = short(abs(row["difference"]))
            span = interval(*sorted((abs(row["ci_low"]), abs(row["ci_high"]))))
            text = f"{ours} is {row['verdict']} than {theirs}, by {size} (95%: {span})."
            if estimator := row.get("estimator"):
                why = f"By {estimator}, which rests on {RESTS_ON[estimator]}."
            if proviso:
                why += f" {proviso}"
        if text.startswith("the learned"):
            text = text[0].upper() + text[1:]
        found.append((text, why))
    return found


def verdicts_of_play(summary: Summary) -> list[tuple[str, str]]:
    """Returns the one verdict of `compare`, or none if there is only one policy."""
    rows = [row for row in summary["comparisons"] if row["verdict"]]
    by_verdict = defaultdict(list)
    for row in sorted(rows, key=lambda row: -row["difference"]):
        by_verdict[row["verdict"]].append(row)
    best = rows[0]["against"]
    worse = by_verdict["worse"]
    tied = by_verdict["tied"]
    unclear = by_verdict["unclear"]
    if len(rows) == 1:
        return []
    text = f"{best} is best."
    why = []
    if unclear:
        text = f"{best} did best, but these episodes can't tell it from {_policies(unclear)}."
        if None not in (ends := [row["ci_high"] for row in unclear]):
            why.append(f"Another could be better by up to {short(max(ends))}.")
        if not any(row.get("reason") for row in unclear):
            why.append("More `episodes`, or a smaller `precision`, would tell more.")
    elif tied and not worse:
        text = "All did equally well."
    if tied:
        why.append(f"It came out just as {_policies(tied)} in every episode.")
    if worse:
        nearest = worse[0]
        span = "in every episode"
        if nearest["ci_low"] is not None:
            span = f"95%: {interval(-nearest['ci_high'], -nearest['ci_low'])}"
        more = f", and the {len(worse) - 1:,} below that" if len(worse) > 1 else ""
        gap = short(-nearest["difference"])
        why.insert(0, f"It beats {nearest['policy']} by {gap} ({span}){more}.")
    why += dict.fromkeys(row["reason"] for row in rows if row.get("reason"))
    return [(text, " ".join(why))]


def _policies(rows: list[dict[str, Any]]) -> str:
    return listed((row["policy"] for row in rows), 3)
