"""A model: kernels draw its episodes, and its graph shows beforehand what can go wrong."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from mcrun.arrays import Bools, Floats
from mcrun.assessment.moments import Transitions
from mcrun.assessment.policy_value import PolicyValue, measure
from mcrun.config.policy import policy_file, policy_name
from mcrun.config.settings import Config
from mcrun.envs.problem import Problem
from mcrun.episodes.acting import actor_for
from mcrun.episodes.block_sampler import BlockSampler
from mcrun.episodes.found import FoundStates
from mcrun.episodes.limits import has_tail
from mcrun.episodes.model_sampler import (
    ModelSampler,
    OrderedSampler,
    for_one_run,
    model_sampler,
    ordered_sampler,
)
from mcrun.episodes.rng import stream
from mcrun.episodes.simulator import uncovered
from mcrun.files.inputs import Inputs, name_of
from mcrun.learning.learner import Learner
from mcrun.learning.predictor import Predictor
from mcrun.mdp.graph import Graph
from mcrun.mdp.model import END
from mcrun.methods.method import Method, Need
from mcrun.progress import Progress
from mcrun.sources.paired import Paired, Terms, play_compiled
from mcrun.sources.played import LONGEST_COUNTED, PlayedSource
from mcrun.sources.source import ALONE, Blocks, Helpers, Training

FIRST_TEST_BLOCK = 2**31  # far along the seed's stream, where learning never comes


class ModelSource(PlayedSource):
    any_order = True

    def __init__(
        self, config: Config, method: Method | None, inputs: Inputs, problem: Problem
    ) -> None:
        super().__init__(config, method, inputs, problem)
        assert problem.model
        model, space, taken = problem.model, problem.space, self.needed > 0
        # A loop that can't pay is played as an ending.
        graph, self.simulated_model = Graph(model, taken), model
        self.may_idle = not graph.acyclic and bool(
            ((model.reward == 0) & (model.next_state != END)).any()
        )
        if graph.idle.any():
            self.simulated_model = model.ending_after(graph.idle[space.pair_state] & taken)
            graph = Graph(self.simulated_model, taken)
        moves = graph if self.behavior is None else Graph(self.simulated_model, self.behavior > 0)
        self.revisits = not moves.acyclic
        everywhere = self.exploring or (config.command == "solve" and self.target is None)
        steps = moves.steps_from(np.arange(space.states) if everywhere else model.start.states)
        reachable = self.reachable = np.isfinite(steps)

        self._check_policies(reachable)
        self._check_values_exist(graph.endless & reachable, moves.endless & reachable)
        trapped = (graph.trapped | moves.trapped) & reachable
        if self.multiplies_ratios and trapped.any() and has_tail(config.gamma):
            with config.about("algo"):
                raise self.never_ends(
                    f"the episodes from {space.name_state(int(trapped.argmax()))}"
                )
        if config.command != "solve":
            self.set_limits(int(steps[reachable].max()), not trapped.any(), LONGEST_COUNTED)

    def _check_policies(self, reachable: Bools) -> None:
        config, space = self.config, self.problem.space
        for key, policy in (("behavior", self.behavior), ("policy", self.target)):
            if policy is not None and (omitted := reachable & (space.per_state(policy) == 0)).any():
                file = policy_file(config.stated[key])
                with config.about(key):
                    who = name_of(file[0]) if file and isinstance(file[0], Path) else "it"
                    raise uncovered(space.name_state(int(omitted.argmax())), who)
        self.check_coverage(reachable)

    def _check_values_exist(self, target_loops: Bools, behavior_loops: Bools) -> None:
        """Given the states from which each policy collects rewards for ever."""
        config, space, stuck = self.config, self.problem.space, target_loops | behavior_loops
        if (
            config.gamma < 1
            and not has_tail(config.gamma)
            and stuck.any()
            and config.command != "solve"
        ):
            config.refuse(
                "gamma",
                f"from {space.name_state(int(stuck.argmax()))} episodes never end, and a discount "
                "so near 1 takes too many steps to complete their returns. Use 0.99999 or less.",
            )
        # With a limit and a rule for cuts, the user asks for the values up to the cut.
        bounded = config.max_steps and (
            config.cut == "keep" or config.command in ("sample", "play")
        )
        if config.gamma < 1 or self.control or bounded or self.target is None:
            return
        for key, loops in (("policy", target_loops), ("behavior", behavior_loops)):
            if loops.any():
                config.refuse(
                    key,
                    f"from {space.name_state(int(loops.argmax()))} it loops for ever while "
                    "collecting rewards, so without a discount it has no value. Set `gamma` "
                    "below 1, such as 0.95, or use a policy that ends.",
                )

    @cached_property
    def _block_sampler(self) -> BlockSampler:
        return BlockSampler(self.simulated_model, self.acting, self.limits, self.exploring)

    @cached_property
    def _sampler(self) -> ModelSampler:
        return model_sampler(self.simulated_model, self.exploring)

    @cached_property
    def _ordered(self) -> OrderedSampler:
        # `compare` counts an idle loop's steps too.
        assert self.problem.model
        return ordered_sampler(self.problem.model if self.config.horizon else self.simulated_model)

    def _own_ordered(self) -> OrderedSampler:
        """Threads share its tables, but not its luck."""
        return self._ordered._replace(luck=np.zeros(1, np.uint64))

    @contextmanager
    def blocks(
        self,
        seed: int,
        progress: Progress,
        learned: Predictor | None = None,
        helpers: Helpers = ALONE,
    ) -> Iterator[Blocks]:
        play = partial(self._block_sampler.play, stream(seed))
        yield Blocks(
            lambda number, most: play(number).part(0, most), lambda: self.simulated_model.start
        )

    @contextmanager
    def training(self, learner: Learner, seed: int, progress: Progress) -> Iterator[Training]:
        def test(policy: Floats) -> PolicyValue:
            sampler = BlockSampler(self.simulated_model, policy, self.test_limits(learner), False)
            numbers = itertools.count(FIRST_TEST_BLOCK)
            return measure(
                lambda most: sampler.play(stream(seed), next(numbers)).part(0, most),
                self.test_episodes(learner),
                self.config.gamma,
            )

        sampler: Any = for_one_run(self._sampler)
        if self.needs(Need.BRANCHING):
            sampler = self._own_ordered()
        play = partial(learner.play, sampler, progress.stop)
        yield Training(play, lambda: self.simulated_model.start, test)

    def candidate(self, spec: Any, table: Floats) -> Floats:
        model = self.simulated_model
        reached = np.isfinite(Graph(model, table > 0).steps_from(model.start.states))
        if (omitted := reached & (model.space.per_state(table) == 0)).any():
            raise uncovered(model.space.name_state(int(omitted.argmax())), policy_name(spec))
        return table

    def learned_candidate(self, policy: Floats, found: FoundStates | None) -> Floats:
        return policy

    @contextmanager
    def paired(
        self, candidates: Sequence[Floats], terms: Terms, progress: Progress
    ) -> Iterator[Paired]:
        actors = [actor_for(self.problem.space, policy) for policy in candidates]

        def play(first: int, scores: Floats) -> None:
            sampler = self._own_ordered()
            for number, actor in enumerate(actors):
                play_compiled(sampler, actor, terms, np.zeros(0), first, scores, [number])

        yield Paired(play)

    def transitions(self) -> Transitions:
        return Transitions.of_model(self.simulated_model, self.acting)
