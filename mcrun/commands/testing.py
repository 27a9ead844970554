"""What a learned policy is worth, and whether it may replace the one that control was given.

With a model that is worked out exactly. Otherwise both policies play fresh episodes, on the same
luck. A given policy is replaced only by one that is shown to be better.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.commands.lesson import Lesson
from mcrun.config.policy import Named
from mcrun.episodes import stopping
from mcrun.episodes.steps import CUT, GOES_ON
from mcrun.messages import Message
from mcrun.playing.long_run import STRETCHES, Trials, first_trial, stretch_after
from mcrun.playing.paired import STATUS, STEPS, Paired, terms_of
from mcrun.policies.policy import Learned, Otherwise, Policy, Uniform
from mcrun.progress import Progress
from mcrun.results.run_columns import AS_LEARNED, over_runs
from mcrun.sources.played import Candidate, PlayedSource
from mcrun.statistics.estimates import Comparison, Estimate
from mcrun.statistics.grading import Regret
from mcrun.statistics.policy_values import (
    STEPS_PER_EPISODE,
    Improvement,
    PairedSums,
    PolicyValue,
    RateSums,
)

FEWEST_TESTS = 100  # episodes. Their length decides how many more are played
FEWEST_STEPS = 100_000
LARGEST_BLOCK = 20_000  # episodes
OFTEN = 30  # an event that a test should meet so often needs no allowance

NO_GAIN = Comparison(0.0, 0.0, 0.0, "tied")


class Played(NamedTuple):
    """What a test has shown."""

    sums: PairedSums
    unfinished: dict[int, int]  # the steps of any candidate that didn't end, or didn't settle


class Decision(NamedTuple):
    """Which policy is written, and what it is worth."""

    as_learned: Improvement
    keeps_given: bool

    @property
    def written(self) -> Improvement:
        """The same figures for the policy that is written."""
        given, learned, _ = self.as_learned
        if not self.keeps_given:
            return self.as_learned
        return Improvement(given, PolicyValue(given, learned.episodes), NO_GAIN)


def exact_decision(given: Floats, policy: Floats, regret: Regret) -> Decision | None:
    """Decides by the exact values, unless those would cost too much."""
    before = regret.value_of(given)
    after = regret.value_of(policy)
    if before is None or after is None:
        return None
    improvement = Improvement.exactly(before, after)
    # A policy that has no value loops for ever.
    keeps_given = not math.isnan(before) and not improvement.gain.difference > 0
    return Decision(improvement, keeps_given)


class Test:
    """Plays a learned policy on episodes that it wasn't learned from, if it `may_play` at all."""

    def __init__(
        self, source: PlayedSource, lesson: Lesson, seed: int, progress: Progress, may_play: bool
    ) -> None:
        config = source.config
        self.source = source
        self.effort = lesson.effort
        self.progress = progress
        self._may_play = may_play
        table = Learned(lesson.states, lesson.conclusion.policy)
        self._learned = Candidate(Otherwise(table, self._given()), Named("learned"))
        usual_limit = lesson.effort.usual_limit
        rule = stopping.for_test(config.gamma, source.stop_rule, usual_limit, config.horizon)
        self.terms = terms_of(config.gamma, 0, rule, seed)

    def worth(self) -> PolicyValue:
        """Returns what the policy is worth. That is unknown if an episode doesn't end."""
        sums, unfinished = self._play([self._learned])
        if unfinished or not sums.episodes:
            return PolicyValue(Estimate(), sums.episodes, unfinished.get(0, 0))
        return sums.value(0)

    def decision(self) -> Decision:
        """Plays the policy beside the given one."""
        given = Candidate(self._given(), self.source.candidates[0].spec)
        sums, unfinished = self._play([given, self._learned])
        if 0 in unfinished:  # the given policy has no value to beat
            return Decision(Improvement(learned=self.worth()), keeps_given=False)
        if 1 in unfinished:
            sums, unfinished = self._play([given])
            if sums.episodes and not unfinished:
                alone = Improvement(sums.estimate(0), PolicyValue(episodes=sums.episodes))
                return Decision(alone, keeps_given=True)
        if unfinished or not sums.episodes:  # there was no test, or it was stopped
            return Decision(Improvement(), keeps_given=False)
        learned = sums.value(1)
        gain = sums.against(1, 0)
        is_better = gain.verdict == "better"
        if math.isnan(gain.ci_low) and not sums.has_varied(1):  # there is no luck to allow for
            is_better = gain.difference > 0
        return Decision(Improvement(sums.estimate(0), learned, gain), keeps_given=not is_better)

    def _given(self) -> Policy:
        given = self.source.candidates[0].policy if self.source.candidates else Uniform()
        return given if given == Uniform() else Otherwise(given, Uniform())

    def _play(self, candidates: list[Candidate]) -> Played:
        """Plays some candidates. After a stop, the sums are empty."""
        config = self.source.config
        if config.test_episodes == 0 or self.progress.stop.requested or not self._may_play:
            return Played(PairedSums(len(candidates), measures=1), {})
        with self.source.paired(candidates, self.terms, self.progress) as paired:
            if config.per:
                return self._play_stretches(paired)
            return self._play_episodes(paired)

    def _play_stretches(self, paired: Paired) -> Played:
        source = self.source
        sums = RateSums(paired.policies, paired.measures, source.unit)
        trials = Trials(paired, self.terms, source.unit, self.progress.stop)
        everyone = np.ones(paired.policies, np.bool_)
        settling = trials.settling(first_trial(source.cheap_steps, 0), everyone)
        if not settling.is_settled.all():
            unsettled = np.flatnonzero(~settling.is_settled).tolist()
            return Played(sums, dict.fromkeys(unsettled, settling.tried))
        scores = paired.new_scores(source.config.test_episodes or STRETCHES)
        paired.play(stretch_after(self.terms, settling), 0, scores)
        if not self.progress.stop.requested:
            sums.add(scores)
            sums.refresh()
        return Played(sums, {})

    def _play_episodes(self, paired: Paired) -> Played:
        sums = PairedSums(paired.policies, measures=1)
        given_count = self.source.config.test_episodes
        wanted = given_count or FEWEST_TESTS
        terms = self.source.long_enough(paired, self.terms)
        while sums.episodes < wanted:
            size = min(1 + sums.episodes, LARGEST_BLOCK, wanted - sums.episodes)
            scores = paired.new_scores(size)
            paired.play(terms, sums.episodes, scores)
            if (scores[:, :, STATUS] == GOES_ON).any():
                return Played(PairedSums(paired.policies, measures=1), {})
            sums.add(scores)
            cut_steps = (scores[:, :, STEPS] * (scores[:, :, STATUS] == CUT)).max(axis=0)
            if cut_steps.any():  # to leave out the long episodes would flatter a policy
                return Played(sums, {one: int(cut) for one, cut in enumerate(cut_steps) if cut})
            if sums.episodes == FEWEST_TESTS and given_count is None:
                wanted = self._size(sums.steps.max() / sums.episodes)
        largest, count = self.effort.largest_reward
        if count * sums.steps.min() < OFTEN * self.effort.steps:
            sums.rare_reward = largest
        return Played(sums, {})

    def _size(self, mean_length: float) -> int:
        """Returns the default number of test episodes.

        It is a tenth of `episodes`, unless those would take over half as many steps as learning.
        A short run gets more, since a few episodes often miss a rare loss.
        """
        learned_steps = self.effort.steps
        length = max(mean_length, 1)
        share = min(self.source.config.episodes / 10, learned_steps / 2 / length)
        steps = min(max(10 * learned_steps, FEWEST_STEPS), self.source.cheap_steps)
        least = min(steps / max(length, STEPS_PER_EPISODE), self.source.cheap_episodes)
        return int(max(share, least, FEWEST_TESTS))


def kept_messages(runs: pl.DataFrame, name: str) -> list[Message]:
    """Returns a message where the given policy, called `name`, was kept or may be better."""

    def in_seeds(count: Any) -> str:
        return f" in {count:,} of the seeds" if runs.height > 1 else ""

    if "kept_initial" not in runs:  # a log keeps nothing
        if worse := (runs["gain"] < 0).sum():
            how = "is" if (runs["gain_high"] < 0).any() else "may be"
            return [
                Message("worse", f"The learned policy {how} worse than {name}{in_seeds(worse)}.")
            ]
        return []
    kept = runs.filter(kept_initial=1)
    if not kept.height:
        return []
    gain = over_runs(kept, AS_LEARNED)
    rest = f"{name}{in_seeds(kept.height)}, so {name} was kept. The values are the learner's own."
    if gain.ci_high < 0 or math.isnan(gain.value) or (gain.value < 0 and math.isnan(gain.ci_high)):
        return [Message("worse", f"The learned policy did worse than {rest} Try more episodes.")]
    return [Message("note", f"The learned policy wasn't shown to be better than {rest}")]
