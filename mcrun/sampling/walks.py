"""Walks show which states a policy comes to, and so which of them are worth sampling."""

from functools import cache
from typing import NamedTuple

import numpy as np

from mcrun.arrays import Int32, Ints, Records, Struct, copied
from mcrun.episodes.policy_table import EVEN
from mcrun.episodes.rng import Rng, random_bits, random_number, stream
from mcrun.episodes.steps import ENDED, FAILED, GOES_ON, NONE
from mcrun.jit import Kernel, inline, kernel
from mcrun.mdp.model import Start
from mcrun.progress import Pace, Progress
from mcrun.sampling.samples import Sampler, SampleTables
from mcrun.worlds.world import RepeatingHandle


class Route(NamedTuple):
    """How to walk."""

    steps: int  # of all the walks together. To begin one counts as a step
    longest: int  # the steps of one walk
    patience: int  # a walk ends once it has taken so many steps in states that have no choice
    epsilon: float  # how often it acts at random


class Place(Struct):
    """What the walks have found out about a state."""

    visits: Int32  # on the latest route
    starts: Int32  # on all routes


class Walk(Struct):
    """Where the loop is."""

    rng: Rng
    steps: int  # on the present route
    is_open: bool  # whether a walk is under way, which the next four describe
    state: int
    length: int
    new_steps: int
    habit: int  # the place of its latest action that wasn't random, or NONE
    settled: int  # the episodes, on all routes, that were over before any decision
    settled_rewards: float


class Walker:
    """Walks in the world of a sampler. Its steps count toward that sampler's limit."""

    def __init__(self, sampler: Sampler, seed: int) -> None:
        self.sampler = sampler
        self._walk = Walk.new(rng=Rng.new(counter=stream(seed)))
        self._places = Place.array(0)
        self._pace = Pace()

    def walk(self, choice: Ints, route: Route, progress: Progress) -> Ints:
        """Returns the visits to each state.

        `choice` has the pair to take in each of the first states. Where it has none, or NONE, the
        given policy acts.
        """
        sampler = self.sampler
        world = sampler.world
        walk = self._walk
        walk.steps = 0
        walk.is_open = False
        self._places["visits"] = 0
        left = sampler.cursor.most_steps - sampler.cursor.steps
        route = route._replace(steps=min(route.steps, left))
        loop = _loop(world.kind)
        while walk.steps < route.steps and not progress.stop.requested:
            if len(self._places) < len(sampler.tables.states):
                self._places = copied(self._places, len(sampler.tables.states))
            arguments = sampler.tables, self._places, choice, route, walk
            before = walk.steps
            with self._pace.timing() as work:
                world.run(loop, *arguments, work, stop=progress.stop)
            sampler.cursor.steps += walk.steps - before
            progress.advance(walk.steps - before)
        return self._column("visits")

    def _column(self, name: str) -> Ints:
        return np.array(copied(self._places, self.sampler.world.states.count)[name], np.int64)

    def start(self) -> Start:
        """Returns how the walks have begun."""
        walk = self._walk
        starts = self._column("starts").astype(np.float64)
        total = max(starts.sum() + walk.settled, 1)
        if not walk.settled:
            return Start(starts / total)
        return Start(starts / total, ((walk.settled / total, walk.settled_rewards / walk.settled),))


@cache
def _loop(_world: type) -> Kernel[..., None]:
    def walk_on(
        world: RepeatingHandle,
        own: SampleTables,
        places: Records,
        choice: Ints,
        route: Route,
        walk: Walk,
        work: int,
    ) -> None:
        pause = min(walk.steps + work, route.steps)
        while walk.steps < pause and not world.needs_room():
            if walk.is_open:
                _arrive(choice, places, walk)
            if walk.length >= route.longest or walk.new_steps > route.patience:
                walk.is_open = False

            world.seek(random_bits(walk.rng))
            if walk.is_open:
                pair = _pair_for(own, choice, route.epsilon, walk)
                _, walk.state, status = world.step(pair, walk.rng)
                walk.length += 1
            else:
                status = _begin(world, walk)
            if status == FAILED:
                return
            walk.is_open = status == GOES_ON
            walk.steps += 1

    return kernel(walk_on)


@inline
def _begin(world: RepeatingHandle, walk: Walk) -> int:
    reward, walk.state, status = world.reset(walk.rng)
    walk.length = 0
    walk.new_steps = 0
    walk.habit = NONE
    if status == ENDED:
        walk.settled += 1
        walk.settled_rewards += reward
    return status


@inline
def _arrive(choice: Ints, places: Records, walk: Walk) -> None:
    place = places[walk.state]
    place.visits += 1
    place.starts += walk.length == 0
    walk.new_steps += not _has_choice(choice, walk.state)


@inline
def _has_choice(choice: Ints, state: int) -> bool:
    return state < len(choice) and bool(choice[state] != NONE)


@inline
def _pair_for(own: SampleTables, choice: Ints, epsilon: float, walk: Walk) -> int:
    """Where no policy has a choice, the walk keeps to one action, as far as it can.

    Random actions would scatter it over so many states that none came twice.
    """
    row = own.given.rows[walk.state]
    explores = random_number(walk.rng) < epsilon
    u = random_number(walk.rng)
    if _has_choice(choice, walk.state):
        pair = choice[walk.state]
    elif row.only_pair == EVEN and epsilon and 0 <= walk.habit < row.actions:
        pair = row.first_pair + walk.habit
    else:
        pair = own.given.draw(walk.state, u)
    walk.habit = pair - row.first_pair
    if explores:
        return own.given.draw_any(walk.state, random_number(walk.rng))
    return int(pair)
