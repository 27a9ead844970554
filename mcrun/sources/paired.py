"""Several policies' episodes on common random numbers.

A step's draws depend only on the seed, the episode and the step. So two policies meet the same
demand on day 40, even if one drew more numbers on day 3. A policy's own draws have another stream.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, record
from mcrun.compiling.callbacks import raise_pending
from mcrun.config.settings import Config
from mcrun.episodes.acting import ROW, Actor, policy_pair
from mcrun.episodes.limits import has_tail, outgrows, tail
from mcrun.episodes.rng import RNG, STEP_STRIDE, STRIDE, bits, stream, uniform
from mcrun.episodes.steps import CUT, DISCOUNTED_AWAY, ENDED, GOES_ON, PAUSED
from mcrun.jit import Kernel, inline, kernel

LONGEST = 1_000_000
NO_ACTOR = Actor(np.zeros(0, ROW), np.zeros(0), np.zeros(0, np.bool_))
# A score has each measure's discounted sum, then their plain sums, and then these two.
STEPS, AFTER = -2, -1


class Paired(NamedTuple):
    # Given the first episode's number, it fills in the scores: [episodes, policies, numbers].
    play: Callable[[int, Floats], None]
    where: Literal["threads", "processes", "here"] = "threads"  # that may share out the episodes
    notes: tuple[str, ...] = ()
    check: Callable[[list[str]], None] = lambda _: None  # of the measures that have stayed 0


class Terms(NamedTuple):
    gamma: float
    warmup: int
    limit: int
    longest: int  # to which the limit rises, where rewards grow
    after: int  # what it means to come to the limit
    luck: np.uint64
    own_luck: np.uint64  # the policies'


def terms_of(config: Config, seed: int, limit: int = 0) -> Terms:
    """`limit` is for episodes that nothing else stops."""
    gamma, limit, after = config.gamma, limit or config.max_steps or LONGEST, CUT
    if has_tail(gamma):
        limit, after = config.warmup + max(int(tail(gamma)), 1), DISCOUNTED_AWAY
    if config.horizon and (after == CUT or config.horizon <= limit or config.command == "compare"):
        limit, after = config.horizon, ENDED
    streams = (np.uint64(stream(seed, which)) for which in (2, 3))
    longest = max(config.horizon or LONGEST, limit) if after == DISCOUNTED_AWAY else limit
    return Terms(float(gamma), config.warmup, limit, longest, after, *streams)


@inline
def origin_of(luck: np.uint64, number: Any) -> Any:
    """Of an episode's draws in a stream, or of a step's in an episode."""
    return bits(luck + np.uint64(number) * STRIDE)


@cache
def _player(kind_of_source: Any) -> Kernel[..., int]:
    def play(
        source: Any,
        actor: Actor,
        terms: Terms,
        rewards: Floats,
        rng: Any,
        first: int,
        scores: Floats,
        policies: Ints,
    ) -> int:
        """Returns how many episodes it has played, before any pause."""
        measures = (scores.shape[2] - 2) // 2
        for episode in range(len(scores)):
            luck = origin_of(terms.luck, first + episode)
            own = origin_of(terms.own_luck, first + episode)
            for place in range(len(policies)):
                score, counter = scores[episode, policies[place]], luck
                for number in range(len(score)):
                    score[number] = 0.0
                source.seek(counter)
                reward, state, after = source.reset(rng)
                t, G, discount = 0, 0.0 if terms.warmup else reward, 1.0
                total, limit, largest, size = G, terms.limit, 0.0, 0.0
                while after == GOES_ON and t < limit:
                    pair = place  # with no actor, the source itself acts
                    if len(actor.rows):
                        pair = policy_pair(actor, state, uniform(origin_of(own, t)))
                    counter += STEP_STRIDE
                    source.seek(counter)
                    reward, state, after = source.step(pair, rng)
                    if t >= terms.warmup:
                        G, total = G + discount * reward, total + reward
                        for measure in range(1, measures):
                            field = rewards[len(rewards) - measures + measure]
                            score[measure] += discount * field
                            score[measures + measure] += field
                        largest, size = max(largest, abs(reward)), size + discount * abs(reward)
                    t, discount = t + 1, discount * terms.gamma
                    if t == limit < terms.longest and outgrows(
                        terms.gamma, discount * largest, size
                    ):
                        limit = min(2 * limit, terms.longest)
                if after == PAUSED:
                    return episode
                score[0], score[measures], score[STEPS] = G, total, max(t - terms.warmup, 0)
                score[AFTER] = terms.after if after == GOES_ON else after
        return len(scores)

    return kernel(play, f"_{kind_of_source.__name__}")


def play_compiled(
    source: Any,
    actor: Actor,
    terms: Terms,
    rewards: Floats,
    first: int,
    scores: Floats,
    policies: list[int],
) -> int:
    """Fill in these `policies` of the scores. `rewards` has the fields of the latest reward."""
    kind: Any = type(source)
    play, columns = _player(kind), np.array(policies, np.int64)
    played = play.quickly(source, actor, terms, rewards, record(RNG), first, scores, columns)
    raise_pending()
    return played
