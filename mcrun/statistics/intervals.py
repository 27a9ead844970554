"""This module makes 95% intervals, and knows the reasons to withhold one."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from mcrun.arrays import Bools, Floats, Ints, Records
from mcrun.learning import averages
from mcrun.learning.weights import UNIT
from mcrun.statistics.estimates import Estimate

FEWEST_EPISODES = 30
UNEVENNESS_COST = 8  # chosen for coverage in small samples of Example 4.1 and blackjack
ROUNDED_PROBABILITIES = 0.01  # how far they may move a mean weight
CLEARLY = 4  # standard errors
ROUNDING = 1e-11  # figures that differ by this share of their size are the same

# These are for a run that `precision` may stop.
FIRST_LOOK = 1000  # episodes
FEWEST_STEPS = 100_000

# In order of precedence. Each completes the sentence "There is no interval, since ...".
REASONS = {
    "overflow": "a product of ratios is too large for a float, unless the method is weighted",
    "infinite_variance": "the importance weights have infinite variance",
    "heavy_weights": "the importance weights are too heavy for this many episodes",
    "missing_weight": "the mean weight is clearly below 1, so the episodes miss some of what the "
    "target does",
    "few_episodes": f"there are fewer than {FEWEST_EPISODES} effective episodes",
    "equal_returns": "all returns were equal",
}
TRUSTED = ""


@dataclass(frozen=True)
class Estimates:
    """The estimates of many states or pairs. NaN stands for what is unknown or withheld."""

    value: Floats
    stderr: Floats
    ci_low: Floats
    ci_high: Floats
    visits: Ints
    ess: Floats  # the effective sample size
    withheld: Any  # an array with a key of REASONS, or TRUSTED, for each
    shifts: Floats  # [2, estimates]: how far one more extreme episode would move each, down and up
    shortfall: Floats  # about how many times the episodes would give an interval; NaN if none would


@np.errstate(all="ignore")
def assess(
    values: Records, weights: Records, needs: Floats, sampled: bool, reach: Floats
) -> Estimates:
    """Returns the estimates that some averages give, with the intervals that can be trusted.

    Args:
        values: The averages of the returns.
        weights: The averages that hold the sums of their weights.
        needs: The visits that the weights ask for.
        sampled: Whether the sampled episodes may lack some of the target's actions.
        reach: How far below and above its estimate each return may lie.
    """
    value = averages.means(values)
    stderr = averages.standard_errors(values)
    ess = averages.effective_sizes(weights)
    visits = values["visits"]
    known = values["w"] != 0
    shifts = _shifts(values, weights, value, reach)
    # The first condition that holds picks from the list of reasons below.
    reason = np.select(
        [
            ~known,
            np.isnan(value),
            np.isinf(needs) & known,
            (visits < needs) & (visits >= FEWEST_EPISODES),
            _lacks_weight(weights) & sampled,
            ess < FEWEST_EPISODES - 1e-9,
            (stderr == 0) & ~shifts.any(axis=0),
            np.isnan(stderr),
        ],
        list(range(len(REASONS) + 2)),
    )
    withheld = np.array([TRUSTED, *REASONS, "overflow"], object)[reason]
    is_trusted = reason == 0
    size = _freedom(values, ess) + 1
    low, high = ends(value, np.where(is_trusted, stderr, np.nan), size, *shifts)
    has_few = withheld == "few_episodes"
    # A small sample's standard error is still a fair summary; one under wild weights is not.
    fair = is_trusted | (has_few & (ess >= 2))
    stderr = np.where(fair & (stderr > 0), stderr, np.nan)
    curable = (has_few | (withheld == "heavy_weights")) & (ess > 0)
    shortfall = np.where(curable, np.fmax(needs / visits, FEWEST_EPISODES / ess), np.nan)
    return Estimates(
        value=value,
        stderr=stderr,
        ci_low=low,
        ci_high=high,
        visits=visits,
        ess=ess,
        withheld=withheld,
        shifts=shifts,
        shortfall=shortfall,
    )


def ends(
    value: Any, stderr: Any, size: Any, down: Any, up: Any, among: float = 1
) -> tuple[Any, Any]:
    """Returns the ends of Student's interval. Each allows for one more episode, as extreme as any.

    A sample with few of its rare rewards has a small variance too, so the usual interval is
    narrowest when it is most wrong. That episode would move the estimate `down` or `up`.
    """
    low = value - down - margin_of(np.hypot(stderr, down), size, among)
    high = value + up + margin_of(np.hypot(stderr, up), size, among)
    return low, high


def verdict_of(is_best: bool, gap: float, is_clear: bool, is_certain: bool) -> str:
    """Returns "best", "worse", "tied" or "unclear" for something that is `gap` from the best.

    The gap is clear if its interval excludes 0, and certain if there is no noise in it.
    """
    if is_best:
        return "best"
    if is_clear or (is_certain and gap):
        return "worse"
    return "tied" if is_certain else "unclear"


def next_look(
    episodes: int, steps: float, width: float, precision: float, first: int = FIRST_LOOK
) -> int | None:
    """Returns after how many episodes to look at an interval again, or None if it is sharp enough.

    A rare event may not have come yet, so no run stops before it has had a fair chance to.
    """
    fewest = min(max(FEWEST_STEPS * episodes / max(steps, 1), first), 10 * FIRST_LOOK)
    if width <= precision and episodes >= fewest:
        return None
    needed = 1.02 * (width / precision) ** 2 if width < 2 * precision else 4
    return math.ceil(max(fewest, episodes * max(needed, 1.05)))


def _shifts(values: Records, weights: Records, value: Floats, reach: Floats) -> Floats:
    """Returns how far one more extreme episode would move each estimate, down and up.

    The imagined episode has the typical weight, Σw² / Σw.
    """
    # An ordinary average holds weighted returns, so there the weight scales the return too.
    count, weight = (average["ww"] / average["w"] for average in (values, weights))
    factor = weight / count * UNIT ** (weights["scale"] - values["scale"]).astype(float)
    sides = np.array([[-1], [1]])
    distance = factor * reach + sides * (factor - 1) * value
    return np.asarray(np.nan_to_num(np.maximum(distance, 0) * count / (values["w"] + count)))


@np.errstate(all="ignore")
def _freedom(values: Records, ess: Floats) -> Floats:
    """Returns Student's degrees of freedom: n - 1 where each episode counts once, else fewer.

    With repeated visits or unequal weights, a few episodes make up most of the variance, so its
    estimate is less sure than the effective size suggests.
    """
    size = averages.effective_sizes(values)
    unevenness = np.maximum(1 - size / values["visits"], 0)
    return np.asarray(np.fmin(ess - 1, (size - 1) / (1 + UNEVENNESS_COST * unevenness)))


@np.errstate(all="ignore")
def mean_weights(weights: Records) -> tuple[Floats, Floats]:
    """Returns the mean weights and their standard errors.

    Weights average 1 if the behavior covers the target.
    """
    visits = weights["visits"]
    mean = weights["w"] / visits * UNIT ** weights["scale"].astype(float)
    relative_variance = np.fmax(weights["ww"] / weights["w"] ** 2 * visits - 1, 0)
    return mean, mean * np.sqrt(relative_variance / visits)


def clearly_above(higher: Any, lower: Any, error: Any) -> Any:
    """Says whether a gap is more than noise and rounded probabilities can explain."""
    return higher - lower > CLEARLY * error + ROUNDED_PROBABILITIES


@np.errstate(all="ignore")
def _lacks_weight(weights: Records) -> Bools:
    mean, error = mean_weights(weights)
    return np.asarray(clearly_above(1, mean, error) & (weights["visits"] >= FEWEST_EPISODES))


def margin_of(stderr: Any, size: Any, among: float = 1) -> Any:
    """Returns half the width of Student's interval, for a sample of this effective size.

    It is one `among` so many intervals, which all hold together 95% of the time (Bonferroni).
    """
    # Student's quantile is slow, so it is computed once for each distinct size that needs it.
    stderr, size = np.broadcast_arrays(stderr, size)
    is_known = ~np.isnan(stderr)
    freedom, place = np.unique(np.fmax(size[is_known] - 1, 1), return_inverse=True)
    quantile = np.ones(stderr.shape)
    quantile[is_known] = stdtrit(freedom, 1 - 0.025 / among)[place]
    return quantile * stderr


def over_seeds(
    figures: Floats, lowest: float = -np.inf, down: float = 0, up: float = 0
) -> Estimate:
    """Returns the mean of the seeds' figures with its t interval. It is unknown if any figure is.

    The interval doesn't reach below `lowest`. See `ends` for `down` and `up`.
    """
    mean = figures.mean()
    with np.errstate(all="ignore"):
        varies = len(figures) > 1 and np.ptp(figures) > 0
        stderr = figures.std(ddof=1) / np.sqrt(len(figures)) if varies else np.nan
    spread = 0.0 if len(figures) > 1 and not varies and (down or up) else stderr
    low, high = ends(mean, spread, len(figures), down, up)
    return Estimate(float(mean), float(stderr), float(np.maximum(low, lowest)), float(high))


def rounded_up(count: float) -> int:
    """Rounds up to two digits, for a number of episodes that is only a guess."""
    unit = 10 ** max(len(str(int(count))) - 2, 0)
    return int(-(-count // unit) * unit)
