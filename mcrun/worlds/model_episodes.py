"""A fixed policy's episodes in a model, drawn several at a time.

One episode at a time, the processor mostly waits: for each next state, and to recover where it has
guessed wrong about an ending. A policy that doesn't change allows two remedies. It is folded into
the model, so that one random number gives an action together with its outcome. And several *lanes*
of episodes advance side by side.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Records, offsets_of
from mcrun.episodes.rng import STRIDE, Counter, alias_table, bits, counter_at, pick
from mcrun.episodes.steps import BLOCK_STEPS, CUT, ENDED, GOES_ON, Episodes, Step
from mcrun.episodes.stopping import StopRule
from mcrun.jit import inline, kernel
from mcrun.mdp.model import END, Model, Start

LANES = 8
PADDING = 16  # lanes that lie a power of two apart would evict each other from the cache
FIRST_BLOCK_STEPS = 256
NO_ROOM = -1


class Moves(NamedTuple):
    """A model with a policy folded in. A *move* is an action together with its outcome.

    Each state has a row of moves in an alias table. One more row has the episodes' first moves.
    """

    steps: Records  # the Step that each move is
    next_row: Records  # the row that follows each move, and last of all the row of first moves
    slots: Records


class Lanes(NamedTuple):
    """The memory of one thread."""

    drawn: Any  # each lane's moves
    latest: Any  # each lane's latest move
    ages: Any  # the steps of each lane's present episode


class BlockSampler:
    """Plays numbered blocks of episodes. A block depends only on its number and the stream."""

    def __init__(self, model: Model, policy: Floats, stop_rule: StopRule, exploring: bool) -> None:
        self._stop_rule = stop_rule
        self._every_visit_counts = stop_rule.counted >= model.space.states and model.is_acyclic
        self._moves = _fold(model, policy, exploring)
        # Merging a block costs a pass over the tables, so large tables get large blocks.
        self._block_steps = max(BLOCK_STEPS, model.space.pairs)
        self._own = threading.local()

    def play(self, origin: int, block: int) -> Episodes:
        """Returns a block. Its steps are in a buffer that this thread's next call reuses."""
        own = self._own
        if not vars(own):
            drawn = np.empty((LANES, self._block_steps // LANES + PADDING), np.uint32)
            own.lanes = Lanes(drawn, np.empty(LANES, np.uint32), np.empty(LANES, np.uint32))
            own.steps = Step.array(2 * self._block_steps)
        # The first blocks are small, so that a short run is quick.
        length = min(FIRST_BLOCK_STEPS * 4 ** min(block, 16), self._block_steps) // LANES
        counter = counter_at(origin, block)
        while True:
            size, count, stopped = _play.quickly(
                self._moves, self._stop_rule, counter, length, own.lanes, own.steps
            )
            if size != NO_ROOM:
                break
            own.steps = Step.array(2 * len(own.steps))
        cut = stopped if self._stop_rule.at_limit == CUT else 0
        return Episodes(own.steps[:size], count, stopped - cut, cut, self._every_visit_counts)


def _fold(model: Model, policy: Floats, exploring: bool) -> Moves:
    space = model.space
    start = Start(np.full(space.states, 1 / space.states)) if exploring else model.start
    first_policy = space.uniform() if exploring else policy
    first_chance = start.probability[space.pair_state] * first_policy

    # The moves are the outcomes of later steps, then those of first steps, then settled episodes.
    later = np.flatnonzero(policy[model.outcome_pair] > 0)
    first = np.flatnonzero(first_chance[model.outcome_pair] > 0)
    outcome = np.concatenate((later, first))
    later_pair = model.outcome_pair[later]
    first_pair = model.outcome_pair[first]
    settled_chance, settled_reward = np.array(start.settled).reshape(-1, 2).T
    settled = np.ones(len(start.settled), np.int64)

    following = np.concatenate((model.next_state[outcome], settled * END))
    steps = Step.array(len(following))
    steps["state"] = np.concatenate((model.outcome_state[outcome], settled * space.states))
    steps["pair"] = np.concatenate((later_pair, first_pair, settled * space.pairs))
    steps["reward"] = np.concatenate((model.reward[outcome], settled_reward))
    steps["probability"] = np.concatenate((policy[later_pair], first_policy[first_pair], settled))
    steps["next_state"] = np.where(following == END, space.states, following)
    steps["status"] = np.where(following == END, ENDED, GOES_ON)
    steps["opens"][len(later) :] = True
    steps["counted"] = True

    chance = np.concatenate((policy[later_pair], first_chance[first_pair]))
    table = alias_table(
        np.append(offsets_of(model.outcome_state[later], space.states), len(steps)),
        np.concatenate((chance * model.probability[outcome], settled_chance)),
    )
    # END is -1, and so picks the last row: an ending leads straight to the next episode.
    return Moves(steps, table.rows[np.append(following, END)], table.slots)


@kernel
def _play(
    moves: Moves, rule: StopRule, counter: Counter, length: int, lanes: Lanes, steps: Records
) -> tuple[int, int, int]:
    """Fills `steps` with about `length` steps for each lane.

    Returns the number of steps or else NO_ROOM, the episodes, and those that the rule has stopped.
    """
    counter = _advance(moves, rule, counter, length, lanes)
    size = episodes = stopped = 0
    for lane in range(LANES):
        if size + length > len(steps):
            return NO_ROOM, 0, 0
        for time in range(length):
            move = lanes.drawn[lane, time]
            steps[np.uint64(size + time)] = moves.steps[move]
            episodes += moves.steps[move].opens

        position = size
        size += length
        if rule.counted > length:  # then only the last episode can get as far as a limit
            position = size - 1
            while not steps[position].opens:
                position -= 1

        # Each lane finishes its last episode. To drop it would lose the long ones more often.
        age = 0
        while position < size:
            step = steps[position]
            age = 1 if step.opens else age + 1
            step.counted = age <= rule.counted
            status = rule.status_after(age, rule.limit, step.status)
            if status != step.status:
                step.status = status
                stopped += 1
            position += 1
            if position == size and status == GOES_ON:
                if size == len(steps):
                    return NO_ROOM, 0, 0
                counter += STRIDE
                move = pick(moves.slots, moves.next_row[move], bits(counter))
                steps[size] = moves.steps[move]
                size += 1
    return size, episodes, stopped


@inline
def _advance(moves: Moves, rule: StopRule, counter: Counter, length: int, lanes: Lanes) -> Counter:
    """Draws `length` moves in each lane, and returns the counter after them."""
    restart = np.uint32(len(moves.steps))
    for lane in range(LANES):
        lanes.latest[lane] = restart
    for time in range(length):
        for lane in range(LANES):
            counter += STRIDE
            move = pick(moves.slots, moves.next_row[lanes.latest[lane]], bits(counter))
            lanes.drawn[lane, time] = lanes.latest[lane] = move
            if rule.limit < length:
                lanes.ages[lane] = 1 if moves.steps[move].opens else lanes.ages[lane] + 1
                if rule.status_after(lanes.ages[lane], rule.limit, GOES_ON) != GOES_ON:
                    lanes.latest[lane] = restart
    return counter
