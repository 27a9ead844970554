"""What every source of episodes offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

from mcrun.arrays import Bools, Floats, Ints
from mcrun.assessment.moments import Transitions
from mcrun.assessment.policy_value import PolicyValue
from mcrun.caveats import Caveat
from mcrun.config.settings import Config
from mcrun.envs.problem import Problem
from mcrun.episodes.found import FoundStates
from mcrun.episodes.steps import CUT, Episodes, Limits, PlayBlock
from mcrun.errors import InputError, counted
from mcrun.files.inputs import Inputs
from mcrun.learning.learner import Feed, Learner
from mcrun.learning.predictor import Predictor
from mcrun.mdp.model import Start
from mcrun.methods import METHODS
from mcrun.methods.method import Method, Need
from mcrun.progress import Progress
from mcrun.sources.policies import Policies

Outcome = TypeVar("Outcome")


class Blocks(NamedTuple):
    play: PlayBlock
    start: Callable[[], Start]  # how episodes begin, as far as is known so far
    found: FoundStates | None = None  # where the states aren't known beforehand


class Helpers(NamedTuple):
    """Processes that may play some of a run's blocks."""

    processes: int
    plan: Callable[[], Any]  # makes the run's plan again, in such a process


ALONE = Helpers(0, lambda: None)


class Training(NamedTuple):
    feed: Feed
    start: Callable[[], Start]
    test: Callable[[Floats], PolicyValue]  # of the learned policy, once learning is over
    found: FoundStates | None = None


class Source(ABC):
    """Making one reads the policies, and refuses what has no right answer."""

    any_order = False  # whether blocks can be played in any order, and again
    suits: Need | None = None  # by default, a method that makes use of this comes first
    is_simulator = False  # then it is the user's code, which may depend on anything
    may_idle = True  # whether a loop may pay nothing
    revisits = True  # whether an episode may come to a state twice
    problem: Problem

    def __init__(self, config: Config, method: Method | None, inputs: Inputs) -> None:
        self.config, self.method = config, method
        self.policies = Policies(inputs, config.columns, config.gamma)
        self.target: Floats | None = None  # in control, the policy to begin with
        self.targets: list[Floats | None] = []  # that one, or all the candidates of `evaluate`
        self.behavior: Floats | None = None
        self.reachable: Bools | None = None  # None where only playing can tell
        self.limits = Limits(0, 0, CUT)
        self.highest_limit = 0  # up to which control may raise the limit on an episode's steps
        self.caveats: list[Caveat] = []

    @classmethod
    def lacks(cls, config: Config, problem: Problem | None) -> Mapping[Need, str]:
        """What it plainly can't offer. Each reason follows a method's name in a message."""
        return {}

    @property
    def runs_python(self) -> bool:
        """The user's, at each step."""
        return self.is_simulator

    @property
    def wants_processes(self) -> bool:
        """To use more cores, since threads wouldn't help."""
        return self.runs_python

    @property
    def run_notes(self) -> list[str]:
        """On how it is played."""
        return []

    @property
    @abstractmethod
    def acting(self) -> Floats:
        """The policy that plays the blocks, or a guess at it."""

    @abstractmethod
    def blocks(
        self,
        seed: int,
        progress: Progress,
        learned: Predictor | None = None,
        helpers: Helpers = ALONE,
    ) -> AbstractContextManager[Blocks]:
        """A fixed policy's episodes, in numbered blocks. `learned` is told of new states."""

    @abstractmethod
    def training(
        self, learner: Learner, seed: int, progress: Progress
    ) -> AbstractContextManager[Training]:
        """The episodes of control, whose policy changes as it learns."""

    @abstractmethod
    def inspect(self, episodes: Episodes) -> None:
        """Refuse episodes that prediction can't use as they are."""

    def attempt(self, work: Callable[[], Outcome]) -> Outcome:
        """Do work that plays episodes. It may be begun a second time."""
        return work()

    def check_seeds(self, progress: Progress) -> None:  # noqa: B027
        """Refuse several runs that wouldn't be independent."""

    def require_probabilities(self) -> None:  # noqa: B027
        """Refuse to go on if the steps' probabilities aren't known."""

    def transitions(self) -> Transitions | None:
        """What can follow what, if that is known without looking at the episodes."""
        return None

    def by_cluster(self) -> tuple[Episodes, Ints] | None:
        """Where episodes aren't independent: all of them, sorted by cluster, and their clusters."""
        return None

    def coverage_caveats(self, target: Floats, who: str) -> list[Caveat]:
        return []

    def needs(self, need: Need) -> bool:
        return bool(self.method and need in self.method.needs)

    @property
    def minds_cuts(self) -> bool:
        """Whether a cut would bias the values, and the user hasn't said what to do about it."""
        if self.method:
            return "cut" in self.method.parameters and not self.config.cut
        return not self.config.cut

    def never_ends(self, which: str) -> InputError:
        assert self.method
        why = f"would multiply hundreds of ratios into nonsense, since {which} never end"
        lacks = {**self.lacks(self.config, self.problem), Need.ENDINGS: why}
        return unfit(self.config, self.method, lacks)


def fitting(config: Config, lacks: Mapping[Need, str]) -> list[Method]:
    """The built-in methods that can do without all that a source lacks."""
    return [method for method in METHODS[config.command] if not lacks.keys() & set(method.needs)]


def unfit(config: Config, method: Method, lacks: Mapping[Need, str]) -> InputError:
    """The refusal of a method that needs what its source doesn't offer."""
    why = next(lacks[need] for need in method.needs if need in lacks)
    others = fitting(config, lacks)
    if config.command == "predict":
        others = [other for other in others if other.off_policy == method.off_policy] or others
    names = " or ".join(other.name for other in others[:3])
    return InputError(f"{method.name} {why}. Use --algo {names}.")


def ask_for_cut(what: str) -> str:
    return (
        f"{what}, and a cut episode biases the values whichever way it is treated. Choose "
        "`cut: keep` (values up to the cut) or `cut: drop` (only episodes that ended)."
    )


def cut_caveats(cut: int, rule: str | None) -> list[Caveat]:
    effect = "Kept" if rule == "keep" else "Dropped"
    text = f"{effect} {counted(cut, 'cut episode')}, so the values aren't those of whole episodes."
    return [Caveat("cut", text)] if cut and rule else []


def truncation_caveats(truncated: int, where: str = "") -> list[Caveat]:
    text = (
        f"The simulator truncated {counted(truncated, 'episode')}{where}, so the values count the "
        "rewards up to its limit."
    )
    return [Caveat("cut", text)] if truncated else []
