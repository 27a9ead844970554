"""A plan: a config with its problem built, its policies read, and all of it checked."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from mcrun.arrays import Bools, Floats
from mcrun.envs.build import build_problem
from mcrun.envs.problem import Problem
from mcrun.episodes.log import Log
from mcrun.episodes.steps import Horizon
from mcrun.errors import InputError
from mcrun.experiment.config import Config
from mcrun.experiment.identity import files_of, fingerprint
from mcrun.experiment.policies import Policies, resolve_start
from mcrun.files.inputs import Inputs
from mcrun.mdp.model import Model

MAX_TABLE_ROWS = 50_000_000  # runs × (states + pairs + checkpoints)


@dataclass
class Plan:
    config: Config
    inputs: Inputs
    problem: Problem
    policies: Policies
    target: Floats | None = None  # in control, the policy to begin with
    behavior: Floats | None = None
    candidates: dict[str, Floats] = field(default_factory=dict)  # of `evaluate`
    log: Log | None = None
    played: Model | None = None  # the model as simulated: a loop that can't pay is an ending
    horizon: Horizon | None = None
    highest_limit: int = 0  # up to which control may raise the horizon's limit
    reachable: Bools | None = None  # None where only playing can tell
    warnings: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys([*self.problem.notes, *self.policies.notes]))

    @cached_property
    def checkpoints(self) -> list[int]:
        episodes, wanted = self.config["episodes"], self.config["checkpoints"]
        if isinstance(wanted, int):
            wanted = _log_spaced(episodes, wanted)
        return [*(point for point in wanted or () if point < episodes), episodes]

    def identity(self, *without: str) -> str:
        """A hash of everything that decides the numbers."""
        settings = {key: value for key, value in self.config.settings.items() if key not in without}
        names = list(self.candidates)  # they come from file names, which otherwise don't count
        sources = [*self.problem.sources, *self.problem.digests.values()]
        return fingerprint([self.config.command, settings, names, sources], self.inputs)

    def files(self) -> list[Path]:
        """Those that mcrun reads itself."""
        return files_of([self.config.settings, self.problem.sources])

    def digests(self) -> dict[Path | str, str]:
        """A hash of each input, by its path or its name."""
        return {path: self.inputs.digest(path) for path in self.files()} | self.problem.digests

    @property
    def seeds(self) -> range:
        first = self.config["seed"] or 0
        return range(first, first + (self.config["runs"] or 1))

    @property
    def rows_per_seed(self) -> int:
        space = self.problem.space
        return space.states + space.pairs + len(self.checkpoints)

    def check_size(self) -> None:
        runs = len(self.seeds)
        rows = runs * self.rows_per_seed
        if rows > MAX_TABLE_ROWS:
            self.config.refuse(
                "runs",
                f"{runs:,} runs would write {rows:,} rows, and the limit is {MAX_TABLE_ROWS:,}. "
                f"Use at most {MAX_TABLE_ROWS * runs // rows:,} runs.",
            )


def _log_spaced(episodes: int, count: int) -> list[int]:
    """`count` different episode numbers, or all of them if there are no more."""
    points = [0]
    for left in range(min(count, episodes), 0, -1):
        ratio = (episodes / points[-1]) ** (1 / left) if points[-1] else 1
        points.append(min(max(points[-1] + 1, round(points[-1] * ratio)), episodes - left + 1))
    return points[1:-1]


def problem_of(config: Config, inputs: Inputs) -> Problem:
    """The config's environment, with its start."""
    own_names = config["columns"] or {}
    with config.about("env"):
        key = repr((config["env"], own_names))
        if key not in inputs.built:  # a sweep asks for the same problem many times
            inputs.built = {key: build_problem(config["env"], inputs, own_names)}
        problem: Problem = inputs.built[key]
    if not config["start"]:
        return problem
    with config.about("start"):
        start, notes = resolve_start(config["start"], problem.space, inputs, own_names)
        problem = replace(problem, notes=(*problem.notes, *notes))
        if problem.model:
            return replace(problem, model=replace(problem.model, start=start))
        assert problem.simulator
        if problem.simulator.unplaceable:
            raise InputError(
                f"{problem.simulator.name} can't be placed in a state. "
                f"{problem.simulator.unplaceable}, or remove `start`."
            )
        return replace(problem, simulator=replace(problem.simulator, start=start))
