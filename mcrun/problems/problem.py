"""A `Problem` is what an environment gives to an experiment. `with_horizon` limits its steps."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mcrun.arrays import Floats, Ints, groups_of
from mcrun.errors import InputError
from mcrun.mdp.model import END, Model, Start
from mcrun.mdp.space import MAX_PAIRS, Space
from mcrun.parsers import Text, typed
from mcrun.problems.gym.simulator import Borders, GymSimulator
from mcrun.worlds.simulator import Simulator

MAX_OUTCOMES = 50_000_000  # of a model with a horizon


@dataclass(frozen=True)
class Extension:
    """Says that the states have a column which the user's own files may lack, such as the time."""

    base: Space  # without that column
    base_state: Ints  # for each state
    state_at: Callable[[Any, Any], Any]  # from base states, and the steps at which they came


@dataclass(frozen=True)
class Problem:
    """States and actions, with a model or a simulator behind them. A log's may have neither."""

    space: Space
    model: Model | None = None
    simulator: Simulator | None = None
    original: GymSimulator | None = None  # the environment that the model was taken from
    extension: Extension | None = None

    policies: dict[str, Floats] = field(default_factory=dict)  # those that it has names for
    default_policy: str = "uniform"

    # How the terminal and the figures lay the states out: the columns `x`, `y` and `panel`, each
    # action's `symbols` of one character, and any `map` as rows of text.
    layout: dict[str, Any] = field(default_factory=dict)
    trajectories: Callable[[Floats], list[dict[str, Any]]] | None = None  # of a policy, as rows

    # How the user gave it.
    sources: tuple[Path, ...] = ()  # their modules that a simulator imports
    notes: tuple[str, ...] = ()  # on how their input was read
    states: Callable[[], list[Any]] | None = None  # as their own functions or data hold them
    actions: list[Any] | None = None  # likewise, in the order of `space.actions`
    actions_in_order: bool = True  # false where they listed them otherwise than `space` does

    @property
    def is_markov(self) -> bool:
        """Whether its state is sure to hold all that matters. Gymnasium's observation needn't."""
        if self.simulator:
            return self.simulator.has_whole_states
        return self.model is not None

    @property
    def finds_states(self) -> bool:
        """Says whether its space is empty, since only play can show its states."""
        return bool(self.simulator and self.simulator.finds_states)

    @property
    def is_only_logged(self) -> bool:
        """Says whether its states and actions are just those that a log shows."""
        return not (self.model or self.simulator)

    @property
    def own_space(self) -> Space:
        """Returns the space as the user's files and functions know it, without any extension."""
        return self.extension.base if self.extension else self.space

    @property
    def own_actions(self) -> list[Any]:
        """Returns the actions as the user's code takes them. Labels that spell numbers are those.

        Where only play shows a simulator's actions, they are those of its first state.
        """
        if simulator := self.simulator or self.original:
            return simulator.first_actions()
        if self.actions:
            return self.actions
        values = [typed(Text(label)) for label in self.space.actions]
        if all(type(value) in (int, float) for value in values):
            return values
        return list(self.space.actions)

    @property
    def borders(self) -> list[Borders]:
        """Returns the borders of the bins in each of its own columns, if it has `bins`."""
        if not isinstance(self.simulator, GymSimulator):
            return []
        return self.simulator.borders[: len(self.own_space.columns)]

    def digest(self) -> str:
        """Returns a hash of its model, with the labels."""
        assert self.model
        space = self.space
        labels = {name: column.tolist() for name, column in space.columns.items()}
        text = repr((labels, space.actions, self.model.digest())).encode()
        arrays = space.first_pair.tobytes() + space.pair_action.tobytes()
        return hashlib.sha256(text + arrays).hexdigest()


def with_horizon(problem: Problem, steps: int) -> Problem:
    """Returns a problem that ends after so many steps, and has the time in its states.

    What is best then depends on the time that is left. State s at time t gets the number s * steps
    + t.
    """
    base = problem.space
    if "time" in base.columns:
        raise InputError("the state has a column `time` already. Rename that, or remove `horizon`.")
    if base.pairs * steps > MAX_PAIRS:
        raise InputError(
            f"that makes {base.pairs * steps:,} state-action pairs, and the limit is "
            f"{MAX_PAIRS:,}. Use at most {MAX_PAIRS // base.pairs:,} steps."
        )
    base_state, time = np.divmod(np.arange(base.states * steps), steps)
    first_pair, base_pair = _repeated(base.first_pair, base_state)
    columns = {name: column[base_state] for name, column in base.columns.items()} | {"time": time}
    space = Space(columns, base.actions, first_pair, base.pair_action[base_pair])

    def at_time_0(start: Start) -> Start:
        return replace(start, probability=start.probability[base_state] * (time == 0))

    model = problem.model
    if model:
        model = _timed_model(model, space, base_pair, steps, at_time_0(model.start))
    simulator = problem.simulator
    if simulator:
        starts = simulator.given_starts
        if starts and starts.listed:
            starts = starts._replace(listed=at_time_0(starts.listed))
        simulator = simulator.with_horizon(steps, space, starts)

    return replace(
        problem,
        space=space,
        model=model,
        simulator=simulator,
        original=None,
        extension=_timed_extension(problem, base_state, steps),
        policies={name: policy[base_pair] for name, policy in problem.policies.items()},
        layout={},
        trajectories=None,
    )


def _repeated(offsets: Ints, groups: Ints) -> tuple[Ints, Ints]:
    """Lists some groups one after another. Returns their offsets, and each item's old index."""
    new_offsets = np.append(0, np.cumsum(np.diff(offsets)[groups]))
    group = groups_of(new_offsets)
    return new_offsets, offsets[groups][group] + np.arange(len(group)) - new_offsets[group]


def _timed_extension(problem: Problem, base_state: Ints, steps: int) -> Extension:
    if not (earlier := problem.extension):
        return Extension(problem.space, base_state, lambda state, step: state * steps + step)
    return Extension(
        earlier.base,
        earlier.base_state[base_state],
        lambda state, step: earlier.state_at(state, step) * steps + step,
    )


def _timed_model(model: Model, space: Space, base_pair: Ints, steps: int, start: Start) -> Model:
    """Returns the model with a copy of each outcome for each time. The last step always ends."""
    if (count := len(model.reward) * steps) > MAX_OUTCOMES:
        raise InputError(
            f"that makes {count:,} outcomes, and the limit is {MAX_OUTCOMES:,}. Use fewer steps."
        )
    first_outcome, outcome = _repeated(model.first_outcome, base_pair)
    next_time = space.pair_state[groups_of(first_outcome)] % steps + 1
    next_base = model.next_state[outcome]
    ends = (next_base == END) | (next_time == steps)
    next_state = np.where(ends, END, next_base * steps + next_time)
    return Model(
        space, first_outcome, model.probability[outcome], next_state, model.reward[outcome], start
    )
