"""Section 8.10: rollouts. In a state, play each action and then the policy, and take the best.

This method goes back to a state, so it has a loop of its own. A *walk* follows the policy to pick
the states, and in each of them a trial plays out every action once, as `learning/tries.py` says.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Records, Struct
from mcrun.episodes.rng import STEP_STRIDE, bits, random_bits, random_number, uniform
from mcrun.episodes.steps import CUT, DISCOUNTED_AWAY, ENDED, FAILED, GOES_ON, NONE
from mcrun.episodes.stopping import StopRule
from mcrun.jit import Kernel, inline, kernel
from mcrun.learning.action_values import ActionValues, add_return, make_greedy
from mcrun.learning.agent import Agent, Episode
from mcrun.learning.learner import Acting
from mcrun.learning.recording import Switches, count_ending
from mcrun.learning.schedules import advance
from mcrun.learning.tries import (
    PATH_STEPS,
    Trial,
    Trying,
    Waypoint,
    begin_trial,
    try_first,
    try_next,
)
from mcrun.worlds.states import Room
from mcrun.worlds.world import RepeatingHandle

CLEARLY = 1.5  # by so many standard errors, an action must beat that of a given policy
PLACED = 8  # one trial in so many is in a random state
FEWEST_TRIALS = 5  # for a value to be reported, where a discount has ended tries at random
BROKEN_OFF = -1  # in place of a number of steps: the world has failed, or needs room


class Tally(Struct):
    """The trials so far."""

    trials: int
    placed: int  # how many of those were in a random state
    is_placed: bool  # whether the present one is
    tries: int  # the actions of the present one that have been counted as episodes


class Lifetimes(Struct):
    """Weighted sums over a state's trials, of the lifetime L and the first try's return G."""

    trials: int
    ended_tries: int  # first tries that were ended by their lifetime
    weight: float
    L: float
    LL: float
    G: float
    GL: float


class Trials(NamedTuple):
    """The memory of the loop."""

    tally: Tally
    latest: Trial
    path: Records  # of Waypoint
    returns: Floats  # of each action, in the latest trial
    given: Ints  # for each state, the one pair that a given policy takes there, or NONE
    squares: Floats  # for each pair, the mean square of its gain over that pair
    lifetimes: Records  # for each state


def new_trials(room: Room, stop_rule: StopRule) -> Trials:
    return Trials(
        tally=Tally.new(),
        latest=Trial.new(),
        path=Waypoint.array(PATH_STEPS),
        returns=np.zeros(room.width),
        given=np.full(room.states, NONE),
        squares=np.zeros(room.pairs),
        lifetimes=Lifetimes.array(room.states),
    )


@inline
def rollout(agent: Agent, trials: Trials, state: int, Q: ActionValues) -> None:
    """Averages the returns of a trial, and improves the policy in its state."""
    policy = agent.target
    pairs = agent.estimates.pairs
    row = policy.rows[state]
    if not pairs[row.first_pair].visits and row.only_pair >= 0:
        trials.given[state] = row.only_pair
    for pair in policy.pairs_of(state):
        add_return(Q, pairs[pair], trials.returns[pair - row.first_pair], Q.weight, 0.0)

    given = trials.given[state]
    if given == NONE:
        make_greedy(policy, np.uint32(state), agent.estimates.states[state], pairs["Q"])
        return

    share = Q.weight / pairs[given].C
    samples = pairs[given].C ** 2 / pairs[given].CC
    best = given
    for pair in policy.pairs_of(state):
        gain = trials.returns[pair - row.first_pair] - trials.returns[given - row.first_pair]
        trials.squares[pair] += share * (gain**2 - trials.squares[pair])
        standard_error = math.sqrt(trials.squares[pair] / samples)
        is_clear = CLEARLY * standard_error < pairs[pair].Q - pairs[given].Q
        if is_clear and pairs[pair].Q > pairs[best].Q:
            best = pair
    policy.probability[row.only_pair] = 0.0
    policy.probability[best] = 1.0
    row.only_pair = best


@inline
def try_all(world: RepeatingHandle, agent: Agent, trials: Trials, walk: Episode) -> int:
    """Plays out each action of the walk's state. Returns the steps, or else BROKEN_OFF."""
    policy = agent.target
    first = policy.rows[walk.state].first_pair
    luck = walk.rng.counter
    rule = agent.settings.stop_rule
    trying = Trying(trials.latest, trials.path, policy, rule, agent.estimates.successors, False)
    begin_trial(trials.latest, luck, agent.settings.gamma, walk.limit)

    usual = policy.draw(walk.state, uniform(bits(~luck)))
    G, steps, status = try_first(world, trying, usual, walk.rng)
    trials.returns[usual - first] = G
    total = longest = steps
    is_cut = status == CUT
    for pair in policy.pairs_of(walk.state):
        if pair != usual and status != FAILED:
            G, steps, status = try_next(world, trying, pair, walk.rng)
            trials.returns[pair - first] = G
            total += steps
            longest = max(longest, steps)
            is_cut |= status == CUT
    if status == FAILED:
        return BROKEN_OFF

    # To the stop rule, a trial is one episode as long as its longest try.
    count_ending(agent, walk, CUT if is_cut else ENDED, longest)
    agent.counts.steps += total
    return total


@inline
def count_lifetime(sums: Lifetimes, trial: Trial, weight: float) -> None:
    """Adds a trial to its state's sums."""
    sums.trials += 1
    sums.ended_tries += trial.first_status == DISCOUNTED_AWAY
    sums.weight += weight
    sums.L += weight * trial.lifetime
    sums.LL += weight * trial.lifetime**2
    sums.G += weight * trial.first_return
    sums.GL += weight * trial.first_return * trial.lifetime


@np.errstate(all="ignore")
def corrections(trials: Trials, states: int, gamma: float) -> Floats:
    """Returns what takes the luck of the lifetimes out of each state's values.

    That luck is the same for all actions, so it changes no choice. But it makes up most of a
    value's error. The lifetimes' true mean is known, so they serve as a control variate.
    """
    if gamma == 1:
        return np.zeros(states)
    sums = trials.lifetimes[:states]
    L, LL, G, GL = (sums[name] / sums["weight"] for name in ("L", "LL", "G", "GL"))
    slope = (GL - G * L) / (LL - L**2)
    is_known = (sums["trials"] >= FEWEST_TRIALS) & np.isfinite(slope)
    shift = np.where(is_known, slope * (1 / (1 - gamma) - L), np.nan)
    return np.where(sums["ended_tries"] > 0, shift, 0.0)


@inline
def begin_walk(world: RepeatingHandle, agent: Agent, tally: Tally, walk: Episode) -> None:
    """Walks alone never lead far from the policy, so some trials are in a random state instead."""
    world.seek(bits(random_bits(walk.rng)))
    tally.is_placed = not world.hides_state() and tally.placed < tally.trials // PLACED
    if tally.is_placed:
        walk.state, _, walk.status = world.reset_anywhere(walk.rng)
    else:
        __, walk.state, walk.status = world.reset(walk.rng)
        agent.counts.walks += 1
    walk.length = 0
    arrive(world, walk)


@inline
def walk_on(world: RepeatingHandle, agent: Agent, tally: Tally, walk: Episode) -> None:
    """Takes the policy's action, or now and then a random one, unless the walk ends here."""
    rng = walk.rng
    is_long = walk.length + 1 >= agent.settings.stop_rule.limit
    if tally.is_placed or random_number(rng) >= agent.settings.gamma or is_long:
        walk.is_open = False
        return
    explores = random_number(rng) < agent.schedules.epsilon.value
    u = random_number(rng)
    pair = agent.target.draw_any(walk.state, u) if explores else agent.target.draw(walk.state, u)
    world.restore()
    world.seek(bits(random_bits(rng)))
    _, walk.state, walk.status = world.step(pair, rng)
    walk.length += 1
    arrive(world, walk)


@inline
def arrive(world: RepeatingHandle, walk: Episode) -> None:
    """Saves the state that a walk has come to, so that a trial can go back to it."""
    walk.is_open = walk.status == GOES_ON
    if walk.is_open:
        world.save()


@inline
def count_try(agent: Agent, tally: Tally) -> None:
    """Counts one action of a trial as an episode."""
    tally.tries += 1
    agent.counts.episodes += 1
    advance(agent.schedules, agent.counts.episodes, agent.counts.steps)


@cache
def loop(switches: Switches, _world: type) -> Kernel[..., None]:
    """Returns the kernel, which is called as those of `learning/loop.py` are."""

    def learn_by_rollouts(
        world: RepeatingHandle,
        agent: Agent,
        trials: Trials,
        walk: Episode,
        episodes: int,
        work: int,
    ) -> None:
        counts = agent.counts
        tally = trials.tally
        counts.return_sum = np.nan  # it plays no whole episodes
        while work > 0 and walk.status != FAILED and not world.needs_room():
            if not walk.is_open:
                begin_walk(world, agent, tally, walk)
                work -= 1
                continue

            # A checkpoint may fall within a trial. The last try counts once the trial is made.
            actions = agent.target.rows[walk.state].actions
            while tally.tries < actions - 1 and counts.episodes < episodes:
                count_try(agent, tally)
            if counts.episodes >= episodes:
                return

            steps = try_all(world, agent, trials, walk)
            if steps == BROKEN_OFF:  # once there is room, the trial is made again on the same luck
                return
            count_try(agent, tally)
            work -= steps
            Q = ActionValues(agent.estimates.pairs, 0.0, agent.schedules.recency.weight, True)
            rollout(agent, trials, walk.state, Q)
            count_lifetime(trials.lifetimes[walk.state], trials.latest, Q.weight)

            walk.rng.counter = bits(walk.rng.counter ^ STEP_STRIDE)
            tally.tries = 0
            tally.trials += 1
            if tally.is_placed:
                tally.placed += 1
            walk_on(world, agent, tally, walk)

    return kernel(learn_by_rollouts)


def acting() -> Acting:
    return Acting(loop, new_trials, corrections)
