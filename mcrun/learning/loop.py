"""The loops that call a rule: two that act in a world, and one for episodes that were played.

Each is compiled into one kernel for its world, its way to explore and its `Switches`. A kernel
returns after a bounded amount of work, or when a table needs room. It then goes on from the
`Episode` at its next call. The small functions that it uses are compiled into it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Records
from mcrun.compiling.helpers import address_of, on_stack, write_back
from mcrun.episodes.rng import random_number
from mcrun.episodes.steps import CUT, ENDED, FAILED, GOES_ON, NONE
from mcrun.jit import Kernel, inline, kernel
from mcrun.learning.action_values import Tournament, make_greedy
from mcrun.learning.agent import ANY_PAIR, FIRST, Agent, Episode, is_state
from mcrun.learning.averages import add_settled
from mcrun.learning.recording import (
    Switches,
    count_ending,
    count_episode,
    count_reward,
    imagine_next_action,
    move_on,
    recorder,
    uncount_from,
)
from mcrun.learning.schedules import advance
from mcrun.learning.snapshots import Snapshots, first_untaken, take_if_due
from mcrun.worlds.world import Handle

Begin = Callable[[Handle, Agent, Any, Episode], None]
Choose = Callable[[Agent, Any, Episode], tuple[int, float]]


class Parts(NamedTuple):
    """What the two loops that act are made of."""

    open_episode: Any
    choose_action: Any
    take_step: Any
    tell_rule: Any
    close_episode: Any


@cache
def control_loop(
    begin: Begin, choose: Choose, switches: Switches, _world: type
) -> Kernel[..., None]:
    """Returns the kernel that plays and learns. `begin` and `choose` are a way to explore's.

    The kernel takes the world, the agent, the way's own memory and the episode under way. It plays
    until there are so many `episodes` in all, but for only about so many steps of `work` at a time.
    """
    name = f"_{switches}_{begin.__qualname__}_{choose.__qualname__}"
    open_episode, choose_action, take_step, tell_rule, close_episode = (
        inline(part, name) for part in _parts(begin, choose, switches)
    )
    may_be_long = not switches.every_visit_counts

    def learn_by_episodes(
        world: Handle, agent: Agent, memory: Any, saved: Episode, episodes: int, work: int
    ) -> None:
        episode = on_stack(saved)
        address = address_of(agent)
        while work > 0:
            if not episode.is_open:
                if agent.counts.episodes >= episodes:
                    break
                open_episode(world, agent, memory, episode)

            while episode.status == GOES_ON and not world.needs_room():
                if may_be_long and FIRST + episode.length == len(agent.steps):
                    break
                if choose_action(agent, memory, episode):
                    take_step(world, agent, episode)
            if episode.status in (GOES_ON, FAILED) or world.needs_room():
                break

            if episode.length > 0 and not tell_rule(agent, episode, address):
                break
            work -= max(episode.length, 1)
            close_episode(agent, episode)
        write_back(saved, episode)

    def learn_by_steps(
        world: Handle, agent: Agent, memory: Any, saved: Episode, episodes: int, work: int
    ) -> None:
        episode = on_stack(saved)
        address = address_of(agent)
        step = agent.steps[FIRST]
        for _ in range(work):
            if not episode.is_open:
                if agent.counts.episodes >= episodes:
                    break
                open_episode(world, agent, memory, episode)
            if episode.status == FAILED or world.needs_room():
                break

            # The rule learns from the step that has led here, if it is known where that is.
            has_arrived = is_state(agent, episode.state)
            if episode.length > 0 and (has_arrived or episode.status == ENDED):
                if has_arrived:  # Sarsa needs the next action first
                    if not choose_action(agent, memory, episode):
                        break
                    first_pair = agent.behavior.rows[episode.state].first_pair
                    step.next_action = max(episode.pair - first_pair, 0)
                    step.read_next_action = False
                if not tell_rule(agent, episode, address):
                    break
                if not step.read_next_action:  # Q-learning chooses it after the update
                    episode.pair = NONE

            if episode.status != GOES_ON:
                close_episode(agent, episode)
            elif choose_action(agent, memory, episode):
                take_step(world, agent, episode)
        write_back(saved, episode)

    return kernel(learn_by_steps if switches.by_step else learn_by_episodes, name)


def _parts(begin: Begin, choose: Choose, switches: Switches) -> Parts:
    record = recorder(switches)
    learn = switches.learn
    by_step = switches.by_step
    keeps_greedy = switches.keeps_greedy
    Q_is_array = switches.counts_visits
    may_stop = not switches.every_visit_counts
    full_steps = switches.full_steps
    needs_probability = switches.ratios or switches.full_steps

    def open_episode(world: Handle, agent: Agent, memory: Any, episode: Episode) -> None:
        episode.is_open = True
        episode.length = 0
        episode.G = 0.0
        episode.discount = 1.0
        episode.pair = NONE
        begin(world, agent, memory, episode)
        if episode.pair >= 0:
            if keeps_greedy:
                follow_Q(agent, episode.state, Q_is_array)
            if needs_probability:
                episode.probability = 1 / agent.behavior.rows[episode.state].legal_actions

    def choose_action(agent: Agent, memory: Any, episode: Episode) -> bool:
        """Fills in the episode's next pair, if it has none. Returns false after a failure."""
        if episode.pair >= 0:
            return True
        if keeps_greedy:
            follow_Q(agent, episode.state, Q_is_array)
        if episode.pair == ANY_PAIR:
            episode.pair = agent.behavior.draw_any(episode.state, random_number(episode.rng))
            probability = 1 / agent.behavior.rows[episode.state].legal_actions
        else:
            episode.pair, probability = choose(agent, memory, episode)
        if needs_probability:  # otherwise it is never worked out
            episode.probability = probability
        return episode.status != FAILED

    def take_step(world: Handle, agent: Agent, episode: Episode) -> None:
        reward, next_state, status = world.step(episode.pair, episode.rng)
        if status == FAILED:
            episode.status = FAILED
            return
        counted = True
        if may_stop:
            stop_rule = agent.settings.stop_rule
            status = stop_rule.status_after(episode.length + 1, episode.limit, status)
            counted = stop_rule.counts(episode.length, episode.limit)
        record(agent, episode, reward, next_state, status, counted)
        if full_steps:
            count_reward(agent.counts, reward)
        move_on(episode, agent.settings.gamma, reward, next_state, status)
        episode.pair = NONE

    def tell_rule(agent: Agent, episode: Episode, address: int) -> bool:
        """Calls the rule, and returns false if that has failed."""
        agent.finished.length = episode.length
        agent.finished.status = episode.status
        if may_stop and not by_step and episode.status != ENDED:
            imagine_next_action(agent, episode, agent.steps[FIRST + episode.length - 1])
            if episode.status == CUT:
                # A probe that was cut teaches no more than another cut episode would.
                agent.finished.length = kept = min(episode.length, episode.usual_limit)
                agent.steps[FIRST + kept - 1].last = True
                uncount_from(agent, (kept + 1) // 2, episode.length, Q_is_array)
        return learn(agent, address)

    def close_episode(agent: Agent, episode: Episode) -> None:
        count_episode(agent, episode)
        if may_stop:
            count_ending(agent, episode, episode.status, episode.length)
        advance(agent.schedules, agent.counts.episodes, agent.counts.steps)
        episode.is_open = False

    return Parts(open_episode, choose_action, take_step, tell_rule, close_episode)


@inline
def follow_Q(agent: Agent, state: int, Q_is_array: bool) -> None:
    """Makes the policy greedy in a state, for a rule that may have changed any estimate."""
    pairs = agent.estimates.pairs
    if Q_is_array:
        row = agent.target.rows[state]
        for action in range(row.actions):
            pairs[row.first_pair + action].Q = agent.arrays.by_pair[0, state, action]
    make_greedy(agent.target, np.uint32(state), agent.estimates.states[state], pairs["Q"])


@cache
def replay_loop(switches: Switches) -> Kernel[..., int]:
    """Returns the kernel that learns from the steps of a log, or of a fixed policy.

    The kernel returns how many of the given steps it has taken, before any lack of room.
    """
    record = recorder(switches)
    learn = switches.learn
    by_step = switches.by_step
    control = switches.control
    counts_visits = switches.counts_visits
    keeps_greedy = switches.keeps_greedy
    in_tournament = switches.in_tournament
    averages_returns = switches.has_averages and not control

    def replay(given: Records, agent: Agent, saved: Episode, snapshots: Snapshots) -> int:
        episode = on_stack(saved)
        address = address_of(agent)
        snapshot = first_untaken(snapshots, agent)
        taken = 0
        for old in given:
            if not by_step and FIRST + episode.length == len(agent.steps):
                break
            taken += 1
            status: Any = np.int64(old.status)
            if is_state(agent, old.state):
                episode.state = old.state
                episode.pair = old.pair
                episode.probability = old.probability
                if keeps_greedy:
                    follow_Q(agent, episode.state, counts_visits)
                step = record(agent, episode, old.reward, old.next_state, status, old.counted)
                move_on(episode, agent.settings.gamma, old.reward, old.next_state, status)
                if in_tournament:
                    estimates = agent.estimates
                    greedy = Tournament(agent.target, estimates.pairs, estimates.tournaments)
                    step.ratio = greedy.probability_of(step) / episode.probability
                if by_step and status == GOES_ON:
                    _look_ahead(agent, step, given[taken])
                if status > ENDED:
                    imagine_next_action(agent, episode, step)
                if control and not by_step and status == CUT:
                    uncount_from(agent, (episode.length + 1) // 2, episode.length, counts_visits)

                # A step at which a log stops, and doesn't say where, would pass for an ending.
                is_due = status != GOES_ON
                if by_step:
                    is_due = status == ENDED or is_state(agent, episode.state)
                if is_due:
                    agent.finished.length = episode.length
                    agent.finished.status = status
                    if not learn(agent, address):
                        break
            else:  # an episode with no decision
                episode.G = old.reward
                episode.status = status
                if averages_returns:
                    unit = agent.finished.cluster or agent.counts.episodes + 1
                    add_settled(agent.averages, episode.G, unit)

            if status != GOES_ON:
                count_episode(agent, episode)
                count_ending(agent, episode, episode.status, episode.length)
                if control:
                    advance(agent.schedules, agent.counts.episodes, agent.counts.steps)
                else:
                    snapshot = take_if_due(snapshots, snapshot, agent)
                episode.length = 0
                episode.G = 0.0
                episode.discount = 1.0
        write_back(saved, episode)
        return taken

    return kernel(replay, f"_{switches}")


@inline
def _look_ahead(agent: Agent, step: Any, following: Any) -> None:
    """Tells a step what the next one does. It is the last if the rule won't get that one."""
    step.next_action = following.pair - agent.target.rows[following.state].first_pair
    step.last = following.status > ENDED and not is_state(agent, following.next_state)
