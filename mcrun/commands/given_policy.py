"""This module finds what the policy given to `control` is worth, beside the one it has learned."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.config.policy import Named
from mcrun.episodes import stopping
from mcrun.episodes.steps import CUT, GOES_ON
from mcrun.learning.learner import Learner
from mcrun.messages import Message
from mcrun.playing.paired import STATUS, Terms, new_scores, terms_of
from mcrun.policies.policy import Learned, Otherwise, Uniform
from mcrun.progress import Progress
from mcrun.sources.played import Candidate, PlayedSource
from mcrun.statistics.grading import Regret
from mcrun.statistics.policy_values import Improvement, PairedSums, PolicyValue

LARGEST_BLOCK = 20_000  # episodes


def exact_improvement(
    learner: Learner, policy: Floats, regret: Regret
) -> tuple[Improvement, bool] | None:
    """Returns what `measured_improvement` does, but exactly, unless that would cost too much."""
    before = regret.value_of(learner.given_policy())
    after = regret.value_of(policy)
    if before is None or after is None:
        return None
    # A policy that has no value loops for ever.
    is_kept = learner.recipe.is_cautious and not math.isnan(before) and not after >= before
    return Improvement.exactly(before, before if is_kept else after), is_kept


def measured_improvement(
    source: PlayedSource, learner: Learner, policy: Floats, seed: int, progress: Progress
) -> tuple[Improvement, bool]:
    """Plays both policies on the same luck.

    It also says whether the given one is kept, which a cautious method does where that is better.
    """
    config = source.config
    first, spec = source.candidates[0]
    given = Candidate(first if first == Uniform() else Otherwise(first, Uniform()), spec)
    learned = Candidate(Otherwise(Learned(learner.states, policy), given.policy), Named("learned"))
    stop_rule = stopping.for_paired_test(config.gamma, source.test_rule(learner), config.horizon)
    terms = terms_of(config.gamma, 0, stop_rule, seed)
    count = source.test_episodes(learner)

    improvement = _on_paired_episodes(source, [given, learned], terms, range(count), progress)
    gain = improvement.gain
    if not learner.recipe.is_cautious or gain.ci_low > 0:
        return improvement, False
    # These episodes have chosen between the two, so fresh ones must measure the choice.
    is_kept = gain.difference < 0
    both = [given, given if is_kept else learned]
    return _on_paired_episodes(source, both, terms, range(count, 2 * count), progress), is_kept


def _on_paired_episodes(
    source: PlayedSource,
    both: Sequence[Candidate],
    terms: Terms,
    episodes: range,
    progress: Progress,
) -> Improvement:
    """Returns the values of both policies and the gain, from the same episodes.

    All of that is unknown if either policy doesn't finish an episode.
    """
    sums = PairedSums(policies=2, measures=1)
    with source.paired(both, terms, progress) as paired:
        while sums.episodes < len(episodes) and not progress.stop.requested:
            size = min(1 + sums.episodes, LARGEST_BLOCK, len(episodes) - sums.episodes)
            scores = new_scores(size, policies=2, measures=1)
            paired.play(episodes[sums.episodes], scores)
            if np.isin(scores[:, :, STATUS], (CUT, GOES_ON)).any():  # the second, after a stop
                break
            sums.add(scores)
    if not sums.episodes or sums.episodes < len(episodes):
        return Improvement()
    return Improvement(
        given=sums.estimate(0),
        learned=PolicyValue(sums.estimate(1), sums.episodes),
        gain=sums.against(1, 0),
    )


def worse_warnings(runs: pl.DataFrame, name: str, cautious: list[str]) -> list[Message]:
    """Returns warnings where learning has made the policy called `name` worse.

    `cautious` names other methods that would fit, and that keep a better given policy.
    """

    def in_seeds(count: Any) -> str:
        return f" in {count:,} of the seeds" if runs.height > 1 else ""

    texts = []
    advice = "Try more episodes"
    if kept := "kept_initial" in runs and runs["kept_initial"].sum():
        texts.append(
            f"The learned policy did worse than {name}{in_seeds(kept)}, so {name} was kept. "
            f"The values are still the learner's own. {advice}."
        )
    if worse := (runs["gain"] < 0).sum():
        for other in cautious:
            advice += f", or `algo: {other}`, which leaves a given policy only for a better one"
        how = "is" if (runs["gain_high"] < 0).any() else "may be"
        texts.append(f"The learned policy {how} worse than {name}{in_seeds(worse)}. {advice}.")
    return [Message("worse", text) for text in texts]
