"""Several policies' episodes on common random numbers.

A step's draws depend only on the seed, the episode and the step. So two policies meet the same
demand on day 40, even if one drew more numbers on day 3. A policy's own draws have another stream.

A policy is played from a table of states where that is quick. But states may be too many for any
table. Then the policies are *folded* into the simulator, whose action k becomes "do what policy k
does". A folded simulator needs no table: to the loop, it has only one state.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Ints
from mcrun.episodes.policy_table import PolicyTable
from mcrun.episodes.rng import (
    PAIRED_POLICIES,
    PAIRED_WORLD,
    STEP_STRIDE,
    STRIDE,
    Counter,
    bits,
    random_number,
    stream,
    uniform,
)
from mcrun.episodes.steps import CUT, ENDED, FAILED, GOES_ON, TRUNCATED
from mcrun.episodes.stopping import StopRule
from mcrun.jit import Kernel, inline, kernel
from mcrun.policies.folded_world import Turn
from mcrun.progress import Stop
from mcrun.worlds.world import RepeatingHandle, World, begin_again

# An episode's *score* has each measure's discounted sum, then their plain sums, and then these two.
# The reward is the first measure.
STEPS = -2
STATUS = -1
LEFT_OUT = -1  # as a status, it keeps a policy from playing that episode


def new_scores(episodes: int, policies: int, measures: int) -> Floats:
    """Returns the scores of episodes that haven't been played, whose status is still GOES_ON."""
    return np.zeros((episodes, policies, 2 * measures + 2))


class Terms(NamedTuple):
    """What is the same for all the policies."""

    gamma: float
    warmup: int  # the first steps, whose rewards don't count
    stop_rule: StopRule
    luck: Counter  # the world's stream
    own_luck: Counter  # the policies' stream
    # These two are for the long run.
    begins_again: bool = False  # whether an episode goes on from a new start after an ending
    stagger: int = 0  # up to so many steps come before the warm-up, so that cycles average out


def terms_of(gamma: float, warmup: int, stop_rule: StopRule, seed: int) -> Terms:
    luck = np.uint64(stream(seed, PAIRED_WORLD))
    return Terms(float(gamma), warmup, stop_rule, luck, np.uint64(stream(seed, PAIRED_POLICIES)))


class Paired(NamedTuple):
    """A way to play some policies."""

    play: Callable[[Terms, int, Floats], None]  # fills in scores, from a numbered episode on
    policies: int
    measures: int  # with the reward
    where: Literal["threads", "processes", "here"] = "threads"  # who may share out the episodes
    notes: tuple[str, ...] = ()
    check: Callable[[list[str]], None] = lambda _: None  # is told of the measures that stayed 0

    def new_scores(self, episodes: int, playing: Bools | None = None) -> Floats:
        """Returns the scores for it to fill in, for all of its policies or only those `playing`."""
        scores = new_scores(episodes, self.policies, self.measures)
        if playing is not None:
            scores[:, ~playing, STATUS] = LEFT_OUT
        return scores


@inline
class FromTable(NamedTuple):
    """One policy, which acts by a table."""

    table: PolicyTable

    def pair_for(self, policy: int, state: int, u: float) -> int:
        return self.table.draw(state, u)


@inline
class Folded(NamedTuple):
    """Policies that are the actions of a folded simulator."""

    turn: Turn

    def pair_for(self, policy: int, state: int, u: float) -> int:
        self.turn.u = u
        return policy


class PairedPlayer:
    """Plays some of the policies in one world.

    Args:
        columns: Their places in the scores.
        table: Gives the table of the one policy, which may grow. It is None for a folded world.
    """

    def __init__(
        self,
        world: World,
        columns: Sequence[int],
        stop: Stop,
        table: Callable[[], PolicyTable] | None = None,
        turn: Turn | None = None,
    ) -> None:
        self.world = world
        self.columns = columns
        self._stop = stop
        self._table = table
        self._turn = Turn.new() if turn is None else turn

    @property
    def finished(self) -> int:
        """How many episodes the latest call of `play` has finished, even if it then failed."""
        return self._turn.episode - self._turn.first

    def play(self, terms: Terms, first: int, scores: Floats) -> None:
        """Fills in its columns of the scores. After a stop, it leaves the rest as it is."""
        world = self.world
        turn = self._turn
        turn.first = turn.episode = first
        columns = np.array(self.columns, np.int64)
        while self.finished < len(scores):
            actor: Any = FromTable(self._table()) if self._table else Folded(turn)
            loop = _loop(self._table is None, world.kind)
            world.run(loop, actor, terms, world.measures, turn, scores, columns, stop=self._stop)
            if self._stop.requested:
                return


@inline
def origin_of(luck: Counter, episode: int) -> Counter:
    """Returns where the draws of an episode begin in a stream."""
    return bits(luck + np.uint64(episode) * STRIDE)


@cache
def _loop(_is_folded: bool, _world: type) -> Kernel[..., None]:
    def play(
        world: RepeatingHandle,
        actor: Any,
        terms: Terms,
        measures: Floats,
        turn: Turn,
        scores: Floats,
        columns: Ints,
    ) -> None:
        """An episode that finds no room is played again at the next call, on the same luck."""
        while turn.episode < turn.first + len(scores):
            for policy in range(len(columns)):
                score = scores[turn.episode - turn.first, columns[policy]]
                if score[STATUS] == LEFT_OUT:
                    continue
                if not _play_episode(world, (actor, policy), terms, measures, turn, score):
                    return
            turn.episode += 1

    return kernel(play)


@inline
def _play_episode(
    world: RepeatingHandle, who: Any, terms: Terms, measures: Floats, turn: Turn, score: Floats
) -> bool:
    """Fills in one score. Returns false if the world has failed, or needs room."""
    actor, policy = who
    rule = terms.stop_rule
    plain_sums = 1 + len(measures)  # where they begin in the score
    for place in range(len(score)):
        score[place] = 0.0
    turn.rng.counter = origin_of(terms.own_luck, turn.episode)
    luck = origin_of(terms.luck, turn.episode)

    world.seek(luck)
    reward, state, status = world.reset(turn.rng)
    G = total = 0.0 if terms.warmup else reward
    largest = size = 0.0  # of the rewards without their signs
    discount = 1.0
    limit = rule.limit
    t = -int(terms.stagger * uniform(bits(~luck)))
    if terms.begins_again and status == ENDED:
        _, state, status = begin_again(world, luck, turn.rng)
    while status == GOES_ON and not world.needs_room():
        pair = actor.pair_for(policy, state, random_number(turn.rng))
        luck += STEP_STRIDE
        world.seek(luck)
        reward, state, status = world.step(pair, turn.rng)
        if terms.begins_again and status in (ENDED, TRUNCATED):
            opening, state, status = begin_again(world, luck, turn.rng)
            reward += opening
        if status == FAILED:
            break
        if t >= terms.warmup:
            G += discount * reward
            total += reward
            largest = max(largest, abs(reward))
            size += discount * abs(reward)
            for measure in range(len(measures)):
                score[1 + measure] += discount * measures[measure]
                score[plain_sums + 1 + measure] += measures[measure]
        t += 1
        discount *= terms.gamma
        if t == limit:
            limit = rule.limit_after_tail(limit, terms.gamma, discount * largest, size)
        status = rule.status_after(t, limit, status)
        if status == GOES_ON and rule.has_outgrown(t, largest):
            status = CUT
    if status == FAILED or world.needs_room():
        return False

    score[0] = G
    score[plain_sums] = total
    score[STEPS] = max(t - terms.warmup, 0)
    score[STATUS] = status
    return True
