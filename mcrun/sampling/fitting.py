"""The model that a sampler's counts give, and the best policy in it.

Some samples lead to states that have no samples yet, so nothing is known of what follows there. A
pair is *usable* if at least half of its samples lead to an ending, or to a state with a usable
pair. The model has only those pairs, and spreads the weight of their other samples over the rest.

That flatters the pairs at the edge, which draws the walks there. A *cautious* fit charges for those
samples instead, so that its policy keeps to the states that it knows. The charge only steers the
policy, and is no part of the values.

Some systems mostly move outward, as a queue does that is served in batches. Then the outermost
states have no usable pair, nor those before them, and so on. So for a *lenient* fit, one sample is
enough. Under a discount the far future hardly matters, and a state without even that stays put.
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mcrun.arrays import Bools, Floats, Ints, groups_of, offsets_of
from mcrun.episodes.steps import NONE
from mcrun.errors import InputError
from mcrun.jit import kernel
from mcrun.mdp.long_run import AnySolver, LongRunSolver
from mcrun.mdp.model import END, Model, Start
from mcrun.mdp.solver import Budget, NotFinite, Solution, Solver, TooCostly
from mcrun.mdp.space import Space
from mcrun.mdp.sweeps import SweepSolver
from mcrun.sampling.samples import ENDING, Sampler

NEARLY_1 = 1 - 1e-6  # a discount that gives endless loops a value, and changes little else
LENIENT_WORK = 3e9  # to solve a lenient fit's long run. One that never settles takes far more


class Goal(NamedTuple):
    """What a policy should make as high as it can, as the keys of these names say."""

    gamma: float
    per: str | None
    is_lenient: bool = False


class Fit(NamedTuple):
    """The best policy in a sampled model. The arrays go by the world's own states and pairs."""

    choice: Ints  # each state's pair, or NONE
    values: Floats
    action_values: Floats
    worth: float  # from the start
    gain: float  # over the policy of the fit before, in this model
    reached: Ints  # if it is cautious: all states that its samples show the policy to come to
    charged: float = 0.0  # what the charge would take from the worth

    @property
    def solved(self) -> int:
        """The number of states that have a choice."""
        return int(np.count_nonzero(self.choice != NONE))

    @classmethod
    def empty(cls) -> "Fit":
        """Returns the fit that knows nothing."""
        none = np.zeros(0, np.int64)
        return cls(none, np.zeros(0), np.zeros(0), math.nan, math.nan, none)


class Part(NamedTuple):
    """A model of some of a world's states and pairs, which it numbers anew."""

    model: Model
    states: Ints  # their numbers in the world
    pairs: Ints
    durations: Floats  # for each of its pairs
    leaving: Floats  # the share of each pair's samples that led to a state outside the model


def best_fit(
    sampler: Sampler, start: Start, goal: Goal, earlier: Fit, is_cautious: bool = False
) -> Fit:
    """Solves the model of the samples so far. The fit is empty if no start has a value yet."""
    part = _usable_part(sampler, start, goal)
    if part is None:
        return Fit.empty()
    known_values = earlier.values[np.isfinite(earlier.values)]
    is_charged = is_cautious and len(known_values) and part.leaving.any()
    steering = _with_charge(part, np.ptp(known_values)) if is_charged else part
    space = sampler.world.states.space()
    was_chosen = space.deterministic(earlier.choice[earlier.choice != NONE])[part.pairs] > 0
    solved = _optimal(steering, goal, was_chosen)
    if solved is None:
        return Fit.empty()
    solver, optimal = solved

    before = np.where(part.model.space.covered(was_chosen), was_chosen, optimal.policy)
    gain = 0.0
    if not was_chosen.any():
        gain = math.nan
    elif (before != optimal.policy).any():
        gain = optimal.worth - solver.worth(before, Budget())

    own = _evaluated(part, goal, optimal.policy) if is_charged else optimal
    choice = np.full(space.states, NONE)
    values = np.full(space.states, np.nan)
    action_values = np.full(space.pairs, np.nan)
    choice[part.states] = part.pairs[optimal.policy > 0]
    values[part.states] = own.values
    action_values[part.pairs] = own.action_values
    reached = _reached(sampler, part, optimal.policy) if is_cautious else Fit.empty().reached
    return Fit(choice, values, action_values, own.worth, gain, reached, own.worth - optimal.worth)


def _with_charge(part: Part, charge: float) -> Part:
    """Returns the same model, except that each step out of it costs the `charge`."""
    model = part.model
    reward = model.reward - charge * part.leaving[model.outcome_pair]
    return part._replace(model=replace(model, reward=reward))


def _evaluated(part: Part, goal: Goal, policy: Floats) -> Solution:
    if goal.per:
        return LongRunSolver(part.model, part.durations).evaluate(policy, Budget())
    return Solver(part.model, goal.gamma).evaluate(policy, Budget())


def _reached(sampler: Sampler, part: Part, policy: Floats) -> Ints:
    """Returns the states that a policy may come to, with those that have no value."""
    model = part.model
    is_inside = model.reached_by(policy > 0)
    columns = np.unique(sampler.counts()[part.pairs[policy > 0][is_inside]].indices)
    return np.union1d(part.states[is_inside], columns[columns != ENDING] - 1)


def revalued(fit: Fit, sampler: Sampler, start: Start, goal: Goal) -> Fit:
    """Returns a fit with the values that fresh samples of its own pairs give, where they do."""
    fresh = best_fit(sampler, start, goal, Fit.empty())
    if math.isnan(fresh.worth):
        return fit
    errors = np.nan_to_num(fresh.values[: len(fit.values)] - fit.values)
    pair_state = sampler.world.states.space().pair_state[: len(fit.action_values)]
    return fit._replace(
        values=fit.values + errors,
        action_values=fit.action_values + errors[pair_state],
        worth=fresh.worth,
    )


def _optimal(
    part: Part, goal: Goal, guess: Bools
) -> tuple[AnySolver | SweepSolver, Solution] | None:
    """Returns the solver and its best policy, or None if the model as yet has no answer."""
    model = part.model
    if goal.per:
        if (part.durations < 0).any():
            raise InputError(f"per: some steps take less than no {goal.per}. Use another measure.")
        long_run = LongRunSolver(model, part.durations)
        budget = Budget(LENIENT_WORK if goal.is_lenient else math.inf)
        try:
            return long_run, long_run.optimise(budget, guess)
        except TooCostly:  # some states all but never reach the loop that they must end in
            return None
    with suppress(TooCostly):
        by_sweeps = SweepSolver(model, goal.gamma)
        return by_sweeps, by_sweeps.optimise(Budget())
    solver = Solver(model, goal.gamma)
    try:
        return solver, solver.optimise(Budget(), guess=guess)
    except NotFinite:
        if not (model.next_state == END).any():
            return None
    # A loop with no way out may lie where a good policy never goes, or lack samples as yet.
    policy = Solver(model, NEARLY_1).optimise(Budget(), guess=guess).policy
    return solver, solver.evaluate(policy, Budget())


def _usable_part(sampler: Sampler, start: Start, goal: Goal) -> Part | None:
    """Returns the model of the usable pairs, or None if it lacks most of the starts."""
    space = sampler.world.states.space()
    counts = sampler.counts()
    is_known = np.append(True, sampler.taken > 0)  # by the columns of the counts
    is_usable = is_known[1:][space.pair_state]
    samples = counts.sum(axis=1)
    staying = np.zeros(space.pairs, np.int64)
    if goal.is_lenient and goal.gamma < 1:
        staying = _staying(space, counts, is_known)
        own_columns = np.arange(space.pairs), space.pair_state + 1
        counts = counts + csr_array((staying, own_columns), shape=counts.shape, dtype=np.int32)
        counts.eliminate_zeros()
    needed = np.maximum(0 if goal.is_lenient else samples / 2, np.ones(space.pairs))
    outcomes = counts.indptr, counts.indices, counts.data
    _keep_usable(space.first_pair, *outcomes, needed, is_known, is_usable)
    states = np.flatnonzero(is_known[1:])
    pairs = np.flatnonzero(is_usable)
    opening = start.probability[states]
    if not opening.sum() >= start.probability.sum() / 2 > 0:
        return None

    counts = counts[pairs]
    samples = samples[pairs]
    if not is_known.all():
        counts = counts[:, np.flatnonzero(is_known)]
    known_samples = counts.sum(axis=1)
    first_outcome = np.asarray(counts.indptr, np.int64)
    pair = groups_of(first_outcome)
    sums = sampler.tables.pairs[pairs]
    rewards = sums["reward"] / samples
    own_number = np.cumsum(is_known[1:]) - 1
    first_pair = offsets_of(own_number[space.pair_state[pairs]], len(states))
    model = Model(
        space=Space.unlabelled(first_pair),
        first_outcome=first_outcome,
        probability=counts.data / known_samples[pair],
        next_state=np.where(counts.indices == ENDING, END, counts.indices.astype(np.int64) - 1),
        reward=rewards[pair],
        start=Start(opening * start.probability.sum() / opening.sum(), start.settled),
    )
    leaving = 1 - (known_samples - staying[pairs]) / samples
    return Part(model, states, pairs, sums["duration"] / samples, leaving)


def _staying(space: Space, counts: Any, is_known: Bools) -> Ints:
    """Returns the samples of each pair whose state leads to nothing that is known, or else 0."""
    known = counts @ is_known.astype(np.int64)
    return np.where(space.covered(known), 0, counts.sum(axis=1))


@kernel
def _keep_usable(
    first_pair: Ints,
    first: Ints,
    column: Ints,
    count: Ints,
    needed: Floats,
    is_known: Bools,
    is_usable: Bools,
) -> None:
    """Clears the marks of the pairs that aren't usable, and of the states that have no other.

    A pair is usable if it has the `needed` number of samples that lead to something known.
    """
    has_changed = True
    while has_changed:
        has_changed = False
        for state in range(len(first_pair) - 2, -1, -1):  # most lead to states found after them
            if not is_known[state + 1]:
                continue
            has_usable = False
            for pair in range(first_pair[state], first_pair[state + 1]):
                known = 0
                for outcome in range(first[pair], first[pair + 1]):
                    known += count[outcome] * is_known[column[outcome]]
                is_usable[pair] = known >= needed[pair]
                has_usable |= is_usable[pair]
            if not has_usable:
                is_known[state + 1] = False
                has_changed = True
