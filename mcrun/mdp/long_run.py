"""Exact answers where the goal is the long run: the reward per step, or per unit of time.

A policy's *rate* is that reward. A state's *relative value* is how much more it earns in all, from
there on, than the start does. An episode that ends begins again. The method is Howard's policy
iteration, in the form that allows several rates in one model (Puterman, 1994, Section 9.2).
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from mcrun.arrays import Bools, Floats, Ints
from mcrun.mdp.model import END, Graph, Model, Start
from mcrun.mdp.solver import (
    TIE,
    Budget,
    NotFinite,
    Solution,
    Solver,
    TooCostly,
    smallest_size,
    solve_linear,
)
from mcrun.mdp.space import Space


class Gains(NamedTuple):
    """What a policy earns from each state. NaN stands where that isn't defined."""

    rates: Floats
    values: Floats  # relative to any one state among those that can reach one another


class LongRunSolver:
    """Exact long-run answers for one model. Without `durations`, each pair takes one step."""

    acyclic = False

    def __init__(self, model: Model, durations: Floats | None = None) -> None:
        self.model = model
        self._endless = endless = _beginning_again(model)
        self._space = space = endless.space
        self._rewards = endless.per_pair(endless.probability * endless.reward)
        self._floor = smallest_size(self._rewards)
        if durations is None:
            durations = np.ones(model.space.pairs)
        self._durations = np.append(durations, 0.0)  # to begin again takes no time
        rows = endless.probability, endless.next_state, endless.first_outcome
        self._transitions = csr_array(rows, shape=(space.pairs, space.states))

    def evaluate(self, policy: Floats, budget: Budget) -> Solution:
        """Returns a policy's relative values, and its rate from the start."""
        policy = np.append(policy, 1.0)
        return self._solution(policy, self._gains(policy, budget))

    def worth(self, policy: Floats, budget: Budget) -> float:
        """Returns a policy's rate from the start."""
        return self.evaluate(policy, budget).worth

    def optimise(self, budget: Budget, guess: Bools | None = None) -> Solution:
        """Returns the policy with the highest rate. `guess` marks pairs that are worth trying."""
        space = self._space
        slowest = space.highest(self._durations) == self._durations  # so that time passes
        choice = space.first_among(slowest)
        if guess is not None:
            guessed = np.append(guess, True) & (self._durations > 0)
            choice = space.first_among(np.where(space.covered(guessed), guessed, slowest))
        tried: set[int] = set()
        while hash(choice.tobytes()) not in tried:
            tried.add(hash(choice.tobytes()))
            policy = space.deterministic(choice)
            gains = self._gains(policy, budget)
            if np.isnan(gains.rates).any():
                raise NotFinite("a policy can go on for ever while no time passes.")
            is_best = self._best(gains)
            if is_best[choice].all():
                return self._solution(policy, gains)
            choice = np.where(is_best[choice], choice, space.first_among(is_best))
        # An action changes only for a strictly better one, so only rounding brings a policy back.
        raise TooCostly("some states come back too rarely for an exact answer in floats.")

    def best_pairs(self, optimal: Solution) -> Bools:
        """Says for each pair whether it is as good as its state's best, but for rounding."""
        return self._best(self._gains(np.append(optimal.policy, 1.0), Budget()))[:-1]

    def _best(self, gains: Gains) -> Bools:
        """Marks the pairs that lead to the highest rate, and among those to the highest value."""
        space = self._space
        rates = self._transitions @ gains.rates
        leeway = 1000 * TIE * (np.abs(gains.rates).max() + self._floor)
        keeps_rate = rates >= space.highest(rates) - leeway

        action_values = np.where(keeps_rate, self._action_values(gains), -np.inf)
        sizes = np.abs(self._rewards) + self._transitions @ np.abs(gains.values)
        is_close = action_values >= space.highest(action_values) - 1000 * TIE * sizes - leeway
        return np.asarray(is_close)

    def _action_values(self, gains: Gains) -> Floats:
        expected = gains.rates[self._space.pair_state] * self._durations
        return np.asarray(self._rewards - expected + self._transitions @ gains.values)

    def _solution(self, policy: Floats, gains: Gains) -> Solution:
        """Leaves out the state that begins again, and gives the start a relative value of 0."""
        start = gains.values[-1]
        action_values = self._action_values(gains)[:-1] - start
        return Solution(gains.values[:-1] - start, action_values, policy[:-1], gains.rates[-1])

    def _gains(self, policy: Floats, budget: Budget) -> Gains:
        """Solves the loops with no way out first, and then the states that lead into them."""
        space = self._space
        budget.spend(30 * len(self._endless.reward))
        taken = np.flatnonzero(policy)
        cells = space.pair_state[taken], taken
        chosen = csr_array((policy[taken], cells), shape=(space.states, space.pairs))
        chain = chosen @ self._transitions
        rewards = chosen @ self._rewards
        durations = chosen @ self._durations

        graph = Graph(self._endless, policy > 0)
        is_timeless = graph.trapped & ~graph.shares_component(np.flatnonzero(durations))
        is_defined = ~graph.leads_to(is_timeless | (space.per_state(policy) == 0))
        lasting = np.flatnonzero(graph.trapped & is_defined)
        passing = np.flatnonzero(~graph.trapped & is_defined)

        rates = np.full(space.states, np.nan)
        values = np.full(space.states, np.nan)
        loops = graph.component[lasting]
        among_lasting = chain[lasting][:, lasting]
        own = self._in_loops(among_lasting, loops, rewards[lasting], durations[lasting], budget)
        rates[lasting] = own.rates
        values[lasting] = own.values
        if not len(passing):
            return Gains(rates, values)

        onward = chain[passing]
        matrix = eye_array(len(passing), format="csr") - onward[:, passing]
        entering = onward[:, lasting]
        if np.ptp(own.rates) == 0:
            rates[passing] = own.rates[0]
        else:
            rates[passing] = solve_linear(matrix, entering @ own.rates, self._floor, budget)
        surplus = rewards[passing] - rates[passing] * durations[passing] + entering @ own.values
        values[passing] = solve_linear(matrix, surplus, self._floor, budget)
        return Gains(rates, values)

    def _in_loops(
        self, chain: Any, loops: Ints, rewards: Floats, durations: Floats, budget: Budget
    ) -> Gains:
        """Solves value = reward - rate × duration + next value, given each state's loop.

        Adding a number to all of a loop's values changes nothing. So the value of its first state
        is made equal to its rate, and then there are as many unknowns as equations.
        """
        size = len(loops)
        _, firsts, places = np.unique(loops, return_index=True, return_inverse=True)
        first = firsts[places]
        rate_terms = csr_array((durations, (np.arange(size), first)), shape=(size, size))
        matrix = eye_array(size, format="csr") - chain + rate_terms
        solved = solve_linear(matrix, rewards, self._floor, budget, pivots=True)
        return Gains(solved[first], solved - solved[first])


def _beginning_again(model: Model) -> Model:
    """Returns the model with one more state, to which all endings lead. Its one action starts."""
    space = model.space
    start = model.start
    again = space.states
    settled_chance, settled_reward = np.array(start.settled).reshape(-1, 2).T
    following = np.r_[model.next_state, start.states, np.full(len(settled_chance), END)]
    first_pair = np.append(space.first_pair, space.pairs + 1)
    return Model(
        space=Space.unlabelled(first_pair),
        first_outcome=np.append(model.first_outcome, len(following)),
        probability=np.r_[model.probability, start.probability[start.states], settled_chance],
        next_state=np.where(following == END, again, following),
        reward=np.r_[model.reward, np.zeros(len(start.states)), settled_reward],
        start=Start(np.append(np.zeros(space.states), 1.0)),
    )


AnySolver = Solver | LongRunSolver


def solver_for(model: Model, gamma: float, per: str | None) -> AnySolver:
    """Returns the solver for the goal that the keys `gamma` and `per` set."""
    if per:
        return LongRunSolver(model)
    return Solver(model, gamma)
