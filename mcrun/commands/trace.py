"""`--trace` shows each update from a short log, so that it can be checked by hand.

The numbers come from the learners themselves. Learning the last step of an episode, then its last
two and so on, each from the same beginning, shows what one more step changes.
"""

import itertools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Floats, Records, as_bytes
from mcrun.commands.job import Job
from mcrun.commands.learners import Learners
from mcrun.commands.plan import Plan
from mcrun.commands.predict import Prediction
from mcrun.commands.seeded import SeededJob
from mcrun.episodes.steps import CUT, ENDED, Episodes
from mcrun.errors import InputError
from mcrun.learning import averages
from mcrun.learning.action_values import Tournament
from mcrun.learning.learner import Learner
from mcrun.learning.predictor import OrderedPredictor
from mcrun.learning.weights import UNIT
from mcrun.logs.log import Log
from mcrun.logs.source import LogSource
from mcrun.methods.method import Need
from mcrun.progress import Stop
from mcrun.results.writer import without_nan
from mcrun.sources.source import fitting

MAX_STEPS = 1000

Row = dict[str, Any]


def check_traceable(plan: Plan) -> None:
    """Refuses a plan whose updates can't be shown."""
    if not plan.method:
        raise InputError("--trace shows the updates of `predict` and `control`. Remove it.")
    if not isinstance(plan.source, LogSource):
        raise InputError(
            "--trace shows the updates of a log. Give --log; `mcrun sample` writes one."
        )
    if plan.method.is_fitted:
        others = [m.name for m in fitting(plan.config, {Need.CHOICE: "", Need.COUNTS: ""})]
        raise InputError(
            f"--trace: {plan.method.name} takes the whole log at once, so it has no updates to "
            f"show. Add --algo {others[0]}."
        )
    if len((log := plan.source.log).rows) > MAX_STEPS:
        raise InputError(
            f"--trace: {log.name} has {len(log.rows):,} steps, and the limit is "
            f"{MAX_STEPS:,}. Trace its first few episodes with --episodes."
        )


def trace(job: Job) -> pl.DataFrame:
    """Returns a row for each estimate that a step could update, in the order of learning."""
    assert isinstance(job, SeededJob) and isinstance(job.source, LogSource)
    log = job.source.log
    method = job.method
    seed = job.config.seed
    if method.origin or not method.average:
        learners = Learners(job.plan, in_python=True)
        return learners.run(seed, lambda one: _table(job, log, _CallTracer(learners, one)))
    if isinstance(job, Prediction):
        return _table(job, log, _PredictionTracer(job))
    return Learners(job.plan).run(seed, lambda one: _table(job, log, _ControlTracer(one)))


def _table(
    job: Job, log: Log, tracer: "_PredictionTracer | _ControlTracer | _CallTracer"
) -> pl.DataFrame:
    episodes = log.episodes
    rows = []
    for number in range(episodes.count):
        steps = episodes.part(number, number + 1).steps
        if steps["status"][-1] == CUT and job.config.cut == "drop":
            continue
        returns = [0.0]
        for reward in steps["reward"][::-1]:
            returns.insert(0, reward + job.config.gamma * returns[0])
        for t, pair, update in tracer.updates(steps):
            *state, action = job.labels.pairs.row(pair)
            table = update.pop("table")
            of_state = update.pop("of_state", False)
            names = state if of_state or table == "V" else [*state, action]
            row: Row = {"episode": number + 1, "step": t}
            if t is not None:
                row["row"] = int(log.rows[episodes.offsets[number] + t])
                row |= {"reward": steps["reward"][t], "return": returns[t]}
            rows.append(row | {"of": f"{table}({', '.join(map(str, names))})"} | update)
    return without_nan(pl.DataFrame(rows, infer_schema_length=None))


def _first_visits(numbers: Records) -> list[bool]:
    """Returns for each step whether it is the first with its state or pair."""
    seen = numbers.tolist()
    return [seen.index(number) == t for t, number in enumerate(seen)]


class _PredictionTracer:
    """Shows what each step adds to the averages V and Q, for a built-in rule."""

    def __init__(self, job: Prediction) -> None:
        self.job = job
        self.learned = job.blank()

    def updates(self, steps: Records) -> Iterator[tuple[int, int, Row]]:
        firsts = {field: _first_visits(steps[field]) for field in ("pair", "state")}
        if steps["pair"][0] >= self.job.space.pairs:  # the episode had no decision
            return
        for t in reversed(range(len(steps))):
            rest = steps[t:].copy()
            rest["opens"][0] = 1
            rest["counted"] = np.arange(len(rest)) == 0
            alone = self.learned.blank().learn(Episodes(rest, 1))
            for table, field, part in (
                ("Q", "pair", alone.pair_places),
                ("V", "state", alone.state_places),
            ):
                index = part.start + int(steps[field][t])
                average = self.learned.values[index : index + 1]
                sample = alone.values[[index]]
                before = averages.means(average)[0]
                counts = steps["counted"][t] and (
                    self.learned.recipe.settings.every_visit or firsts[field][t]
                )
                if counts:
                    averages.merge(average, sample, True)
                weight = alone.weights[index]
                with np.errstate(over="ignore"):
                    size = weight["w"] * np.float64(UNIT) ** weight["scale"]
                why = "not a first visit" if steps["counted"][t] else "not counted"
                update = {
                    "table": table,
                    "weight": size,
                    "sample": sample["origin"][0] if counts else np.nan,
                    "before": before,
                    "after": averages.means(average)[0],
                    "note": "" if counts else why,
                }
                yield t, int(steps["pair"][t]), update


class _ControlTracer:
    """Shows how each step changes Q in control, for a built-in rule with averages."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner

    def updates(self, steps: Records) -> Iterator[tuple[int, int, Row]]:
        learner = self.learner
        estimates = learner.agent.estimates
        steps = steps.copy()
        if not learner.recipe.settings.every_visit:
            steps["counted"] &= _first_visits(steps["pair"])
        if steps["status"][-1] == CUT:
            steps["counted"][(len(steps) + 1) // 2 :] = False
            steps["status"][-1] = ENDED
        changing = [
            as_bytes(part) for part in (*estimates, learner.counts, learner.agent.schedules)
        ]
        beginning = [array.copy() for array in changing]
        policy = Tournament(learner.agent.target, estimates.pairs, estimates.tournaments)
        weight = 1.0
        for t in reversed(range(len(steps))):
            pair = int(steps["pair"][t])
            earlier = estimates.pairs.copy()
            for array, saved in zip(changing, beginning, strict=True):
                array[:] = saved
            learner.replay(Episodes(steps[t:], 1))
            if pair == learner.space.pairs:
                return
            was = earlier[pair]
            now = estimates.pairs[pair]
            share = policy.probability_of(SimpleNamespace(row=steps["state"][t], pair=pair))
            note = "greedy" if share else "not greedy"
            if now["visits"] == was["visits"]:
                note = "no weight" if steps["counted"][t] else "not counted"
            update = {
                "table": "Q",
                "weight": weight,
                "before": was["Q"] if was["visits"] else np.nan,
                "after": now["Q"] if now["visits"] else np.nan,
                "note": note,
            }
            yield t, pair, update
            weight *= share / float(steps["probability"][t])


class _CallTracer:
    """Shows what each call of the rule has changed, in any of its tables."""

    def __init__(self, learners: Learners, learner: Learner) -> None:
        self.learner = learner
        self.rule = learners.callees["rule"]
        self.learned = (
            None if learner.recipe.switches.control else OrderedPredictor(learner, False, Stop())
        )

    def _estimates(self) -> dict[str, tuple[Floats, bool]]:
        """Returns each table as a flat array, and whether that is by state."""
        learner = self.learner
        learned = self.learned
        found = {}
        for name, table in learner.arrays().items():
            if table.ndim == 1:
                found[name] = table[:-1].copy(), True
            else:
                found[name] = table[learner.space.cells], False
        for name in learner.recipe.signature.averages:
            values = learner.action_values()
            if learned:
                values = averages.means(
                    learned.values[learned.state_places if name == "V" else learned.pair_places]
                )
            found[name] = values, name == "V"
        return found

    def updates(self, steps: Records) -> list[tuple[int | None, int, Row]]:
        learner = self.learner
        earlier = self._estimates()
        times = itertools.count()
        found: list[tuple[int | None, int, Row]] = []

        def compare() -> None:
            t = next(times) if learner.recipe.switches.by_step else None
            for name, (table, by_state) in self._estimates().items():
                before = earlier[name][0]
                earlier[name] = table, by_state
                same = np.isclose(table, before, rtol=0, atol=0, equal_nan=True)
                for index in np.flatnonzero(~same):
                    pair = learner.space.first_pair[index] if by_state else index
                    change = {"before": before[index], "after": table[index]}
                    found.append((t, int(pair), {"table": name, "of_state": by_state, **change}))

        self.rule.after_call = compare
        learner.replay(Episodes(steps, 1))
        return found
