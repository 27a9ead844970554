"""What a command can ask of the source of its episodes, which is a model, a simulator or a log."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

from mcrun.arrays import Bools, Floats, Ints
from mcrun.config.settings import Config
from mcrun.episodes.steps import Episodes
from mcrun.episodes.stopping import cut_after
from mcrun.errors import InputError, NotCompiled, counted
from mcrun.files.inputs import Inputs
from mcrun.learning.learner import Learner
from mcrun.mdp.model import Start
from mcrun.messages import Message
from mcrun.methods import METHODS
from mcrun.methods.method import Method, Need
from mcrun.policies.reader import PolicyReader
from mcrun.problems.problem import Problem
from mcrun.progress import Progress
from mcrun.statistics.moments import Transitions
from mcrun.worlds.states import StateTable

Result = TypeVar("Result")


class Blocks(NamedTuple):
    """A fixed policy's episodes, for `predict`, `sample` and `play`."""

    play: Callable[[int, int], Episodes]  # gives a block by its number, with at most so many
    start: Callable[[], Start]  # how episodes begin, as far as is known so far
    states: StateTable


class Training(NamedTuple):
    """The episodes of `control`, whose policy changes as it learns."""

    feed: Callable[[int], None]  # gives the learner some episodes, toward so many in all
    start: Callable[[], Start]
    largest_reward: Callable[[], tuple[float, int]] = lambda: (0.0, 0)  # as its world has it
    # Once learning is over: the share of a policy's steps that are in states with no estimate.
    unseen_share: Callable[[Floats], float] = lambda policy: math.nan


class Helpers(NamedTuple):
    """Processes that may play some of a run's blocks."""

    processes: int
    plan: Any  # the run's PortablePlan


ALONE = Helpers(0, None)


class Source(ABC):
    """Making a source reads the policies, and refuses whatever has no right answer.

    Its policies are tabulated over the states that are known beforehand, which may be none.
    """

    any_order = False  # whether blocks can be played in any order, and again
    is_simulator = False  # then it is the user's code, which may depend on anything
    may_idle = True  # whether a loop of states may pay nothing
    revisits = True  # whether an episode may come to a state twice
    problem: Problem

    def __init__(self, config: Config, method: Method | None, inputs: Inputs) -> None:
        self.config = config
        self.method = method
        self.reader = PolicyReader(inputs, config)
        self.target: Floats | None = None  # in control, the policy to begin with
        self.targets: list[Floats | None] = []  # that one, or else all the candidates
        self.behavior: Floats | None = None
        self.reachable: Bools | None = (
            None  # the states that episodes can come to, if that is known
        )
        self.stop_rule = cut_after(0)  # a log's episodes have stopped already
        self.messages: list[Message] = []
        self.why_in_python = ""  # once machine code has failed, none of the user's is compiled

    @classmethod
    def lacks(cls, config: Config, problem: Problem | None) -> Mapping[Need, str]:
        """Returns what it can't offer. In a message, each reason follows a method's name."""
        return {}

    @classmethod
    def suits(cls, problem: Problem) -> list[Need]:
        """Returns what it offers that a default method should make use of, with the best first."""
        return []

    @property
    def runs_python(self) -> bool:
        """Whether each step runs the user's Python."""
        return False

    @property
    def wants_processes(self) -> bool:
        """Whether it takes processes to use more cores, since threads wouldn't help."""
        return False

    @property
    def run_notes(self) -> list[Message]:
        """What the user should know about how it is played."""
        text = f"The run was done in plain Python, which is much slower: {self.why_in_python}."
        return [Message("note", text)] if self.why_in_python else []

    @property
    @abstractmethod
    def acting(self) -> Floats:
        """The policy that plays the blocks, or a guess at it."""

    @abstractmethod
    def blocks(
        self, seed: int, progress: Progress, helpers: Helpers = ALONE
    ) -> AbstractContextManager[Blocks]:
        """Gives one seed's episodes of a fixed policy."""

    @abstractmethod
    def training(
        self, learner: Learner, seed: int, progress: Progress
    ) -> AbstractContextManager[Training]:
        """Gives one seed's episodes of control."""

    @abstractmethod
    def inspect(self, episodes: Episodes) -> None:
        """Refuses episodes that prediction can't use as they are."""

    def attempt(self, work: Callable[[], Result]) -> Result:
        """Does work that plays episodes. If machine code fails it, it is done again in Python."""
        try:
            return work()
        except NotCompiled as error:
            self.why_in_python = str(error)
            return work()

    def check_seeds(self, progress: Progress) -> None:  # noqa: B027
        """Refuses several runs that wouldn't be independent."""

    def require_probabilities(self) -> None:  # noqa: B027
        """Refuses to go on if the probabilities of the actions taken aren't known."""

    def transitions(self) -> Transitions | None:
        """Returns what can follow what, if that is known without looking at the episodes."""
        return None

    def by_cluster(self) -> tuple[Episodes, Ints] | None:
        """Returns dependent episodes sorted by cluster, and their clusters."""
        return None

    def coverage_warnings(self, target: Floats, who: str) -> list[Message]:
        """Returns a warning if a policy takes actions that the episodes never show."""
        return []

    def needs(self, need: Need) -> bool:
        return bool(self.method and need in self.method.needs)

    @property
    def repeats_luck(self) -> bool:
        """Whether the method lets several actions meet the same random numbers."""
        return self.needs(Need.BRANCHING) or self.needs(Need.COUNTS)

    @property
    def minds_cuts(self) -> bool:
        """Whether a cut would bias the values, and the user hasn't said what to do about it."""
        if self.method:
            return "cut" in self.method.parameters and not self.config.cut
        return not self.config.cut

    def never_ends(self, which: str) -> InputError:
        """Returns the refusal of a method that needs endings, where `which` episodes have none."""
        assert self.method
        why = f"would multiply hundreds of ratios into nonsense, since {which} never end"
        lacks = {**self.lacks(self.config, self.problem), Need.ENDINGS: why}
        return unfit(self.config, self.method, lacks)


def fitting(config: Config, lacks: Mapping[Need, str]) -> list[Method]:
    """Returns the built-in methods that can do without all that a source lacks."""
    return [method for method in METHODS[config.command] if not lacks.keys() & set(method.needs)]


def unfit(config: Config, method: Method, lacks: Mapping[Need, str]) -> InputError:
    """Returns the refusal of a method that needs what its source doesn't offer."""
    why = next(lacks[need] for need in method.needs if need in lacks)
    others = fitting(config, lacks)
    if config.command == "predict":
        others = [other for other in others if other.off_policy == method.off_policy] or others
    names = " or ".join(other.name for other in others[:3])
    return InputError(f"{method.name} {why}. Use --algo {names}.")


def not_compiled(name: str, obstacles: str) -> Message:
    """Returns the note that says what keeps a function from being compiled."""
    text = f"{name} runs as plain Python, which is much slower. In the way of compiling it"
    return Message("note", f"{text}: {obstacles}.")


def ask_for_cut(what: str) -> str:
    """Returns the message that asks what to do about the cut which `what` describes."""
    return (
        f"{what}, and a cut episode biases the values whichever way it is treated. Choose "
        "`cut: keep` (values up to the cut) or `cut: drop` (only episodes that ended)."
    )


def cut_warnings(cut: int, rule: str | None) -> list[Message]:
    """Returns a warning if the key `cut` has been applied to any episodes."""
    effect = "Kept" if rule == "keep" else "Dropped"
    text = f"{effect} {counted(cut, 'cut episode')}, so the values aren't those of whole episodes."
    return [Message("cut", text)] if cut and rule else []


def truncation_warnings(truncated: int, where: str = "") -> list[Message]:
    """Returns a warning if a simulator has truncated any episodes."""
    text = (
        f"The simulator truncated {counted(truncated, 'episode')}{where}, so the values count the "
        "rewards up to its limit."
    )
    return [Message("cut", text)] if truncated else []
