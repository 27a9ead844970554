"""When an episode stops. Every loop that plays one asks a `StopRule`, and all are made here.

An episode is played to its end. Only one that may never end stops at a limit. With a discount, that
limit leaves room for a *tail*: so many further steps that whatever follows them is too small to
matter. Without a discount, an episode that comes to the limit is *cut*, and cuts are counted.

No number of steps shows that an episode will never end. So control, whose policy may walk in
circles, uses a short limit but keeps *probing* with a longer one.
"""

import math
from typing import NamedTuple

from mcrun.episodes.steps import CUT, DISCOUNTED_AWAY, ENDED, GOES_ON, TRUNCATED
from mcrun.jit import inline
from mcrun.parsers import MAX_REWARD

NEGLIGIBLE = 1e-6  # of the largest reward
GROWN = 100  # a tail is made longer once it leaves out this many times too much

# All of these are numbers of steps.
LONGEST_IN_A_MODEL = 5_000_000
LONGEST = 1_000_000  # in a simulator, in control and in a comparison
FIRST_PROBE = 20_000
USUAL_LIMIT_IN_CONTROL = 1000
FEWEST_COUNTED = 100
COUNTED_IF_ENDING = 10_000

PATIENCE = 8  # control allows this many times the typical length of an episode
TEST_PATIENCE = 10  # a test episode may be this many times as long as control allowed
POWERS_OF_FOUR = 0x1555555555555555  # as bits


@inline
class StopRule(NamedTuple):
    """How far episodes are played. A loop begins with `limit`, and asks the rule for a new one."""

    limit: int  # the number of steps after which an episode stops
    highest_limit: int  # up to which the limit may rise
    counted: int  # the visits of so many first steps count; later steps only complete their returns
    at_limit: int  # the status of a step that comes to the limit
    at_truncation: int = CUT  # the status of a step at which a simulator says `truncated`
    probe: int = 0  # in control, a longer limit that holds until an episode has reached it

    def status_after(self, steps: int, limit: int, status: int) -> int:
        """Returns the status of an episode after so many `steps`, given what the world has said."""
        if status == GOES_ON and steps == limit:
            return self.at_limit
        if status == TRUNCATED:
            if steps == limit and self.at_limit == DISCOUNTED_AWAY:  # nothing is lost by it
                return DISCOUNTED_AWAY
            return self.at_truncation
        return status

    def counts(self, steps: int, limit: int) -> bool:
        """Says whether a visit after so many `steps` has a whole tail before the limit."""
        return steps < self.counted + limit - self.limit

    def usual_limit(self, typical_length: int, spare_steps: int) -> int:
        """Returns control's limit once an episode has reached it, since some are long by nature.

        A few long episodes may have ended by luck, and then circles would take most of the time.
        So the limit rises by no more than the `spare_steps`.
        """
        tail = self.limit - self.counted
        wanted = min(PATIENCE * typical_length + tail, self.limit + spare_steps)
        return min(max(wanted, self.limit), self.highest_limit)

    def next_probe(self, usual: int, cuts: int) -> int:
        """Returns the limit up to the next cut. After 4, 16 or 64 cuts, it is that much longer."""
        is_due = cuts & (cuts - 1) == 0 and cuts & POWERS_OF_FOUR != 0
        return min(usual * cuts, self.highest_limit) if is_due else usual

    def has_outgrown(self, steps: int, largest: float) -> bool:
        """Says whether rewards have grown so long that the episode must be cut."""
        return steps > self.limit and (steps > self.highest_limit or 1000 * largest > MAX_REWARD)

    def limit_after_tail(self, limit: int, gamma: float, largest: float, total: float) -> int:
        """Returns a higher limit if rewards have grown so much that later ones still matter.

        Args:
            largest: The size of the largest reward so far, discounted as the next one will be.
            total: The discounted sum of the sizes of all rewards so far.
        """
        # At the tail's own end, ordinary rewards come near to what is negligible.
        leeway = GROWN if limit == self.limit else GROWN / 10
        allowed = leeway * NEGLIGIBLE * (1 - gamma) * total
        if self.at_limit == DISCOUNTED_AWAY and largest > allowed:
            return limit + 1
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
    ends: bool | None = None  # whether random actions are sure to end an episode, if that is known
    time_limit: int = 0  # a number of steps after which the problem itself stops


def for_prediction(gamma: float, max_steps: int, extent: Extent) -> StopRule:
    """Returns the rule for the episodes of a fixed policy. `max_steps` is 0 unless it was given."""
    if not has_tail(gamma):
        return cut_after(max_steps or extent.longest)
    fewest = COUNTED_IF_ENDING if extent.ends else FEWEST_COUNTED
    return _with_tail(gamma, max_steps or _counted_before_tail(gamma, extent.depth, fewest))


def for_control(gamma: float, max_steps: int, extent: Extent, by_step: bool) -> StopRule:
    """Returns the rule for a policy that is still learning, and so may walk in circles.

    A rule that learns `by_step` needs no return, so a tail is no reason to stop its episodes.
    """
    if max_steps:
        rule = _with_tail(gamma, max_steps) if has_tail(gamma) else cut_after(max_steps)
        return rule._replace(at_truncation=TRUNCATED)

    if has_tail(gamma) and not (by_step and extent.ends):
        rule = _with_tail(gamma, _counted_before_tail(gamma, extent.depth, FEWEST_COUNTED))
        may_end = extent.ends or (by_step and extent.ends is None)
    else:
        usual = max(USUAL_LIMIT_IN_CONTROL, 10 * extent.depth, extent.time_limit)
        rule = cut_after(min(usual, LONGEST))
        may_end = True
    probe = LONGEST if by_step and extent.ends else FIRST_PROBE
    return rule._replace(
        highest_limit=max(rule.limit, LONGEST),
        at_truncation=TRUNCATED,
        probe=probe if may_end else 0,
    )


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


def for_test(gamma: float, learning: StopRule, usual_limit: int, horizon: int) -> StopRule:
    """Returns the rule for measuring a learned policy, given how far control has played."""
    allowed = TEST_PATIENCE * max(usual_limit, learning.probe)
    return for_comparison(gamma, min(allowed, learning.highest_limit), 0, horizon)
