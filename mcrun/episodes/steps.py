"""Episodes that have been played: a flat array of steps, one whole episode after another.

It is the same type whether a model, a simulator or a log gave them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from mcrun.arrays import Bools, Byte, Floats, Ints, Records, Struct, UInt32, as_bytes, copied

BLOCK_STEPS = 1 << 17  # enough to dwarf the cost of a call, and few enough to stay in the cache

# A step's status says what comes after it.
GOES_ON = 0  # another step
ENDED = 1  # nothing, since the problem itself ends there
DISCOUNTED_AWAY = 2  # nothing, since the discount has made the rest too small to matter
CUT = 3  # nothing, although the rest would have mattered
TRUNCATED = 4  # nothing, because of a simulator's own time limit, which is part of the task
FAILED = 5  # there was no step, since the simulator met an exception or Ctrl-C

NONE = -1  # in place of a state or a pair
NO_STATE = 2**31 - 1  # the state after an ending: it is past the last one, however many are found

# The bits of a step's `counts_for`.
FOR_STATE = 1
FOR_PAIR = 2


class Step(Struct):
    """One step of an episode.

    An episode with no decision, such as a natural in blackjack, is one step whose state and pair
    are one past the last real ones.
    """

    state: UInt32
    pair: UInt32  # the state together with the action that was taken
    reward: float
    probability: float  # of the action, under the policy that took it
    next_state: UInt32  # past the last real state at an ending, or where a log doesn't say
    status: Byte
    opens: Byte  # 1 at an episode's first step, and otherwise 0
    counted: bool  # false where the step only completes the returns of earlier ones
    counts_for: Byte  # which averages take its return, as a predictor has marked


@dataclass(frozen=True)
class Episodes:
    """Whole episodes, with the counts that would otherwise take a pass over their steps."""

    steps: Records  # of Step
    count: int
    discounted_away: int = 0  # how many of them have that status at their last step
    cut: int = 0  # likewise
    every_visit_counts: bool = False  # each step is known to count, and to be a first visit

    @classmethod
    def of(cls, steps: Records) -> "Episodes":
        """Counts the episodes in these steps."""
        status = steps["status"].copy()
        return cls(
            steps,
            count=int(np.count_nonzero(status)),
            discounted_away=int(np.count_nonzero(status == DISCOUNTED_AWAY)),
            cut=int(np.count_nonzero(status == CUT)),
        )

    @cached_property
    def offsets(self) -> Ints:
        """Where each episode begins, and where the last one ends."""
        return np.concatenate((self.steps["opens"].nonzero()[0], [len(self.steps)]))

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def is_cut(self) -> Bools:
        """Whether each episode was cut."""
        return np.asarray(self.steps["status"][self.offsets[1:] - 1] == CUT)

    def returns(self, gamma: float) -> Floats:
        """Returns each episode's discounted sum of rewards."""
        first = self.offsets[:-1]
        rewards = self.steps["reward"]
        if gamma < 1:
            time = np.arange(len(self.steps)) - np.repeat(first, self.lengths)
            rewards = gamma**time * rewards
        return np.asarray(np.add.reduceat(np.ascontiguousarray(rewards), first))

    def part(self, first: int, stop: int) -> "Episodes":
        """Returns the episodes that are numbered from `first` up to `stop`."""
        stop = min(stop, self.count)
        if first == 0 and stop == self.count:
            return self
        steps = self.steps[self.offsets[first] : self.offsets[stop]]
        if self.discounted_away or self.cut:
            return Episodes.of(steps)
        return Episodes(steps, stop - first, every_visit_counts=self.every_visit_counts)

    def copy(self) -> "Episodes":
        return replace(self, steps=copied(self.steps))

    def followed_by(self, later: "Episodes") -> "Episodes":
        """Returns these episodes and then the `later` ones, in new memory."""
        steps = np.concatenate((as_bytes(self.steps), as_bytes(later.steps))).view(Step.layout)
        return Episodes(
            steps,
            count=self.count + later.count,
            discounted_away=self.discounted_away + later.discounted_away,
            cut=self.cut + later.cut,
            every_visit_counts=self.every_visit_counts and later.every_visit_counts,
        )

    def blocks(self, steps: int = BLOCK_STEPS) -> list["Episodes"]:
        """Returns the episodes in parts of about so many steps."""
        marks = np.searchsorted(self.offsets, np.arange(0, len(self.steps) + steps, steps))
        bounds = np.unique(np.minimum(marks, self.count)).tolist()
        return [self.part(first, stop) for first, stop in pairwise(bounds)]

    def without_cut(self) -> "Episodes":
        if not self.cut:
            return self
        return Episodes.of(self.steps[np.repeat(~self.is_cut, self.lengths)])
