"""The one episode type: a flat array of steps, one whole episode after another."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Records

BLOCK_STEPS = 1 << 17  # enough to dwarf the cost of a call, and few enough to stay in the cache

# What comes after a step.
GOES_ON = 0
ENDED = 1
DISCOUNTED_AWAY = 2  # nothing, since the discount has made the rest too small to matter
CUT = 3  # nothing, although the rest would have mattered
TRUNCATED = 4  # in control, a simulator's own time limit: it is part of the task, and so no cut
PAUSED = 5  # no step was made: the source met an exception or Ctrl-C, or needs larger tables

NONE = -1  # in place of a state or a pair
EVEN = -2  # in place of a policy's only pair: all are equally likely
NO_STATE = 2**31 - 1  # as a next state, it is past the last one however many are found
STATE_COUNTS, PAIR_COUNTS = 1, 2  # the bits of a step's `visit`

# An episode with no decision is one step, whose state and pair are one past the last real ones.
STEP = np.dtype(
    [
        ("state", np.uint32),
        ("pair", np.uint32),
        ("reward", np.float64),
        ("probability", np.float64),  # of the action, under the policy that took it
        ("next_state", np.uint32),  # past the last real state at an ending, or if unknown
        ("after", np.uint8),
        ("opens", np.uint8),  # 1 at an episode's first step, else 0
        ("counted", np.bool_),  # if not, the step only completes earlier returns
        ("visit", np.uint8),  # a learner marks here which averages take its return
    ],
    align=True,
)


class Limits(NamedTuple):
    """How far an episode is played."""

    counted: int  # the steps whose visits count
    limit: int  # the step at which play stops
    after: int  # what the stop means: DISCOUNTED_AWAY or CUT


@dataclass(frozen=True)
class Episodes:
    steps: Records
    count: int
    discounted_away: int = 0
    cut: int = 0
    all_count: bool = False  # it is known that each step is counted, and its state's first visit

    @classmethod
    def of(cls, steps: Records) -> "Episodes":
        after = steps["after"].copy()
        discounted_away, cut = (
            int(np.count_nonzero(after == kind)) for kind in (DISCOUNTED_AWAY, CUT)
        )
        return cls(steps, int(np.count_nonzero(after)), discounted_away, cut)

    @cached_property
    def offsets(self) -> Ints:
        """Where each episode begins, and where the last one ends."""
        return np.append(np.flatnonzero(self.steps["opens"]), len(self.steps))

    def returns(self, gamma: float) -> Floats:
        first, lengths = self.offsets[:-1], np.diff(self.offsets)
        discount = (
            gamma ** (np.arange(len(self.steps)) - np.repeat(first, lengths)) if gamma < 1 else 1
        )
        return np.asarray(np.add.reduceat(discount * self.steps["reward"], first))

    def part(self, first: int, stop: int) -> "Episodes":
        """The episodes numbered from `first` up to `stop`."""
        stop = min(stop, self.count)
        if first == 0 and stop == self.count:
            return self
        steps = self.steps[self.offsets[first] : self.offsets[stop]]
        if self.discounted_away or self.cut:
            return Episodes.of(steps)
        return Episodes(steps, stop - first, all_count=self.all_count)

    def blocks(self, steps: int = BLOCK_STEPS) -> list["Episodes"]:
        """The episodes in parts of about this many steps."""
        marks = np.searchsorted(self.offsets, np.arange(0, len(self.steps) + steps, steps))
        bounds = np.unique(np.minimum(marks, self.count)).tolist()
        return [self.part(first, stop) for first, stop in pairwise(bounds)]

    def without_cut(self) -> "Episodes":
        if not self.cut:
            return self
        ended = self.steps["after"][self.offsets[1:] - 1] != CUT
        return Episodes.of(self.steps[np.repeat(ended, np.diff(self.offsets))])


PlayBlock = Callable[[int, int], Episodes]  # by its number, with at most so many episodes
