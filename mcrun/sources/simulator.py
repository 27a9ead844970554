"""A simulator as a source. Only playing shows what it does, and often which states it has."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from mcrun.arrays import Floats
from mcrun.compiling.kernels import DISABLED
from mcrun.config.policy import PolicySpec
from mcrun.config.settings import Config
from mcrun.episodes.policy_table import MIXED, Choice, even_choice
from mcrun.episodes.rng import SIMULATOR, stream
from mcrun.episodes.steps import DISCOUNTED_AWAY, GOES_ON, Episodes
from mcrun.episodes.stopping import (
    FIRST_PROBE,
    GROWN,
    LONGEST,
    NEGLIGIBLE,
    Extent,
    StopRule,
    cut_after,
    for_test,
)
from mcrun.errors import InputError, NotCompiled, SimulatorError, shown
from mcrun.files.inputs import Inputs
from mcrun.learning.learner import Learner
from mcrun.mdp.space import name_of_state
from mcrun.messages import Message
from mcrun.methods.method import Method, Need
from mcrun.playing.blocks import Block, StartCounts, SteppedBlocks, play_block
from mcrun.playing.fixed_policy import Player
from mcrun.playing.folding import CompiledPlayer, Group, PythonPlayer, compiled_group
from mcrun.playing.paired import STATUS, Paired, Terms
from mcrun.policies.policy import Otherwise, Policy, Refusal, Uniform
from mcrun.problems.problem import Problem
from mcrun.progress import Progress
from mcrun.sources.played import TEST_BLOCK, Candidate, PlayedSource
from mcrun.sources.source import ALONE, Blocks, Helpers, not_compiled
from mcrun.user_code.origin import reported
from mcrun.worlds.compiled import CompiledWorld
from mcrun.worlds.functions import FunctionSimulator
from mcrun.worlds.machine_code import Machine, machine_for
from mcrun.worlds.python import PythonWorld, SimulatorWorld
from mcrun.worlds.states import Options, State, StateTable, uncovered, uniform_options
from mcrun.worlds.world import World

# For the check that different seeds give different episodes.
TRIAL_SEEDS = range(2**30, 2**30 + 4)
TRIAL_EPISODES = 10
TRIAL_STEPS = 20

# For the share of the steps in which a table has no action.
WALK_EPISODES = 1000
WALK_STEPS = 10_000

EPISODES_IN_PYTHON = 20_000  # the default for a fitted model, where the step isn't compiled

CHEAP_ROLLOUTS = 10_000_000  # the tries that a comparison may always take, for each policy
EPISODES_WITH_ROLLOUTS = 30

PROBES = 2  # episodes of each policy, which are played far past a discount's tail


class SimulatorSource(PlayedSource):
    """Plain functions are played as machine code where Numba can, and all else in Python."""

    is_simulator = True
    endless_after = 200

    def __init__(
        self, config: Config, method: Method | None, inputs: Inputs, problem: Problem
    ) -> None:
        assert problem.simulator
        self.simulator = simulator = problem.simulator
        if config.command == "solve":
            why = " with its time limit" if simulator.time_limit else ""
            config.refuse(
                "env",
                f"{simulator.name} can only be stepped{why}: it has no model to solve. Use `mcrun "
                "predict` or `mcrun control`, or list its outcomes for mcrun.model(outcomes=...).",
            )
        if not simulator.lists_actions and config.command != "compare":
            config.refuse(
                "env",
                f"{simulator.name} has no list of actions, which `mcrun {config.command}` needs. "
                "Give `actions` to mcrun.simulator, or use `mcrun compare`.",
            )
        super().__init__(config, method, inputs, problem)
        self.known_start = simulator.given_starts.listed if simulator.given_starts else None
        if not isinstance(simulator, FunctionSimulator):  # Gymnasium is slow, above all to seed
            self.cheap_steps = 100_000
            self.cheap_episodes = 1000
        if by_rollouts := self.reader.by_rollouts:  # then each step takes many
            most = max(policy.spec.rollouts for policy in by_rollouts)
            self.cheap_steps = min(max(CHEAP_ROLLOUTS // most, 2000), self.cheap_steps)
            self.usual_episodes = EPISODES_WITH_ROLLOUTS
        self._why_not_compiled = ""
        self._all_folded = False  # whether all candidates have been compiled into the step
        if self.needs(Need.COUNTS) and "episodes" not in config.request.given and not self.machine:
            self.config = self.config.with_keys(episodes=EPISODES_IN_PYTHON)
        self.check_coverage(problem.space.per_state(self.acting) > 0)
        self.set_stop_rule(Extent(LONGEST, time_limit=max(simulator.time_limit, config.horizon)))

    @classmethod
    def lacks(cls, config: Config, problem: Problem | None) -> Mapping[Need, str]:
        assert problem and problem.simulator
        simulator = problem.simulator
        lacks = {}
        if simulator.why_not_placed:
            lacks[Need.PLACING] = (
                f"starts in random states, and {simulator.name} can't be placed in a state. "
                f"{simulator.why_not_placed}"
            )
        if simulator.why_not_restored:
            why = simulator.why_not_restored
            lacks[Need.BRANCHING] = f"tries each action on the same luck, and {why}"
        if not (isinstance(simulator, FunctionSimulator) and simulator.has_whole_states):
            lacks[Need.COUNTS] = (
                "needs a log, a model, or a simulator of plain functions that has no `observe`"
            )
        return lacks

    @classmethod
    def suits(cls, problem: Problem) -> list[Need]:
        assert problem.simulator
        return [] if problem.simulator.why_not_restored else [Need.COUNTS, Need.BRANCHING]

    # Compiled or not.

    @property
    def machine(self) -> Machine | None:
        """The simulator's machine code. It takes a second, so it is made only once it is wanted."""
        return None if self.why_in_python else self._machine

    @cached_property
    def _machine(self) -> Machine | None:
        if DISABLED or not isinstance(self.simulator, FunctionSimulator):
            return None
        if not self.simulator.lists_actions:  # it is compiled only together with a policy
            return None
        try:
            return machine_for(self.simulator)
        except NotCompiled as error:
            self._why_not_compiled = str(error)
            return None

    @property
    def runs_python(self) -> bool:
        return bool(self.why_in_python) or not (self._all_folded or self.machine)

    @property
    def wants_processes(self) -> bool:
        return not self.machine or self.machine.grows_lists

    @property
    def run_notes(self) -> list[Message]:
        if self.runs_python and self._why_not_compiled:
            return [not_compiled(self.simulator.name, self._why_not_compiled)]
        for policy in self.reader.by_rollouts:
            if policy.why_not_compiled:
                return [not_compiled(policy.spec.name, policy.why_not_compiled)]
        return super().run_notes

    # Its world.

    @contextmanager
    def world(
        self, seed: int, progress: Progress, asks_policies: bool = True
    ) -> Iterator[SimulatorWorld]:
        simulator = self.simulator
        if self.machine:
            with reported(simulator.name, SimulatorError):
                yield self._compiled_world(seed, progress, asks_policies)
        else:
            states = self._states(asks_policies)
            describe = self.describe if asks_policies else uniform_options
            with simulator.opened(seed, self.paired_measures()) as simulation:
                yield PythonWorld(simulator, simulation, states, describe, progress)

    def _compiled_world(
        self, seed: int, progress: Progress, asks_policies: bool = True
    ) -> CompiledWorld:
        assert self.machine and isinstance(self.simulator, FunctionSimulator)
        states = self._states(asks_policies)
        describe = self.describe if asks_policies else uniform_options
        measures = self.paired_measures()
        world = CompiledWorld(self.simulator, self.machine, states, describe, progress, measures)
        world.simulation.luck.counter = stream(seed, SIMULATOR)
        if self.repeats_luck:
            world.simulation.bits.expect_repeats()
        return world

    def _states(self, asks_policies: bool = True) -> StateTable:
        policies = [self.behavior_policy, *(candidate.policy for candidate in self.candidates)]
        are_uniform = all(policy in (None, Uniform()) for policy in policies)
        usual = self.simulator.usual_options() if are_uniform or not asks_policies else None
        return StateTable(self.problem.space, usual)

    def describe(self, state: State) -> Options:
        """Asks the target and the behavior what they do in a state that play has come to."""
        labels = state.actions.labels
        even = even_choice(len(labels))
        target = even
        if self.candidates:
            choice = self.candidates[0].policy.choice(state)
            if choice:
                target = choice
            elif not self.control:
                target = self._no_choice(state, self.candidates[0].spec)
        if not self.behavior_policy:
            return Options(labels, target, target)

        behavior = self.behavior_policy.choice(state)
        if not behavior:
            assert self.config.behavior
            return Options(labels, target, self._no_choice(state, self.config.behavior))
        if behavior is not even:
            needed = even if self.control else target
            for action in np.flatnonzero((needed.probability > 0) & (behavior.probability == 0)):
                self.refuse_behavior(f"action {shown(labels[action])} in {self._name(state)}")
        return Options(labels, target, behavior)

    def _no_choice(self, state: State, spec: PolicySpec) -> Choice:
        """An exploring start may come to any listed state. It fails only if the policy must act."""
        if self.problem.finds_states:
            raise uncovered(self._name(state), spec.name)
        return Choice(np.zeros(len(state.actions.labels)), MIXED)

    def _name(self, state: State) -> str:
        return name_of_state(self.problem.space.columns, state.cells)

    # A fixed policy.

    @contextmanager
    def blocks(self, seed: int, progress: Progress, helpers: Helpers = ALONE) -> Iterator[Blocks]:
        starts = StartCounts(self.known_start)
        run = SteppedBlocks(self.simulator.name, self._states(), starts, progress, self.exploring)
        with self._shared_out(run, seed, helpers) as blocks, closing(blocks):
            yield Blocks(lambda _, most: run.next(blocks, most), starts.start, run.states)

    @contextmanager
    def _shared_out(
        self, run: SteppedBlocks, seed: int, helpers: Helpers
    ) -> Iterator[Generator[Block, None, None]]:
        progress = run.progress
        others = helpers.processes
        if self.exploring and self.simulator.learns_its_starts:  # a block depends on those before
            others = 0
        if self.wants_processes:
            with self.world(seed, progress) as world:
                task = partial(_blocks_task, helpers.plan, seed)
                yield run.by_processes(self.player(world, progress), seed, others, task)
            return

        def new_player() -> Player:
            return self.player(self._compiled_world(seed, progress), progress)

        with reported(self.simulator.name, SimulatorError):
            yield run.by_threads(new_player, seed, threads=1 + others)

    def player(self, world: World, progress: Progress) -> Player:
        """Returns the player of the blocks."""
        return Player(world, self.acting, self.stop_rule, self.exploring, progress.stop)

    def unseen_share(self, world: World, learner: Learner, seed: int, policy: Floats) -> float:
        assert isinstance(world, SimulatorWorld)
        if world.states.is_full or self.config.test_episodes == 0:
            return math.nan

        def by_target(state: State) -> Options:
            options = self.describe(state)
            return options._replace(behavior=options.target)

        seen = np.append(learner.estimated_states(), False)
        learner.states = world.states.frozen()  # the states that are found here are not its own
        world.describe = by_target
        rule = for_test(self.config.gamma, self.stop_rule, 0, self.config.horizon)
        rule = cut_after(min(rule.limit, WALK_STEPS))
        player = Player(world, policy, rule, False, world.progress.stop)
        player.seed(seed, TEST_BLOCK)
        states = player.play(WALK_EPISODES, self.cheap_steps // 10).steps["state"]
        return float(1 - seen.take(states, mode="clip").mean()) if len(states) else math.nan

    def otherwise_share(self, policy: Otherwise, rule: StopRule) -> float:
        steps = matched = 0
        with self.simulator.opened(self.config.seed) as simulation:
            draws = np.random.default_rng(self.config.seed)
            # A table may be meant for rare states, so one that doesn't match gets more chances.
            while steps < (WALK_STEPS if matched else 10 * WALK_STEPS):
                simulation.reset()
                for _ in range(min(rule.limit, WALK_STEPS)):
                    state = simulation.state()
                    own = policy.first.choice(state)
                    choice = own or policy.second.choice(state) or Uniform().choice(state)
                    steps += 1
                    matched += own is not None
                    action = state.actions.values[choice.draw(draws.random())]
                    if simulation.step(action)[2] != GOES_ON:
                        break
        return 1 - matched / steps

    def long_enough(self, paired: Paired, terms: Terms) -> Terms:
        """A few episodes are played far past the tail. If they end or pay there, all will be."""
        rule = terms.stop_rule
        probe = min(FIRST_PROBE, self.cheap_steps // 4)
        if rule.at_limit != DISCOUNTED_AWAY or rule.limit >= probe:
            return terms
        longer = terms._replace(stop_rule=rule._replace(limit=probe))

        def played(own: Terms) -> Floats:
            scores = paired.new_scores(PROBES)
            paired.play(own, 0, scores)
            return scores

        short = played(terms)
        if not (short[:, :, STATUS] == DISCOUNTED_AWAY).any():
            return terms
        try:
            long = played(longer)
        except (InputError, SimulatorError):  # rewards that compound may overflow so far out
            return terms
        has_ended = (long[:, :, STATUS] != short[:, :, STATUS]).any()
        is_same = np.allclose(long[:, :, 0], short[:, :, 0], rtol=GROWN * NEGLIGIBLE, atol=0)
        return terms if is_same and not has_ended else longer

    # Several policies.

    @contextmanager
    def paired(
        self, candidates: Sequence[Candidate], terms: Terms, progress: Progress
    ) -> Iterator[Paired]:
        simulator = self.simulator
        policies = list(map(self._completed, candidates))
        measures = self.paired_measures()
        sizes = len(policies), 1 + len(measures or ())
        groups = self._groups(candidates)
        is_compiled = sum(len(group.columns) for group in groups) == len(policies)
        self._all_folded = is_compiled and not vars(self).get("_machine")

        if self.runs_python:
            with simulator.opened(0, measures) as simulation:
                by_column = dict(enumerate(policies))
                player = PythonPlayer(simulator, simulation, by_column, terms, progress)
                if player.repeats():
                    yield Paired(player.play, *sizes, "processes", check=simulation.check_measured)
                else:
                    note = (
                        f"The seed doesn't decide {simulator.name}'s episodes. So the policies "
                        f"meet different luck, and one core plays them. {simulator.how_to_seed}."
                    )
                    yield Paired(player.play, *sizes, "here", (note,), simulation.check_measured)
            return

        assert isinstance(simulator, FunctionSimulator)
        machine = None if is_compiled else self.machine
        own = threading.local()

        def play(terms: Terms, first: int, scores: Floats) -> None:
            if not hasattr(own, "player"):
                setting = terms, measures, progress
                own.player = CompiledPlayer(simulator, machine, policies, groups, setting)
            with reported(simulator.name, SimulatorError):
                own.player.play(terms, first, scores)

        machines = [machine, *(group.machine for group in groups)]
        tries = [policy.machine for policy in self.reader.by_rollouts]
        would_wait = not all(tries) or any(one and one.grows_lists for one in machines + tries)
        yield Paired(play, *sizes, "processes" if would_wait else "threads")

    def _completed(self, candidate: Candidate) -> Policy:
        """Returns a policy that acts in every state, or else refuses the state."""
        if candidate.policy == Uniform() or self.control or not self.simulator.lists_actions:
            return candidate.policy
        refusal = Refusal(candidate.spec.name, list(self.problem.space.columns))
        return Otherwise(candidate.policy, refusal)

    def _groups(self, candidates: Sequence[Candidate]) -> list[Group]:
        """Compiles the candidates that are a plain function into the step, where it can."""
        if DISABLED or self.why_in_python or not isinstance(self.simulator, FunctionSimulator):
            return []
        alike: dict[Any, dict[int, Any]] = defaultdict(dict)
        for column, (_, spec) in enumerate(candidates):
            if rule := self.reader.plain_function(spec):
                given = self.reader.parameters(rule)
                alike[self.reader.function(rule).plain, *sorted(given)][column] = given
        groups = []
        for (function, *_), parameters in alike.items():
            try:
                groups.append(compiled_group(self.simulator, function, parameters))
            except NotCompiled as error:
                if not self.simulator.lists_actions:  # otherwise the simulator alone may compile
                    self._why_not_compiled = str(error)
        return groups

    # Checks that only play can make.

    @property
    def multiplies_ratios(self) -> bool:
        differs = self.config.behavior not in (None, self.config.policy)
        if self.problem.finds_states and self.needs(Need.ENDINGS) and differs:
            return True
        return super().multiplies_ratios

    def check_seeds(self, progress: Progress) -> None:
        """A generator that mcrun can't find would give every run the same luck."""

        def episodes_of(seed: int) -> list[str]:
            episodes = []
            with self.world(seed, Progress(progress.stop)) as world:
                player = Player(world, self.acting, cut_after(TRIAL_STEPS), False, progress.stop)
                for _ in range(min(TRIAL_EPISODES, self.config.episodes)):
                    player.seed(0, 0)
                    episodes.append(repr(player.play(1, 1).steps[["pair", "reward"]].tolist()))
            return episodes

        first = episodes_of(TRIAL_SEEDS[0]) if self.runs_python else []
        repeats = len(set(first)) > 1 and all(episodes_of(s) == first for s in TRIAL_SEEDS[1:])
        if repeats and not progress.stop.requested:
            self.config.refuse(
                "runs",
                f"{self.simulator.name}'s episodes vary, but are the same for every seed, so runs "
                f"would repeat one another. {self.simulator.how_to_seed}, or use one run.",
            )

    def inspect(self, episodes: Episodes) -> None:
        super().inspect(episodes)
        if episodes.discounted_away and self.multiplies_ratios:
            raise self.never_ends("some of the simulator's episodes")
        if episodes.discounted_away and self.config.command == "predict":
            self._refuse_growth(episodes)

    def _refuse_growth(self, episodes: Episodes) -> None:
        """The tail is too short for rewards that grow nearly as fast as the discount shrinks."""
        rule = self.stop_rule
        for first in episodes.offsets[:-1][episodes.lengths == rule.limit][:1]:
            rewards = np.abs(episodes.steps["reward"][first : first + rule.limit])
            usual = rewards[: rule.counted].max()
            late = rewards[-3:].min()
            if usual and late * self.config.gamma ** (rule.limit - rule.counted) > 1e-4 * usual:
                raise InputError(
                    f"the rewards grow from {usual:.3g} to {late:.3g}, so the discount doesn't "
                    "make the later ones negligible. Give a `horizon`, or use `mcrun compare`."
                )


@contextmanager
def _blocks_task(plan: Any, seed: int, progress: Progress) -> Iterator[Callable[[int], Block]]:
    """The task of playing blocks. A helper doesn't know how many episodes are still wanted."""
    source: SimulatorSource = plan.made(progress).source
    with source.world(seed, progress) as world:
        player = source.player(world, progress)
        yield lambda number: play_block(player, seed, number, source.config.episodes).portable()
