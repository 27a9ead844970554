"""What an environment gives to an experiment."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcrun.arrays import Floats
from mcrun.episodes.simulator import Simulator
from mcrun.mdp.model import Model
from mcrun.mdp.space import Space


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
    digests: dict[Path | str, str] = field(default_factory=dict)  # of what else it depends on
    notes: tuple[str, ...] = ()  # on how the user's input was read
