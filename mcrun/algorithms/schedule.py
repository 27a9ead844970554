"""What control does around each episode's update: which visits count, and what changes next."""

from typing import NamedTuple

import numpy as np

from mcrun.algorithms import control
from mcrun.algorithms.control import Agent
from mcrun.arrays import Record, Records
from mcrun.episodes.acting import Actor
from mcrun.episodes.steps import CUT, ENDED, FADED, GOES_ON
from mcrun.episodes.world import World, play_episode
from mcrun.jit import inline, kernel

ON_POLICY, WEIGHTED, ORDINARY = range(3)
PATIENCE = 20  # an automatic limit is at least this many times the mean length of ended episodes
STEPS_PER_CALL = 1 << 20  # Ctrl-C is noticed only between calls

PROGRESS = np.dtype(
    [
        ("episodes", np.int64),
        ("steps", np.int64),
        ("cut", np.int64),
        ("faded", np.int64),
        ("unended_steps", np.int64),
        ("return_sum", np.float64),
        ("epsilon", np.float64),  # for the next episode, as is the limit
        ("limit", np.int64),
        ("rounds", np.int64),
        ("counter", np.uint64),
    ]
)


class Schedule(NamedTuple):
    method: int
    episodes: int
    recency: float
    rounds: int  # 0 to improve the policy after every update
    epsilon_decay: float
    exploring: bool
    counted: int
    after_limit: int
    highest_limit: int  # the limit may grow up to this


@kernel
def play_and_learn(
    agent: Agent,
    schedule: Schedule,
    progress: Records,
    behavior: Actor,
    world: World,
    steps: Records,
    until: int,
) -> None:
    """Play a model until there are `until` episodes, or for about STEPS_PER_CALL steps."""
    now = progress[0]
    pause = now.steps + now.episodes + STEPS_PER_CALL
    while now.episodes < until and now.steps + now.episodes < pause:
        length, now.counter = play_episode(
            world, behavior, now.epsilon, schedule.exploring, now.counter, steps[: now.limit]
        )
        if steps[length - 1].after == GOES_ON:
            steps[length - 1].after = schedule.after_limit
        for t in range(schedule.counted, length):
            steps[t].counted = False
        _learn(agent, schedule, now, steps[:length])


@kernel
def learn_episodes(agent: Agent, schedule: Schedule, progress: Records, steps: Records) -> None:
    """Learn from episodes that a simulator or a log gave. Their `counted` flags are used up."""
    first = 0
    for t in range(len(steps)):
        if steps[t].after != GOES_ON:
            _learn(agent, schedule, progress[0], steps[first : t + 1])
            first = t + 1


@inline
def _learn(agent: Agent, schedule: Schedule, now: Record, steps: Records) -> None:
    now.episodes += 1
    length, after = len(steps), steps[len(steps) - 1].after
    decides = steps[0].state < len(agent.greedy.first_pair) - 1
    # The late visits of a cut episode have seen too little of their returns.
    counted = (length + 1) // 2 if after == CUT else length
    G, discount = 0.0, 1.0
    for t in range(length):
        step, estimate = steps[t], agent.estimates[steps[t].pair]
        G += discount * step.reward
        discount *= agent.gamma
        first_visit = estimate.episode != now.episodes
        step.counted &= decides & (t < counted) & (first_visit | agent.every_visit)
        estimate.episode, estimate.episode_C = now.episodes, 0.0

    recency = _power(now.episodes, schedule.recency)
    if schedule.method == WEIGHTED:
        control.off_policy_weighted(agent, steps, recency)
    elif schedule.method == ORDINARY:
        control.off_policy_ordinary(agent, steps, recency)
    else:
        control.on_policy(agent, steps, recency, schedule.rounds == 0)

    now.return_sum += G
    now.steps += length * decides
    now.epsilon *= schedule.epsilon_decay
    if after != ENDED:
        now.cut += after == CUT
        now.faded += after == FADED
        now.unended_steps += length
        ended = now.episodes - now.cut - now.faded
        typical = (now.steps - now.unended_steps) // max(ended, 1)
        now.limit = min(max(now.limit, PATIENCE * typical), schedule.highest_limit)
    if now.episodes * schedule.rounds >= (now.rounds + 1) * schedule.episodes:
        _end_round(agent, schedule, now)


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
