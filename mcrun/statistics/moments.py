"""This module works out how heavy the importance weights are expected to be.

A sample's own weights can't tell: they look mildest when the rare heavy ones were missed. So the
moments of the weights are worked out from the two policies and the transitions. The k-th moment
from a state is

    m(s) = Σ_a target^k / behavior^(k-1) · Σ_s' p(s'|s,a) m(s')

and it is 1 at the end of an episode.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mcrun.arrays import Floats, Ints, Records
from mcrun.episodes.steps import GOES_ON, NO_STATE, Episodes
from mcrun.mdp.model import END, Model, Start
from mcrun.mdp.space import Space

# Cochran's rule asks for a multiple of the squared skewness before a mean is near enough normal.
VISITS_PER_SKEWNESS = 30
VARIANCE_COVERED = 0.99  # the third moment counts the lengths that give this share of the second
SETTLED = 1e-7  # a moment that changes by less than this share has stopped growing
UNBOUNDED = 1e40  # a moment this large counts as infinite
MAX_ITERATIONS = 100_000
MAX_WORK = 1e9  # multiplications, for settling a moment
STEPS_PER_SUM = 300_000  # at least so many observed steps wait to be added to the sums together


@dataclass(frozen=True)
class RequiredVisits:
    """The visits that an interval needs; infinite where the weights' variance is."""

    states: Floats
    pairs: Floats
    start: float


class Transitions:
    """For each pair and what followed it, the sums of 1, 1 / behavior and 1 / behavior²."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self._sums = [csr_array((space.pairs, space.states + 1)) for _ in range(3)]
        self._longest = 0
        self._waiting: list[tuple[Records, Records, Floats]] = []
        self._waiting_steps = 0

    @classmethod
    def of_model(cls, model: Model, behavior: Floats) -> "Transitions":
        """Returns the transitions of a model, where probabilities stand in for counts."""
        transitions = cls(model.space)
        inverse = np.divide(1, behavior, out=np.zeros_like(behavior), where=behavior > 0)
        following = np.where(model.next_state == END, model.space.states, model.next_state)
        pair = model.outcome_pair
        transitions._add(pair, following, inverse[pair], model.probability)
        return transitions

    @classmethod
    def of_sums(
        cls, space: Space, pair: Ints, following: Ints, sums: list[Floats], longest: int
    ) -> "Transitions":
        """Returns the transitions with these three `sums`. No episode had over `longest` steps."""
        transitions = cls(space)
        shape = transitions._sums[0].shape
        transitions._longest = longest
        transitions._sums = [csr_array((part, (pair, following)), shape) for part in sums]
        return transitions

    def observe(self, episodes: Episodes, space: Space) -> None:
        """Takes in some episodes of a log or a simulator, whose space may have grown."""
        self.space = space
        steps = episodes.steps
        self._longest = max(self._longest, int(np.diff(episodes.offsets).max(initial=0)))
        following = np.where(steps["status"] == GOES_ON, steps["next_state"], NO_STATE)
        real = steps["pair"] < self.space.pairs
        self._waiting.append((steps["pair"][real], following[real], 1 / steps["probability"][real]))
        self._waiting_steps += len(steps)
        if self._waiting_steps > max(STEPS_PER_SUM, self._sums[0].nnz):
            self._flush()

    def _flush(self) -> None:
        """Adds the waiting steps to the sums."""
        ending = self.space.states
        if self._sums[0].shape[1] <= ending:
            # The space has grown, and the ending must stay in the last column.
            for sums in self._sums:
                sums.indices[sums.indices == sums.shape[1] - 1] = ending
                sums.resize((self.space.pairs, ending + 1))
        if self._waiting:
            pair, following, inverse = map(np.concatenate, zip(*self._waiting, strict=True))
            self._add(pair, np.minimum(following, ending), inverse, np.ones(len(pair)))
        self._waiting = []
        self._waiting_steps = 0

    def _add(self, pair: Records, following: Records, inverse: Floats, amount: Floats) -> None:
        for power, sums in enumerate(self._sums):
            more = csr_array((amount * inverse**power, (pair, following)), sums.shape)
            self._sums[power] = sums + more

    @np.errstate(all="ignore")
    def lost_share(self, target: Floats, start: Start, gamma: float) -> float:
        """Returns the discounted chance that the target comes to an action never observed."""
        self._flush()
        kept = _Moment(self.space, self._sums[0], target, self._per_visit(), gamma, 1)
        kept.unseen[:] = 0
        return float((start.probability * (1 - kept.settled(self._longest, bounded=True))).sum())

    def _per_visit(self) -> Floats:
        """Returns 1 over each pair's count, or 0 for a pair that was never taken."""
        taken = self._sums[0].sum(axis=1)
        return np.asarray((taken > 0) / np.where(taken > 0, taken, 1))

    @np.errstate(all="ignore")
    def needs(self, target: Floats, start: Start, gamma: float) -> RequiredVisits:
        """Returns the visits that an interval needs under the weights of this target.

        `gamma` is 1 for the methods whose weights ignore the discount.
        """
        self._flush()
        per_visit = self._per_visit()
        second, third = (
            _Moment(self.space, self._sums[power - 1], target, per_visit, gamma, power)
            for power in (2, 3)
        )
        # Sampled states may hide a clock, so no episode is taken to outlast the longest seen.
        affordable = int(MAX_WORK / (self._sums[0].nnz + 10 * self.space.states))
        limit = min(max(affordable, 1000), MAX_ITERATIONS)
        steps = min(limit, self._longest or limit)
        squares = second.settled(steps, bounded=0 < self._longest < limit)

        # Ever longer episodes can make the third moment infinite while adding nothing that a
        # sample would notice. So count it only over the lengths that make up the variance.
        partial_squares, partial_cubes, cubes = np.ones((3, self.space.states))
        waiting = np.isfinite(squares)
        while (waiting := waiting & (partial_squares < VARIANCE_COVERED * squares)).any():
            partial_squares = second.longer(partial_squares)
            partial_cubes = third.longer(partial_cubes)
            cubes[waiting] = np.minimum(partial_cubes[waiting], UNBOUNDED)

        opening = Start(start.probability, tuple((chance, 1.0) for chance, _ in start.settled))
        return RequiredVisits(
            _visits(squares, cubes),
            _visits(
                self._sums[0] @ second.following(squares) * per_visit,
                self._sums[0] @ third.following(cubes) * per_visit,
            ),
            float(_visits(np.array(opening.value(squares)), np.array(opening.value(cubes)))),
        )


class _Moment:
    """One moment of the weights from each state, over ever longer episodes."""

    def __init__(
        self, space: Space, sums: Any, target: Floats, per_visit: Floats, gamma: float, power: int
    ) -> None:
        choices = csr_array(
            (target**power * per_visit, (space.pair_state, np.arange(space.pairs))),
            (space.states, space.pairs),
        )
        self._step = choices @ sums
        self._step.eliminate_zeros()
        observed = per_visit > 0
        # In each state, this is the target's chance of an action that was never observed.
        self.unseen = np.maximum(1 - space.per_state(target * observed), 0)
        self._going_on = gamma**power

    def following(self, moment: Floats) -> Floats:
        """Returns the moment after a step to each state, and last after a step that ends.

        With a discount, some of the weight stops after each step.
        """
        later = self._going_on * moment if self._going_on else np.zeros(len(moment))
        return np.append(1 - self._going_on + later, 1)

    def longer(self, moment: Floats) -> Floats:
        """Returns the moment over episodes that may be one step longer."""
        grown = self._step @ self.following(moment) + self.unseen
        return np.where(grown < UNBOUNDED, grown, np.inf)

    def settled(self, steps: int, bounded: bool) -> Floats:
        """Returns the moment once it has stopped growing.

        What still grows after `steps` is infinite, unless episodes are `bounded` by them.
        """
        moment = np.ones(len(self.unseen))
        for _ in range(steps):
            earlier, moment = moment, self.longer(moment)
            if not (growing := np.abs(moment - earlier) > SETTLED * earlier).any():
                break
        return moment if bounded else np.where(growing, np.inf, moment)


def _visits(squares: Floats, cubes: Floats) -> Floats:
    """Returns the visits that Cochran's rule asks for, given the second and third moments."""
    # For weights of mean 1 the squared skewness is about cubes² / squares³, and at least `squares`.
    skewness = np.fmax(np.fmax(cubes**2 / squares**3, squares), 1)
    return np.where(np.isinf(squares), np.inf, VISITS_PER_SKEWNESS * skewness)
