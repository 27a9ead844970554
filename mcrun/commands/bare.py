"""What prediction and control share where a rule updates bare tables itself."""

from typing import Any

import polars as pl

from mcrun.commands.seeded import SeededJob
from mcrun.errors import counted
from mcrun.learning.bare_learner import BareLearner, check_size
from mcrun.learning.bare_rule import BareRule
from mcrun.learning.rule_arguments import Wishes


def bare_rule(job: SeededJob, in_python: bool = False) -> BareRule:
    config, method = job.config, job.method
    wishes = Wishes.of(method.rule)
    with config.about("algo"):
        check_size(job.space, wishes)
    given = config.algo.parameters if config.algo else {}
    values = {**wishes.parameters, **given, **{key: config.stated[key] for key in wishes.unknown}}
    rule = BareRule(method.rule, values, method.origin, in_python)
    if rule.why_not_compiled:
        job.notes.append(
            f"{method.name} runs as plain Python, which is much slower. Numba can't compile it: "
            f"{rule.why_not_compiled}."
        )
    return rule


def rule_counts(learner: BareLearner) -> dict[str, Any]:
    """For a seed's row of `runs`."""
    uncounted = int(learner.agent.cursor["uncounted"][0])
    return {"diverged": learner.diverged(), "uncounted_steps": uncounted}


def add_rule_caveats(job: SeededJob, rule: BareRule, runs: pl.DataFrame) -> None:
    name, wishes = job.method.name, rule.wishes
    if diverged := runs["diverged"].to_numpy().max():
        job.warn(
            "algorithm",
            f"{name} made {counted(diverged, 'estimate')} infinite or NaN"
            f"{job.in_worst_seed(runs)}. They count as unknown.",
        )
    heeds = wishes.stepwise or wishes.mentions("counted", "first_visit", "first_state_visit")
    if not heeds and runs["uncounted_steps"].sum():
        job.warn(
            "algorithm",
            f"{name} never reads `step.counted`, so it also learned from steps whose returns were "
            "incomplete. That biases its values: update only where `step.counted` is true.",
        )
