"""What is counted after each episode, and what changes with it: epsilon, weights and the limit."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mcrun.arrays import Record
from mcrun.episodes.steps import CUT, DISCOUNTED_AWAY, ENDED, TRUNCATED
from mcrun.jit import inline
from mcrun.learning.tables import Tables

PATIENCE = 8  # an automatic limit is this many times the typical length of ended episodes
HIGHEST_EPSILON = 0.5  # of `auto`
CONSTANT, AUTOMATIC, GEOMETRIC, LINEAR, INVERSE = range(5)


class EpsilonSchedule(NamedTuple):
    decay: int
    start: float
    end: float  # in the last episode, where that is known beforehand
    step: float = 0.0  # from one episode to the next: a factor, or for LINEAR a difference
    visits: float = 0.0  # unless 0, a state's epsilon is this / (this + its visits)


def epsilon_schedule(epsilon: Any, episodes: int) -> EpsilonSchedule:
    """From the key `epsilon`."""
    if epsilon == "auto":  # `soft_target` sets it
        return EpsilonSchedule(AUTOMATIC, HIGHEST_EPSILON, 0.0)
    if epsilon == "1/n":
        return EpsilonSchedule(INVERSE, 1.0, 1 / episodes)
    if not isinstance(epsilon, Mapping):
        return EpsilonSchedule(CONSTANT, float(epsilon), float(epsilon))
    if "visits" in epsilon:
        return EpsilonSchedule(CONSTANT, 1.0, 0.0, visits=epsilon["visits"])
    start, end, steps = epsilon["start"], epsilon["end"], max(episodes - 1, 1)
    if epsilon.get("decay") == "linear":
        return EpsilonSchedule(LINEAR, start, end, (end - start) / steps)
    return EpsilonSchedule(GEOMETRIC, start, end, (end / start) ** (1 / steps))


@inline
def epsilon_in(tables: Tables, state: int) -> float:
    now = tables.now
    if now.epsilon_visits:
        return float(now.epsilon_visits / (now.epsilon_visits + tables.states[state].visits))
    return float(now.epsilon)


@inline
def count_episode(now: Record, length: int, G: float, after: int) -> None:
    now.episodes += 1
    now.steps += length
    now.return_sum += G
    if after == ENDED:
        now.squared_lengths += length * length
        return
    if after == TRUNCATED:
        now.truncated += 1
        now.squared_lengths += length * length
        return
    now.discounted_away += after == DISCOUNTED_AWAY
    now.cut += after == CUT
    now.unended_steps += length
    if after == CUT:
        # The length of the episode that a typical step lies in: short ones can't hide long ones.
        typical = now.squared_lengths // max(now.steps - now.unended_steps, 1)
        now.limit = min(max(now.lowest_limit, PATIENCE * typical), now.highest_limit)


@inline
def adapt_schedules(now: Record) -> None:
    """For the next episode."""
    n = now.episodes
    if now.epsilon_decay >= GEOMETRIC:
        if now.epsilon_decay == GEOMETRIC:
            now.epsilon *= now.epsilon_step
        elif now.epsilon_decay == LINEAR:
            now.epsilon = max(now.epsilon_start + n * now.epsilon_step, 0.0)
        else:
            now.epsilon = 1 / (n + 1)
    if n < now.next_weighing:
        return
    if now.highest_recency:
        # A return goes stale only through the decisions after its own, and this is their mean
        # number. The weight grows as n ** recency does, in stairs of a thousandth of the episodes.
        stair = 1 + n // 1000
        now.recency = min(max(now.steps / n - 1, 0.0) / 2, now.highest_recency)
        now.weight *= 1 + now.recency * stair / n
        now.next_weighing = n + stair
    elif now.recency:
        now.weight = float(n + 1) ** now.recency


class Round(NamedTuple):
    """Of policy iteration, as an episode's rule sees it."""

    number: int  # from 1
    begins: bool  # with this episode
    ends: bool
    stalled: bool  # this episode didn't end


@inline
def this_round(now: Record) -> Round:
    number, begins = now.rounds_done + 1, not now.in_round
    ends = (now.episodes + 1) * now.rounds >= number * now.planned_episodes
    now.rounds_done, now.in_round = now.rounds_done + ends, not ends
    return Round(number, begins, ends, now.after in (CUT, DISCOUNTED_AWAY))
