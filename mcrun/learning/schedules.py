"""What changes from one episode of control to the next, apart from the estimates."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mcrun.arrays import Struct
from mcrun.episodes.steps import CUT, DISCOUNTED_AWAY
from mcrun.jit import inline

# How epsilon changes. The last three follow the number of the episode alone.
CONSTANT, AUTOMATIC, GEOMETRIC, LINEAR, INVERSE = range(5)

HIGHEST_EPSILON = 0.5  # of `auto`
FORGETTING = 0.01  # the share of the mean length that each episode replaces
REFRESH = 16  # episodes between two powers, each of which costs as much as an episode


class Epsilon(Struct):
    """How often control acts at random."""

    value: float  # in the present episode
    decay: int
    start: float
    end: float  # in the last episode, where that is known beforehand
    change: float  # from one episode to the next: a factor, or for LINEAR a difference
    visits: float  # unless this is 0, a state's epsilon is visits / (visits + its own visits)


class Recency(Struct):
    """How much more a later episode weighs. Episode n has about the weight n ** power."""

    power: float
    highest_power: float  # unless this is 0, the power follows the episodes' length up to it
    weight: float  # of the present episode
    next_change: int  # the episode at which the weight is next worked out


class SoftTarget(Struct):
    """The randomness in the target of off-policy control, which fades away.

    Under a wholly greedy target, a loop of greedy actions is never corrected. Every episode leaves
    the loop by an exploring action, which takes all weight from the steps before it.
    """

    epsilon: float
    mean_length: float  # of recent episodes
    pairs_seen: int


class Rounds(Struct):
    """The rounds of policy iteration."""

    planned: int
    done: int
    is_open: bool  # whether the next episode's round has begun


class Schedules(Struct):
    """All of them together, with the number of episodes that they are spread over."""

    epsilon: Epsilon
    recency: Recency
    soft_target: SoftTarget
    rounds: Rounds
    episodes: int


def new_schedules(
    episodes: int, epsilon: Any, recency: float | str, highest_recency: float, rounds: int
) -> Schedules:
    """Returns the schedules for the config's keys of these names."""
    if recency == "auto":
        weights = Recency.new(highest_power=highest_recency, weight=1)
    else:
        weights = Recency.new(power=recency, weight=1)
    schedule = _epsilon_schedule(epsilon, episodes)
    schedule.value = schedule.start
    return Schedules.new(
        epsilon=schedule, recency=weights, rounds=Rounds.new(planned=rounds), episodes=episodes
    )


def _epsilon_schedule(epsilon: Any, episodes: int) -> Epsilon:
    if epsilon == "auto":  # `softness` sets it
        return Epsilon.new(decay=AUTOMATIC, start=HIGHEST_EPSILON)
    if epsilon == "1/n":
        return Epsilon.new(decay=INVERSE, start=1, end=1 / episodes)
    if not isinstance(epsilon, Mapping):
        return Epsilon.new(decay=CONSTANT, start=epsilon, end=epsilon)
    if "visits" in epsilon:
        return Epsilon.new(decay=CONSTANT, start=1, visits=epsilon["visits"])
    start = epsilon["start"]
    end = epsilon["end"]
    changes = max(episodes - 1, 1)
    if epsilon.get("decay") == "linear":
        return Epsilon.new(decay=LINEAR, start=start, end=end, change=(end - start) / changes)
    return Epsilon.new(decay=GEOMETRIC, start=start, end=end, change=(end / start) ** (1 / changes))


@inline
def advance(schedules: Schedules, episodes: int, steps: int) -> None:
    """Prepares for the next episode, after so many episodes and steps in all."""
    if schedules.epsilon.decay >= GEOMETRIC:
        _lower_epsilon(schedules.epsilon, episodes)
    if episodes >= schedules.recency.next_change:
        _raise_weight(schedules.recency, episodes, steps)


@inline
def _lower_epsilon(epsilon: Epsilon, episodes: int) -> None:
    if epsilon.decay == GEOMETRIC:
        epsilon.value *= epsilon.change
    elif epsilon.decay == LINEAR:
        epsilon.value = max(epsilon.start + episodes * epsilon.change, 0.0)
    else:
        epsilon.value = 1 / (episodes + 1)


@inline
def _raise_weight(recency: Recency, episodes: int, steps: int) -> None:
    if recency.highest_power:
        # A return goes out of date only through the decisions after its own. This is their mean.
        later_decisions = max(steps / episodes - 1, 0.0) / 2
        recency.power = min(later_decisions, recency.highest_power)
        # The weight rises in stairs, each of a thousandth of the episodes so far.
        stair = 1 + episodes // 1000
        recency.weight *= 1 + recency.power * stair / episodes
        recency.next_change = episodes + stair
    elif recency.power:
        recency.weight = float(episodes + 1) ** recency.power


@inline
def softness(schedules: Schedules, n: int, length: int) -> float:
    """Returns how much of the target in episode `n` is the behavior, and not the greedy policy."""
    target = schedules.soft_target
    epsilon = schedules.epsilon
    target.mean_length += max(1 / n, FORGETTING) * (length - target.mean_length)
    if n % REFRESH == 1 or not target.epsilon:
        # The target explores while the episodes are few for the pairs.
        target.epsilon = (target.pairs_seen / n) ** (2 / 3) / 2
    share = min(target.epsilon / (epsilon.value or 1.0), 1.0)
    if epsilon.decay == AUTOMATIC:
        # The behavior takes half a random action more in each episode, so the weights stay small.
        epsilon.value = min(target.epsilon + 0.5 / target.mean_length, HIGHEST_EPSILON)
    return float(share)


class Round(NamedTuple):
    """A round of policy iteration, as the rule sees it after an episode."""

    number: int  # from 1
    begins: bool  # with this episode
    ends: bool
    stalled: bool  # this episode didn't end


@inline
def round_of(schedules: Schedules, n: int, status: int) -> Round:
    """Returns the round of episode `n`, and moves on to the next round if that one ends."""
    rounds = schedules.rounds
    number = rounds.done + 1
    begins = not rounds.is_open
    ends = n * rounds.planned >= number * schedules.episodes
    if ends:
        rounds.done += 1
    rounds.is_open = not ends
    return Round(number, begins, ends, status in (CUT, DISCOUNTED_AWAY))
