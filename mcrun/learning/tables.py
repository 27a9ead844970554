"""All that one run keeps, in the form that kernels take."""

from typing import Any, NamedTuple

import numpy as np

from mcrun.arrays import Floats, Ints, Record, Records
from mcrun.episodes.acting import Actor
from mcrun.jit import inline, watch


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


# mcrun must know whether a rule reads these. What it really reads is noted as it runs.
WATCHED = ("next_action", "probability", "ratio", "counted", "first_visit", "first_state_visit")

# A step as a rule sees it. docs/own-algorithm.md explains the public fields.
TRANSITION = watch(
    np.dtype(
        [
            *_fields(np.float64, "reward probability ratio"),
            *_fields(np.int32, "state action next_state next_action"),
            *_fields(np.uint32, "row pair"),  # ours, since a rule may write into `state`
            *_fields(np.uint8, "after visit"),  # as in a `STEP`
            *_fields(np.bool_, "opens done last counted first_visit first_state_visit"),
            *((f"read_{name}", np.bool_) for name in WATCHED),
        ],
        align=True,
    )
)

STATE = np.dtype(
    [
        ("visits", np.int64),
        ("episode", np.int64),  # the latest to visit
        ("leader", np.uint64),  # the greedy pair, unless some tie
        ("runner_up", np.float64),  # no other pair's estimate is higher. Infinite if some tie
        ("margin", np.float64),  # a lead of this much is surely no tie
        ("size", np.float64),  # the largest that its estimates have had, up to 1
    ]
)

PAIR = np.dtype(
    [
        ("Q", np.float64),  # until its first visit, what an untried action counts as
        ("C", np.float64),  # the sum of the weights
        ("CC", np.float64),  # the sum of each episode's squared weight, for the effective size
        ("scale", np.int64),  # of the weights
        ("visits", np.int64),  # that counted
        ("taken", np.int64),  # all visits
        ("episode", np.int64),  # the latest to visit, with its weight
        ("episode_C", np.float64),
    ],
    align=True,
)

NOW = np.dtype(
    [
        # The settings.
        *_fields(np.float64, "gamma step_size"),
        *_fields(np.int64, "planned_episodes rounds first_average_pair"),
        *_fields(np.bool_, "control every_visit"),
        # The limits of an episode. An automatic one moves between the lowest and the highest.
        *_fields(np.int64, "counted limit lowest_limit highest_limit after_limit"),
        # What changes from one episode to the next: see `schedule` and `soft_target`.
        *_fields(np.float64, "epsilon epsilon_start epsilon_step epsilon_visits"),
        *_fields(np.float64, "recency highest_recency weight"),
        *_fields(np.float64, "target_epsilon mean_length"),
        *_fields(np.int64, "epsilon_decay next_weighing rounds_done pairs_seen cluster"),
        ("in_round", np.bool_),
        # The episode under way, whose steps begin at `first`: 1, unless earlier episodes are kept.
        # Between two, `state` is NONE.
        *_fields(np.int64, "state pair first length after choices choosing_in"),
        *_fields(np.float64, "probability G discount"),
        # Of rollouts. `depth` is the walk's steps, and `tried` the actions counted in its state.
        *_fields(np.int64, "walks depth tried trials placed_trials"),
        ("placed", np.bool_),
        ("shows_all", np.bool_),  # whether a state's number says all about it
        # The counts.
        *_fields(np.int64, "episodes steps cut truncated discounted_away"),
        *_fields(np.int64, "unended_steps uncounted_steps squared_lengths"),
        ("return_sum", np.float64),
        # For calls of a user's function.
        *_fields(np.int64, "address calls python_call batch"),
        ("failed", np.bool_),
    ],
    align=True,
)


@inline
class Function(NamedTuple):
    """A function that the loop reaches through a pointer, so that an edit compiles only that."""

    usual: Any
    in_python: Any
    numbers: Floats  # its parameters

    def call(self, now: Record) -> None:
        """Compiled code keeps no line numbers. After an exception the run is repeated, and the
        call that failed goes to Python."""
        now.calls += 1
        pointer = self.usual if now.address and now.calls != now.python_call else self.in_python
        now.failed = not pointer(now.address)


class Tables(NamedTuple):
    """A table of states or pairs has one more row, for an ending. What isn't needed is empty."""

    now: Record  # NOW
    rng: Record
    steps: Records  # TRANSITION. The first is a spare, so that each step has one before it
    ends: Ints  # of the episodes in a batch of steps
    target: Actor
    behavior: Actor  # in control, usually the very same
    states: Records  # STATE
    pairs: Records  # PAIR
    by_state: Floats  # [tables, states]: the rule's own arrays
    by_pair: Floats  # [tables, states, the most actions of a state]. Any `Q` is the first
    actions: Ints  # [states], for the rule
    averages: Records  # of prediction, with their weights: see `value_averages`
    weights: Records
    successors: Records  # [pairs], for `idling`
    tournaments: Records  # [2 * pairs]
    counters: Ints  # [pairs, 3], for a way to explore
    choice: Floats  # [3, the most actions]: an exploring function's `q`, `visits` and answer
    rule: Function
    explore: Function
