"""This is `control` by a model that is fitted to samples of the step, taken in each state."""

import math
from contextlib import suppress

import numpy as np
import polars as pl

from mcrun.arrays import Floats, Ints, copied
from mcrun.commands.control import Control
from mcrun.commands.lesson import Effort, Lesson
from mcrun.commands.seeded import found_counts
from mcrun.episodes.steps import NONE
from mcrun.learning.learner import Conclusion
from mcrun.messages import Message
from mcrun.progress import Progress
from mcrun.results.summary import Summary
from mcrun.results.tables import Run
from mcrun.sampling.fitting import Fit, Goal
from mcrun.sampling.rounds import (
    FEW_NEW,
    SMALL_GAIN,
    Round,
    few_pairs,
    last_route,
    sample_and_solve,
    unsolved_share,
)
from mcrun.sampling.samples import Sampler
from mcrun.sampling.walks import Walker
from mcrun.sources.played import PlayedSource
from mcrun.worlds.states import TableFull
from mcrun.worlds.world import World

STEPS_PER_EPISODE = 1000  # that each of the config's `episodes` allows


class SampledControl(Control):
    """It plays no episodes to learn from, so `episodes` only limits its steps."""

    source: PlayedSource

    @property
    def _goal(self) -> Goal:
        return Goal(self.config.gamma, self.config.per)

    def run(self, seed: int, progress: Progress, jobs: int) -> Run | None:
        progress.begin("Searching")
        with self.source.world(seed, progress, asks_policies=False) as world:
            search = self._sampler(world, seed)
            pairs = few_pairs(search, seed, progress)
        with self.source.world(seed, progress) as world:
            walker = Walker(self._sampler(world, seed), seed)
            walker.sampler.cursor.steps = search.cursor.steps
            del search
            lesson = self._learned(walker, pairs, progress)
        if not lesson:
            return None
        progress.begin("Testing")
        return self.judge(seed, lesson, progress)

    def _sampler(self, world: World, seed: int) -> Sampler:
        given = self.learners.recipe.policies.target
        most_steps = self.config.episodes * STEPS_PER_EPISODE
        return Sampler(world, given, seed, most_steps, self.source.unit)

    def _learned(self, walker: Walker, pairs: int | None, progress: Progress) -> Lesson | None:
        """Runs the rounds. A checkpoint shows the latest one that it would have allowed."""
        sampler = walker.sampler
        checkpoints = self.plan.checkpoints
        curve: list[dict[str, float]] = []
        figures = self._figures(sampler, walker, Fit.empty())
        last = None
        for last in sample_and_solve(walker, self._goal, pairs, progress):
            passed = np.searchsorted(checkpoints, sampler.cursor.steps / STEPS_PER_EPISODE)
            curve += [{"episode": point} | figures for point in checkpoints[len(curve) : passed]]
            figures = self._figures(sampler, walker, last.fit)
        if not last:
            return None
        curve += [{"episode": point} | figures for point in checkpoints[len(curve) :]]
        return self._lesson_of(walker, last, curve, progress)

    def _conclusion(self, sampler: Sampler, fit: Fit) -> Conclusion:
        """Returns a fit over all the states so far. Where it has no action, the given one stays."""
        space = sampler.world.states.space()
        chosen = space.deterministic(fit.choice[fit.choice != NONE])
        given = sampler.tables.given.probability[: space.pairs]
        return Conclusion(
            policy=np.where(space.covered(chosen), chosen, given),
            values=_padded(fit.values, space.states),
            action_values=_padded(fit.action_values, space.pairs),
        )

    def _figures(self, sampler: Sampler, walker: Walker, fit: Fit) -> dict[str, float]:
        """Returns a fit's row of the curve."""
        policy, values, action_values = self._conclusion(sampler, fit)
        score = self.regret.score(policy) if self.regret else math.nan
        return (
            {"mean_return": math.nan, "mean_length": math.nan}
            | self.curve_grader.row(values, action_values, walker.start(), False, fit.worth)
            | {"#regret": score, "regret": score if math.isfinite(score) else math.nan}
        )

    def _lesson_of(
        self, walker: Walker, last: Round, curve: list[dict[str, float]], progress: Progress
    ) -> Lesson:
        sampler = walker.sampler
        states = sampler.world.states
        steps = sampler.cursor.steps
        is_past_limit = states.is_full and unsolved_share(last.fit, last.visits) > FEW_NEW
        columns: dict[str, float] = {
            **found_counts(states, is_complete=not is_past_limit),
            "finished": int(not (progress.stop.requested or is_past_limit)),
            "settled": int(last.is_settled),
            "may_leave": int(last.fit.charged > SMALL_GAIN * abs(last.fit.worth)),
        }
        if self.source.is_simulator:
            visits = self._visits(walker, last.fit, last, progress)
            columns["unseen_share"] = unsolved_share(last.fit, visits)
        traffic = last.visits
        if self.config.policy:
            traffic = self._visits(walker, Fit.empty(), last, progress)

        space = states.space()
        conclusion = self._conclusion(sampler, last.fit)
        samples = copied(last.samples, space.states)[space.pair_state]
        given = sampler.tables.given.probability[: space.pairs]
        episodes = math.ceil(steps / STEPS_PER_EPISODE)
        return Lesson(
            states=states,
            conclusion=conclusion,
            given=given if self.config.policy else None,
            listed=(samples > 0) | (not states.finds_states),
            visits=samples,
            sizes=samples.astype(np.float64),
            traffic=copied(traffic, space.states),
            unestimated=self.unestimated(conclusion.values, np.zeros(space.states, np.bool_)),
            effort=Effort(episodes, steps, largest_reward=sampler.world.largest_reward),
            curve=curve,
            columns=columns,
        )

    def _visits(self, walker: Walker, fit: Fit, last: Round, progress: Progress) -> Ints:
        """Returns where a fit's policy goes. With no room for new states, the last walks serve."""
        cursor = walker.sampler.cursor
        route = last_route(self._goal, cursor.most_steps)
        cursor.most_steps += route.steps  # this only measures, as a test does
        with suppress(TableFull):
            return walker.walk(fit.choice, route, progress)
        return last.visits

    def summary(self, runs: pl.DataFrame) -> Summary:
        is_complete = runs["finished"].sum() == len(self.plan.seeds)
        return super().summary(runs) | {"complete": is_complete, "sampled": True}

    def add_warnings(self, runs: pl.DataFrame) -> None:
        super().add_warnings(runs)
        if self.config.per and runs["may_leave"].sum() and not self.config.policy:
            self.warn(
                "unsettled",
                "Now and then the policy comes to states that were never sampled, where it acts at "
                "random. If that could ruin the system, give a `policy` for it to fall back on.",
            )
        unsettled = runs.filter(finished=1, settled=0)
        if not unsettled.height:
            return
        steps = unsettled["steps"].to_numpy().max()
        text = f"Sampling came to its limit after {steps:,} steps"
        advice = f"Each of the `episodes` allows {STEPS_PER_EPISODE:,} steps."
        unseen = unsettled["unseen_share"].to_numpy().max() if "unseen_share" in runs else 0
        if unseen > FEW_NEW:
            self.warn(
                "unsettled",
                f"{text}, with {unseen:.0%} of the policy's steps still in states that have no "
                f"value. There may be too many states. {advice}",
            )
        else:
            text += f", so more samples might still improve the policy. {advice}"
            self.messages.append(Message("note", text))


def _padded(values: Floats, length: int) -> Floats:
    """Returns values with NaN for the states or pairs that were found after them."""
    return np.append(values, np.full(length - len(values), np.nan))
