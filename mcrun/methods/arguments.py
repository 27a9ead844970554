"""These are the types of a rule's arguments. The classes behind them are in `learning`."""

from typing import Any, Protocol

from mcrun.learning.weights import Weight

Table = Any  # a NumPy array: V[state], or Q[state, action]


class Step(Protocol):
    """One step of an episode. docs/own-algorithm.md explains each field."""

    state: int
    action: int
    reward: float
    next_state: int
    next_action: int
    opens: bool
    done: bool
    last: bool
    counted: bool
    first_visit: bool
    first_state_visit: bool
    probability: float
    ratio: float


Episode = list[Step]


class Averages(Protocol):
    """V or Q: an average for each state, or for each state and action.

    They skip the visits that don't count, such as an episode's second to one state.
    """

    def add(self, step: Step, G: float) -> None:
        """Adds the return G to the average of this step's state, or state and action."""

    def add_weighted(self, step: Step, G: float, W: Weight | float) -> None:
        """Adds the return G with the weight W, which is a product of importance ratios."""

    def add_product(self, step: Step, WG: float, W: Weight | float) -> None:
        """Adds a return that holds its ratios already, in prediction. W gives the sample size."""

    def add_ordinary(self, step: Step, G: float, W: Weight | float) -> None:
        """Averages Q + W (G - Q) in control, but never steps past G. A W of 0 changes nothing."""

    def fade(self, factor: float) -> None:
        """Multiplies the weights of all earlier returns, in control. With 0 they are forgotten."""


class Policy(Protocol):
    def probability_of(self, step: Step) -> float:
        """Returns the probability that the policy takes this step's action."""


class GreedyPolicy(Policy, Protocol):
    def improve(self, step: Step) -> None:
        """Makes the policy greedy in this step's state."""

    def improve_everywhere(self) -> None: ...


class Round(Protocol):
    """The round of policy iteration that an episode belongs to."""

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
        """Returns the policy's solution in this model, with `values` and `action_values`."""

    def standard_errors(self, solution: Any) -> Table:
        """Returns the standard error of each of the solution's action values."""
