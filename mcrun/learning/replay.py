"""Calling a rule on episodes that were played already: a log's, or those of a fixed policy."""

from collections.abc import Callable
from functools import cache

import numpy as np

from mcrun.arrays import Records
from mcrun.episodes.steps import ENDED, GOES_ON
from mcrun.jit import Kernel, address_of, kernel
from mcrun.learning.action_values import follow_Q
from mcrun.learning.noting import Form, noter, stop_short
from mcrun.learning.schedule import adapt_schedules, count_episode
from mcrun.learning.tables import Tables
from mcrun.learning.tournament import Tournament
from mcrun.learning.value_averages import add_settled


@cache
def replayer(form: Form) -> Kernel[..., int]:
    learn, note, control = form.learn, noter(form), form.control
    stepwise, arrays, follows_Q = form.stepwise, form.arrays, form.follows_Q
    in_tournament, adds_settled = form.in_tournament, form.averages and not control

    def replay(given: Records, tables: Tables) -> int:
        """Returns how many of the given steps it has taken, before it ran out of room."""
        now, ending = tables.now, len(tables.states) - 1
        now.address = address_of(tables)
        taken, t, G, discount = 0, now.length, now.G, now.discount
        for old in given:
            place = 1 + (0 if stepwise else t)
            if place == len(tables.steps):
                break
            state, pair, next_state, after = old.state, old.pair, old.next_state, old.after
            probability, reward, counted = old.probability, old.reward, old.counted
            taken, G, discount = taken + 1, G + discount * reward, discount * now.gamma
            if state != ending:
                if follows_Q:
                    follow_Q(tables, state, arrays)
                step = note(
                    tables, place, t, state, pair, probability, reward, next_state, after, counted
                )
                t += 1
                if in_tournament:
                    greedy = Tournament(tables.target, tables.pairs, tables.tournaments)
                    step.ratio = greedy.probability_of(step) / probability
                if stepwise and after == GOES_ON:
                    then = given[taken]
                    step.next_action = then.pair - tables.target.rows[then.state].first_pair
                    step.last = then.after > ENDED and then.next_state >= ending
                if stepwise or after != GOES_ON:
                    now.length, now.after = t, after
                    if after > ENDED:
                        stop_short(tables, step, next_state, stepwise, arrays)
                    # A step at which a log stops, without saying where it led, would pass for
                    # an ending.
                    if not stepwise or after == ENDED or next_state < ending:
                        learn(tables)
                    if now.failed:
                        break
            elif adds_settled:
                add_settled(tables, G, now.cluster or now.episodes + 1)
            if after != GOES_ON:
                count_episode(now, t, G, after)
                if control:
                    adapt_schedules(now)
                t, G, discount = 0, 0.0, 1.0
        now.length, now.G, now.discount = t, G, discount
        return taken

    return kernel(replay, f"_{form}")


@cache
def batch_replayer(form: Form) -> Kernel[..., int]:
    """For prediction by whole episodes, where no state can come twice and none is cut.

    Such episodes tend to be short, as in blackjack, so that calls would take a third of the time.
    One call therefore hands over many, and `for_each_episode` stands behind the pointer.
    """
    learn, note, averages = form.learn, noter(form), form.averages

    def replay(given: Records, tables: Tables) -> int:
        now, ending, ends = tables.now, len(tables.states) - 1, tables.ends
        now.address, taken, gamma = address_of(tables), 0, now.gamma
        while taken < len(given) and not now.failed:
            place, episodes, total, discount = 1, 0, 0.0, 1.0
            last = taken + (0 if now.python_call else len(ends) - 1)  # then a call is one episode
            while taken < len(given):
                old = given[np.uint64(taken)]
                state, pair, next_state, after = old.state, old.pair, old.next_state, old.after
                t, reward = 1 - old.opens, old.reward
                note(
                    tables, place, t, state, pair, old.probability, reward, next_state, after, True
                )
                place += state != ending  # otherwise the next step takes its place
                if averages and state == ending:
                    add_settled(tables, reward, now.episodes + episodes + 1)
                if gamma != 1:
                    discount = 1.0 if old.opens else discount * gamma
                # Endings come at random, so they decide no branch.
                ends[np.uint64(episodes)] = place
                taken, episodes, total = taken + 1, episodes + after, total + discount * reward
                if taken > last and after == ENDED:
                    break
            now.batch = episodes
            now.return_sum += total
            now.steps += place - 1
            learn(tables)
            now.calls = now.episodes + now.failed
        return taken

    return kernel(replay, f"_batches_{form}")


def for_each_episode(call: Callable[[Tables], None]) -> Callable[[Tables], None]:
    def call_each(tables: Tables) -> None:
        now, first = tables.now, 1
        for index in range(now.batch):
            end = tables.ends[np.uint64(index)]
            if end > first:  # otherwise it had no decision
                now.first, now.length = first, end - first
                call(tables)
            now.episodes, first = now.episodes + 1, end

    return call_each
