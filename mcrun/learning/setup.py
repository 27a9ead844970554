"""The settings of a learner, and the tables that it begins with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mcrun.arrays import Floats, Records, record, with_room
from mcrun.episodes.acting import actor_for, grown_actor
from mcrun.episodes.found import Full
from mcrun.episodes.rng import RNG, stream
from mcrun.episodes.steps import CUT, NONE, STEP, Limits
from mcrun.learning.averages import AVERAGE
from mcrun.learning.functions import UNUSED
from mcrun.learning.idling import SUCCESSORS
from mcrun.learning.schedule import EpsilonSchedule, epsilon_schedule
from mcrun.learning.signature import Signature
from mcrun.learning.tables import NOW, PAIR, STATE, TRANSITION, Tables
from mcrun.learning.tournament import NODE
from mcrun.mdp.space import Space

FIRST_ROOM = 64  # for an episode's steps. It doubles when they fill it
MAX_CELLS = 100_000_000  # of a rule's arrays
BATCH = 192  # steps, which then stay in the nearest cache


@dataclass(frozen=True)
class Setup:
    space: Space
    target: Floats  # in control, the policy to begin with
    limits: Limits
    behavior: Floats | None = None  # None where the target acts
    highest_limit: int = 0  # up to which the limit may rise
    signature: Signature = field(default_factory=lambda: Signature((), ()))
    control: bool = False
    has_policy: bool = False  # whether the user gave control that policy
    loop: Callable[[type], Any] | None = None  # the method's own, which keeps the policy itself
    cautious: bool = False  # whether it leaves the given policy only where that is clearly worse
    keeps: bool = False  # it learns nothing, and only keeps the steps
    from_log: bool = False
    off_policy: bool = False  # otherwise the values include the random actions
    may_idle: bool = False  # false saves looking for loops, where there can be none
    all_count: bool = False  # it is known that each step is counted, and its state's first visit
    gamma: float = 1.0
    episodes: int = 1
    epsilon: EpsilonSchedule = epsilon_schedule(0, 1)  # noqa: RUF009
    initial_value: float = 0.0  # -inf keeps an untried action from being greedy
    every_visit: bool = False
    step_size: float = 0.0
    recency: float = 0.0
    highest_recency: float = 0.0  # unless 0, the recency follows the episodes' length up to this
    rounds: int = 0

    @property
    def in_tournament(self) -> bool:
        return self.from_log and "policy" in self.signature.names

    @property
    def in_batches(self) -> bool:
        return self.all_count and not (self.control or self.signature.stepwise)


def new_tables(setup: Setup, seed: int) -> Tables:
    space, keeps = setup.space, setup.keeps
    states = np.zeros(space.states + 1, STATE)
    pairs = np.zeros(0 if keeps else space.pairs + 1, PAIR)
    _begin(setup, states, pairs)
    target = actor_for(space, setup.target)
    width = int(target.rows["actions"].max())
    by_state, by_pair = _arrays(setup, space.states, width)
    for index in setup.signature.like_Q:
        by_pair[index][space.cells] = setup.initial_value
    room = BATCH + len(states) if setup.all_count else FIRST_ROOM
    return Tables(
        now=_now(setup),
        rng=record(RNG, counter=stream(seed)),
        steps=np.zeros(room, STEP if keeps else TRANSITION),
        ends=np.zeros(BATCH * setup.in_batches, np.int64),
        target=target,
        behavior=target if setup.behavior is None else actor_for(space, setup.behavior),
        states=states,
        pairs=pairs,
        by_state=by_state,
        by_pair=by_pair,
        actions=target.rows["choices"].astype(np.int64),
        averages=np.zeros(0, AVERAGE),
        weights=np.zeros(0, AVERAGE),
        successors=np.zeros(len(pairs) * setup.may_idle, SUCCESSORS),
        tournaments=np.zeros(2 * len(pairs) * setup.in_tournament, NODE),
        counters=np.zeros((len(pairs), 3), np.int64),
        choice=np.zeros((3, width)),
        rule=UNUSED,
        explore=UNUSED,
    )


def example_tables() -> Tables:
    """All tables have the same types, which is all that the compiler needs of them."""
    space = Space.full({"state": np.arange(1)}, ["action"])
    return new_tables(Setup(space, space.uniform(), Limits(1, 1, CUT)), 0)


def _now(setup: Setup) -> Any:
    limits, epsilon = setup.limits, setup.epsilon
    highest_limit = max(setup.highest_limit, limits.limit)
    return record(
        NOW,
        gamma=setup.gamma,
        step_size=setup.step_size,
        planned_episodes=setup.episodes,
        rounds=setup.rounds,
        control=setup.control,
        every_visit=setup.every_visit,
        counted=limits.counted if limits.counted < limits.limit else highest_limit,
        limit=limits.limit,
        lowest_limit=limits.limit,
        highest_limit=highest_limit,
        after_limit=limits.after,
        epsilon=epsilon.start,
        epsilon_start=epsilon.start,
        epsilon_step=epsilon.step,
        epsilon_visits=epsilon.visits,
        epsilon_decay=epsilon.decay,
        recency=setup.recency,
        highest_recency=setup.highest_recency,
        weight=1,
        state=NONE,
        pair=NONE,
        first=1,
        discount=1,
    )


def grown(old: Tables, setup: Setup, states: int, pairs: int, width: int) -> Tables:
    """With room for more states and pairs, and for states with `width` actions."""
    signature, shared = setup.signature, old.behavior is old.target
    if len(signature.by_pair) * states * width > MAX_CELLS:
        raise Full
    by_state, by_pair = _arrays(setup, states, width)
    by_state[:, : old.by_state.shape[1] - 1] = old.by_state[:, :-1]
    by_pair[:, : old.by_pair.shape[1] - 1, : old.by_pair.shape[2]] = old.by_pair[:, :-1]
    target = grown_actor(old.target, states, pairs)
    new = old._replace(
        target=target,
        behavior=target if shared else grown_actor(old.behavior, states, pairs),
        states=with_room(old.states, states),
        pairs=with_room(old.pairs, pairs),
        by_state=by_state,
        by_pair=by_pair,
        actions=with_room(old.actions, states),
        successors=with_room(old.successors, pairs),
        counters=with_room(old.counters, pairs),
        choice=np.zeros((3, width)),
    )
    _begin(setup, new.states[len(old.states) - 1 :], new.pairs[len(old.pairs) - 1 :])
    return new


def _begin(setup: Setup, states: Records, pairs: Records) -> None:
    states["runner_up"] = np.inf
    if setup.initial_value:  # zeros take no memory until they are used
        pairs["Q"] = setup.initial_value


def _arrays(setup: Setup, states: int, width: int) -> tuple[Floats, Floats]:
    """The rule's own. In one like Q, no state has any action yet."""
    signature = setup.signature
    by_state = np.zeros((len(signature.by_state), states + 1))
    by_pair = np.zeros((len(signature.by_pair), states + 1, width))
    by_state[[name == "V" for name in signature.by_state], :-1] = setup.initial_value
    by_pair[signature.like_Q, :-1] = -np.inf
    return by_state, by_pair
