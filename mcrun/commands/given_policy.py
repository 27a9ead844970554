"""What the policy that `control` was given is worth, beside the one that it has learned."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.assessment.grading import Regret
from mcrun.assessment.paired import PairedSums
from mcrun.assessment.policy_value import PolicyValue
from mcrun.caveats import Caveat
from mcrun.episodes.found import FoundStates
from mcrun.episodes.steps import CUT, GOES_ON
from mcrun.learning.learner import Learner
from mcrun.progress import Progress, Stopped
from mcrun.sources.paired import AFTER, Terms, terms_of
from mcrun.sources.played import PlayedSource

LARGEST_BLOCK = 20_000


class Beside(NamedTuple):
    given: PolicyValue = PolicyValue()
    learned: PolicyValue = PolicyValue()
    gain: tuple[float, float, float] = (math.nan,) * 3  # with its interval

    @classmethod
    def exactly(cls, given: float, learned: float) -> "Beside":
        gain = 0.0 if math.isclose(given, learned, rel_tol=1e-9) else learned - given
        return cls(PolicyValue(given), PolicyValue(learned), (gain,) * 3)

    def columns(self) -> dict[str, Any]:
        """For a seed's row of `runs`."""
        gain = dict(zip(("gain", "gain_low", "gain_high"), self.gain, strict=True))
        return self.given.columns("initial") | gain


def beside_given(
    source: PlayedSource,
    learner: Learner,
    policy: Floats,
    found: FoundStates | None,
    regret: Regret | None,
    seed: int,
    progress: Progress,
) -> tuple[Beside, bool]:
    """And whether the given policy is kept, as a cautious method does where that is better."""
    first, cautious = learner.first_policy(), learner.setup.cautious
    before, after = map(regret.value_of, (first, policy)) if regret else (None, None)
    if before is not None and after is not None:
        # A policy that has no value loops for ever.
        kept = cautious and not math.isnan(before) and not after >= before
        return Beside.exactly(before, before if kept else after), kept
    given = source.candidate(source.config.policy, first)
    learned = source.learned_candidate(policy, found)
    terms = terms_of(source.config, seed, source.test_limits(learner).limit)
    count = source.test_episodes(learner)
    beside = _on_paired_episodes(source, given, learned, terms, range(count), progress)
    if not cautious or beside.gain[1] > 0:
        return beside, False
    # These episodes have chosen between the two, so fresh ones measure the choice.
    kept = beside.gain[0] < 0
    fresh, chosen = range(count, 2 * count), given if kept else learned
    return _on_paired_episodes(source, given, chosen, terms, fresh, progress), kept


def _on_paired_episodes(
    source: PlayedSource,
    given: Any,
    learned: Any,
    terms: Terms,
    episodes: range,
    progress: Progress,
) -> Beside:
    """All is unknown if either policy doesn't finish an episode."""
    sums = PairedSums(2, 1)
    with source.paired([given, learned], terms, progress) as paired, suppress(Stopped):
        while sums.episodes < len(episodes) and not progress.stop.requested:
            size = min(1 + sums.episodes, LARGEST_BLOCK, len(episodes) - sums.episodes)
            paired.play(episodes[sums.episodes], scores := np.zeros((size, 2, 4)))
            if np.isin(scores[:, :, AFTER], (CUT, GOES_ON)).any():  # the second, after a stop
                break
            sums.add(scores)
    if not sums.episodes or sums.episodes < len(episodes):
        return Beside()
    first, second = (PolicyValue.of(sums.estimate(number), sums.episodes) for number in (0, 1))
    gain = sums.against(1, 0)
    return Beside(first, second, (gain["difference"], gain["ci_low"], gain["ci_high"]))


def worse_caveats(runs: pl.DataFrame, name: str, cautious: list[str]) -> list[Caveat]:
    """`cautious` names other methods that would fit, and that keep a better given policy."""

    def seeds(count: Any) -> str:
        return f" in {count:,} of the seeds" * (runs.height > 1)

    texts, advice = [], "Try more episodes"
    if kept := "kept_initial" in runs and runs["kept_initial"].sum():
        texts.append(
            f"The learned policy did worse than {name}{seeds(kept)}, so {name} was kept. "
            f"The values are still the learner's own. {advice}."
        )
    if worse := (runs["gain"] < 0).sum():
        for other in cautious:
            advice += f", or `algo: {other}`, which leaves a given policy only for a better one"
        how = "is" if (runs["gain_high"] < 0).any() else "may be"
        texts.append(f"The learned policy {how} worse than {name}{seeds(worse)}. {advice}.")
    return [Caveat("worse", text) for text in texts]
