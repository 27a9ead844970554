"""Writing a step down as the rule will see it."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Record
from mcrun.episodes.acting import policy_pair
from mcrun.episodes.rng import bits, uniform
from mcrun.episodes.steps import CUT, ENDED, GOES_ON, PAIR_COUNTS, STATE_COUNTS
from mcrun.jit import inline
from mcrun.learning.idling import observe
from mcrun.learning.tables import Tables

COUNTED = 4  # one more bit of `visit`, since to read `counted` is for the rule alone


class Form(NamedTuple):
    """What the loop must know of a rule, and what it may leave out."""

    learn: Callable[[Tables], None]  # calls the rule
    stepwise: bool = False
    control: bool = False
    arrays: bool = False  # whether the loop counts the visits. In control, whether Q is an array
    follows_Q: bool = False  # whether the loop keeps the policy greedy, since the rule doesn't
    in_tournament: bool = False
    complete: bool = True  # otherwise it keeps only what our own rules with averages read
    ratios: bool = False  # otherwise each is 1
    all_count: bool = False  # no state can come twice, and no episode is cut
    may_idle: bool = False
    averages: bool = True  # whether any table is one of ours
    keeps: bool = False  # there is no rule: the episodes are kept, each step as a `STEP`

    def __str__(self) -> str:
        return "_".join([self.learn.__qualname__, *(str(int(flag)) for flag in self[1:])])


@cache
def noter(form: Form) -> Any:
    if form.keeps:
        return _write_down
    stepwise, arrays, complete, ratios = form.stepwise, form.arrays, form.complete, form.ratios
    control, revisits, may_idle = form.control, not form.all_count, form.may_idle
    ours_read_it = form.averages or control

    def note(
        tables: Tables,
        place: int,
        t: int,
        state: int,
        pair: int,
        probability: float,
        reward: float,
        next_state: int,
        after: int,
        counted: bool,
    ) -> Record:
        now, row, number = tables.now, np.uint32(state), np.uint32(pair)
        step = tables.steps[np.uint64(place)]
        of_state, of_pair = tables.states[row], tables.pairs[number]
        step.reward, step.counted = reward, counted
        if ours_read_it:
            step.row, step.pair = row, number
        if ratios or complete:
            step.probability = probability
            step.ratio = tables.target.probability[number] / probability if ratios else 1.0

        new_state = new_pair = counted
        if control and ratios:
            now.pairs_seen += of_pair.episode == 0
        if revisits or (control and ratios):
            episode = now.episodes + 1
            new_state &= of_state.episode != episode
            new_pair &= of_pair.episode != episode
            of_state.episode = of_pair.episode = episode
        if ours_read_it and (revisits or not control):
            every = counted & now.every_visit
            counts = STATE_COUNTS * (new_state | every) + PAIR_COUNTS * (new_pair | every)
            step.visit = COUNTED * counted + counts
        if control and revisits:
            of_pair.episode_C = 0.0
        if may_idle:
            observe(tables.successors[number], reward, next_state, after, len(tables.states) - 1)

        if complete:
            action = number - tables.target.rows[row].first_pair
            step.state, step.action, step.next_action = row, action, 0
            step.next_state = min(next_state, len(tables.states) - 1)
            tables.steps[np.uint64(place - 1)].next_action = np.int64(action) * (t > 0)
            step.opens, step.done, step.last = t == 0, after == ENDED, after != GOES_ON
            if ours_read_it:
                step.after = after
            step.first_state_visit, step.first_visit = new_state, new_pair
            if arrays:
                passed = after == ENDED or is_state(tables, next_state)
                of_pair.visits += passed if stepwise else counted
            if not counted:
                now.uncounted_steps += 1
            if control:
                of_state.visits += 1
                of_pair.taken += 1
        return step

    return inline(note, f"_{form}")


@inline
def stop_short(tables: Tables, step: Record, state: int, stepwise: bool, arrays: bool) -> None:
    """The episode stops in this state, before its end. Its next action is one that might come."""
    now, behavior = tables.now, tables.behavior
    if is_state(tables, state):
        u = uniform(bits(tables.rng.counter ^ np.uint64(now.episodes + 1)))
        step.next_action = max(policy_pair(behavior, state, u) - behavior.rows[state].first_pair, 0)
    if now.after == CUT and now.control and not stepwise:
        # The second half has seen too little of its returns.
        for t in range((now.length + 1) // 2, now.length):
            late = tables.steps[now.first + t]
            if late.visit:
                late.counted = late.first_visit = late.first_state_visit = late.visit = 0
                tables.pairs[late.pair].visits -= arrays
                now.uncounted_steps += 1


@inline
def _write_down(
    tables: Tables,
    place: int,
    t: int,
    state: int,
    pair: int,
    probability: float,
    reward: float,
    next_state: int,
    after: int,
    counted: bool,
) -> Record:
    step = tables.steps[np.uint64(place)]
    step.state, step.pair, step.probability, step.reward = state, pair, probability, reward
    step.next_state, step.after, step.opens = next_state, after, t == 0
    step.counted, step.visit = counted, 0
    return step


@inline
def keep(tables: Tables) -> None:
    """In place of a rule: the next episode is written after this one."""
    tables.now.first += tables.now.length


@inline
def is_state(tables: Tables, state: int) -> bool:
    return state < len(tables.states) - 1
