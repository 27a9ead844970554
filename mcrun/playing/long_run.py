"""Playing for the long run: how long a system takes to settle, if it ever does.

A rate is measured on *stretches*. A stretch is a paired episode that has a fixed number of steps,
and goes on from a new start after any ending. A system has *settled* after some number of steps if
its rate near the end of those is no other than near their beginning.
"""

from typing import NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats
from mcrun.episodes.stopping import for_comparison
from mcrun.playing.paired import Paired, Terms
from mcrun.progress import Stop
from mcrun.statistics.intervals import margin_of
from mcrun.statistics.policy_values import rates_of

STRETCHES = 100  # by default, and in a trial
FIRST_LOOK = 12  # so many stretches of a trial show a system that runs away
RARELY = 20  # a settled system fails a trial this many times less often than 1 in 20
TRIALS = 3
GROWTH = 4  # of the steps, from one trial to the next
COUNTED = 4  # a stretch counts this many times the steps that the system took to settle
TRIAL_EPISODES = 2**40  # the first one's number. Far from 0, so that no luck is used twice
NO_DRIFT = 1e-6  # of the rate


class Settling(NamedTuple):
    """What the trials have shown."""

    is_settled: Bools  # for each policy
    steps: int  # that the slowest of those took
    tried: int  # the most steps that any trial has had


def stretch(terms: Terms, warmup: int, horizon: int) -> Terms:
    """Returns the terms of a stretch that counts the steps from `warmup` up to `horizon`."""
    rule = for_comparison(1, 0, warmup, horizon)
    return terms._replace(gamma=1.0, warmup=warmup, stop_rule=rule, begins_again=True, stagger=0)


def stretch_after(terms: Terms, settling: Settling, warmup: int = 0, horizon: int = 0) -> Terms:
    """Returns the terms that measure the rates. `warmup` and `horizon` are 0 unless given."""
    own_warmup = settling.steps // 2
    if horizon:
        own_warmup = min(own_warmup, horizon // 2)
    first = warmup or own_warmup
    measuring = stretch(terms, first, horizon or first + COUNTED * settling.steps)
    return measuring if warmup else measuring._replace(stagger=own_warmup // 2)


class Trials:
    """Tries whether the policies of a `Paired` settle. `unit` is the measure of time, if any."""

    def __init__(self, paired: Paired, terms: Terms, unit: int | None, stop: Stop) -> None:
        self._paired = paired
        self._terms = terms
        self._unit = unit
        self._stop = stop

    def settling(self, steps: int, wanted: Bools) -> Settling:
        """Tries the `wanted` policies for so many steps, and then for longer if they drift."""
        drifting = wanted
        needed = steps
        for trial in range(TRIALS):
            tried = steps * GROWTH**trial
            still_drifting = self.drifting(tried, drifting)
            if (drifting != still_drifting).any():
                needed = tried
            drifting = still_drifting
            if not drifting.any():
                break
        return Settling(wanted & ~drifting, needed, tried)

    def drifting(self, steps: int, wanted: Bools, count: int = STRETCHES) -> Bools:
        """Returns which of the `wanted` policies clearly change their rate within so many steps."""
        runs_away = self._differ(steps, wanted, min(count, FIRST_LOOK), RARELY**2)
        return runs_away | self._differ(steps, wanted & ~runs_away, count, RARELY)

    def _differ(self, steps: int, wanted: Bools, count: int, rarely: int) -> Bools:
        differs = np.zeros(len(wanted), np.bool_)
        if not wanted.any():
            return differs
        early = self._scores(steps // 8, max(steps // 4, 1), wanted, count)
        late = self._scores(steps // 2, steps, wanted, count)
        if self._stop.requested:
            return differs
        late_rates = rates_of(late, self._unit)[:, :, 0]
        changes = late_rates - rates_of(early, self._unit)[:, :, 0]
        stderr = changes.std(axis=0, ddof=1) / np.sqrt(count)
        margin = margin_of(stderr, count, rarely) + NO_DRIFT * np.abs(late_rates.mean(axis=0))
        differs[wanted] = np.abs(changes.mean(axis=0)) > margin
        return differs

    def _scores(self, first: int, stop: int, wanted: Bools, count: int) -> Floats:
        terms = stretch(self._terms, first, stop)._replace(stagger=first // 4)
        scores = self._paired.new_scores(count, wanted)
        self._paired.play(terms, TRIAL_EPISODES, scores)
        return scores[:, wanted]


def first_trial(cheap_steps: int, warmup: int) -> int:
    """Returns the steps of a first trial's stretches, which together take about `cheap_steps`."""
    return max(cheap_steps * 4 // 5 // STRETCHES, 2 * warmup)


def not_settled(who: str, settling_steps: int) -> str:
    """Returns the sentence for a policy that has no long-run rate."""
    return (
        f"{who} hadn't settled after {settling_steps:,} steps: the reward's rate was still "
        "changing, so there is no long-run figure."
    )
