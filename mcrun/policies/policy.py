"""A policy: what to do in a state. It means the same on a model, a simulator and a log.

Where a problem's states are listed, `tabulate` gives the whole policy as an array with one
probability for each pair. Where play finds the states, `choice` is asked about each as it comes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import polars as pl

from mcrun.arrays import Floats
from mcrun.episodes.policy_table import Choice, even_choice
from mcrun.errors import InputError, shown, suggest
from mcrun.files.probabilities import rounding_allowance
from mcrun.mdp import lookup
from mcrun.mdp.space import NUMBERS, Space, name_of_state, text_of
from mcrun.worlds.states import Actions, State, StateTable, uncovered

MOST_CHOICES = 10_000  # that are remembered for one list of actions


class Policy(ABC):
    """A policy need not cover every state."""

    @abstractmethod
    def choice(self, state: State) -> Choice | None:
        """Returns what it does in a state, or None if it has no action there."""

    def offer(self, state: State) -> tuple[list[Any], Choice | None]:
        """Returns some actions as the simulator takes them, and its choice among those."""
        return state.actions.values, self.choice(state)

    def tabulate(self, space: Space) -> Floats:
        """Returns each pair's probability. All are 0 in a state that it doesn't cover."""
        raise NotImplementedError("the reader tabulates such a policy, if the states are listed")


@dataclass(frozen=True)
class Uniform(Policy):
    """Takes each action of a state equally often."""

    def choice(self, state: State) -> Choice:
        return even_choice(len(state.actions.labels))

    def tabulate(self, space: Space) -> Floats:
        return space.uniform()


@dataclass(frozen=True)
class Always(Policy):
    """Takes one action. A state that lacks it takes any of its own."""

    label: str

    def choice(self, state: State) -> Choice:
        actions = state.actions
        if self not in actions.choices:
            place = place_among(actions.labels, self.label)
            if place is None:
                actions.choices[self] = even_choice(len(actions.labels))
            else:
                actions.choices[self] = Choice.of(1.0 * (np.arange(len(actions.labels)) == place))
        return actions.choices[self]

    def tabulate(self, space: Space) -> Floats:
        taken = space.pair_action == place_among(space.actions, self.label)
        return np.where(space.covered(taken), taken, space.uniform())


@dataclass(frozen=True)
class Softened(Policy):
    """Follows another policy, but takes a random action a share `epsilon` of the time."""

    base: Policy
    epsilon: float

    def choice(self, state: State) -> Choice | None:
        choice = self.base.choice(state)
        if choice is None:
            return None
        random_share = self.epsilon / len(choice.probability)
        return Choice.of((1 - self.epsilon) * choice.probability + random_share)

    def tabulate(self, space: Space) -> Floats:
        base = self.base.tabulate(space)
        return np.where(space.covered(base), space.softened(base, self.epsilon), 0.0)


@dataclass(frozen=True)
class Otherwise(Policy):
    """Follows one policy, and another in the states that the first doesn't cover."""

    first: Policy
    second: Policy

    def choice(self, state: State) -> Choice | None:
        return self.first.choice(state) or self.second.choice(state)

    def tabulate(self, space: Space) -> Floats:
        first = self.first.tabulate(space)
        return np.where(space.covered(first), first, self.second.tabulate(space))


@dataclass(frozen=True)
class Refusal(Policy):
    """Refuses any state. It stands behind a policy that must cover all the states it comes to."""

    name: str  # of that policy
    columns: list[str]

    def choice(self, state: State) -> NoReturn:
        raise uncovered(name_of_state(self.columns, state.cells), self.name)


class Tabulated(Policy):
    """Has a probability for each pair of the first states in a table."""

    def __init__(self, states: StateTable, probability: Floats) -> None:
        self._states = states
        self._probability = probability

    def choice(self, state: State) -> Choice | None:
        number = self._states.numbers.get(state.cells)
        if number is None:
            return None
        first, stop = self._states.first_pair[number : number + 2]
        row = self._probability[first:stop]
        if len(row) > len(state.actions.labels):  # a mask has ruled out some of a listed state's
            return self._among_legal(row, state)
        return Choice.of(row) if row.any() else None

    def _among_legal(self, row: Floats, state: State) -> Choice | None:
        legal = state.actions.among_all()
        if legal.sum() == 1:
            return even_choice(1)
        for place in np.flatnonzero((row > 0) & ~legal):
            action = shown(self._states.listed.actions[place])
            raise InputError(
                f"the policy takes action {action} in {self._states.name(state.cells)}, which "
                "the simulator's action_mask rules out. Give it an action that is allowed."
            )
        return Choice.of(row[legal]) if row.any() else None

    def tabulate(self, space: Space) -> Floats:
        return self._probability


class Learned(Tabulated):
    """A learned policy. It doesn't cover a listed state whose mask the learner never saw."""

    def _among_legal(self, row: Floats, state: State) -> Choice | None:
        legal = state.actions.among_all()
        return None if row[~legal].any() else Choice.of(row[legal])


@dataclass(frozen=True)
class Unlisted(Policy):
    """Acts in a simulator that has no list of actions. Whatever it answers is the action."""

    answer: Callable[[State], Any]

    def choice(self, state: State) -> Choice:
        return even_choice(1)

    def offer(self, state: State) -> tuple[list[Any], Choice]:
        return [self.answer(state)], even_choice(1)


class Asked(Policy):
    """Gets its answers from a function, for states that are found in play.

    An answer is an action, a mapping from actions to probabilities, or None.
    """

    def __init__(self, answer: Callable[[State], Any], name: str, columns: list[str]) -> None:
        self._answer = answer
        self._name = name
        self._columns = columns

    def choice(self, state: State) -> Choice | None:
        answer = self._answer(state)
        actions = state.actions
        if type(answer) in (int, str) and (known := actions.choices.get(answer)):
            return known
        if len(actions.labels) == 1:
            return even_choice(1)
        if answer is None:
            return None
        try:
            return _remembered_choice(answer, actions)
        except InputError as error:
            where = name_of_state(self._columns, state.cells)
            raise InputError(f"in {where}, {self._name} {error}") from None


def _remembered_choice(answer: Any, actions: Actions) -> Choice:
    shares = answer if isinstance(answer, Mapping) else None
    key = answer if shares is None else (Mapping, *shares.items())
    try:
        return actions.choices[key]
    except KeyError:
        pass
    except TypeError:
        raise InputError(f"gives {shown(answer)}, which is no action.") from None
    if len(actions.choices) > MOST_CHOICES:
        actions.choices.clear()
    choice = actions.choices[key] = _choice({answer: 1.0} if shares is None else shares, actions)
    return choice


def _choice(shares: Mapping[Any, Any], actions: Actions) -> Choice:
    probability = np.zeros(len(actions.labels))
    for action, share in shares.items():
        if not (isinstance(share, NUMBERS) and share >= 0):
            raise InputError(f"gives {shown(action)} the probability {shown(share)}.")
        if share:
            probability[_place(action, actions)] += share
    total = probability.sum()
    gap = abs(total - 1)
    if not gap < 1e-9:  # it may still be rounding, as in a file
        one_group = np.zeros(len(probability), np.int64)
        if not gap <= rounding_allowance(one_group, probability, 1)[0]:
            raise InputError(f"gives probabilities that sum to {total:.8g}, and not to 1.")
    return Choice.of(probability / total)


def _place(action: Any, actions: Actions) -> int:
    label = text_of(action)
    place = place_among(actions.labels, label)
    if place is not None:
        return place
    named = shown(action) if isinstance(action, str) else label
    if actions.masked_from and place_among(actions.masked_from.labels, label) is not None:
        raise InputError(
            f"takes the action {named}, which the simulator's action_mask rules out. Give it an "
            "action that is allowed."
        )
    advice = suggest(label, actions.labels)
    raise InputError(f"takes the action {named}, which that state lacks. {advice}")


def place_among(labels: tuple[str, ...], label: str) -> int | None:
    """Returns the place of the action that a label names, in any spelling, or else None."""
    if label in labels:
        return labels.index(label)
    place = int(lookup.find_actions(labels, pl.Series([label]))[0])
    return None if place == lookup.MISSING else place
