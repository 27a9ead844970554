"""What a model and a simulator share: mcrun plays the episodes, and so decides how far."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import numpy as np

from mcrun.arrays import Bools, Floats
from mcrun.config.settings import Config
from mcrun.envs.problem import Problem
from mcrun.episodes.found import FoundStates
from mcrun.episodes.limits import LONGEST, has_tail, limits_for, tail
from mcrun.episodes.steps import CUT, Episodes, Limits
from mcrun.errors import InputError
from mcrun.files.inputs import Inputs
from mcrun.learning.learner import Learner
from mcrun.methods.method import Method, Need
from mcrun.progress import Progress
from mcrun.sources.paired import Paired, Terms
from mcrun.sources.source import Source, ask_for_cut

LONGEST_COUNTED = LONGEST // 2
LONGEST_IN_CONTROL = 1_000_000
FIRST_CONTROL_LIMIT = 1000
FEWEST_COUNTED = 100
COUNTED_IF_ENDING = 10_000
FEWEST_TESTS, USUAL_TESTS = 100, 1000
TEST_STEPS = 100_000  # that the usual tests may take
TEST_PATIENCE = 10


class PlayedSource(Source, ABC):
    def __init__(
        self, config: Config, method: Method | None, inputs: Inputs, problem: Problem
    ) -> None:
        if config.command in ("predict", "sample", "play"):
            config = config.having(policy=config.policy or problem.default_policy)
        if config.behavior == "estimate":
            config.refuse(
                "behavior", "`estimate` counts the actions in a log. Give `log`, or a policy."
            )
        super().__init__(config, method, inputs)
        self.problem, self.exploring = problem, self.needs(Need.PLACING)
        self.control = config.command == "control"
        if config.command == "compare":
            with config.about("policy"):
                self.targets = list(map(self._resolve, config.policy))
        elif config.policy:
            with config.about("policy"):
                self.target = self._resolve(config.policy)
            self.targets = [self.target]
        if config.behavior:
            with config.about("behavior"):
                self.behavior = self._resolve(config.behavior)

    def _resolve(self, spec: Any) -> Floats:
        return self.policies.resolve(spec, self.problem)

    @classmethod
    def lacks(cls, config: Config, problem: Problem | None) -> Mapping[Need, str]:
        return {Need.LOG: "learns from a log, and none is given. `mcrun sample` writes one"}

    @property
    def needed(self) -> Floats:
        """The actions that the behavior must take. In control, any may turn out greedy."""
        return self.problem.space.uniform() if self.control or self.target is None else self.target

    @property
    def acting(self) -> Floats:
        return self.needed if self.behavior is None else self.behavior

    @property
    def multiplies_ratios(self) -> bool:
        differs = self.control or not np.array_equal(self.needed, self.acting)
        return self.needs(Need.ENDINGS) and differs

    def check_coverage(self, states: Bools) -> None:
        space = self.problem.space
        missed = np.flatnonzero((self.needed > 0) & (self.acting == 0) & states[space.pair_state])
        if len(missed):
            self.refuse_behavior(space.name_pair(missed[0]))

    def refuse_behavior(self, missed_pair: str) -> NoReturn:
        self.config.refuse(
            "behavior",
            f"it never takes {missed_pair}, which the target policy may take. Give that action "
            "some probability, as with `behavior: uniform`.",
        )

    def set_limits(self, depth: int, ends: bool, longest: int, shortest: int = 0) -> None:
        """The farthest state is `depth` steps away, and `ends` says that episodes surely end."""
        gamma, max_steps = self.config.gamma, self.config.max_steps
        if self.config.command == "play":  # no return needs completing
            self.limits, self.highest_limit = Limits(max_steps, max_steps, CUT), max_steps
            return
        if has_tail(gamma):
            # As many steps count as it takes to complete them: at most half the work is overhead.
            least = COUNTED_IF_ENDING if ends and not self.control else FEWEST_COUNTED
            automatic = min(max(int(tail(gamma)), 2 * depth, least), LONGEST_COUNTED)
        elif self.control:
            automatic = min(max(FIRST_CONTROL_LIMIT, 10 * depth, shortest), LONGEST_IN_CONTROL)
        else:
            automatic = longest
        self.limits = limits_for(gamma, max_steps or automatic)
        grows = self.control and not has_tail(gamma) and not max_steps
        self.highest_limit = LONGEST_IN_CONTROL if grows else self.limits.limit
        if has_tail(gamma):
            self.config = self.config.having(max_steps=self.limits.counted)

    @abstractmethod
    def candidate(self, spec: Any, table: Floats) -> Any:
        """A policy in the form that `paired` takes. `table` is what the `spec` was resolved to."""

    @abstractmethod
    def learned_candidate(self, policy: Floats, found: FoundStates | None) -> Any: ...

    @abstractmethod
    def paired(
        self, candidates: Sequence[Any], terms: Terms, progress: Progress
    ) -> AbstractContextManager[Paired]:
        """Their episodes, on common random numbers."""

    def measures(self) -> list[str]:
        """Those that `compare` sums beside the reward."""
        if self.config.measures:
            self.config.refuse(
                "measures",
                "they are numbers in a Gymnasium step's `info`. Remove the key: a function gives "
                "its own by a reward that is a named tuple.",
            )
        return []

    def test_episodes(self, learner: Learner) -> int:
        """A hundred often miss a rare loss, and their interval can't allow for what never came."""
        if self.config.test_episodes is not None:
            return self.config.test_episodes
        affordable = TEST_STEPS * learner.episodes // max(int(learner.now["steps"]), 1)
        whole = int(learner.now["walks"]) or self.config.episodes  # rollouts are no whole episodes
        return max(whole // 10, min(USUAL_TESTS, affordable), FEWEST_TESTS)

    def test_limits(self, learner: Learner) -> Limits:
        """Only the first return matters. A policy may take longer than the one that explored."""
        if has_tail(self.config.gamma):
            return limits_for(self.config.gamma, 1)
        limit = min(TEST_PATIENCE * int(learner.now["limit"]), self.highest_limit)
        return Limits(limit, limit, CUT)

    def inspect(self, episodes: Episodes) -> None:
        if not (episodes.cut and self.minds_cuts):
            return
        if (
            np.diff(episodes.offsets).max() < (limit := self.limits.limit)
            or self.limits.after != CUT
        ):
            raise InputError(ask_for_cut("the simulator truncated an episode"))
        what = f"an episode was still going after {limit:,} steps (`max_steps`)"
        raise InputError(
            f"{ask_for_cut(what)} Or allow more steps. If it may never end, set `gamma` below 1, "
            "to 0.99999 or less."
        )
