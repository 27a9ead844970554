"""The types of a rule's arguments. The classes behind them are in `learning`."""

from typing import Any, Protocol

from mcrun.learning.weights import Weight

Table = Any  # a bare NumPy array: V[state], or Q[state, action]


class Step(Protocol):
    """A step, as a rule with bare tables sees it. docs/own-algorithm.md explains each field."""

    state: int
    action: int
    reward: float
    next_state: int
    next_action: int
    done: bool
    counted: bool
    first_visit: bool
    first_state_visit: bool
    probability: float
    ratio: float


class Visit(Protocol):
    """A step, as a rule with averages sees it."""

    reward: float
    probability: float  # of its action, under the policy that took it
    opens: bool  # it is the first of its episode
    counted: bool  # in control: its return counts, as a first visit or under `visit: every`


Episode = list[Visit]


class Averages(Protocol):
    """V or Q: an average for each state, or for each state and action.

    In prediction they skip the visits that don't count, such as an episode's second to one state.
    """

    def add(self, step: Visit, G: float) -> None: ...

    def add_weighted(self, step: Visit, G: float, W: Weight) -> None: ...

    def add_product(self, step: Visit, WG: float, W: Weight) -> None:
        """For a return that holds its ratios already. W only measures the effective sample size."""


class ActionValues(Averages, Protocol):
    def add_ordinary(self, step: Visit, G: float, W: Weight) -> None:
        """Average Q + W (G - Q), but never step past G. A W of 0 then changes nothing."""

    def fade(self, factor: float) -> None:
        """Multiply the weights of all earlier returns. With 0, the next return replaces them."""


class Policy(Protocol):
    def chance(self, step: Visit) -> float:
        """The probability that it takes this step's action."""


class GreedyPolicy(Policy, Protocol):
    """It shares its probability evenly among tied actions."""

    def improve(self, step: Visit) -> None:
        """Make it greedy in this step's state."""

    def improve_everywhere(self) -> None: ...


class Round(Protocol):
    number: int  # from 1
    begins: bool  # with this episode
    ends: bool
    stalled: bool  # this episode didn't end


class FittedModel(Protocol):
    """What a log's counts say. Its arrays, and any policy, have one number for each pair."""

    space: Any
    counts: Table
    frequencies: Table  # the logger's policy

    def solve(self, policy: Table) -> Any:
        """Its `values` and `action_values` in this model."""

    def standard_errors(self, solution: Any) -> Table: ...
