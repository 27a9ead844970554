"""Writing down each step as the rule will see it, and counting each episode."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mcrun.episodes.rng import bits, uniform
from mcrun.episodes.steps import (
    CUT,
    DISCOUNTED_AWAY,
    ENDED,
    FOR_PAIR,
    FOR_STATE,
    GOES_ON,
    TRUNCATED,
)
from mcrun.jit import inline
from mcrun.learning.agent import FIRST, FOR_ARRAYS, Agent, Counts, Episode, RuleStep, is_state
from mcrun.learning.idling import note_successor


class Switches(NamedTuple):
    """What a loop must do for one method. Each is a constant, so the rest is never compiled."""

    learn: Callable[[Agent, int], bool]  # calls the rule, given the agent and its address
    by_step: bool  # the rule is called after each step, and not after each episode
    control: bool
    has_averages: bool  # some table of the rule is one of ours
    counts_visits: bool  # the loop does so, since the rule's Q is no table of ours
    keeps_greedy: bool  # the loop does so, since the rule doesn't take `policy`
    in_tournament: bool  # the greedy policy is a `Tournament`
    full_steps: bool  # all fields of a step are written, and not just those that our rules read
    ratios: bool  # the target and the behavior may differ. Otherwise each ratio is 1
    every_visit_counts: bool  # since no state comes twice in an episode, and no episode is stopped
    may_idle: bool  # a policy might loop for ever without pay

    def __str__(self) -> str:
        """Returns a name that tells the kernels of different switches apart."""
        return "_".join([self.learn.__qualname__, *(str(int(flag)) for flag in self[1:])])


@cache
def recorder(switches: Switches) -> Any:
    """Returns `record(agent, episode, reward, next_state, status, counted)`.

    That writes the step which the episode is about to move past, and returns it.
    """
    by_step = switches.by_step
    control = switches.control
    counts_visits = switches.counts_visits
    full_steps = switches.full_steps
    ratios = switches.ratios
    may_idle = switches.may_idle
    revisits = not switches.every_visit_counts
    for_our_tables = switches.has_averages or control
    counts_pairs = control and ratios  # which the soft target goes by

    def record(
        agent: Agent, episode: Episode, reward: float, next_state: int, status: int, counted: bool
    ) -> RuleStep:
        place = FIRST if by_step else FIRST + episode.length
        row = np.uint32(episode.state)
        pair = np.uint32(episode.pair)
        of_state = agent.estimates.states[row]
        of_pair = agent.estimates.pairs[pair]

        step: RuleStep = agent.steps[np.uint64(place)]
        step.reward = reward
        step.counted = counted
        if for_our_tables:
            step.row = row
            step.pair = pair
        if ratios or full_steps:
            step.probability = episode.probability
            step.ratio = agent.target.probability[pair] / episode.probability if ratios else 1.0

        # A visit is the first if the state or the pair was last seen in an earlier episode.
        is_new_state = is_new_pair = counted
        if counts_pairs:
            agent.schedules.soft_target.pairs_seen += of_pair.episode == 0
        if revisits or counts_pairs:
            number = agent.counts.episodes + 1
            is_new_state &= of_state.episode != number
            is_new_pair &= of_pair.episode != number
            of_state.episode = of_pair.episode = number
        if for_our_tables and (revisits or not control):
            step.counts_for = _counts_for(agent, counted, is_new_state, is_new_pair)
        if control and revisits:
            of_pair.episode_C = 0.0

        if may_idle:
            known = is_state(agent, next_state)
            note_successor(agent.estimates.successors[pair], reward, next_state, status, known)
        if not full_steps:
            return step

        _write_public_fields(agent, episode, place, next_state, status)
        step.first_state_visit = is_new_state
        step.first_visit = is_new_pair
        if counts_visits and by_step:
            of_pair.visits += status == ENDED or is_state(agent, next_state)
        elif counts_visits:
            of_pair.visits += counted
        if control:
            of_state.visits += 1
            of_pair.taken += 1
        if not counted:
            agent.counts.uncounted_steps += 1
        return step

    return inline(record, f"_{switches}")


@inline
def _counts_for(agent: Agent, counted: bool, is_new_state: bool, is_new_pair: bool) -> int:
    # First visits come at random, so these are products, which take no branch.
    every = counted & agent.settings.every_visit
    for_state = FOR_STATE * (is_new_state | every)
    for_pair = FOR_PAIR * (is_new_pair | every)
    return FOR_ARRAYS * counted + for_state + for_pair


@inline
def _write_public_fields(
    agent: Agent, episode: Episode, place: int, next_state: int, status: int
) -> None:
    state = np.uint32(episode.state)
    action = episode.pair - agent.target.rows[state].first_pair
    step = agent.steps[np.uint64(place)]
    step.state = state
    step.action = action
    step.next_state = min(next_state, len(agent.estimates.states) - 1)
    step.next_action = 0
    step.opens = episode.length == 0
    step.done = status == ENDED
    step.last = status != GOES_ON
    agent.steps[np.uint64(place - 1)].next_action = action


@inline
def move_on(episode: Episode, gamma: float, reward: float, next_state: int, status: int) -> None:
    """Moves an episode past the step that has just been recorded."""
    episode.length += 1
    episode.G += episode.discount * reward
    episode.discount *= gamma
    episode.state = next_state
    episode.status = status


@inline
def imagine_next_action(agent: Agent, episode: Episode, step: RuleStep) -> None:
    """Gives the last step of an episode that was stopped a next action that might have come."""
    if is_state(agent, episode.state):
        u = uniform(bits(episode.rng.counter ^ np.uint64(agent.counts.episodes + 1)))
        pair = agent.behavior.draw(episode.state, u)
        step.next_action = max(pair - agent.behavior.rows[episode.state].first_pair, 0)


@inline
def uncount_from(agent: Agent, first: int, length: int, counts_visits: bool) -> None:
    """Keeps control from learning where a cut episode has seen too little of the returns."""
    for t in range(first, length):
        step = agent.steps[FIRST + t]
        if step.counts_for:
            step.counts_for = 0
            step.counted = step.first_visit = step.first_state_visit = False
            if counts_visits:
                agent.estimates.pairs[step.pair].visits -= 1
            agent.counts.uncounted_steps += 1


@inline
def count_episode(agent: Agent, episode: Episode) -> None:
    """Adds a finished episode to the counts."""
    counts = agent.counts
    counts.episodes += 1
    counts.steps += episode.length
    counts.return_sum += episode.G


@inline
def count_ending(agent: Agent, episode: Episode, status: int, length: int) -> None:
    """Counts how an episode stopped. If that was at the limit, it asks the rule for a new one."""
    counts = agent.counts
    if status != CUT and status != DISCOUNTED_AWAY:
        counts.squared_lengths += length * length
        counts.ended_steps += length
        counts.truncated += status == TRUNCATED
        return
    rule = agent.settings.stop_rule
    counts.wasted_steps += length - rule.limit
    # The length of the episode that a typical step lies in. Short ones can't hide long ones.
    typical = counts.squared_lengths // max(counts.ended_steps, 1)
    episode.usual_limit = rule.usual_limit(typical, counts.ended_steps - counts.wasted_steps)
    episode.limit = episode.usual_limit
    if status == CUT:
        counts.cut += 1
        episode.limit = rule.next_probe(episode.usual_limit, counts.cut)
    else:
        counts.discounted_away += 1


@inline
def count_reward(counts: Counts, reward: float) -> None:
    """Adds a reward to the sums that show their scale."""
    if counts.rewards_counted == 0:
        counts.first_reward = reward
    distance = reward - counts.first_reward
    counts.rewards += distance
    counts.squared_rewards += distance * distance
    counts.rewards_counted += 1


@inline
def reward_scale(counts: Counts) -> float:
    """Returns the standard deviation of the rewards so far, or else their size, or else 1."""
    count = max(counts.rewards_counted, 1)
    variance = counts.squared_rewards / count - (counts.rewards / count) ** 2
    if variance > 0:
        return math.sqrt(variance)
    return abs(counts.first_reward) or 1.0
