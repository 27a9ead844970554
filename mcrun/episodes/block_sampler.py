"""Episodes of a fixed policy, drawn from a model."""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcrun.arrays import Floats, Records, offsets_of
from mcrun.episodes.rng import STRIDE, alias_table, bits, counter_at, pick
from mcrun.episodes.steps import BLOCK_STEPS, CUT, ENDED, GOES_ON, STEP, Episodes, Limits
from mcrun.jit import kernel
from mcrun.mdp.graph import Graph
from mcrun.mdp.model import END, Model, Start

LANES = 8
PADDING = 16  # lanes that lie a power of two apart would evict each other from the cache
FIRST_BLOCK_STEPS = 256


class Moves(NamedTuple):
    """A model with a policy folded in, so that one draw gives an action and its outcome.

    Each state has a row of moves. One more row holds the first moves of all start states.
    """

    steps: Records  # [moves]
    next_row: Records  # [moves + 1]; the last entry is the row of first moves
    slots: Records


class BlockSampler:
    """Plays numbered blocks of episodes. A block depends only on its number and the stream."""

    def __init__(self, model: Model, policy: Floats, limits: Limits, exploring: bool) -> None:
        self.limits = limits
        self.all_count = limits.counted >= model.space.states and Graph(model).acyclic
        self.moves = _fold(model, policy, exploring)
        # Merging a block costs a pass over the tables, so large tables get large blocks.
        self.block_steps = max(BLOCK_STEPS, model.space.pairs)
        self._buffers = threading.local()

    def play(self, origin: int, block: int) -> Episodes:
        """The steps live in a buffer that this thread's next call reuses."""
        length = min(FIRST_BLOCK_STEPS << 2 * min(block, 16), self.block_steps) // LANES
        buffers = vars(self._buffers)
        if not buffers:
            buffers["drawn"] = np.empty((LANES, self.block_steps // LANES + PADDING), np.uint32)
            buffers["steps"] = np.empty(2 * self.block_steps, STEP)
        while True:
            size, count, stopped = _play.quickly(
                self.moves,
                self.limits,
                counter_at(origin, block),
                length,
                buffers["drawn"],
                np.empty((2, LANES), np.uint32),
                buffers["steps"],
            )
            if size >= 0:
                break
            buffers["steps"] = np.empty(2 * len(buffers["steps"]), STEP)
        cut = stopped if self.limits.after == CUT else 0
        return Episodes(buffers["steps"][:size], count, stopped - cut, cut, self.all_count)


def _fold(model: Model, policy: Floats, exploring: bool) -> Moves:
    space = model.space
    start = Start(np.full(space.states, 1 / space.states)) if exploring else model.start
    first_policy = space.uniform() if exploring else policy
    first_chance = start.probability[space.pair_state] * first_policy
    later = np.flatnonzero(policy[model.outcome_pair] > 0)
    first = np.flatnonzero(first_chance[model.outcome_pair] > 0)
    outcome = np.concatenate((later, first))
    later_pair, first_pair = model.outcome_pair[later], model.outcome_pair[first]
    settled_chance, settled_reward = np.array(start.settled).reshape(-1, 2).T
    settled = np.ones(len(start.settled), np.int64)

    following = np.concatenate((model.next_state[outcome], settled * END))
    steps = np.zeros(len(following), STEP)
    steps["state"] = np.concatenate((model.outcome_state[outcome], settled * space.states))
    steps["pair"] = np.concatenate((later_pair, first_pair, settled * space.pairs))
    steps["reward"] = np.concatenate((model.reward[outcome], settled_reward))
    steps["probability"] = np.concatenate((policy[later_pair], first_policy[first_pair], settled))
    steps["next_state"] = np.where(following == END, space.states, following)
    steps["after"] = np.where(following == END, ENDED, GOES_ON)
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
    moves: Moves,
    limits: Limits,
    counter: np.uint64,
    length: int,
    drawn: NDArray[np.uint32],
    lanes: NDArray[np.uint32],
    steps: Records,
) -> tuple[int, int, int]:
    """Fill `steps`; return its size (-1 if it is too small), the episodes, and those stopped.

    One chain of moves keeps the processor waiting for each next state, so several lanes advance
    side by side. Each lane then finishes the episode that it is in: dropping those would lose
    the long episodes more often than the short ones.
    """
    latest, ages, restart = lanes[0], lanes[1], np.uint32(len(moves.steps))
    for lane in range(LANES):
        latest[lane] = restart
    for time in range(length):
        for lane in range(LANES):
            counter += STRIDE
            move = pick(moves.slots, moves.next_row[latest[lane]], bits(counter))
            drawn[lane, time] = latest[lane] = move
            if limits.limit < length:
                ages[lane] = 1 + ages[lane] * (1 - moves.steps[move].opens)
                if ages[lane] == limits.limit:
                    latest[lane] = restart

    size = episodes = stopped = 0
    for lane in range(LANES):
        if size + length > len(steps):
            return -1, 0, 0
        for time in range(length):
            move = drawn[lane, time]
            steps[np.uint64(size + time)] = moves.steps[move]
            episodes += moves.steps[move].opens
        position, size = size, size + length
        if limits.counted > length:  # only the last episode can get as far as a limit
            position = size - 1
            while not steps[position].opens:
                position -= 1
        age = 0
        while position < size:
            step = steps[position]
            age = 1 if step.opens else age + 1
            step.counted = age <= limits.counted
            if age == limits.limit and step.after == GOES_ON:
                step.after = limits.after
                stopped += 1
            position += 1
            if position == size and step.after == GOES_ON:
                if size == len(steps):
                    return -1, 0, 0
                counter += STRIDE
                move = pick(moves.slots, moves.next_row[move], bits(counter))
                steps[size] = moves.steps[move]
                size += 1
    return size, episodes, stopped
