"""A `Method` is what an algorithm says about itself: its rule, its keys and its needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, Literal

from mcrun.learning.signature import Signature
from mcrun.user_code.function import UserFunction


class Need(Enum):
    """What a method may need of a model, a simulator or a log."""

    CHOICE = auto()  # to choose the actions itself
    COUNTS = auto()  # of what follows each state and action: from a log, or by stepping there
    ON_POLICY = auto()  # episodes of the very policy that it values
    PLACING = auto()  # to begin episodes with any state and action
    BRANCHING = auto()  # to go back to a state, and try another action on the same luck
    ENDINGS = auto()  # episodes that end, since it multiplies all of their ratios
    PROBABILITIES = auto()  # of the actions taken


@dataclass(frozen=True)
class Later:
    """A function whose file is imported at its first use, since `--help` can't wait for NumPy."""

    module: Callable[[], Any]  # imports the module, and returns it
    name: str  # of the function in that module

    @property
    def __wrapped__(self) -> Any:  # which gives it its signature
        return getattr(self.module(), self.name)

    def __call__(self, *arguments: Any) -> Any:
        return self.__wrapped__(*arguments)


@dataclass(frozen=True)
class Method:
    """`rule` is called after each episode or each step, and gets the arguments that it names.

    `average` says what its tables `V` and `Q` make of the returns G and the weights W that it adds:
    the plain mean, Σ WG / visits (ordinary) or Σ WG / Σ W (weighted). With None they are arrays
    that the rule updates itself. A user's may have `any` of these.
    """

    name: str
    summary: str
    rule: Callable[..., Any]
    parameters: Mapping[str, Any] = field(default_factory=dict)  # config keys, and their defaults
    needs: tuple[Need, ...] = ()
    average: Literal["plain", "ordinary", "weighted", "any"] | None = "plain"
    averages: tuple[str, ...] = ("V", "Q")  # the tables that this holds for
    explore: str = "epsilon"  # unless the key says otherwise
    highest_recency: float = 3.0  # that `recency: auto` comes to
    departure: str = ""  # how its rule differs from the book's
    off_policy: bool = False  # it learns the values of another policy than the one that acts
    every_visit: bool = False  # where `visit` is no parameter
    aliases: tuple[str, ...] = ()
    # Another form of the method, for some settings of the config's keys.
    variant: Callable[[Mapping[str, Any]], "Method | None"] = lambda keys: None
    acting: Callable[[], Any] | None = None  # gives its own `Acting`, in place of a way to explore
    cautious: bool = False  # it leaves a given policy only for a better one
    origin: UserFunction | None = None  # of a user's rule

    @property
    def exploring(self) -> bool:
        """Says whether its episodes have exploring starts."""
        return Need.PLACING in self.needs

    @property
    def is_fitted(self) -> bool:
        """Says whether it learns from a fitted model, and not from one episode at a time."""
        return Need.COUNTS in self.needs

    @cached_property
    def signature(self) -> Signature:
        """Returns what the rule's arguments ask for."""
        return Signature.of(self.rule, self.averages if self.average else ())
