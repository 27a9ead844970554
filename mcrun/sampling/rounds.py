"""Section 8.1: sample the step in each state, and solve the model that the counts give.

Each round takes more samples than the one before, until they no longer change what the policy is
worth. Where the states are few enough, all of them get the same samples. Otherwise the policy is
walked, and its states get more samples the more often it comes to them. If that leaves only a small
table, a *margin* of further states is sampled around it, for events that are too rare for any walk.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Ints
from mcrun.episodes.steps import NONE
from mcrun.errors import InputError
from mcrun.progress import Progress
from mcrun.sampling.fitting import Fit, Goal, best_fit, revalued
from mcrun.sampling.samples import Sampler
from mcrun.sampling.walks import Route, Walker
from mcrun.worlds.states import TableFull

FEWEST_SAMPLES = 32  # of each action, in any state that is sampled at all
MOST_SAMPLES = 2**28  # the last round has at least so many, and the counts have 32 bits
USUAL_FIRST_SAMPLES = 128  # where the states are few. With fewer, the first round is a poor guide
SEARCH_SAMPLES = 4  # in the search that shows whether the states are few
MOST_SEARCHED = 1_500_000  # pairs
SEARCH_SHARE = 1 / 64  # of the steps that are allowed: so many pairs are few, too

FIRST_ROUTE = Route(steps=64, longest=16, patience=4, epsilon=0.05)
MOST_WALKED = 2_000_000  # steps in one round
LONGEST_WALK = 10_000
LIFETIMES = 3  # a walk under a discount has up to this many times 1 / (1 - gamma) steps
LENIENT_LIFETIMES = 10  # the same for a lenient fit, whose last states must hardly count
MOST_PATIENCE = 256  # if walks so patient still add no state to the fit, it becomes lenient
FEW_NEW = 0.01  # the walks have found their states once only this share of their steps is new
HARDLY_ANY_NEW = 0.002
SAMPLES_WHILE_FINDING = 256  # at most, until then
MARGIN_GROWTH = 4  # in each round, the margin makes the table so many times as large

# These are shares of the policy's worth. The second holds once sampling has become costly.
NEGLIGIBLE_GAIN = 2e-4
SMALL_GAIN = 1e-3
NEGLIGIBLE_CHARGE = 1e-7  # then the policy all but never leaves the table
CALM_ROUNDS = 2  # so many in a row must gain no more than that

# These are shares of the steps that are allowed.
STARTS_SHARE = 1 / 5000  # draw starts in each round, since no step need lead to those
LEAST_SHARE = 0.01  # are always taken, since an event may be rare
ENDLESS_SHARE = 0.05  # may pass before an episode must have ended
MARGIN_SHARE = 1 / 32  # may be spent on the margin
COSTLY_SHARE = 0.1
MEASURING_SHARE = 0.12  # are kept for measuring the values


class Round(NamedTuple):
    """Where a round has led."""

    fit: Fit
    visits: Ints  # of its walks, to each state
    samples: Ints  # of each action in each state, so far
    is_settled: bool


class Floor(NamedTuple):
    """The first `pairs` to be found get so many `samples`, whether or not a walk comes to them."""

    samples: int
    pairs: int


def few_pairs(sampler: Sampler, seed: int, progress: Progress) -> int | None:
    """Searches from the start. Returns the number of pairs, or None if there are too many."""
    with suppress(TableFull):
        _draw_starts(Walker(sampler, seed), FIRST_ROUTE, progress)
        sampler.sample(np.zeros(0, np.int64), SEARCH_SAMPLES, _most_searched(sampler), progress)
        if sampler.taken.all():
            return sampler.world.states.pairs
    return None


def _draw_starts(walker: Walker, route: Route, progress: Progress) -> Ints:
    """Begins episodes without playing them. Returns how many have begun in each state."""
    least = min(int(STARTS_SHARE * walker.sampler.cursor.most_steps), MOST_WALKED // 4)
    count = max(route.steps // 4, least)
    return walker.walk(Fit.empty().choice, route._replace(longest=0, steps=count), progress)


def _most_searched(sampler: Sampler) -> int:
    return min(int(sampler.cursor.most_steps * SEARCH_SHARE), MOST_SEARCHED)


def sample_and_solve(
    walker: Walker, goal: Goal, pairs: int | None, progress: Progress
) -> Iterator[Round]:
    """Yields each round, until the policy has settled, or there are no more steps or room.

    `pairs` is what `few_pairs` has found.
    """
    sampler = walker.sampler
    cursor = sampler.cursor
    allowed = cursor.most_steps
    cursor.most_steps -= int(MEASURING_SHARE * allowed)
    least_steps = cursor.steps + LEAST_SHARE * allowed
    fit = Fit.empty()
    route = FIRST_ROUTE
    are_few = pairs is not None
    samples = FEWEST_SAMPLES
    if pairs and 4 * pairs * USUAL_FIRST_SAMPLES < allowed:
        samples = USUAL_FIRST_SAMPLES
    calm_rounds = 0
    margin = 0
    while True:
        progress.begin(_in_words(fit, samples))
        steps_before = cursor.steps
        floor = Floor(min(samples, SAMPLES_WHILE_FINDING), margin)
        if are_few:
            floor = Floor(samples, _most_searched(sampler))
        visits = _walk_and_sample(walker, fit, route, samples, floor, progress)
        if progress.stop.requested:
            return
        are_few = are_few and bool(sampler.taken.all())
        new_share = 0.0 if are_few and not fit.solved else unsolved_share(fit, visits)
        earlier = fit
        is_cautious = new_share < FEW_NEW or sampler.is_exhausted or goal.is_lenient
        fit = best_fit(sampler, walker.start(), goal, earlier, is_cautious and not are_few)
        margin = _margin(sampler, fit, goal)
        if goal.per and goal.is_lenient:
            _refuse_unsettled(sampler, fit)
        elif math.isnan(fit.worth):
            _refuse_endless(walker, goal, are_few)

        tolerance = SMALL_GAIN if cursor.steps > COSTLY_SHARE * allowed else NEGLIGIBLE_GAIN
        is_calm = new_share < HARDLY_ANY_NEW and fit.gain <= tolerance * _size(fit, goal)
        calm_rounds = calm_rounds + 1 if is_calm else 0
        is_settled = calm_rounds >= CALM_ROUNDS and cursor.steps >= least_steps and not margin
        last = Round(fit, visits, sampler.taken, is_settled)
        yield last
        if is_settled or sampler.is_exhausted or samples >= MOST_SAMPLES:
            break

        route = _longer(route, goal, allowed)
        if new_share > FEW_NEW:
            samples = max(samples, min(2 * samples, SAMPLES_WHILE_FINDING))
            if fit.solved <= earlier.solved:  # the way back to the solved states is longer
                route = route._replace(patience=min(2 * route.patience, MOST_WALKED))
            if route.patience >= MOST_PATIENCE and cursor.steps >= least_steps:
                goal = goal._replace(is_lenient=True)
        elif 4 * cursor.steps < least_steps or 20 * (cursor.steps - steps_before) < cursor.steps:
            samples *= 4
        else:
            samples *= 2

    cursor.most_steps = allowed
    progress.begin("Measuring the values")
    yield last._replace(fit=_measured(walker, fit, goal, progress))


def _margin(sampler: Sampler, fit: Fit, goal: Goal) -> int:
    """Returns how many pairs the table should have with its margin, or 0 if it is to get none."""
    pairs = sampler.world.states.pairs
    most = int(MARGIN_SHARE * sampler.cursor.most_steps / SAMPLES_WHILE_FINDING)
    may_leave = fit.charged > NEGLIGIBLE_CHARGE * _size(fit, goal)
    if not may_leave or pairs >= most:
        return 0
    return min(MARGIN_GROWTH * pairs, most)


def _in_words(fit: Fit, samples: int) -> str:
    """Returns what the progress bar says during a round."""
    if math.isnan(fit.worth):
        return f"Taking {samples:,} samples"
    return f"{fit.solved:,} states solved, worth {fit.worth:.5g}. Taking {samples:,} samples"


def _walk_and_sample(
    walker: Walker, fit: Fit, route: Route, samples: int, floor: Floor, progress: Progress
) -> Ints:
    """Walks a fit's policy, samples the states that need it, and returns the walks' visits."""
    sampler = walker.sampler
    visits = np.zeros(0, np.int64)
    with suppress(TableFull):
        visits = walker.walk(fit.choice, route, progress)
        starts = _draw_starts(walker, route, progress)
        wanted = _wanted(visits, len(starts), samples)
        is_start = starts > 0
        wanted[is_start] = np.maximum(wanted[is_start], FEWEST_SAMPLES)
        wanted[fit.reached] = np.maximum(wanted[fit.reached], min(samples, SAMPLES_WHILE_FINDING))
        sampler.sample(wanted, floor.samples, floor.pairs, progress)
    return visits


def _measured(walker: Walker, fit: Fit, goal: Goal, progress: Progress) -> Fit:
    """Returns a fit with values from fresh samples, which cost an eighth of those so far."""
    sampler = walker.sampler
    states = sampler.world.states
    if math.isnan(fit.worth) or states.is_full:
        return fit
    actions = np.diff(states.space().first_pair)
    wanted = sampler.taken * (fit.choice != NONE) * 2 ** np.floor(np.log2(actions)) // 8
    with suppress(TableFull):
        sampler.measure(fit.choice, wanted.astype(np.int64), progress)
        if not progress.stop.requested:
            return revalued(fit, sampler, walker.start(), goal)
    return fit


def _wanted(visits: Ints, states: int, most: int) -> Ints:
    """Returns each state's samples. They are a power of two, which a Sobol sequence needs."""
    wanted = np.zeros(states, np.int64)
    visited = np.flatnonzero(visits)
    if len(visited):
        usual = np.average(visits[visited], weights=visits[visited])
        share = np.minimum(visits[visited] / usual, 1)
        samples = 2 ** np.ceil(np.log2(most * np.sqrt(share)))
        wanted[visited] = np.maximum(samples, FEWEST_SAMPLES)
    return wanted


def unsolved_share(fit: Fit, visits: Ints) -> float:
    """Returns the share of some visits that were to states for which a fit has no action."""
    if not visits.any():
        return 1.0
    solved = np.flatnonzero(fit.choice[: len(visits)] >= 0)
    return float(1 - visits[solved].sum() / visits.sum())


def _size(fit: Fit, goal: Goal) -> float:
    """Returns what a gain is held against. A fair game is worth 0, but its states aren't."""
    values = fit.values[~np.isnan(fit.values)]
    if goal.per or not len(values):
        return abs(fit.worth)
    return max(abs(fit.worth), float(np.median(np.abs(values))) / 10)


def _longer(route: Route, goal: Goal, most_steps: int) -> Route:
    """Returns the next round's route."""
    steps = min(4 * route.steps, MOST_WALKED, max(most_steps // 100, route.steps))
    return route._replace(steps=steps, longest=min(2 * route.longest, _longest(goal)))


def last_route(goal: Goal, most_steps: int) -> Route:
    """Returns the route that shows where a finished policy goes."""
    steps = min(most_steps // 100, MOST_WALKED // 4)
    return Route(steps, _longest(goal), patience=FIRST_ROUTE.longest**2, epsilon=0.0)


def _longest(goal: Goal) -> int:
    """Returns the most steps of a walk. None goes on long after the discount has faded."""
    if goal.per:
        return LONGEST_WALK
    if goal.gamma < 1:
        lifetimes = LENIENT_LIFETIMES if goal.is_lenient else LIFETIMES
        return math.ceil(lifetimes / (1 - goal.gamma))
    return MOST_WALKED


def _refuse_unsettled(sampler: Sampler, fit: Fit) -> None:
    """Refuses the long run of a system that keeps leaving even a lenient fit's states."""
    cursor = sampler.cursor
    is_late = cursor.steps >= ENDLESS_SHARE * cursor.most_steps
    keeps_leaving = math.isnan(fit.worth) or fit.charged > abs(fit.worth)
    if keeps_leaving and is_late and not sampler.is_exhausted:
        raise InputError(
            f"per: after {cursor.steps:,} steps, the system was still moving on to new states, so "
            "it has no long run to solve. Perhaps a queue grows without end, or the state counts "
            "the days. If only a good policy can hold it steady, give such a `policy`."
        )


def _refuse_endless(walker: Walker, goal: Goal, are_few: bool) -> None:
    """Refuses a problem without a discount whose episodes have had enough chances to end."""
    sampler = walker.sampler
    steps = sampler.cursor.steps
    is_late = steps >= ENDLESS_SHARE * sampler.cursor.most_steps or sampler.is_exhausted
    if goal.per or goal.gamma < 1 or not is_late:
        return
    advice = "Give `per: step` for the reward per step, or else a `gamma` below 1 or a `horizon`."
    if not sampler.has_seen_an_ending():
        raise InputError(f"no episode ended in {steps:,} steps, so none has a return. {advice}")
    if are_few:
        raise InputError(f"the best policy never ends an episode, so it has no return. {advice}")
