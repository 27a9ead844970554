"""The one loop that acts: reset, choose an action, step, and call the rule.

A source is a tuple with the methods `reset`, `reset_anywhere` and `step`. The loop is compiled for
each source, way to explore and form of rule, with the branches that these don't need left out.

`learn(tables)` is the rule, with the arguments that it names. `note` writes a step into the episode
that the rule will get, and marks it if it is a first visit.
"""

from functools import cache
from typing import Any

import numpy as np

from mcrun.episodes.steps import DISCOUNTED_AWAY, ENDED, GOES_ON, NONE, PAUSED
from mcrun.jit import Kernel, address_of, inline, kernel
from mcrun.learning.action_values import follow_Q
from mcrun.learning.noting import Form, is_state, noter, stop_short
from mcrun.learning.schedule import adapt_schedules, count_episode
from mcrun.learning.tables import Tables


@inline
def from_the_start(source: Any, tables: Tables) -> tuple[int, int, int]:
    """The usual beginning. Returns the state, any pair that must be taken there, and what comes."""
    tables.now.G, state, after = source.reset(tables.rng)
    return state, NONE, after


@cache
def player(form: Form, begin: Any, choose: Any, kind_of_source: Any) -> Kernel[..., None]:
    learn, note, stepwise, arrays = form.learn, noter(form), form.stepwise, form.arrays
    follows_Q, complete, may_stop = form.follows_Q, form.complete, not form.all_count
    keeps = form.keeps
    weighs = complete or keeps or form.ratios  # otherwise no probability is worked out

    def play(source: Any, tables: Tables, episodes: int, steps: int, work: int) -> None:
        """Until there are so many `episodes` or `steps`, but for no more than `work` steps now."""
        now, rows = tables.now, tables.behavior.rows
        now.address = address_of(tables) if complete else 0
        state, pair, probability = now.state, now.pair, now.probability
        t, G, discount = now.length, now.G, now.discount
        while work > 0 and not (complete and now.failed):
            if state == NONE:
                if now.episodes >= episodes or now.steps >= steps:
                    break
                now.G, now.discount = 0.0, 1.0
                state, pair, after = begin(source, tables)
                t, G, discount = 0, now.G, now.discount
                if after != GOES_ON:  # there is no decision to learn from
                    state, work = NONE, work - 1
                    if after == PAUSED:
                        break
                    count_episode(now, 0, G, after)
                    adapt_schedules(now)
                    continue
                if pair != NONE:  # a random one
                    probability = 1 / rows[np.uint64(state)].choices
                    if follows_Q:
                        follow_Q(tables, state, arrays)

            while True:  # until the rule is due
                place, after = now.first + (0 if stepwise else t), PAUSED
                if may_stop and place == len(tables.steps):
                    break
                if pair == NONE:
                    if follows_Q:
                        follow_Q(tables, state, arrays)
                    pair, probability = choose(tables, state)
                    if complete and now.failed:
                        break
                reward, next_state, after = source.step(pair, tables.rng)
                if after == PAUSED:
                    break
                at_limit = may_stop and t + 1 == now.limit and after != ENDED
                if at_limit and (after == GOES_ON or now.after_limit == DISCOUNTED_AWAY):
                    after = now.after_limit
                counted = t < now.counted if may_stop else True
                step = note(
                    tables, place, t, state, pair, probability, reward, next_state, after, counted
                )
                t, G, discount = t + 1, G + discount * reward, discount * now.gamma
                state, pair = next_state, NONE
                if stepwise or after != GOES_ON:
                    break
            if after == PAUSED:
                break

            now.length, now.after, work = t, after, work - (1 if stepwise else t)
            if may_stop and not keeps and after > ENDED:
                stop_short(tables, step, state, stepwise, arrays)
            if stepwise and is_state(tables, state):  # Sarsa needs the next action first
                if follows_Q:
                    follow_Q(tables, state, arrays)
                pair, probability = choose(tables, state)
                step.next_action = max(pair - rows[state].first_pair, 0)
                step.read_next_action = False
            if not stepwise or (not now.failed and (after == ENDED or pair != NONE)):
                learn(tables)
            if stepwise and not step.read_next_action:  # Q-learning chooses it afterward
                pair = NONE
            if after != GOES_ON:
                count_episode(now, t, G, after)
                if not keeps:
                    adapt_schedules(now)
                state, t = NONE, 0
        now.state, now.pair, now.probability = state, pair, probability if weighs else 1.0
        now.length, now.G, now.discount = t, G, discount

    return kernel(play, f"_{form}_{begin.__qualname__}_{choose.__qualname__}")
