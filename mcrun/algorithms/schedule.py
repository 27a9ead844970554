"""What control does around each episode's update: which visits count, and what changes next."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from mcrun.algorithms import control, loops
from mcrun.algorithms.control import Agent
from mcrun.arrays import Record, Records
from mcrun.episodes.acting import Actor
from mcrun.episodes.chance import STRIDE
from mcrun.episodes.steps import ENDED, FADED, GOES_ON
from mcrun.episodes.world import World, draw_opening, play_episode
from mcrun.jit import inline, kernel

ON_POLICY, IN_ROUNDS, WEIGHTED, ORDINARY = range(4)
PATIENCE = 8  # an automatic limit is this many times the typical length of ended episodes
STEPS_PER_CALL = 1 << 20  # Ctrl-C is noticed only between calls

PROGRESS = np.dtype(
    [
        ("episodes", np.int64),
        ("steps", np.int64),
        ("cut", np.int64),
        ("truncated", np.int64),  # by a simulator, which control takes as the problem's end
        ("faded", np.int64),
        ("unended_steps", np.int64),
        ("squared_lengths", np.int64),  # of the episodes that ended
        ("return_sum", np.float64),
        ("epsilon", np.float64),  # for the next episode, as is the limit
        ("limit", np.int64),
        ("rounds", np.int64),
        ("counter", np.uint64),
        ("opening_counter", np.uint64),
    ]
)


class Schedule(NamedTuple):
    episodes: int
    recency: float
    rounds: int
    textbook: bool
    epsilon_decay: float
    counted: int
    after_limit: int
    lowest_limit: int  # an automatic limit moves between these two
    highest_limit: int


@cache
def model_driver(method: int, exploring: bool) -> Callable[..., None]:
    """A kernel for each method: with the others' branches compiled away it runs much faster."""

    def play_and_learn(
        agent: Agent,
        schedule: Schedule,
        progress: Records,
        behavior: Actor,
        world: World,
        steps: Records,
        until: int,
    ) -> None:
        """Play until there are `until` episodes, or for about STEPS_PER_CALL steps."""
        now, work = progress[0], 0
        counter, following = now.counter, draw_opening(world, now.opening_counter)
        while now.episodes < until and work < STEPS_PER_CALL:
            # An opening doesn't depend on the policy, so draw it while this episode is played.
            counter = now.opening_counter = counter + STRIDE
            opening, following = following, draw_opening(world, counter)
            epsilon = 0.0 if exploring else now.epsilon
            length, counter = play_episode(
                world, opening, behavior, epsilon, exploring, counter, steps, now.limit
            )
            if length >= schedule.counted or length == now.limit:
                _mark_horizon(schedule, steps[:length])
            _learn(method, agent, schedule, now, steps, length)
            work += length
        now.counter = counter

    return kernel(play_and_learn, variant=f"{method}_{exploring}")


@kernel
def learn_episodes(
    method: int, agent: Agent, schedule: Schedule, progress: Records, steps: Records
) -> None:
    """Learn from episodes that a simulator or a log gave. Their `counted` flags are used up."""
    first = 0
    for t in range(len(steps)):
        steps[t].counted &= steps[t].pair != agent.greedy.undecided
        if steps[t].after != GOES_ON:
            _learn(method, agent, schedule, progress[0], steps[first:], t + 1 - first)
            first = t + 1


@inline
def _mark_horizon(schedule: Schedule, steps: Records) -> None:
    for t in range(schedule.counted, len(steps)):
        steps[t].counted = False
    if steps[len(steps) - 1].after == GOES_ON:
        steps[len(steps) - 1].after = schedule.after_limit


@inline
def _learn(
    method: int, agent: Agent, schedule: Schedule, now: Record, steps: Records, length: int
) -> None:
    episode = now.episodes + 1
    now.episodes = episode
    now.steps += length - (steps[0].pair == agent.greedy.undecided)
    if steps[np.uint64(length - 1)].after != ENDED:
        _note_unended(schedule, now, steps[:length])
    else:
        now.squared_lengths += length * length

    G, discount = 0.0, 1.0
    for step in steps:
        estimate = agent.estimates[step.pair]
        G += discount * step.reward
        discount *= agent.gamma
        step.counted &= agent.every_visit | (estimate.episode != episode)
        estimate.episode, estimate.episode_C = episode, 0.0
        if step.after != GOES_ON:  # with this exit the loop isn't unrolled, which is slower here
            break
    now.return_sum += G

    recency = _power(episode, schedule.recency)
    if method == WEIGHTED:
        weightless = control.off_policy_weighted(agent, steps, length, recency)
        if not schedule.textbook:
            loops.notice(agent, steps, weightless, recency, now.steps - length)
    elif method == ORDINARY:
        control.off_policy_ordinary(agent, steps, length, recency)
    else:
        control.on_policy(agent, steps, length, recency, method == ON_POLICY)

    now.epsilon *= schedule.epsilon_decay
    if method == IN_ROUNDS and episode * schedule.rounds >= (now.rounds + 1) * schedule.episodes:
        _end_round(agent, schedule, now)


@inline
def _note_unended(schedule: Schedule, now: Record, steps: Records) -> None:
    now.unended_steps += len(steps)
    if steps[len(steps) - 1].after == FADED:
        now.faded += 1
        return
    now.cut += 1
    for t in range((len(steps) + 1) // 2, len(steps)):
        steps[t].counted = False  # these visits have seen too little of their returns
    # The length of the episode that a typical step lies in: short episodes can't hide long ones.
    typical = now.squared_lengths // max(now.steps - now.unended_steps, 1)
    now.limit = min(max(schedule.lowest_limit, PATIENCE * typical), schedule.highest_limit)


@inline
def _power(episode: int, exponent: float) -> float:
    """The default exponent is spelled out: a general power costs as much as an episode."""
    n = float(episode)
    return n * n * n if exponent == 3 else 1.0 if exponent == 0 else float(n**exponent)


@inline
def _end_round(agent: Agent, schedule: Schedule, now: Record) -> None:
    now.rounds += 1
    for state in range(len(agent.greedy.first_pair) - 1):
        control.improve(agent, state)
    if now.rounds < schedule.rounds:
        # An action that the next round misses keeps its estimate; any other starts afresh.
        for pair in range(len(agent.estimates)):
            agent.estimates[pair].C = agent.estimates[pair].CC = 0.0
