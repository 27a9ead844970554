"""Section 8.10: rollouts. In a state, play each action and then the policy, and take the best.

The luck of a long return would drown the difference between two actions. So all of a state's
actions meet the same luck, and each path stops where it meets the first one: the rest is the same.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from mcrun.episodes.acting import pairs_of, policy_pair, random_pair
from mcrun.episodes.rng import STEP_STRIDE, bits, random_bits, uniform
from mcrun.episodes.steps import GOES_ON, NONE, PAUSED
from mcrun.jit import Kernel, inline, kernel
from mcrun.learning.action_values import ActionValues, make_greedy
from mcrun.learning.idling import observe
from mcrun.learning.schedule import adapt_schedules
from mcrun.learning.tables import Tables
from mcrun.methods.arguments import Averages, Table

CLEARLY = 1.5  # by so many standard errors, an action must beat that of a given policy
PLACED = 8  # one trial in so many is in a random state
RETURNS = 0  # the row of `tables.choice` that has the return of each action
GIVEN = 0  # the column of `tables.counters` that has a state's given pair, from 1


@inline
def play_out(source: Any, tables: Tables, pair: int, length: int, meets: int) -> tuple[float, int]:
    """The return and the steps of a pair and then the policy; or -1 steps, after a pause.

    The first path is kept, with its return so far at each step. A later one `meets` so many.
    """
    now, path, luck, G = tables.now, tables.steps, tables.rng.counter, 0.0
    source.back(tables.rng)
    for t in range(length):
        luck += STEP_STRIDE
        source.seek(bits(luck))
        reward, state, after = source.step(pair, tables.rng)
        G, now.steps = G + reward, now.steps + 1
        if after == PAUSED:
            return G, -1
        if t == 0 and len(tables.successors):
            observe(tables.successors[pair], reward, state, after, len(tables.states) - 1)
        if meets == NONE:
            if t + 1 == len(path):
                now.first = len(path)  # asks for more room
                return G, -1
            path[t].row, path[t].reward = state, G
        if after != GOES_ON:
            return G, t + 1
        if t < meets and path[t].row == state:
            return G + path[meets - 1].reward - path[t].reward, t + 1
        pair = policy_pair(tables.target, state, uniform(bits(~luck)))
    return G, length


@inline
def try_all(source: Any, tables: Tables, state: int, shows_all: bool) -> bool:
    """Returns whether there is now a return for each action."""
    now = tables.now
    policy = tables.target
    returns = tables.choice[RETURNS]
    luck = tables.rng.counter
    # A discount is a chance of ending, so no return needs a tail.
    lifetime = (
        1 + math.log(1 - uniform(bits(luck))) / math.log(now.gamma) if now.gamma < 1 else np.inf
    )
    length, first = int(min(lifetime, now.limit)), policy.rows[state].first_pair
    usual = policy_pair(policy, state, uniform(bits(~luck)))
    returns[usual - first], steps = play_out(source, tables, usual, length, NONE)
    meets = steps if shows_all else 0
    for pair in pairs_of(policy, state):
        if pair != usual and steps > 0:
            returns[pair - first], steps = play_out(source, tables, pair, length, meets)
    return bool(steps > 0)


@inline
def rollout(tables: Tables, state: int, Q: Averages, Squares: Table) -> None:
    """Average each action's returns, and improve the policy. `Squares` has the mean square of each
    action's gain over the given policy's."""
    policy = tables.target
    returns = tables.choice[RETURNS]
    step = tables.steps[0]
    pairs = tables.pairs
    row = policy.rows[state]
    if not pairs[row.first_pair].visits and row.only_pair >= 0:
        tables.counters[state, GIVEN] = row.only_pair + 1
    best = given = tables.counters[state, GIVEN] - 1
    for action in range(row.actions):
        step.pair = row.first_pair + action
        Q.add(step, returns[action])
    if given == NONE:
        make_greedy(policy, np.uint32(state), tables.states[state], pairs["Q"])
        return
    share, samples = tables.now.weight / pairs[given].C, pairs[given].C ** 2 / pairs[given].CC
    for action in range(row.actions):
        pair, gain = row.first_pair + action, returns[action] - returns[given - row.first_pair]
        Squares[state, action] += share * (gain**2 - Squares[state, action])
        clear = (
            CLEARLY * math.sqrt(Squares[state, action] / samples) < pairs[pair].Q - pairs[given].Q
        )
        best = pair if clear and pairs[pair].Q > pairs[best].Q else best
    policy.probability[row.only_pair], policy.probability[best], row.only_pair = 0.0, 1.0, best


@inline
def _arrive(source: Any, tables: Tables, state: int, after: int) -> None:
    tables.now.state = state if after == GOES_ON else NONE
    if after == GOES_ON:
        tables.now.shows_all = source.mark(tables.rng)


@cache
def walker(kind_of_source: Any) -> Kernel[..., None]:
    def walk(source: Any, tables: Tables, episodes: int, steps: int, work: int) -> None:
        """Follow the policy, but for a random action now and then. That picks the states."""
        now, policy, rng, stop = tables.now, tables.target, tables.rng, tables.now.steps + work
        now.first, now.return_sum = 0, np.nan  # it plays no whole episodes
        while now.steps < stop and work > 0:
            if now.state == NONE:
                source.seek(bits(random_bits(rng)))
                # Walks alone never lead far from the policy, so they miss a far, good ending.
                now.placed = now.shows_all and now.placed_trials < now.trials // PLACED
                if now.placed:
                    state, _, after = source.reset_anywhere(rng)
                else:
                    __, state, after = source.reset(rng)
                if after == PAUSED:
                    return
                now.walks, now.depth, work = now.walks + (not now.placed), 0, work - 1
                _arrive(source, tables, state, after)
                continue
            state = now.state
            while now.tried < policy.rows[state].actions:  # each counts as an episode
                if now.episodes >= episodes:
                    return
                now.tried, now.episodes = now.tried + 1, now.episodes + 1
                adapt_schedules(now)
            if not try_all(source, tables, state, now.shows_all):
                return
            Q: Any = ActionValues(tables.pairs, 0.0, now.weight, True)
            rollout(tables, state, Q, tables.by_pair[0])
            rng.counter, now.tried = bits(rng.counter ^ STEP_STRIDE), 0

            now.trials, now.placed_trials = now.trials + 1, now.placed_trials + now.placed
            if now.placed or uniform(random_bits(rng)) >= now.gamma or now.depth + 1 >= now.limit:
                now.state = NONE
                continue
            explores, u = uniform(random_bits(rng)) < now.epsilon, uniform(random_bits(rng))
            source.back(rng)
            source.seek(bits(random_bits(rng)))
            pair = random_pair(policy, state, u) if explores else policy_pair(policy, state, u)
            _, state, after = source.step(pair, rng)
            if after == PAUSED:
                return
            now.depth += 1
            _arrive(source, tables, state, after)

    return kernel(walk, f"_{kind_of_source.__name__}")
