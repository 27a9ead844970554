"""What a learner keeps count of from one episode to the next, and what changes with it."""

from typing import NamedTuple

import numpy as np

from mcrun.arrays import Record
from mcrun.episodes.steps import CUT, DISCOUNTED_AWAY, ENDED, TRUNCATED
from mcrun.jit import inline
from mcrun.learning.exploration import Exploration, next_epsilon

PATIENCE = 8  # an automatic limit is this many times the typical length of ended episodes
STEPS_PER_CALL = 1 << 20  # Ctrl-C is noticed only between calls

COUNTS = np.dtype(
    [
        ("episodes", np.int64),
        ("steps", np.int64),
        ("cut", np.int64),
        ("dropped", np.int64),  # cut episodes that prediction leaves out
        ("truncated", np.int64),
        ("discounted_away", np.int64),
        ("unended_steps", np.int64),
        ("squared_lengths", np.int64),  # of the episodes that ended
        ("return_sum", np.float64),
        ("latest_return", np.float64),
        ("epsilon", np.float64),  # for the next episode, as is the limit
        ("limit", np.int64),
        ("rounds", np.int64),
        ("counter", np.uint64),  # of the random numbers
        ("opening_counter", np.uint64),
        ("pairs_seen", np.int64),  # these are for `soft_target`
        ("scarcity", np.float64),
        ("mean_length", np.float64),
        ("unended_share", np.float64),
    ]
)


class Schedule(NamedTuple):
    episodes: int
    exploration: Exploration
    counted: int
    after_limit: int
    lowest_limit: int  # an automatic limit moves between these two
    highest_limit: int


@inline
def count_episode(schedule: Schedule, now: Record, decisions: int, after: int, G: float) -> None:
    now.return_sum += G
    now.latest_return = G
    now.episodes += 1
    now.steps += decisions
    if schedule.exploration.step != 1:
        now.epsilon = next_epsilon(schedule.exploration, now)
    if after == ENDED:
        now.squared_lengths += decisions * decisions
        return
    if after == TRUNCATED:
        now.truncated += 1
        now.squared_lengths += decisions * decisions
        return
    now.discounted_away += after == DISCOUNTED_AWAY
    now.cut += after == CUT
    now.unended_steps += decisions
    if after == CUT:
        # The length of the episode that a typical step lies in: short ones can't hide long ones.
        typical = now.squared_lengths // max(now.steps - now.unended_steps, 1)
        now.limit = min(max(schedule.lowest_limit, PATIENCE * typical), schedule.highest_limit)


@inline
def second_half(length: int) -> range:
    """The steps of a cut episode that have seen too little of their returns to count in control."""
    return range((length + 1) // 2, length)
