"""A simulator: only playing shows what it does, and often which states it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats
from mcrun.assessment.policy_value import PolicyValue, measure
from mcrun.config.policy import policy_name
from mcrun.config.settings import Config
from mcrun.envs.problem import Problem
from mcrun.episodes.found import Actions, FoundStates, Row, even_row
from mcrun.episodes.simulator import uncovered
from mcrun.episodes.stepper import Stepper
from mcrun.episodes.steps import CUT, Episodes, Limits
from mcrun.errors import InputError, shown
from mcrun.files.inputs import Inputs
from mcrun.learning.learner import Learner
from mcrun.learning.predictor import Predictor
from mcrun.mdp.labels import Cells, name_of_state
from mcrun.methods.method import Method, Need
from mcrun.progress import Progress
from mcrun.sources.found_policies import Policy, found_policy
from mcrun.sources.played import USUAL_TESTS, PlayedSource
from mcrun.sources.player import Player
from mcrun.sources.source import ALONE, Blocks, Helpers, Training
from mcrun.sources.stepped_blocks import Block, BlockPlayer, StartCounts, SteppedBlocks

LONGEST_STEPPED = 1_000_000
TEST_BLOCK = 2**31  # far along the seed's stream, where learning never comes
TRIAL_SEEDS, TRIAL_EPISODES, TRIAL_STEPS = range(2**30, 2**30 + 4), 10, 20
UNENDED_EPISODES = 200  # a simulator that ends none of so many is taken never to end


class Candidate(NamedTuple):
    policy: Policy
    spec: Any


class SimulatorSource(PlayedSource, ABC):
    is_simulator = True
    how_to_seed: str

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
        self._by_state: dict[int, Policy] = {}  # by the id of their spec
        super().__init__(config, method, inputs, problem)
        self.check_coverage(problem.space.per_state(self.acting) > 0)
        self.set_limits(0, False, LONGEST_STEPPED, max(simulator.time_limit or 0, config.horizon))

    @classmethod
    def lacks(cls, config: Config, problem: Problem | None) -> Mapping[Need, str]:
        assert problem and problem.simulator
        name, remedy = problem.simulator.name, problem.simulator.unplaceable
        why = f"starts in random states, and {name} can't be placed in a state. {remedy}"
        return {**super().lacks(config, problem), **({Need.PLACING: why} if remedy else {})}

    @abstractmethod
    def stepper(
        self, seed: int, progress: Progress, learner: Learner | None = None
    ) -> AbstractContextManager[Stepper]: ...

    @abstractmethod
    def steps_in(self, block: int) -> int:
        """They grow, so that a short run has many blocks too."""

    def depends_on_earlier_play(self, stepper: Stepper) -> bool:
        return self.exploring and bool(stepper.found)

    def _resolve(self, spec: Any) -> Floats:
        if not self.problem.finds_states:
            return super()._resolve(spec)
        self._by_state[id(spec)] = found_policy(spec, self.policies, self.problem)
        return np.zeros(0)

    @property
    def multiplies_ratios(self) -> bool:
        differs = self.config.behavior not in (None, self.config.policy)
        unlisted = self.problem.finds_states and self.needs(Need.ENDINGS) and differs
        return unlisted or super().multiplies_ratios

    def rows(self, seen: Any, cells: Cells, actions: Actions) -> tuple[Row, Row]:
        """What the target and the behavior do in a state that was just found."""
        config, even = self.config, even_row(len(actions.labels))
        rows: list[Row | None] = []
        for spec in (config.policy, config.behavior):
            row = self._by_state[id(spec)](seen, cells, actions) if spec else None
            if spec and not row and not (self.control and not rows):
                raise uncovered(name_of_state(self.problem.space.columns, cells), policy_name(spec))
            rows.append(row)
        target, behavior = rows[0] or even, rows[1]
        if behavior and behavior is not even and not behavior.probability.all():
            needed = even if self.control else target
            for action in np.flatnonzero((needed.probability > 0) & (behavior.probability == 0)):
                state = name_of_state(self.problem.space.columns, cells)
                self.refuse_behavior(f"action {shown(actions.labels[action])} in {state}")
        return target, behavior or target

    def candidate(self, spec: Any, table: Floats) -> Candidate:
        policy = self._by_state.get(id(spec)) or self._of_table(table)
        columns = self.problem.space.columns

        def complete(seen: Any, cells: Cells, actions: Actions) -> Row:
            if row := policy(seen, cells, actions):
                return row
            if self.control:
                return even_row(len(actions.labels))
            raise uncovered(name_of_state(columns, cells), policy_name(spec))

        return Candidate(complete, spec)

    def learned_candidate(self, policy: Floats, found: FoundStates | None) -> Candidate:
        if not found:
            return Candidate(self._of_table(policy), None)

        def learned(seen: Any, cells: Cells, actions: Actions) -> Row:
            if (state := found.numbers.get(cells)) is None or found.first_pair[state] >= len(
                policy
            ):
                return self.rows(seen, cells, actions)[0]
            return Row.of(policy[found.first_pair[state] : found.first_pair[state + 1]])

        return Candidate(learned, None)

    def _of_table(self, table: Floats) -> Policy:
        """Only Gymnasium's states can be listed."""
        raise NotImplementedError

    def check_seeds(self, progress: Progress) -> None:
        """A generator that mcrun can't find gives every run the same luck."""

        def episodes_of(seed: int) -> list[str]:
            limits, episodes = Limits(TRIAL_STEPS, TRIAL_STEPS, CUT), []
            with self.stepper(seed, Progress(progress.stop)) as stepper:
                player = Player(stepper, self.problem.space, self.acting, limits, False)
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
                f"would repeat one another. {self.how_to_seed}, or use one run.",
            )

    @contextmanager
    def blocks(
        self,
        seed: int,
        progress: Progress,
        learned: Predictor | None = None,
        helpers: Helpers = ALONE,
    ) -> Iterator[Blocks]:
        run = SteppedBlocks(self.simulator, learned, progress, self.exploring)
        with self.shared_out(run, seed, helpers) as blocks, closing(blocks):
            yield Blocks(lambda _, most: run.next(blocks, most), run.starts.start, run.found)

    @contextmanager
    def shared_out(
        self, run: SteppedBlocks, seed: int, helpers: Helpers
    ) -> Iterator[Generator[Block, None, None]]:
        with self.stepper(seed, run.progress) as stepper:
            yield run.by_processes(
                self.block_player(stepper, seed),
                helpers.processes,
                partial(_help, helpers.plan, seed),
                partial(self.depends_on_earlier_play, stepper),
            )

    def block_player(self, stepper: Stepper, seed: int) -> BlockPlayer:
        player = Player(stepper, self.problem.space, self.acting, self.limits, self.exploring)
        return BlockPlayer(player, seed, self.steps_in)

    @contextmanager
    def training(self, learner: Learner, seed: int, progress: Progress) -> Iterator[Training]:
        patience = min(UNENDED_EPISODES, self.config.episodes) if self.multiplies_ratios else 0
        starts = StartCounts(self.simulator)

        def test(policy: Floats) -> PolicyValue:
            if stepper.found and stepper.found.full:
                return PolicyValue()
            stepper.acting = lambda *state: (self.rows(*state)[0],) * 2
            player = Player(stepper, learner.space, policy, self.test_limits(learner), False)
            player.seed(seed, TEST_BLOCK)
            seen = np.append(learner.estimated_states(), False)
            play = partial(player.play, steps=self.steps_in(TEST_BLOCK))
            # Beside a given policy it is measured again, and these only meet the unseen states.
            episodes = self.test_episodes(learner)
            episodes = min(episodes, USUAL_TESTS) if self.config.policy else episodes
            return measure(play, episodes, self.config.gamma, seen)

        def feed(until: int) -> None:
            until = min(until, patience) if learner.episodes < patience else until
            try:
                learner.play(stepper.source, progress.stop, until)
            finally:
                learner.space = stepper.found.space() if stepper.found else learner.space
                starts.add(stepper.take_starts(), learner.space.states)
            if 0 < patience == learner.episodes == learner.now["discounted_away"]:
                raise self.never_ends("the simulator's episodes")

        with self.stepper(seed, progress, learner) as stepper:
            if stepper.found:
                stepper.found.on_state = learner.add_state
            yield Training(feed, starts.start, test, stepper.found)

    def inspect(self, episodes: Episodes) -> None:
        super().inspect(episodes)
        if episodes.discounted_away and self.multiplies_ratios:
            raise self.never_ends("some of the simulator's episodes")
        if episodes.discounted_away and self.config.command == "predict":
            self._refuse_growth(episodes)

    def _refuse_growth(self, episodes: Episodes) -> None:
        """The tail is too short for rewards that grow nearly as fast as the discount shrinks."""
        steps, (counted, limit, _) = episodes.steps, self.limits
        first = episodes.offsets[:-1][np.diff(episodes.offsets) == limit][:1]
        for rewards in (np.abs(steps["reward"][at : at + limit]) for at in first):
            usual, late = rewards[:counted].max(), rewards[-3:].min()
            if usual and late * self.config.gamma ** (limit - counted) > 1e-4 * usual:
                raise InputError(
                    f"the rewards grow from {usual:.3g} to {late:.3g}, so the discount doesn't "
                    "make the later ones negligible. Give a `horizon`, or use `mcrun compare`."
                )


@contextmanager
def _help(
    plan: Callable[[], Any], seed: int, progress: Progress
) -> Iterator[Callable[[int], Block]]:
    """In a helper, which doesn't know how many episodes are still wanted."""
    source: SimulatorSource = plan().source
    with source.stepper(seed, progress) as stepper:
        player = source.block_player(stepper, seed)
        yield lambda number: player.play(number, source.config.episodes).named()
