"""A model as a source. Its graph shows beforehand what could go wrong."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from mcrun.arrays import Bools, Floats
from mcrun.config.policy import Written
from mcrun.config.settings import Config
from mcrun.episodes.policy_table import policy_table
from mcrun.episodes.rng import stream
from mcrun.episodes.steps import Episodes
from mcrun.episodes.stopping import LONGEST_IN_A_MODEL, Extent, StopRule, has_tail
from mcrun.files.inputs import Inputs, name_of
from mcrun.mdp.model import END, Graph
from mcrun.methods.method import Method
from mcrun.playing.paired import Paired, PairedPlayer, Terms
from mcrun.policies.policy import Otherwise
from mcrun.problems.problem import Problem
from mcrun.progress import Progress
from mcrun.sources.played import TEST_BLOCK, Candidate, PlayedSource
from mcrun.sources.source import ALONE, Blocks, Helpers
from mcrun.statistics.moments import Transitions
from mcrun.worlds.model import AliasDraws, ModelWorld, OrderedDraws, alias_draws, ordered_draws
from mcrun.worlds.model_episodes import BlockSampler
from mcrun.worlds.states import StateTable, uncovered
from mcrun.worlds.world import World


class ModelSource(PlayedSource):
    """What is played is `played_model`, in which a loop that can never pay is an ending."""

    any_order = True

    def __init__(
        self, config: Config, method: Method | None, inputs: Inputs, problem: Problem
    ) -> None:
        super().__init__(config, method, inputs, problem)
        assert problem.model
        model = self.played_model = problem.model
        space = problem.space
        self.known_start = model.start

        taken = self.needed > 0
        by_target = Graph(model, taken)
        pays_nothing = (model.reward == 0) & (model.next_state != END)
        self.may_idle = not by_target.acyclic and bool(pays_nothing.any())
        if config.per and not len(model.start.states):
            config.refuse("per", "every episode is over before its first step.")
        if by_target.idle.any() and not config.per:
            self.played_model = model.ending_after(by_target.idle[space.pair_state] & taken)
            by_target = Graph(self.played_model, taken)
        by_behavior = by_target
        if self.behavior is not None:
            by_behavior = Graph(self.played_model, self.behavior > 0)
        self.revisits = not by_behavior.acyclic

        everywhere = self.exploring or (config.command == "solve" and self.target is None)
        depths = by_behavior.steps_from(
            np.arange(space.states) if everywhere else model.start.states
        )
        reachable = self.reachable = np.isfinite(depths)
        self._check_policies(reachable)
        self._check_values_exist(by_target.endless & reachable, by_behavior.endless & reachable)
        trapped = (by_target.trapped | by_behavior.trapped) & reachable
        if self.multiplies_ratios and trapped.any() and has_tail(config.gamma):
            state = space.name_state(int(trapped.argmax()))
            with config.about("algo"):
                raise self.never_ends(f"the episodes from {state}")
        if config.command != "solve":
            depth = int(depths[reachable].max())
            self.set_stop_rule(Extent(LONGEST_IN_A_MODEL, depth, ends=not trapped.any()))

    def _check_policies(self, reachable: Bools) -> None:
        space = self.problem.space
        for key, policy in (("behavior", self.behavior), ("policy", self.target)):
            if policy is not None and (omitted := reachable & (space.per_state(policy) == 0)).any():
                core = self.config.stated[key].core
                who = "it"
                if isinstance(core, Written) and isinstance(core.source, Path):
                    who = name_of(core.source)
                with self.config.about(key):
                    raise uncovered(space.name_state(int(omitted.argmax())), who)
        self.check_coverage(reachable)

    def _check_values_exist(self, target_loops: Bools, behavior_loops: Bools) -> None:
        """Refuses a policy that collects rewards for ever from these states, if that matters."""
        config = self.config
        space = self.problem.space
        stuck = target_loops | behavior_loops
        is_nearly_1 = config.gamma < 1 and not has_tail(config.gamma)
        if is_nearly_1 and stuck.any() and config.command != "solve":
            config.refuse(
                "gamma",
                f"from {space.name_state(int(stuck.argmax()))} episodes never end, and a discount "
                "so near 1 takes too many steps to complete their returns. Use 0.99999 or less.",
            )
        # With a limit and a rule for cuts, the user asks for the values up to the cut.
        takes_cuts = config.cut == "keep" or config.command in ("sample", "play")
        is_bounded = config.max_steps and takes_cuts
        if config.gamma < 1 or config.per or self.control or is_bounded or self.target is None:
            return
        for key, loops in (("policy", target_loops), ("behavior", behavior_loops)):
            if loops.any():
                config.refuse(
                    key,
                    f"from {space.name_state(int(loops.argmax()))} it loops for ever while "
                    "collecting rewards, so without a discount it has no value. Set `gamma` "
                    "below 1, such as 0.95, or use a policy that ends. For the reward per step, "
                    "give `per: step` to `mcrun solve` or `mcrun compare`.",
                )

    def check_candidates(self, candidates: Sequence[Candidate]) -> None:
        model = self.played_model
        for candidate in candidates:
            table = self.tabulated(candidate.policy)
            reached = model.reached_by(table > 0)
            if (omitted := reached & (model.space.per_state(table) == 0)).any():
                state = model.space.name_state(int(omitted.argmax()))
                raise uncovered(state, candidate.spec.name)

    @cached_property
    def _block_sampler(self) -> BlockSampler:
        return BlockSampler(self.played_model, self.acting, self.stop_rule, self.exploring)

    @cached_property
    def _alias_draws(self) -> AliasDraws:
        return alias_draws(self.played_model, self.exploring)

    @cached_property
    def _ordered_draws(self) -> OrderedDraws:
        assert self.problem.model
        # Up to a horizon, `compare` counts the steps of an idle loop too.
        return ordered_draws(self.problem.model if self.config.horizon else self.played_model)

    @contextmanager
    def world(self, seed: int, progress: Progress, asks_policies: bool = True) -> Iterator[World]:
        draws = self._ordered_draws if self.repeats_luck else self._alias_draws
        yield ModelWorld(self.problem.space, draws)

    @contextmanager
    def blocks(self, seed: int, progress: Progress, helpers: Helpers = ALONE) -> Iterator[Blocks]:
        sampler = self._block_sampler

        def play(number: int, most: int) -> Episodes:
            return sampler.play(stream(seed), number).part(0, most)

        yield Blocks(play, lambda: self.played_model.start, StateTable(self.problem.space))

    def otherwise_share(self, policy: Otherwise, rule: StopRule) -> float:
        space = self.problem.space
        is_covered = np.append(space.per_state(policy.first.tabulate(space)) > 0, True)
        sampler = BlockSampler(self.played_model, policy.tabulate(space), rule, exploring=False)
        steps = sampler.play(stream(self.config.seed), TEST_BLOCK).steps
        return float(1 - is_covered[steps["state"]].mean())

    @contextmanager
    def paired(
        self, candidates: Sequence[Candidate], terms: Terms, progress: Progress
    ) -> Iterator[Paired]:
        space = self.problem.space
        tables = [policy_table(space, policy.tabulate(space)) for policy, _ in candidates]

        def play(terms: Terms, first: int, scores: Floats) -> None:
            world = ModelWorld(space, self._ordered_draws)
            for column in range(len(tables)):
                player = PairedPlayer(
                    world, [column], progress.stop, partial(tables.__getitem__, column)
                )
                player.play(terms, first, scores)

        yield Paired(play, len(candidates), measures=1)

    def transitions(self) -> Transitions:
        return Transitions.of_model(self.played_model, self.acting)
