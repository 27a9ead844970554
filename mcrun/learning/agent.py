"""All that a learner keeps, in the form that kernels take.

A table of states or pairs has one more row, the last, which stands for an ending. A table that a
method has no use for is empty.
"""

from typing import NamedTuple

import numpy as np

from mcrun.arrays import Byte, Floats, Int32, Ints, Records, Struct, UInt32
from mcrun.compiling.helpers import FAILURE, call
from mcrun.episodes.policy_table import PolicyTable
from mcrun.episodes.rng import Rng
from mcrun.episodes.stopping import StopRule
from mcrun.jit import inline
from mcrun.learning.averages import AverageTables
from mcrun.learning.schedules import Schedules

FIRST = 1  # the place of an episode's first step. The one before is a spare, which saves a branch
FOR_ARRAYS = 4  # one more bit of `counts_for`, which is set in every step that is counted
ANY_PAIR = -2  # in place of an episode's next pair: it is to be drawn evenly


@inline
class RuleStep(Struct):
    """A step as a rule sees it. docs/own-algorithm.md explains the fields that are public."""

    reward: float
    probability: float
    ratio: float
    state: Int32
    action: Int32
    next_state: Int32
    next_action: Int32
    opens: bool
    done: bool
    last: bool
    counted: bool
    first_visit: bool
    first_state_visit: bool

    # These are for our own tables, since a rule may write into the public ones.
    counts_for: Byte
    row: UInt32  # the state
    pair: UInt32

    # Some things depend on whether a rule looks at a field. So reading it sets a flag.
    read_next_action: bool
    read_probability: bool
    read_ratio: bool
    read_counted: bool
    read_first_visit: bool
    read_first_state_visit: bool


WATCHED = [name.removeprefix("read_") for name in RuleStep.__annotations__ if "read_" in name]


class Episode(Struct):
    """Where a loop is in the episode under way. It lets a kernel return between any two steps."""

    rng: Rng
    is_open: bool  # false between two episodes
    length: int  # the number of steps so far
    state: int
    status: int  # of the latest step
    pair: int  # that will be taken next: NONE or ANY_PAIR, until it is chosen
    probability: float  # with which that pair was chosen
    G: float  # the return so far
    discount: float  # of the next reward
    limit: int  # on the length, as the stop rule has it now
    usual_limit: int  # the same, unless this episode is a probe


class Finished(Struct):
    """What a rule is told of its episode, beside the steps."""

    length: int
    status: int
    cluster: int  # from 1, where a log's episodes aren't independent; otherwise 0


class Counts(Struct):
    """What a learner has played so far."""

    episodes: int
    steps: int
    return_sum: float  # since the latest checkpoint
    cut: int  # episodes, as are the next two
    truncated: int
    discounted_away: int
    uncounted_steps: int
    ended_steps: int  # those of the episodes that weren't stopped
    squared_lengths: int  # the sum over those episodes
    wasted_steps: int  # those of the other episodes, beyond the stop rule's lowest limit
    walks: int  # from a start, for rollouts, which count each try as an episode
    first_reward: float  # the next two sum the distances from it, and their squares
    rewards: float
    squared_rewards: float
    rewards_counted: int


class Settings(NamedTuple):
    """The numbers that stay the same throughout a run."""

    gamma: float
    step_size: float  # 0 for an average
    every_visit: bool
    stop_rule: StopRule


class Estimates(NamedTuple):
    """What mcrun itself keeps for control. In prediction, it only notes the visits here."""

    states: Records  # of StateRecord
    pairs: Records  # of PairRecord
    successors: Records  # for each pair: see `idling.py`
    tournaments: Records  # two Nodes for each pair, in a log


class RuleArrays(NamedTuple):
    """The plain arrays that a rule asks for by name, and updates itself."""

    by_state: Floats  # [table, state]
    by_pair: Floats  # [table, state, action]. Any `Q` is the first table
    actions: Ints  # how many each state has


class CallCounts(Struct):
    """The calls of a user's function."""

    made: int
    witnessed: int  # the number of the next call that Python witnesses, or 0
    has_failed: bool


@inline
class Function(NamedTuple):
    """A function that a loop calls by its address, so that an edit compiles only that function."""

    usual: int  # the address of its machine code, if it has any
    in_python: int
    numbers: Floats  # its parameters
    calls: CallCounts

    def succeeds(self, address: int) -> bool:
        """Calls it with the `address_of` the tuple that has its arguments."""
        calls = self.calls
        calls.made += 1
        function = self.in_python if calls.made == calls.witnessed else self.usual
        if call(function, address, address) == FAILURE:
            calls.has_failed = True
            return False
        return True


NO_FUNCTION = Function(0, 0, np.zeros(0), CallCounts.new())


class Agent(NamedTuple):
    """Everything that a rule may ask for is in here: `signature.py` says where."""

    settings: Settings
    schedules: Schedules
    counts: Counts
    steps: Records  # the RuleSteps of the episode under way, or only the latest
    finished: Finished
    target: PolicyTable  # in control, the greedy policy
    behavior: PolicyTable  # in control, it is usually the very same table
    estimates: Estimates
    averages: AverageTables  # of prediction
    arrays: RuleArrays
    rule: Function  # unless the rule is part of the loop


@inline
def is_state(agent: Agent, state: int) -> bool:
    """Says whether a number is a real state, and not an ending."""
    return state < len(agent.estimates.states) - 1


@inline
def epsilon_in(agent: Agent, state: int) -> float:
    """Returns how often control now acts at random in a state."""
    epsilon = agent.schedules.epsilon
    if epsilon.visits:
        return float(epsilon.visits / (epsilon.visits + agent.estimates.states[state].visits))
    return float(epsilon.value)
