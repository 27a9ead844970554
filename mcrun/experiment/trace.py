"""Each update of a short log, to check by hand.

The figures come from the learners themselves. Learning the last step of an episode, then its last
two and so on, each from the same beginning, shows what one more step changes.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from mcrun.algorithms import averages
from mcrun.algorithms.controller import Controller
from mcrun.algorithms.weights import UNIT
from mcrun.arrays import Records
from mcrun.episodes.steps import CUT, ENDED, Episodes
from mcrun.errors import InputError
from mcrun.experiment.control import Control
from mcrun.experiment.job import Job
from mcrun.experiment.plan import Plan
from mcrun.experiment.prediction import Prediction
from mcrun.files.writer import without_nan

MAX_STEPS = 1000

Row = dict[str, Any]


def check_traceable(plan: Plan) -> None:
    if not plan.log:
        raise InputError(
            "--trace shows the updates of a log. Give --log; `mcrun sample` writes one."
        )
    if len(plan.log.rows) > MAX_STEPS:
        raise InputError(
            f"--trace: {plan.log.name} has {len(plan.log.rows):,} steps, and the limit is "
            f"{MAX_STEPS:,}. Trace its first few episodes with --episodes."
        )


def trace(job: Job) -> pl.DataFrame:
    """A row for each estimate that a step could update, in the order of learning."""
    assert job.plan.log and isinstance(job, Prediction | Control)
    episodes, rows = job.plan.log.episodes, []
    tracer = _PredictionTracer(job) if isinstance(job, Prediction) else _ControlTracer(job)
    for number in range(episodes.count):
        steps = episodes.part(number, number + 1).steps
        if steps["after"][-1] == CUT and job.config["cut"] == "drop":
            continue
        returns = [0.0]
        for reward in steps["reward"][::-1]:
            returns.insert(0, reward + job.config["gamma"] * returns[0])
        for t, pair, update in tracer.updates(steps):
            *state, action = job.labels.pairs.row(pair)
            names = [*state, action] if update.pop("table") == "Q" else state
            place = {
                "episode": number + 1,
                "step": t,
                "row": int(job.plan.log.rows[episodes.offsets[number] + t]),
            }
            of = f"{'Q' if len(names) > len(state) else 'V'}({', '.join(map(str, names))})"
            rows.append(
                place | {"reward": steps["reward"][t], "return": returns[t], "of": of} | update
            )
    return without_nan(pl.DataFrame(rows, infer_schema_length=None))


def _first_visits(numbers: Records) -> list[bool]:
    seen = numbers.tolist()
    return [seen.index(number) == t for t, number in enumerate(seen)]


class _PredictionTracer:
    def __init__(self, job: Prediction) -> None:
        self.job, self.learned = job, job.blank()

    def updates(self, steps: Records) -> Iterator[tuple[int, int, Row]]:
        firsts = {field: _first_visits(steps[field]) for field in ("pair", "state")}
        for t in reversed(range(len(steps)) if steps["pair"][0] < self.job.space.pairs else ()):
            rest = steps[t:].copy()
            rest["opens"][0], rest["counted"][0], rest["counted"][1:] = 1, True, False
            alone = self.learned.blank().learn(Episodes(rest, 1))
            for table, field, part in (("Q", "pair", alone.pairs), ("V", "state", alone.states)):
                index = part.start + int(steps[field][t])
                average, sample = self.learned.values[index : index + 1], alone.values[[index]]
                before = averages.means(average)[0]
                counts = steps["counted"][t] and (self.job.every_visit or firsts[field][t])
                if counts:
                    averages.merge(average, sample)
                weight = alone.weights[index]
                with np.errstate(over="ignore"):
                    size = weight["w"] * np.float64(UNIT) ** weight["scale"]
                why = "not a first visit" if steps["counted"][t] else "not counted"
                yield (
                    t,
                    int(steps["pair"][t]),
                    {
                        "table": table,
                        "weight": size,
                        "sample": sample["origin"][0] if counts else np.nan,
                        "before": before,
                        "after": averages.means(average)[0],
                        "note": "" if counts else why,
                    },
                )


class _ControlTracer:
    def __init__(self, job: Control) -> None:
        self.job, self.controller = job, Controller(job.space, job.settings)

    def updates(self, steps: Records) -> Iterator[tuple[int, int, Row]]:
        controller, steps = self.controller, steps.copy()
        if not self.job.settings.every_visit:
            steps["counted"] &= _first_visits(steps["pair"])
        if steps["after"][-1] == CUT:
            steps["counted"][(len(steps) + 1) // 2 :], steps["after"][-1] = False, ENDED
        beginning = [array.copy() for array in controller.arrays()]
        weight = 1.0
        for t in reversed(range(len(steps))):
            pair, earlier = int(steps["pair"][t]), controller.estimates.copy()
            for array, saved in zip(controller.arrays(), beginning, strict=True):
                array[:] = saved
            controller.learn(steps[t:].copy())
            if pair == self.job.space.pairs:
                return
            was, now = earlier[pair], controller.estimates[pair]
            share = float(controller.agent.greedy.share[pair])
            note = "greedy" if share else "not greedy"
            if now["visits"] == was["visits"]:
                note = "no weight" if steps["counted"][t] else "not counted"
            yield (
                t,
                pair,
                {
                    "table": "Q",
                    "weight": weight,
                    "before": was["Q"] if was["visits"] else np.nan,
                    "after": now["Q"] if now["visits"] else np.nan,
                    "note": note,
                },
            )
            weight *= share / float(steps["probability"][t])
