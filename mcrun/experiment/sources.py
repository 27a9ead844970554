"""A fixed policy's episodes, in numbered blocks, from whichever source the plan has."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

from mcrun.arrays import Floats
from mcrun.episodes.acting import actor_for
from mcrun.episodes.chance import stream
from mcrun.episodes.masks import OnMask
from mcrun.episodes.sampler import Sampler
from mcrun.episodes.stepper import Stepper
from mcrun.episodes.steps import BLOCK_STEPS, Episodes
from mcrun.experiment.plan import Plan
from mcrun.mdp.model import Start
from mcrun.watch import Watch

STEPPED_BLOCK_STEPS = 2048


@dataclass(frozen=True)
class Blocks:
    """`play(number, wanted)` gives at most `wanted` episodes."""

    play: Callable[[int, int], Episodes]
    start: Callable[[], Start]  # how episodes begin, as far as is known so far


class Source:
    def __init__(self, plan: Plan, exploring: bool) -> None:
        self.plan, self.exploring = plan, exploring
        self._stepped_block = max(STEPPED_BLOCK_STEPS, plan.problem.space.pairs // 50)

    @property
    def policy(self) -> Floats:
        policy = self.plan.target if self.plan.behavior is None else self.plan.behavior
        assert policy is not None
        return policy

    @cached_property
    def sampler(self) -> Sampler:
        assert self.plan.played and self.plan.horizon
        return Sampler(self.plan.played, self.policy, self.plan.horizon, self.exploring)

    @contextmanager
    def blocks(
        self, seed: int, watch: Watch, on_mask: OnMask = lambda *_: None
    ) -> Iterator[Blocks]:
        """A model's blocks can be played in any order and again; the others' only in turn."""
        plan, log, model = self.plan, self.plan.log, self.plan.played
        if log:
            parts = log.episodes.blocks(max(BLOCK_STEPS, log.space.pairs))
            yield Blocks(lambda number, _: parts[number], lambda: log.start)
        elif model:
            play = partial(self.sampler.play, stream(seed))
            yield Blocks(lambda number, wanted: play(number).part(0, wanted), lambda: model.start)
        else:
            simulator = plan.problem.simulator
            assert simulator
            with simulator.opened(seed) as env:
                actor = actor_for(simulator.space, self.policy)
                room = self._stepped_block + plan.highest_limit
                stepper = Stepper(simulator, env, seed, actor, watch.stop, room, on_mask)
                yield Blocks(lambda _, wanted: self._step(stepper, wanted, watch), stepper.start)

    def _step(self, stepper: Stepper, wanted: int, watch: Watch) -> Episodes:
        assert self.plan.horizon
        while wanted and stepper.size < self._stepped_block and not watch.stop.requested:
            stepper.play(self.plan.horizon, 0.0, self.exploring)
            wanted -= 1
            watch.has_results |= stepper.size > 0
        return Episodes.of(stepper.take())
