"""What a model and a simulator share as sources: mcrun plays their episodes, in a `World`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from mcrun.arrays import Bools, Floats
from mcrun.config.keys import PER_STEP
from mcrun.config.policy import ESTIMATED, Named, PolicySpec
from mcrun.config.settings import Config
from mcrun.episodes import stopping
from mcrun.episodes.steps import CUT, Episodes
from mcrun.episodes.stopping import Extent, StopRule
from mcrun.errors import InputError, shown, suggest
from mcrun.files.inputs import Inputs
from mcrun.learning.learner import Learner
from mcrun.mdp.model import Start
from mcrun.methods.method import Method, Need
from mcrun.playing.blocks import StartCounts
from mcrun.playing.paired import Paired, Terms
from mcrun.policies.policy import Otherwise, Policy
from mcrun.problems.problem import Problem
from mcrun.progress import Progress
from mcrun.sources.source import Source, Training, ask_for_cut
from mcrun.worlds.states import State
from mcrun.worlds.world import World

TEST_BLOCK = 2**31  # far along the seed's stream, where learning never comes


class Candidate(NamedTuple):
    """A policy to be compared."""

    policy: Policy
    spec: PolicySpec


class PlayedSource(Source, ABC):
    """A subclass gives the world, and says what is known of it beforehand."""

    known_start: Start | None  # how episodes begin, unless only play can show that
    endless_after = 0  # control refuses ratios if none of so many episodes ends. 0 is no check
    # A test or a comparison may always take so many, for each policy.
    cheap_steps = 1_000_000
    cheap_episodes = 1_000_000
    usual_episodes = 10_000  # of a comparison. Short ones are followed by more

    def __init__(
        self, config: Config, method: Method | None, inputs: Inputs, problem: Problem
    ) -> None:
        if config.command in ("predict", "sample", "play"):
            config = config.with_keys(policy=config.policy or Named(problem.default_policy))
        if config.behavior == ESTIMATED:
            config.refuse(
                "behavior", "`estimate` counts the actions in a log. Give `log`, or a policy."
            )
        super().__init__(config, method, inputs)
        self.problem = problem
        self.exploring = self.needs(Need.PLACING)
        self.control = config.command == "control"

        specs = config.candidates
        with config.about("policy"):
            self.candidates = list(map(self.candidate, specs))
        self.unit = self._unit()
        self.targets = [self.tabulated(candidate.policy) for candidate in self.candidates]
        if config.policy:
            self.target = self.targets[0]
        self.behavior_policy: Policy | None = None
        if config.behavior:
            with config.about("behavior"):
                self.behavior_policy = self.reader.read(config.behavior, problem)
            self.behavior = self.tabulated(self.behavior_policy)

    def candidate(self, spec: PolicySpec) -> Candidate:
        return Candidate(self.reader.read(spec, self.problem), spec)

    def _unit(self) -> int | None:
        """Returns the place of the measure that `per` names, or None if it names none."""
        per = self.config.per
        if per in (None, PER_STEP):
            return None
        measures = self.measures
        if per not in measures:
            advice = suggest(per, [PER_STEP, *measures])
            if not measures:
                advice += (
                    " A simulator's measures are the fields of a reward that is a named tuple, or "
                    "the `measures` in a Gymnasium step's `info`."
                )
            self.config.refuse("per", f"there is no measure {shown(per)}. {advice}")
        return measures.index(per)

    def tabulated(self, policy: Policy) -> Floats:
        return np.zeros(0) if self.problem.finds_states else policy.tabulate(self.problem.space)

    @classmethod
    def lacks(cls, config: Config, problem: Problem | None) -> Mapping[Need, str]:
        return {}

    @abstractmethod
    def world(
        self, seed: int, progress: Progress, asks_policies: bool = True
    ) -> AbstractContextManager[World]:
        """Gives a world for one thread to play a seed in.

        Unless it `asks_policies`, each new state gets the uniform one, which is much quicker.
        """

    def unseen_share(self, world: World, learner: Learner, seed: int, policy: Floats) -> float:
        """Returns the share of a learned policy's steps that are in states with no estimate."""
        return math.nan

    def long_enough(self, paired: Paired, terms: Terms) -> Terms:
        """Returns the terms with a higher limit, if what follows a discount's tail may matter."""
        return terms

    @abstractmethod
    def otherwise_share(self, policy: Otherwise, rule: StopRule) -> float:
        """Returns the share of a policy's steps in which its first part has no action."""

    @abstractmethod
    def paired(
        self, candidates: Sequence[Candidate], terms: Terms, progress: Progress
    ) -> AbstractContextManager[Paired]:
        """Gives a way to play some policies on common random numbers."""

    def check_candidates(self, candidates: Sequence[Candidate]) -> None:
        """Refuses a candidate of `compare` that is known to lack an action which it will need."""

    @contextmanager
    def training(self, learner: Learner, seed: int, progress: Progress) -> Iterator[Training]:
        starts = StartCounts(self.known_start)
        trial = min(self.endless_after, self.config.episodes) if self.multiplies_ratios else 0

        def feed(until: int) -> None:
            if learner.episodes < trial:
                until = min(until, trial)
            try:
                learner.play(world, progress.stop, until)
            finally:
                starts.add(world.latest_starts, world.states.count)
            if trial and learner.episodes == learner.counts.discounted_away == trial:
                raise self.never_ends("the simulator's episodes")

        with self.world(seed, progress) as world:
            learner.follow(world.states)
            unseen_share = partial(self.unseen_share, world, learner, seed)
            yield Training(feed, starts.start, lambda: world.largest_reward, unseen_share)

    @property
    def needed(self) -> Floats:
        """The actions that the behavior must take. In control, any may turn out greedy."""
        return self.problem.space.uniform() if self.control or self.target is None else self.target

    @property
    def acting(self) -> Floats:
        return self.needed if self.behavior is None else self.behavior

    @property
    def multiplies_ratios(self) -> bool:
        """Whether the method weighs a return by all of its episode's ratios, and those aren't 1."""
        differs = self.control or not np.array_equal(self.needed, self.acting)
        return self.needs(Need.ENDINGS) and differs

    def check_coverage(self, states: Bools) -> None:
        """Refuses a behavior that never takes a needed action in one of these states."""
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

    def set_stop_rule(self, extent: Extent) -> None:
        """Chooses how far episodes are played. A fixed tail goes into the saved config."""
        config = self.config
        if config.command == "play":  # no return needs completing
            self.stop_rule = stopping.cut_after(config.max_steps)
            return
        if self.control:
            by_step = bool(self.method and self.method.signature.by_step)
            self.stop_rule = stopping.for_control(config.gamma, config.max_steps, extent, by_step)
            return
        self.stop_rule = stopping.for_prediction(config.gamma, config.max_steps, extent)
        if stopping.has_tail(config.gamma):
            self.config = config.with_keys(max_steps=self.stop_rule.counted)

    @cached_property
    def measures(self) -> list[str]:
        """What `compare` sums beside the reward."""

        def act(state: State) -> Any:
            actions, _ = self.candidates[0].policy.offer(state)
            return actions[0]

        simulator = self.problem.simulator
        measures = simulator.measures(self.config.measures, act) if simulator else None
        if measures is None and self.config.measures:
            self.config.refuse(
                "measures",
                "they are numbers in a Gymnasium step's `info`. Remove the key: a function gives "
                "its own by a reward that is a named tuple.",
            )
        return measures or []

    def paired_measures(self) -> list[str] | None:
        """Returns the measures that a world gives, or None where only the reward matters."""
        if self.config.command == "compare" or self.unit is not None:
            return self.measures
        return None

    def inspect(self, episodes: Episodes) -> None:
        if not (episodes.cut and self.minds_cuts):
            return
        rule = self.stop_rule
        if episodes.lengths.max() < rule.limit or rule.at_limit != CUT:
            raise InputError(ask_for_cut("the simulator truncated an episode"))
        what = f"an episode was still going after {rule.limit:,} steps (`max_steps`)"
        raise InputError(
            f"{ask_for_cut(what)} Or allow more steps. If it may never end, set `gamma` below 1, "
            "to 0.99999 or less."
        )
