"""The loop that plays a fixed policy in a world, and keeps its episodes."""

from contextlib import suppress
from functools import cache

import numpy as np

from mcrun.arrays import Bools, Floats, Ints, Records, Struct, copied
from mcrun.compiling.helpers import on_stack, write_back
from mcrun.episodes import policy_table as tables
from mcrun.episodes.policy_table import EVEN, PolicyTable, policy_table
from mcrun.episodes.rng import Rng, counter_at, random_number, stream
from mcrun.episodes.steps import CUT, DISCOUNTED_AWAY, FAILED, GOES_ON, Episodes, Step
from mcrun.episodes.stopping import StopRule
from mcrun.jit import Kernel, inline, kernel
from mcrun.progress import Pace, Stop
from mcrun.worlds.states import Options, Room, StateTable, TableFull
from mcrun.worlds.world import Handle, World

SPARE_STEPS = 4096  # for the episode that passes a block's end


class FollowingPolicy:
    """The table of a policy that acts. It gets a row for each state that is found from now on."""

    def __init__(self, states: StateTable, probability: Floats) -> None:
        self.table = policy_table(states.space(), probability)
        states.lead(self)

    def resize(self, room: Room) -> None:
        self.table = tables.grown(self.table, room.states, room.pairs)

    def write(self, states: range, first_pair: int, options: Options) -> None:
        tables.write_rows(self.table, states, first_pair, options.behavior)

    def restrict(self, state: int, legal: Bools, options: Options) -> None:
        tables.restrict_row(self.table, state, legal, options.behavior)


class Played(Struct):
    """How far the loop has come."""

    rng: Rng
    most_episodes: int  # it begins no new episode once it has so many
    most_steps: int  # or so many steps
    episodes: int  # that are finished, as are the next three
    steps: int
    cut: int
    discounted_away: int
    is_open: bool  # whether an episode is under way, which the last three describe
    length: int
    state: int
    status: int


class Player:
    """Plays one policy, given by its `probability` for each pair that the world has so far."""

    def __init__(
        self, world: World, probability: Floats, stop_rule: StopRule, exploring: bool, stop: Stop
    ) -> None:
        self.world = world
        self.starts: Ints = np.zeros(0, np.int64)  # where the latest episodes were reset to
        self._policy = FollowingPolicy(world.states, probability)
        self._loop = _loop(exploring, world.kind)
        self._stop_rule = stop_rule
        self._stop = stop
        self._rng = Rng.new()
        self._pace = Pace()

    def seed(self, seed: int, block: int) -> None:
        """Decides the policy's own draws."""
        self._rng.counter = counter_at(stream(seed), block)

    def play(self, episodes: int, steps: int, spare: Records = ()) -> Episodes:
        """Plays whole episodes, until it has so many `episodes` or `steps`.

        It has fewer after a stop, or once the table of states is full. The steps are written into
        the `spare` array, if that is large enough.
        """
        room = spare
        if len(room) < steps + SPARE_STEPS:
            room = np.empty(steps + SPARE_STEPS, Step.layout)
        played = Played.new(rng=self._rng, most_episodes=episodes, most_steps=steps)
        starts = [np.zeros(0, np.int64)]
        with suppress(TableFull):
            while played.episodes < episodes and played.steps < steps and not self._stop.requested:
                if played.steps + played.length == len(room):
                    room = copied(room, 2 * len(room))
                arguments = self._policy.table, self._stop_rule, room, played
                try:
                    with self._pace.timing() as work:
                        self.world.run(self._loop, *arguments, work, stop=self._stop)
                finally:
                    starts.append(self.world.latest_starts)
        self._rng = played.rng
        self.starts = np.concatenate(starts)[: played.episodes]
        return Episodes(room[: played.steps], played.episodes, played.discounted_away, played.cut)


@cache
def _loop(exploring: bool, _world: type) -> Kernel[..., None]:
    """With `exploring` starts, an episode begins with a random state and action."""

    def play(
        world: Handle, policy: PolicyTable, rule: StopRule, steps: Records, saved: Played, work: int
    ) -> None:
        played = on_stack(saved)
        while work > 0:
            if not played.is_open:
                if played.episodes >= played.most_episodes or played.steps >= played.most_steps:
                    break
                if exploring:
                    played.state, _, played.status = world.reset_anywhere(played.rng)
                else:
                    __, played.state, played.status = world.reset(played.rng)
                played.is_open = True

            while played.status == GOES_ON and not world.needs_room():
                place = played.steps + played.length
                if place == len(steps):
                    break
                at_random = exploring and played.length == 0
                _take_step(world, policy, rule, steps[np.uint64(place)], played, at_random)
            if played.status in (GOES_ON, FAILED) or world.needs_room():
                break

            played.episodes += 1
            played.steps += played.length
            played.cut += played.status == CUT
            played.discounted_away += played.status == DISCOUNTED_AWAY
            work -= played.length
            played.length = 0
            played.is_open = False
        write_back(saved, played)

    return kernel(play, f"_{exploring}")


@inline
def _take_step(
    world: Handle, policy: PolicyTable, rule: StopRule, step: Step, played: Played, at_random: bool
) -> None:
    row = policy.rows[np.uint64(played.state)]
    u = random_number(played.rng)
    if at_random or row.only_pair == EVEN:  # then it needn't be looked up in a large table
        pair = policy.draw_any(played.state, u)
        step.probability = 1 / row.legal_actions
    elif row.only_pair >= 0:
        pair = row.only_pair
        step.probability = 1.0
    else:
        pair = policy.draw(played.state, u)
        step.probability = policy.probability[pair]

    reward, next_state, status = world.step(pair, played.rng)
    if status == FAILED:
        played.status = FAILED
        return
    step.state = played.state
    step.pair = pair
    step.reward = reward
    step.next_state = next_state
    step.opens = played.length == 0
    step.counted = played.length < rule.counted
    step.counts_for = 0
    played.length += 1
    played.state = next_state
    played.status = step.status = rule.status_after(played.length, rule.limit, status)
