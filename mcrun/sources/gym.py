"""A Gymnasium-style environment, which Python steps."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from mcrun.arrays import Bools, Floats
from mcrun.config.policy import bases_of, is_function_spec, policy_file, policy_name
from mcrun.config.settings import Config
from mcrun.envs.problem import Problem
from mcrun.episodes.found import Actions, Row
from mcrun.episodes.gym_stepper import GymStepper
from mcrun.episodes.masks import refuse_barred, spread_over
from mcrun.episodes.simulator import GymSimulator
from mcrun.episodes.stepper import Stepper
from mcrun.episodes.steps import CUT, TRUNCATED
from mcrun.errors import InputError, shown
from mcrun.learning.learner import Learner
from mcrun.mdp.labels import Cells
from mcrun.methods.method import Need
from mcrun.progress import Progress
from mcrun.sources.found_policies import Policy
from mcrun.sources.paired import Paired, Terms
from mcrun.sources.paired_python import GymWorld, PythonPlayer
from mcrun.sources.simulator import Candidate, SimulatorSource

BLOCK_STEPS, GROWING_BLOCKS = 16384, 512


class GymSource(SimulatorSource):
    simulator: GymSimulator
    how_to_seed = "Seed each of its generators from the `seed` that reset() is given"

    @classmethod
    def lacks(cls, config: Config, problem: Problem | None) -> Mapping[Need, str]:
        why = (
            "tries each action on the same luck, and a Gymnasium environment can't be put back "
            "for that, as a model or a mcrun.simulator can"
        )
        return {**super().lacks(config, problem), Need.BRANCHING: why}

    @cached_property
    def _chosen(self) -> Bools:
        chosen = np.zeros(self.problem.space.pairs, np.bool_)
        for spec in filter(None, (self.config.policy, self.config.behavior)):
            chosen |= self.policies.chosen(spec, self.problem)
        return chosen

    @contextmanager
    def stepper(
        self, seed: int, progress: Progress, learner: Learner | None = None
    ) -> Iterator[Stepper]:
        def on_mask(state: int, allowed: Bools) -> None:
            refuse_barred(self.problem.space, self._chosen, state, allowed)
            if learner:
                learner.restrict(state, allowed)

        truncation = TRUNCATED if learner else CUT
        with self.simulator.opened(seed) as env:
            yield GymStepper(self.simulator, self.rows, progress, env, seed, truncation, on_mask)

    def steps_in(self, block: int) -> int:
        return BLOCK_STEPS * min(block + 1, GROWING_BLOCKS) // GROWING_BLOCKS

    def depends_on_earlier_play(self, stepper: Stepper) -> bool:
        """Exploring starts do, where they wait for the states' masks."""
        assert isinstance(stepper, GymStepper)
        return self.exploring and bool(stepper.found or stepper.masks.known)

    def _of_table(self, table: Floats) -> Policy:
        space, simulator = self.problem.space, self.simulator

        def policy(seen: Any, cells: Cells, actions: Actions) -> Row | None:
            state, allowed = simulator.row_of(cells), np.isin(space.actions, actions.labels)
            share = table[space.first_pair[state] : space.first_pair[state + 1]]
            if not share.any():
                return None
            spread = spread_over(allowed, share)[allowed]
            if not abs(spread.sum() - 1) < 1e-6:
                refuse_barred(space, table > share.min(), state, allowed)
            return Row.of(spread)

        return policy

    def measures(self) -> list[str]:
        return [name for name in dict.fromkeys(self.config.measures) if name != "reward"]

    @contextmanager
    def paired(
        self, candidates: Sequence[Candidate], terms: Terms, progress: Progress
    ) -> Iterator[Paired]:
        simulator, measures = self.simulator, self.measures()
        for spec in [] if simulator.axes else [candidate.spec for candidate in candidates]:
            if any(policy_file(base) and not is_function_spec(base) for base in bases_of(spec)):
                raise InputError(
                    f"{policy_name(spec)} is a table, and {simulator.name}'s observations aren't "
                    "whole numbers. Give the `bins` that it was made with."
                )

        def check(zeros: list[str]) -> None:
            for name in sorted(world.missing.intersection(zeros)):
                raise InputError(
                    f"measures: no step's info has {shown(name)}. {world.advice(name)}"
                )

        with simulator.opened(0) as env:
            world = GymWorld(simulator, env, measures, terms)
            player = PythonPlayer(world, [c.policy for c in candidates], terms, progress.stop)
            play = partial(player.play, policies=range(len(candidates)))
            note = (
                f"The seed of `reset` doesn't decide {simulator.name}'s episodes. So the policies "
                f"meet different luck, and one core plays them. {self.how_to_seed}."
            )
            if player.repeats(len(measures)):
                yield Paired(play, "processes", check=check)
            else:
                yield Paired(play, "here", (note,), check)
