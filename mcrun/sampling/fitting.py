"""The model that a sampler's counts give, and the best policy in it.

Some samples lead to states that have no samples yet, so nothing is known of what follows there. A
pair is *usable* if at least half of its samples lead to an ending, or to a state with a usable
pair. The model has only those pairs, and spreads the weight of their other samples over the rest.

That flatters the pairs at the edge, which draws the walks there. A *cautious* fit charges for those
samples instead, so that its policy keeps to the states that it knows.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Bools, Floats, Ints, groups_of, offsets_of
from mcrun.episodes.steps import NONE
from mcrun.errors import InputError
from mcrun.jit import kernel
from mcrun.mdp.long_run import AnySolver, LongRunSolver
from mcrun.mdp.model import END, Graph, Model, Start
from mcrun.mdp.solver import Budget, NotFinite, Solution, Solver, TooCostly
from mcrun.mdp.space import Space
from mcrun.mdp.sweeps import SweepSolver
from mcrun.sampling.samples import ENDING, Sampler

NEARLY_1 = 1 - 1e-6  # a discount that gives endless loops a value, and changes little else


class Goal(NamedTuple):
    """What a policy should make as high as it can, as the keys of these names say."""

    gamma: float
    per: str | None


class Fit(NamedTuple):
    """The best policy in a sampled model. The arrays go by the world's own states and pairs."""

    choice: Ints  # each state's pair, or NONE
    values: Floats
    action_values: Floats
    worth: float  # from the start
    gain: float  # over the policy of the fit before, in this model
    reached: Ints  # if it is cautious: all states that its samples show the policy to come to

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


def best_fit(
    sampler: Sampler, start: Start, goal: Goal, earlier: Fit, is_cautious: bool = False
) -> Fit:
    """Solves the model of the samples so far. The fit is empty if no start has a value yet."""
    known_values = earlier.values[np.isfinite(earlier.values)]
    charge = np.ptp(known_values) if is_cautious and len(known_values) else 0.0
    part = _usable_part(sampler, start, charge)
    if part is None:
        return Fit.empty()
    space = sampler.world.states.space()
    was_chosen = space.deterministic(earlier.choice[earlier.choice != NONE])[part.pairs] > 0
    solved = _optimal(part, goal, was_chosen)
    if solved is None:
        return Fit.empty()
    solver, optimal = solved

    before = np.where(part.model.space.covered(was_chosen), was_chosen, optimal.policy)
    gain = 0.0
    if not was_chosen.any():
        gain = math.nan
    elif (before != optimal.policy).any():
        gain = optimal.worth - solver.worth(before, Budget())

    choice = np.full(space.states, NONE)
    values = np.full(space.states, np.nan)
    action_values = np.full(space.pairs, np.nan)
    choice[part.states] = part.pairs[optimal.policy > 0]
    values[part.states] = optimal.values
    action_values[part.pairs] = optimal.action_values
    reached = _reached(sampler, part, optimal.policy) if is_cautious else Fit.empty().reached
    return Fit(choice, values, action_values, optimal.worth, gain, reached)


def _reached(sampler: Sampler, part: Part, policy: Floats) -> Ints:
    """Returns the states that a policy may come to, with those that have no value."""
    model = part.model
    is_inside = np.isfinite(Graph(model, policy > 0).steps_from(model.start.states))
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
    """Returns the solver and its best policy, or None if no episode can end that needs to."""
    model = part.model
    if goal.per:
        if (part.durations < 0).any():
            raise InputError(f"per: some steps take less than no {goal.per}. Use another measure.")
        long_run = LongRunSolver(model, part.durations)
        return long_run, long_run.optimise(Budget(), guess)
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


def _usable_part(sampler: Sampler, start: Start, charge: float) -> Part | None:
    """Returns the model of the usable pairs, or None if it lacks most of the starts.

    A pair pays the `charge` for each step to a state that isn't in the model.
    """
    space = sampler.world.states.space()
    counts = sampler.counts()
    is_known = np.append(True, sampler.taken > 0)  # by the columns of the counts
    is_usable = is_known[1:][space.pair_state]
    _keep_usable(space.first_pair, counts.indptr, counts.indices, counts.data, is_known, is_usable)
    states = np.flatnonzero(is_known[1:])
    pairs = np.flatnonzero(is_usable)
    opening = start.probability[states]
    if not opening.sum() >= start.probability.sum() / 2 > 0:
        return None

    counts = counts[pairs]
    samples = counts.sum(axis=1)
    if not is_known.all():
        counts = counts[:, np.flatnonzero(is_known)]
    known_samples = counts.sum(axis=1)
    first_outcome = np.asarray(counts.indptr, np.int64)
    pair = groups_of(first_outcome)
    sums = sampler.tables.pairs[pairs]
    rewards = (sums["reward"] - charge * (samples - known_samples)) / samples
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
    return Part(model, states, pairs, sums["duration"] / samples)


@kernel
def _keep_usable(
    first_pair: Ints, first: Ints, column: Ints, count: Ints, is_known: Bools, is_usable: Bools
) -> None:
    """Clears the marks of the pairs that aren't usable, and of the states that have no other."""
    has_changed = True
    while has_changed:
        has_changed = False
        for state in range(len(first_pair) - 2, -1, -1):  # most lead to states found after them
            if not is_known[state + 1]:
                continue
            has_usable = False
            for pair in range(first_pair[state], first_pair[state + 1]):
                known = total = 0
                for outcome in range(first[pair], first[pair + 1]):
                    total += count[outcome]
                    known += count[outcome] * is_known[column[outcome]]
                is_usable[pair] = 2 * known >= total > 0
                has_usable |= is_usable[pair]
            if not has_usable:
                is_known[state + 1] = False
                has_changed = True
