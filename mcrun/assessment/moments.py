"""How heavy the importance weights are expected to be.

A sample's own weights can't tell: they look mildest when the rare heavy ones were missed. So the
moments of the weights are worked out from the two policies and the transitions.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mcrun.arrays import Floats, Records
from mcrun.episodes.steps import GOES_ON
from mcrun.mdp.model import END, Model, Start
from mcrun.mdp.space import Space

# Cochran's rule asks for a multiple of the squared skewness before a mean is near enough normal.
VISITS_PER_SKEWNESS = 30
SETTLED = 1e-7
UNBOUNDED = 1e40
VARIANCE_COVERED = 0.99
MAX_ITERATIONS = 100_000
MAX_WORK = 1e9
POWERS = (2, 3)


@dataclass(frozen=True)
class Needs:
    """The visits that an interval needs; infinite where the weights' variance is."""

    states: Floats
    pairs: Floats
    start: float


class Transitions:
    """For each pair and what followed it, the sums of 1, rho and rho²."""

    def __init__(self, space: Space, target: Floats) -> None:
        self.space, self.target = space, target
        self.sums = [csr_array((space.pairs, space.states + 1)) for _ in range(3)]
        self.longest = MAX_ITERATIONS
        self._waiting: list[Records] = []
        self._waiting_steps = 0

    @classmethod
    def of_model(cls, model: Model, target: Floats, behavior: Floats) -> "Transitions":
        transitions = cls(model.space, target)
        rho = np.divide(target, behavior, out=np.zeros_like(target), where=behavior > 0)
        following = np.where(model.next_state == END, model.space.states, model.next_state)
        transitions._add(model.outcome_pair, following, model.probability, rho[model.outcome_pair])
        return transitions

    def observe(self, steps: Records) -> None:
        """Take in whole episodes of a log or a simulator."""
        self._waiting.append(steps)
        self._waiting_steps += len(steps)
        if self._waiting_steps > max(500_000, self.sums[0].nnz):
            self._flush()

    def _flush(self) -> None:
        if not self._waiting:
            return
        steps = np.concatenate(self._waiting)
        self._waiting, self._waiting_steps = [], 0
        # Sampled states may hide a clock, so don't let episodes run longer than any that was seen.
        longest = int(np.diff(np.flatnonzero(steps["after"] != GOES_ON), prepend=-1).max())
        self.longest = max(longest, self.longest if self.sums[0].nnz else 0)
        following = np.where(steps["continues"], np.roll(steps["state"], -1), self.space.states)
        real = steps["pair"] < self.space.pairs
        pair = steps["pair"][real]
        rho = self.target[pair] / steps["probability"][real]
        self._add(pair, following[real], np.ones(len(pair)), rho)

    def _add(self, pair: Records, following: Records, amount: Floats, rho: Floats) -> None:
        for power, sums in enumerate(self.sums):
            self.sums[power] = sums + csr_array(
                (amount * rho**power, (pair, following)), sums.shape
            )

    @np.errstate(all="ignore")
    def needs(self, start: Start, gamma: float) -> Needs:
        """`gamma` is 1 for the methods whose weights ignore the discount."""
        self._flush()
        space, totals = self.space, self.sums[0].sum(axis=1)
        per_visit = np.where(totals > 0, 1 / totals, 0.0)
        choose = csr_array(
            (self.target * per_visit, (space.pair_state, np.arange(space.pairs))),
            (space.states, space.pairs),
        )
        choose.eliminate_zeros()
        unseen = np.maximum(1 - space.per_state(self.target * (totals > 0)), 0)
        steps = [choose @ self.sums[power - 1] for power in POWERS]
        limit = min(self.longest, max(1000, int(MAX_WORK / (steps[0].nnz + 10 * space.states))))

        def after(moment: Floats, power: int) -> Floats:
            """The moment that follows a step. With a discount, some of the weight stops there."""
            return np.append(1 - gamma**power + (gamma**power * moment if gamma else 0 * unseen), 1)

        def advance(matrix: Any, moment: Floats, power: int) -> Floats:
            grown = matrix @ after(moment, power) + unseen
            return np.where(grown < UNBOUNDED, grown, np.inf)

        second, iterations, moving = np.ones(space.states), 0, np.ones(space.states, np.bool_)
        while moving.any() and iterations < limit:
            earlier, second = second, advance(steps[0], second, 2)
            moving = np.abs(second - earlier) > SETTLED * earlier
            iterations += 1
        if limit < self.longest or limit == MAX_ITERATIONS:
            second[moving] = np.inf

        # Ever longer episodes can make the third moment infinite while adding nothing that a
        # sample would notice. So count it only over the lengths that make up the variance.
        partial, third = np.ones(space.states), np.ones(space.states)
        counted, waiting = np.ones(space.states), np.isfinite(second)
        for _ in range(iterations):
            waiting &= partial < VARIANCE_COVERED * second
            if not waiting.any():
                break
            partial, third = advance(steps[0], partial, 2), advance(steps[1], third, 3)
            counted[waiting] = third[waiting]
        counted = np.minimum(counted, UNBOUNDED)

        by_pair = [self.sums[0] @ after(m, p) * per_visit for m, p in ((second, 2), (counted, 3))]
        certain = sum(chance for chance, _ in start.settled)
        opening = Start(start.probability, ((certain, 1.0),))
        return Needs(
            _visits(second, counted),
            _visits(*by_pair),
            float(_visits(np.array(opening.value(second)), np.array(opening.value(counted)))),
        )


def _visits(second: Floats, third: Floats) -> Floats:
    # Skewness is at least 1 for weights of mean 1, and the spread alone asks for as many visits.
    skewness = np.fmax(np.fmax(third**2 / second**3, second), 1)
    return np.where(np.isinf(second), np.inf, VISITS_PER_SKEWNESS * skewness)
