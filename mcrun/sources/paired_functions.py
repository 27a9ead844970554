"""Paired episodes of a compiled simulator. Each policy takes the quickest way that it can."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats
from mcrun.episodes.acted import Acted
from mcrun.episodes.acting import actor_for, grown_actor, room_for, write_row
from mcrun.episodes.compiled_stepper import CompiledStepper
from mcrun.episodes.found import Entry, Full
from mcrun.episodes.functions import FunctionSimulator
from mcrun.episodes.machine_code import Machine
from mcrun.errors import NotCompiled
from mcrun.progress import Progress
from mcrun.sources.found_policies import Policy
from mcrun.sources.paired import NO_ACTOR, Terms, play_compiled
from mcrun.sources.paired_python import FunctionWorld, PythonPlayer

MOST_STATES = 300_000  # in the tables of all policies together. Past that, Python plays on


class Group(NamedTuple):
    """Policies that are one function, compiled into the step."""

    policies: list[int]
    machine: Machine
    actions: Any


class Tabled:
    """A policy that Python is asked about, once for each state."""

    def __init__(
        self,
        simulator: FunctionSimulator,
        machine: Machine,
        policy: Policy,
        most: int,
        progress: Progress,
    ) -> None:
        def rows(*state: Any) -> Any:
            return (policy(*state),) * 2

        self.stepper, self._most = CompiledStepper(simulator, rows, progress, 0, machine), most
        self.actor = actor_for(simulator.space, np.zeros(0))
        assert self.stepper.found
        self.stepper.found.on_state = self._add_state

    def _add_state(self, state: int, first: int, entry: Entry) -> bool:
        if state == self._most:
            raise Full
        if room := room_for(self.actor, state, first + len(entry.actions)):
            self.actor = grown_actor(self.actor, *room)
        write_row(self.actor, state, first, entry.target)
        return bool(room)


class CompiledPlayer:
    """For one thread. `machine` is for the policies that are in no group, if there is one."""

    def __init__(
        self,
        simulator: FunctionSimulator,
        policies: Sequence[Policy],
        groups: Sequence[Group],
        machine: Machine | None,
        terms: Terms,
        fields: int | None,
        progress: Progress,
    ) -> None:
        self._terms = terms
        self._groups = [(g.policies, Acted(g.machine, g.actions)) for g in groups]
        self._python = PythonPlayer(
            FunctionWorld(simulator, fields, False), policies, terms, progress.stop
        )
        rest = sorted(set(range(len(policies))).difference(*(group.policies for group in groups)))
        self._tabled: dict[int, Tabled | None] = {
            n: machine
            and Tabled(simulator, machine, policies[n], MOST_STATES // len(rest), progress)
            for n in rest
        }

    def play(self, first: int, scores: Floats) -> None:
        for policies, acted in self._groups:
            done = 0
            while done < len(scores):
                acted.source.call["resets"], rest = 0, scores[done:]
                done += play_compiled(
                    acted.source, NO_ACTOR, self._terms, acted.rewards, first + done, rest, policies
                )
                if done < len(scores):  # Python says what is wrong, if anything is
                    self._python.play(first + done, scores[done : done + 1], policies)
                    done += 1
        for policy, tabled in self._tabled.items():
            done = 0
            with suppress(Full, NotCompiled):
                while tabled and done < len(scores):
                    stepper, rest = tabled.stepper, scores[done:]
                    stepper.forget_episode()
                    done += play_compiled(
                        stepper.source,
                        tabled.actor,
                        self._terms,
                        stepper.rewards,
                        first + done,
                        rest,
                        [policy],
                    )
            if done < len(scores):
                self._tabled[policy] = None
                self._python.play(first + done, scores[done:], [policy])
