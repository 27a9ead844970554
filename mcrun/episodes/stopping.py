"""When an episode stops. Every loop that plays one asks a `StopRule`, and all are made here.

An episode that doesn't end by itself stops at a limit. With a discount, that limit leaves room for
a *tail*: so many further steps that whatever follows them is too small to matter. Without a
discount, an episode that comes to the limit is *cut*.
"""

import math
from typing import NamedTuple

from mcrun.episodes.steps import CUT, DISCOUNTED_AWAY, ENDED, GOES_ON, TRUNCATED
from mcrun.jit import inline

NEGLIGIBLE = 1e-6  # of the largest reward

# All of these are numbers of steps.
LONGEST_IN_A_MODEL = 5_000_000
LONGEST = 1_000_000  # in a simulator, in control and in a comparison
FIRST_LIMIT_IN_CONTROL = 1000
FEWEST_COUNTED = 100
COUNTED_IF_ENDING = 10_000

PATIENCE = 8  # after a cut, control allows this many times the typical length of an episode
TEST_PATIENCE = 10  # a test episode may be this many times as long as control allowed


@inline
class StopRule(NamedTuple):
    """How far episodes are played. A loop begins with `limit`, and asks the rule for a new one."""

    limit: int  # the number of steps after which an episode stops
    highest_limit: int  # up to which the limit may rise
    counted: int  # the visits of so many first steps count; later steps only complete their returns
    at_limit: int  # the status of a step that comes to the limit
    at_truncation: int = CUT  # the status of a step at which a simulator says `truncated`

    def status_after(self, steps: int, limit: int, status: int) -> int:
        """Returns the status of an episode after so many `steps`, given what the world has said."""
        if status == GOES_ON and steps == limit:
            return self.at_limit
        if status == TRUNCATED:
            if steps == limit and self.at_limit == DISCOUNTED_AWAY:  # nothing is lost by it
                return DISCOUNTED_AWAY
            return self.at_truncation
        return status

    def limit_after_cut(self, typical_length: int) -> int:
        """Returns the limit for the episodes after a cut one, since some are long by nature."""
        return min(max(self.limit, PATIENCE * typical_length), self.highest_limit)

    def limit_after_tail(self, limit: int, gamma: float, largest: float, total: float) -> int:
        """Returns a higher limit if rewards have grown so much that later ones still matter.

        Args:
            largest: The size of the largest reward so far, discounted as the next one will be.
            total: The discounted sum of the sizes of all rewards so far.
        """
        if largest > 100 * NEGLIGIBLE * (1 - gamma) * total:
            return min(2 * limit, self.highest_limit)
        return limit


def tail(gamma: float) -> float:
    """Returns the number of steps after which all later rewards together are negligible."""
    if gamma == 1:
        return math.inf
    if gamma == 0:
        return 0
    return math.ceil(math.log(NEGLIGIBLE * (1 - gamma)) / math.log(gamma))


def has_tail(gamma: float) -> bool:
    """Says whether the tail of this discount is short enough to be played."""
    return tail(gamma) <= LONGEST_IN_A_MODEL


def cut_after(steps: int) -> StopRule:
    """Returns the rule that simply cuts an episode after so many steps."""
    return StopRule(limit=steps, highest_limit=steps, counted=steps, at_limit=CUT)


def _with_tail(gamma: float, counted: int) -> StopRule:
    limit = counted + int(tail(gamma))
    return StopRule(limit=limit, highest_limit=limit, counted=counted, at_limit=DISCOUNTED_AWAY)


def _counted_before_tail(gamma: float, depth: int, fewest: int) -> int:
    # As many steps count as it takes to complete them, so at most half of the work is overhead.
    return min(max(int(tail(gamma)), 2 * depth, fewest), LONGEST_IN_A_MODEL)


class Extent(NamedTuple):
    """What is known beforehand about the length of a problem's episodes."""

    longest: int  # that prediction plays without a discount
    depth: int = 0  # the number of steps to the farthest state
    ends: bool = False  # whether every episode is sure to end
    time_limit: int = 0  # a number of steps after which the problem itself stops


def for_prediction(gamma: float, max_steps: int, extent: Extent) -> StopRule:
    """Returns the rule for the episodes of a fixed policy. `max_steps` is 0 unless it was given."""
    if not has_tail(gamma):
        return cut_after(max_steps or extent.longest)
    fewest = COUNTED_IF_ENDING if extent.ends else FEWEST_COUNTED
    return _with_tail(gamma, max_steps or _counted_before_tail(gamma, extent.depth, fewest))


def for_control(gamma: float, max_steps: int, extent: Extent) -> StopRule:
    """Returns the rule for a policy that is still learning, and so may walk in circles."""
    if has_tail(gamma):
        counted = max_steps or _counted_before_tail(gamma, extent.depth, FEWEST_COUNTED)
        rule = _with_tail(gamma, counted)
    elif max_steps:
        rule = cut_after(max_steps)
    else:
        first = max(FIRST_LIMIT_IN_CONTROL, 10 * extent.depth, extent.time_limit)
        rule = cut_after(LONGEST)._replace(limit=min(first, LONGEST))
    return rule._replace(at_truncation=TRUNCATED)


def for_test(gamma: float, learning: StopRule, latest_limit: int) -> StopRule:
    """Returns the rule for measuring a learned policy, where only the first return matters."""
    if has_tail(gamma):
        rule = _with_tail(gamma, counted=1)
    else:
        rule = cut_after(min(TEST_PATIENCE * latest_limit, learning.highest_limit))
    return rule._replace(at_truncation=TRUNCATED)


def for_comparison(gamma: float, max_steps: int, warmup: int, horizon: int) -> StopRule:
    """Returns the rule for paired episodes. `max_steps` and `horizon` are 0 unless given."""
    if horizon:
        rule = cut_after(horizon)._replace(at_limit=ENDED)
    elif has_tail(gamma):
        limit = warmup + max(int(tail(gamma)), 1)
        rule = StopRule(limit, max(LONGEST, limit), counted=limit, at_limit=DISCOUNTED_AWAY)
    else:
        rule = cut_after(max_steps or LONGEST)
    return rule._replace(at_truncation=TRUNCATED)


def for_paired_test(gamma: float, test: StopRule, horizon: int) -> StopRule:
    """Returns the rule for measuring a learned policy beside the one that control was given."""
    rule = for_comparison(gamma, test.limit, warmup=0, horizon=0)
    if not horizon:
        return rule
    if rule.at_limit == DISCOUNTED_AWAY and rule.limit < horizon:
        return rule._replace(highest_limit=horizon)
    return for_comparison(gamma, 0, warmup=0, horizon=horizon)
