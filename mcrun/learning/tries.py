"""Trying out the actions of a state, for the method `rollout` and for a policy with `rollouts`.

A *try* takes one action, and then follows a policy. A *trial* has a try for each of some actions.
The luck of a long return would drown the difference between two actions. So all tries of a trial
meet the same luck, and each stops where it meets the first one: the rest would be the same.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Records, Struct, UInt64
from mcrun.episodes.policy_table import PolicyTable
from mcrun.episodes.rng import STEP_STRIDE, STRIDE, Counter, Rng, bits, uniform
from mcrun.episodes.steps import CUT, DISCOUNTED_AWAY, ENDED, FAILED, GOES_ON
from mcrun.episodes.stopping import StopRule
from mcrun.jit import Kernel, inline, kernel
from mcrun.learning.idling import note_successor
from mcrun.worlds.world import RepeatingHandle, begin_again

PATH_STEPS = 4096  # a later try can meet the first one within so many steps


class Waypoint(Struct):
    """A step of a trial's first try."""

    state: int  # that it led to
    G: float  # the return up to there


class Trial(Struct):
    """What the tries of one trial have in common."""

    luck: UInt64
    limit: int  # on their steps, as the stop rule takes it
    lifetime: int  # the steps that the discount allows them
    first_length: int  # of the first try, as are the next two
    first_return: float
    first_status: int


class Trying(NamedTuple):
    """All that a try needs."""

    trial: Trial
    path: Records  # of Waypoint
    policy: PolicyTable  # it acts after the first step
    stop_rule: StopRule
    successors: Records  # for each pair, or empty where nobody wants them
    begins_again: bool  # whether a try goes on from a new start after an ending


@inline
def begin_trial(trial: Trial, luck: Counter, gamma: float, limit: int) -> None:
    """A discount is a chance of ending, so no return needs a tail."""
    trial.luck = luck
    trial.limit = limit
    trial.lifetime = limit + 1
    if gamma == 0:
        trial.lifetime = 1
    elif gamma < 1:
        lifetime = 1 + math.log(1 - uniform(bits(luck))) / math.log(gamma)
        trial.lifetime = int(min(lifetime, trial.lifetime))


@inline
def try_first(
    world: RepeatingHandle, trying: Trying, pair: int, rng: Rng
) -> tuple[float, int, int]:
    """Makes a trial's first try, from the state that the world has saved."""
    trial = trying.trial
    trial.first_length = 0
    G, steps, status = try_next(world, trying, pair, rng)
    trial.first_return = G
    trial.first_length = steps
    trial.first_status = status
    return G, steps, status


@inline
def try_next(world: RepeatingHandle, trying: Trying, pair: int, rng: Rng) -> tuple[float, int, int]:
    """Takes a pair and then follows the policy. Returns the return, the steps and a status."""
    trial = trying.trial
    path = trying.path
    is_first = trial.first_length == 0
    may_meet = 0 if world.hides_state() else min(trial.first_length, len(path))
    luck = trial.luck
    G = 0.0
    t = 0
    world.restore()
    while True:
        luck += STEP_STRIDE
        world.seek(bits(luck))
        reward, state, status = world.step(pair, rng)
        if trying.begins_again and status == ENDED:
            opening, state, status = begin_again(world, luck, rng)
            reward += opening
        if status == FAILED or world.needs_room():
            return G, t, FAILED
        G += reward
        if len(trying.successors):
            is_state = state < len(trying.policy.rows) - 1
            note_successor(trying.successors[pair], reward, state, status, is_state)
        if is_first and t < len(path):
            path[t].state = state
            path[t].G = G
        if status == GOES_ON and t < may_meet and path[t].state == state:
            return G + trial.first_return - path[t].G, t + 1, trial.first_status
        t += 1
        if status == GOES_ON and t == trial.lifetime:
            return G, t, DISCOUNTED_AWAY
        status = trying.stop_rule.status_after(t, trial.limit, status)
        if status != GOES_ON:
            return G, t, status
        pair = trying.policy.draw(state, uniform(bits(~luck)))


class Round(Struct):
    """What `round_loop` needs for some trials in one state, and how they came out."""

    luck: UInt64  # of the decision
    first: int  # the number of the first trial
    gamma: float
    rng: Rng
    status: int  # ENDED once all are made, and GOES_ON if they must begin again with more room


@cache
def round_loop(_world: type) -> Kernel[..., None]:
    """Returns the kernel that fills in a row of returns for each trial of some pairs."""

    def try_each(
        world: RepeatingHandle, trying: Trying, pairs: Ints, own: Round, returns: Floats
    ) -> None:
        world.save()
        for trial in range(len(returns)):
            luck = bits(own.luck + np.uint64(own.first + trial) * STRIDE)
            begin_trial(trying.trial, luck, own.gamma, trying.stop_rule.limit)
            for place in range(len(pairs)):
                if place == 0:
                    G, _, status = try_first(world, trying, pairs[place], own.rng)
                else:
                    G, _, status = try_next(world, trying, pairs[place], own.rng)
                if world.needs_room():
                    world.restore()
                    own.status = GOES_ON
                    return
                if status in (FAILED, CUT):
                    own.status = status
                    return
                returns[trial, place] = G
        world.restore()
        own.status = ENDED

    return kernel(try_each)
