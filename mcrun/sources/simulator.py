"""A simulator: Python steps it, and only playing shows what it does."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from mcrun.arrays import Bools, Floats
from mcrun.assessment.policy_value import PolicyValue, measure
from mcrun.config.settings import Config
from mcrun.envs.problem import Problem
from mcrun.episodes.masks import OnMask, refuse_barred
from mcrun.episodes.stepper import StartCounts, Stepper
from mcrun.episodes.steps import CUT, TRUNCATED, Episodes, Limits
from mcrun.files.inputs import Inputs
from mcrun.learning.learner import Learner
from mcrun.methods.method import Method, Need
from mcrun.progress import Progress
from mcrun.sources.played import PlayedSource
from mcrun.sources.player import Player
from mcrun.sources.source import ALONE, Blocks, Helpers, Training
from mcrun.sources.stepped_blocks import Block, BlockPlayer, SteppedBlocks, block_seed

LONGEST_STEPPED = 1_000_000
BLOCK_STEPS = 16384
TEST_BLOCK = 2**31
TRIAL_SEEDS, TRIAL_EPISODES, TRIAL_STEPS = range(2**30, 2**30 + 4), 10, 20
UNENDED_EPISODES = 200  # a simulator that ends none of so many is taken never to end


class SimulatorSource(PlayedSource):
    runs_python = True

    def __init__(
        self, config: Config, method: Method | None, inputs: Inputs, problem: Problem
    ) -> None:
        assert problem.simulator
        self.simulator = simulator = problem.simulator
        if config.command == "solve":
            why = " with its time limit" if simulator.time_limit else ""
            config.refuse(
                "env",
                f"{simulator.name} can only be stepped{why}: it has no model to solve. "
                "Use `mcrun predict` or `mcrun control`, or give its outcomes to mcrun.model().",
            )
        super().__init__(config, method, inputs, problem)
        self.check_coverage(problem.space.per_state(self.acting) > 0)
        given = filter(None, (self.config.policy, self.config.behavior))
        self._chosen = np.zeros(problem.space.pairs, np.bool_)
        for spec in given:
            self._chosen |= self.policies.chosen(spec, problem)
        self._block_steps = max(BLOCK_STEPS, problem.space.pairs // 12)
        self.set_limits(0, False, LONGEST_STEPPED, max(simulator.time_limit or 0, config.horizon))

    @classmethod
    def lacks(cls, config: Config, problem: Problem | None) -> Mapping[Need, str]:
        assert problem and problem.simulator
        name, remedy = problem.simulator.name, problem.simulator.unplaceable
        why = f"starts in random states, and {name} can't be placed in a state. {remedy}"
        return {**super().lacks(config, problem), **({Need.PLACING: why} if remedy else {})}

    @contextmanager
    def _stepper(
        self,
        seed: int,
        progress: Progress,
        truncation: int = CUT,
        on_mask: OnMask = lambda *_: None,
    ) -> Iterator[Stepper]:
        def checked(state: int, allowed: Bools) -> None:
            refuse_barred(self.problem.space, self._chosen, state, allowed)
            on_mask(state, allowed)

        with self.simulator.opened(seed) as env:
            yield Stepper(self.simulator, env, seed, progress, truncation, checked)

    def check_seeds(self, progress: Progress) -> None:
        """A generator that mcrun can't find gives every run the same luck."""

        def episodes_of(seed: int) -> list[str]:
            limits, episodes = Limits(TRIAL_STEPS, TRIAL_STEPS, CUT), []
            with self._stepper(seed, Progress(progress.stop)) as stepper:
                player = Player(stepper, self.acting, limits, False)
                for _ in range(min(TRIAL_EPISODES, self.config.episodes)):
                    player.seed(0)
                    episodes.append(repr(player.play(1, 1).steps[["pair", "reward"]].tolist()))
            return episodes

        first = episodes_of(TRIAL_SEEDS[0])
        repeats = len(set(first)) > 1 and all(episodes_of(s) == first for s in TRIAL_SEEDS[1:])
        if repeats and not progress.stop.requested:
            self.config.refuse(
                "runs",
                f"{self.simulator.name}'s episodes vary, but are the same for every seed, so runs "
                "would repeat one another. Seed each of its generators from the `seed` that "
                "reset() is given, or use one run.",
            )

    @contextmanager
    def blocks(
        self,
        seed: int,
        progress: Progress,
        on_mask: OnMask = lambda *_: None,
        helpers: Helpers = ALONE,
    ) -> Iterator[Blocks]:
        with self.player(seed, progress) as player:
            blocks = SteppedBlocks(player, on_mask)
            with blocks.opened(helpers.processes, partial(_help, helpers.plan, seed)) as play:
                yield Blocks(play, blocks.starts.start)

    @contextmanager
    def player(self, seed: int, progress: Progress) -> Iterator[BlockPlayer]:
        with self._stepper(seed, progress) as stepper:
            player = Player(stepper, self.acting, self.limits, self.exploring)
            yield BlockPlayer(player, seed, self.exploring, self._block_steps)

    @contextmanager
    def training(self, learner: Learner, seed: int, progress: Progress) -> Iterator[Training]:
        patience = min(UNENDED_EPISODES, self.config.episodes) if self.multiplies_ratios else 0
        starts = StartCounts(self.simulator)

        def test(policy: Floats) -> PolicyValue:
            player = Player(stepper, policy, self.test_limits(learner), False)
            player.seed(block_seed(seed, TEST_BLOCK))
            play = partial(player.play, steps=self._block_steps)
            return measure(play, self.test_episodes(learner), self.config.gamma)

        def feed(until: int) -> None:
            until = min(until, patience) if learner.episodes < patience else until
            learner.play(stepper.source, progress.stop, until)
            starts.add(stepper.starts)
            stepper.starts.clear()
            if 0 < patience == learner.episodes == learner.now["discounted_away"]:
                raise self.never_ends("the simulator's episodes")

        with self._stepper(seed, progress, TRUNCATED, learner.restrict) as stepper:
            yield Training(feed, starts.start, test)

    def inspect(self, episodes: Episodes) -> None:
        super().inspect(episodes)
        if episodes.discounted_away and self.multiplies_ratios:
            raise self.never_ends("some of the simulator's episodes")


@contextmanager
def _help(
    plan: Callable[[], Any], seed: int, progress: Progress
) -> Iterator[Callable[[int], Block]]:
    """In a helper, which doesn't know how many episodes are still wanted."""
    source: SimulatorSource = plan().source
    with source.player(seed, progress) as player:
        yield partial(player.play, most=source.config.episodes)
