"""The one table that every problem with known dynamics becomes."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcrun.arrays import Bools, Floats, Ints, groups_of, offsets_of, totals
from mcrun.mdp.space import Space

END = -1

State = tuple[int, ...]
Outcome = tuple[float, State | None, float]  # probability, next state (None ends), reward


@dataclass(frozen=True)
class Start:
    """How episodes begin. Some may be settled before any decision, as a natural in blackjack."""

    probability: Floats  # [states]
    settled: tuple[tuple[float, float], ...] = ()  # probability and reward

    @cached_property
    def states(self) -> Ints:
        return np.flatnonzero(self.probability)

    @cached_property
    def only_state(self) -> int | None:
        return int(self.states[0]) if len(self.states) == 1 and not self.settled else None

    def value(self, values: Floats) -> float:
        """What an episode is worth, given what each state is worth."""
        played = (self.probability[self.states] * values[self.states]).sum()
        return float(played + sum(chance * reward for chance, reward in self.settled))


@dataclass(frozen=True)
class Model:
    """States, their actions, and each pair's outcomes."""

    space: Space
    first_outcome: Ints  # [pairs + 1]
    probability: Floats  # [outcomes], all above 0
    next_state: Ints  # [outcomes], or END
    reward: Floats  # [outcomes]
    start: Start

    @cached_property
    def outcome_pair(self) -> Ints:
        return groups_of(self.first_outcome)

    @cached_property
    def outcome_state(self) -> Ints:
        return self.space.pair_state[self.outcome_pair]

    def per_pair(self, by_outcome: Floats | Bools) -> Floats:
        """The sum over each pair's outcomes."""
        return totals(self.outcome_pair, by_outcome, self.space.pairs)

    def action_values(self, values: Floats, gamma: float) -> Floats:
        """Each pair's expected reward, plus the discounted value of what follows."""
        following = np.append(values, 0.0)[self.next_state]
        return self.per_pair(self.probability * (self.reward + gamma * following))

    def digest(self) -> str:
        """A hash of the table, which is the same on every machine."""
        arrays = (self.first_outcome, self.probability, self.next_state, self.reward)
        numbers = np.concatenate((*arrays, self.start.probability, np.ravel(self.start.settled)))
        return hashlib.sha256(numbers.astype("<f8").tobytes()).hexdigest()

    def ending_after(self, pairs: Bools) -> "Model":
        """The same model, except that these pairs end the episode."""
        return replace(self, next_state=np.where(pairs[self.outcome_pair], END, self.next_state))


def from_rows(
    space: Space, pair: Ints, probability: Floats, next_state: Ints, reward: Floats, start: Start
) -> Model:
    """A model from one row for each outcome, in any order. Rounding in the sums is removed."""
    rows = np.flatnonzero(probability > 0)
    rows = rows[np.argsort(pair[rows], kind="stable")]
    pair, probability = pair[rows], probability[rows]
    probability = probability / totals(pair, probability, space.pairs)[pair]
    first_outcome = offsets_of(pair, space.pairs)
    return Model(space, first_outcome, probability, next_state[rows], reward[rows], start)


def tabulate(
    columns: Sequence[str],
    states: Sequence[State],
    actions: Sequence[str],
    outcomes: Callable[[State, str], Iterable[Outcome]],
    starts: Iterable[Outcome],
) -> Model:
    """A model from a function that lists the outcomes of a state and an action."""
    labels = np.array(states, dtype=np.int64).T
    space = Space.full(dict(zip(columns, labels, strict=True)), actions)
    number: dict[State | None, int] = {state: index for index, state in enumerate(states)}
    number[None] = END

    rows: dict[tuple[int, int, float], float] = {}
    for pair, (state, action) in enumerate((s, a) for s in states for a in actions):
        for chance, following, reward in outcomes(state, action):
            key = (pair, number[following], reward)
            rows[key] = rows.get(key, 0.0) + chance

    opening, settled = np.zeros(len(states)), []
    for chance, first, reward in starts:
        if first is None:
            settled.append((chance, reward))
        else:
            opening[number[first]] += chance

    pairs, next_states, rewards = np.array(list(rows), dtype=np.float64).T
    return from_rows(
        space,
        pairs.astype(np.int64),
        np.array(list(rows.values())),
        next_states.astype(np.int64),
        rewards,
        Start(opening, tuple(settled)),
    )
