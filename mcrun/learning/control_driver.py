"""The kernels that call a Monte Carlo control rule. Each rule gets its own, with it inlined."""

import inspect
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Record, Records
from mcrun.episodes.acting import Actor
from mcrun.episodes.model_sampler import ModelSampler, draw_opening, draw_outcome, play_episode
from mcrun.episodes.rng import STRIDE
from mcrun.episodes.steps import CUT, DISCOUNTED_AWAY, ENDED, GOES_ON
from mcrun.jit import Kernel, by_name, inline, kernel, stretch
from mcrun.learning.action_values import ActionValues, Agent, GreedyPolicy
from mcrun.learning.detours import STOP, Detours, count_walk, is_due, note_step, walk_on
from mcrun.learning.exploration import count_visit
from mcrun.learning.idling import observe
from mcrun.learning.schedule import STEPS_PER_CALL, Schedule, count_episode, second_half
from mcrun.learning.soft_target import TargetPolicy, adapt
from mcrun.learning.wide_policy import WidePolicy


class Round(NamedTuple):
    number: int
    begins: bool
    ends: bool
    stalled: bool


@cache
def model_driver(rule: Any, exploring: bool, observes: bool, revisits: bool) -> Kernel[..., None]:
    learn, may_walk = _one_episode(rule, observes, revisits, False), _takes(rule, "target")

    def play(
        agent: Agent,
        schedule: Schedule,
        counts: Records,
        behavior: Actor,
        sampler: ModelSampler,
        detours: Detours,
        steps: Records,
        until: int,
    ) -> None:
        """Play until there are `until` episodes, or for about STEPS_PER_CALL steps."""
        now, work = counts[0], 0
        counter, following = now.counter, draw_opening(sampler, now.opening_counter)
        while now.episodes < until and work < STEPS_PER_CALL:
            # An opening doesn't depend on the policy, so draw it while this episode is played.
            counter = now.opening_counter = counter + STRIDE
            opening, following = following, draw_opening(sampler, counter)
            first = epsilon = 0.0 if exploring else now.epsilon
            walked, G, discount = 0, 0.0, 1.0
            if may_walk and is_due(detours, now):
                opening, counter, walked, G, discount = _walk(
                    sampler, opening[0], detours, behavior, agent.gamma, counter, now.limit
                )
                first, work = 1.0, work + walked
                if walked and opening[1] == ENDED:
                    count_episode(schedule, now, walked, ENDED, G)
                    continue
            length, counter = play_episode(
                sampler, opening, behavior, first, epsilon, exploring, counter, steps, now.limit
            )
            episode = stretch(steps, 0, length)
            if length >= schedule.counted or length == now.limit:
                _mark_horizon(schedule, episode)
            learn(agent, schedule, now, behavior, episode)
            if walked:
                count_walk(now, walked, G, discount)
            work += length
        now.counter = counter

    return kernel(play, f"_{rule.__module__}_{rule.__name__}_{exploring}_{observes}_{revisits}")


@cache
def episode_driver(rule: Any, wide: bool) -> Kernel[..., None]:
    learn = _one_episode(rule, True, True, wide)

    def replay(
        agent: Agent, schedule: Schedule, counts: Records, behavior: Actor, steps: Records
    ) -> None:
        """Learn from episodes that a simulator or a log gave. Their `counted` flags are used up."""
        first = 0
        for t in range(len(steps)):
            steps[t].counted &= steps[t].pair != agent.greedy.undecided
            if steps[t].after != GOES_ON:
                learn(agent, schedule, counts[0], behavior, stretch(steps, first, t + 1 - first))
                first = t + 1

    return kernel(replay, f"_{rule.__module__}_{rule.__name__}_{wide}")


@cache
def _one_episode(rule: Any, observes: bool, revisits: bool, wide: bool) -> Any:
    """Unless it `observes`, nothing needs a second look at the steps. Unless there are `revisits`,
    no episode takes a pair twice."""
    call = inline(
        by_name(inline(rule), ("episode", "Q", "policy", "target", "round", "gamma", "recency"))
    )
    in_rounds, has_target = _takes(rule, "round"), _takes(rule, "target")
    greedy_policy = WidePolicy if wide else GreedyPolicy

    def learn(
        agent: Agent, schedule: Schedule, now: Record, behavior: Actor, episode: Records
    ) -> None:
        length, number = len(episode), now.episodes + 1
        after = episode[np.uint64(length - 1)].after
        if after == CUT:
            for t in second_half(length):
                episode[t].counted = False
        policy = greedy_policy(agent)
        G = _mark_visits(agent, policy, now, episode, number, has_target, revisits)
        count_episode(schedule, now, length - (episode[0].pair == agent.greedy.undecided), after, G)
        if observes:
            _observe(agent, schedule, behavior, episode)
        Q = ActionValues(agent, 1.0 if in_rounds else _power(number, agent.recency), revisits)
        softness = adapt(now, length, after, schedule.exploration.automatic) if has_target else 0.0
        target = TargetPolicy(agent.estimates, softness)
        this_round = (
            _round(agent, schedule, now, after) if in_rounds else Round(0, False, False, False)
        )
        call(episode, Q, policy, target, this_round, agent.gamma, agent.recency)

    return inline(learn, f"_{rule.__module__}_{rule.__name__}_{observes}_{revisits}_{wide}")


def _takes(rule: Any, name: str) -> bool:
    return name in inspect.signature(rule).parameters


@inline
def _walk(
    sampler: ModelSampler,
    opening: int,
    detours: Detours,
    actor: Actor,
    gamma: float,
    counter: np.uint64,
    limit: int,
) -> tuple[tuple[int, int], np.uint64, int, float, float]:
    """Returns a new opening, the counter, the steps, their return, and the discount by then."""
    drawn, walked, G, discount = opening, 0, 0.0, 1.0
    while sampler.outcomes[drawn].after == GOES_ON and walked < limit:
        state = sampler.outcomes[drawn].next_state
        pair = walk_on(detours, actor, state)
        if pair == STOP:
            break
        counter += STRIDE
        drawn = draw_outcome(sampler, pair, counter)
        outcome = sampler.outcomes[drawn]
        note_step(detours, state, pair, outcome.next_state, outcome.after == ENDED)
        walked, G, discount = walked + 1, G + discount * outcome.reward, discount * gamma
    return (drawn, sampler.outcomes[drawn].after), counter, walked, G, discount


@inline
def _mark_horizon(schedule: Schedule, episode: Records) -> None:
    for t in range(schedule.counted, len(episode)):
        episode[t].counted = False
    if episode[len(episode) - 1].after == GOES_ON:
        episode[len(episode) - 1].after = schedule.after_limit


@inline
def _mark_visits(
    agent: Agent,
    policy: Any,
    now: Record,
    episode: Records,
    number: int,
    has_target: bool,
    revisits: bool,
) -> float:
    """Only first visits stay `counted`, unless every visit counts. Returns the episode's return."""
    G, discount = 0.0, 1.0
    for step in episode:
        estimate = agent.estimates[step.pair]
        G += discount * step.reward
        discount *= agent.gamma
        if revisits:
            step.counted &= agent.every_visit | (estimate.episode != number)
        if has_target:
            now.pairs_seen += estimate.episode == 0
            estimate.chance = policy.chance(step)
        if revisits or has_target:
            estimate.episode, estimate.episode_C = number, 0.0
        if step.after != GOES_ON:  # with this exit the loop isn't unrolled, which is slower here
            break
    return G


@inline
def _observe(agent: Agent, schedule: Schedule, behavior: Actor, episode: Records) -> None:
    for step in episode:
        if schedule.exploration.visits:
            count_visit(schedule.exploration, behavior, step.state)
        if len(agent.successors):
            states = len(behavior.choices)
            observe(agent.successors[step.pair], step.reward, step.next_state, step.after, states)


@inline
def _round(agent: Agent, schedule: Schedule, now: Record, after: int) -> Round:
    begins = (now.episodes - 1) * agent.rounds < now.rounds * schedule.episodes + agent.rounds
    ends = now.episodes * agent.rounds >= (now.rounds + 1) * schedule.episodes
    now.rounds += ends
    return Round(now.rounds + 1 - ends, begins, ends, after in (CUT, DISCOUNTED_AWAY))


@inline
def _power(episode: int, exponent: float) -> float:
    """The default exponent is spelled out: a general power costs as much as an episode."""
    n = float(episode)
    return n * n * n if exponent == 3 else 1.0 if exponent == 0 else float(n**exponent)
