"""What an environment gives to an experiment."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mcrun.arrays import Floats, Ints
from mcrun.episodes.simulator import Borders, GymSimulator, Simulator
from mcrun.mdp.model import Model
from mcrun.mdp.space import Space


@dataclass(frozen=True)
class Extension:
    """The states have a column that the user's own files may lack, such as the time."""

    base: Space  # without it
    base_state: Ints  # [states]
    state_at: Callable[[Any, Any], Any]  # from base states, and the steps at which they came

    def pairs(self, space: Space) -> Ints:
        """For each pair, the one that it extends."""
        place = np.arange(space.pairs) - space.first_pair[space.pair_state]
        return np.asarray(self.base.first_pair[self.base_state[space.pair_state]] + place)


@dataclass(frozen=True)
class Problem:
    """A space, with a model or a simulator behind it. A log's problem may have neither.

    `layout` tells the terminal and the figures how the states form a grid: the columns `x`, `y`
    and `panel`, each action's one-character `symbols`, and any `map` as rows of text.
    """

    space: Space
    model: Model | None = None
    simulator: Simulator | None = None
    policies: dict[str, Floats] = field(default_factory=dict)
    default_policy: str = "uniform"
    layout: dict[str, Any] = field(default_factory=dict)
    trajectories: Callable[[Floats], list[dict[str, Any]]] | None = None  # of a policy, as rows
    sources: tuple[Path, ...] = ()  # the user's modules that a simulator imports
    notes: tuple[str, ...] = ()  # on how the user's input was read
    states: Callable[[], list[Any]] | None = None  # as the user's own functions or data hold them
    actions_in_order: bool = (
        True  # false where the user listed them otherwise than `space` has them
    )
    hides: bool = False  # whether different situations may look like one state
    original: GymSimulator | None = None  # that the model was taken from
    extension: Extension | None = None
    borders: list[Borders] = field(default_factory=list)  # of any `bins`, for a log to share

    @property
    def finds_states(self) -> bool:
        """Whether its space is empty, since only play can show its states."""
        return bool(self.simulator and self.simulator.finds_states)

    def digest(self) -> str:
        """Of a model with its labels."""
        assert self.model
        space = self.space
        labels = {name: column.tolist() for name, column in space.columns.items()}
        arrays = space.first_pair.tobytes() + space.pair_action.tobytes()
        return hashlib.sha256(
            repr((labels, space.actions, self.model.digest())).encode() + arrays
        ).hexdigest()
