"""A plan is a config with its problem built, its policies read, and all of it checked."""

import hashlib
import uuid
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from mcrun.commands.choice import Choice, choose
from mcrun.commands.problem import problem_of
from mcrun.config.algo import Algo
from mcrun.config.commands import WITH_CANDIDATES
from mcrun.config.identity import fingerprint
from mcrun.config.policy import policy_names
from mcrun.config.request import Request
from mcrun.config.settings import Config
from mcrun.errors import McrunError, shown, suggest
from mcrun.files.inputs import Inputs
from mcrun.messages import Message, notes
from mcrun.methods.method import Method
from mcrun.parsers import labels, normalise_name, parts_of
from mcrun.problems.problem import Problem
from mcrun.problems.registry import env_title, is_code
from mcrun.progress import Progress
from mcrun.sources.played import PlayedSource
from mcrun.sources.source import ALONE, Helpers, Source
from mcrun.user_code.function import UserFunction
from mcrun.user_code.objects import UserObject

MAX_TABLE_ROWS = 50_000_000  # runs × (states + pairs + checkpoints)
LOG_COLUMNS = ("state", "action", "next_state", "probability")
MODEL_COLUMNS = (*LOG_COLUMNS, "reward", "cost", "done")


@dataclass(eq=False)
class Plan:
    """All that a job needs in order to begin."""

    config: Config
    inputs: Inputs  # the files that have been read
    choice: Choice  # the method, and its way of exploring
    source: Source  # of the episodes: a model, a simulator or a log
    notes: list[Message]

    @property
    def method(self) -> Method | None:
        return self.choice.method

    @property
    def problem(self) -> Problem:
        return self.source.problem

    @cached_property
    def checkpoints(self) -> list[int]:
        """Returns the numbers of episodes after which a run is measured. The last is its end."""
        episodes = self.config.episodes
        wanted = self.config.checkpoints
        if isinstance(wanted, int):
            wanted = _log_spaced(episodes, wanted)
        return [*(point for point in wanted if point < episodes), episodes]

    @cached_property
    def finished(self) -> dict[str, str]:
        """Returns, by key, a hash of each table that code or an object has made.

        That hash alone identifies the table, whatever the code was.
        """
        config = self.config
        source = self.source
        found = {}
        if self.problem.model and is_code(config.env):
            found["env"] = self.problem.digest()
        for key, tables in (("policy", source.targets), ("behavior", [source.behavior])):
            parts = parts_of(config.stated.get(key), Algo)
            if (
                any(isinstance(p, UserObject | Algo) for p in parts)
                and not self.problem.finds_states
            ):
                numbers = b"".join(table.tobytes() for table in tables if table is not None)
                actions = repr(self.problem.space.actions).encode()
                found[key] = hashlib.sha256(actions + numbers).hexdigest()
        return found

    @property
    def runs_users_code(self) -> bool:
        """Says whether episodes or updates come from code that may depend on anything."""
        return self.source.is_simulator or bool(self._users_functions)

    @property
    def _users_functions(self) -> list[UserFunction]:
        found = self.method and self.method.origin, self.choice.exploration.function
        return [function for function in found if function and function.source]

    @property
    def _rule_sources(self) -> list[Path]:
        functions = [*self._users_functions, *self.source.reader.functions.values()]
        return [path for function in functions for path in function.sources]

    def identity(self, *without: str) -> str:
        """Returns a hash of all that is known to decide the numbers, except the keys `without`."""
        config = self.config
        stated = {key: value for key, value in config.stated.items() if key not in without}
        # These come from file names, which otherwise don't count.
        names = policy_names(config.candidates) if config.command in WITH_CANDIDATES else []
        code = [*(() if "env" in self.finished else self.problem.sources), *self._rule_sources]
        return fingerprint([config.command, stated | self.finished, names, code], self.inputs)

    def files(self) -> list[Path]:
        """Returns the input files that mcrun reads itself."""
        parts = parts_of([self.config.stated, self.problem.sources, self._rule_sources])
        return [part for part in parts if isinstance(part, Path)]

    def digests(self) -> dict[Path | str, str]:
        """Returns a hash of each input, by its path or its name."""
        digests: dict[Path | str, str] = {path: self.inputs.digest(path) for path in self.files()}
        if "env" in self.finished:
            digests[f"the table of {env_title(self.config.env)}"] = self.finished["env"]
        return digests

    def portable(self) -> "PortablePlan":
        # What was typed may hold Python objects that can't travel as they are.
        request = Request(origins=self.config.request.origins)
        config = replace(self.config, request=request)
        inputs = self.inputs.only(self.files())
        key = uuid.uuid4().hex
        return PortablePlan(config, inputs, self.finished, key, self.source.why_in_python)

    def helpers(self, jobs: int) -> Helpers:
        """Returns the helper processes that `jobs` cores leave room for, if any would help."""
        alone = jobs == 1 or not self.runs_users_code
        return ALONE if alone else Helpers(jobs - 1, self.portable())

    @property
    def seeds(self) -> range:
        return range(self.config.seed, self.config.seed + self.config.runs)

    @property
    def rows_per_seed(self) -> int:
        space = self.problem.space
        return space.states + space.pairs + len(self.checkpoints)


@dataclass(frozen=True)
class PortablePlan:
    """What another process needs to make a plan again."""

    config: Config
    inputs: Inputs
    finished: dict[str, str]  # the plan's, which a worker must arrive at too
    key: str  # it tells this plan from any other
    why_in_python: str  # as its source has it

    def made(self, progress: Progress) -> Plan:
        """Makes the plan, unless it is the one that this process has made last."""
        if plan := _latest.get(self.key):
            return plan
        inputs = self.inputs.only(self.inputs.contents)
        for latest in _latest.values():
            if latest.inputs.command == inputs.command:  # another combination of the same sweep
                inputs.rules = latest.inputs.rules
                if not latest.problem.simulator:  # which may keep something from its runs
                    inputs.built = latest.inputs.built
        plan = make_plan(self.config, inputs, progress)
        for key, _ in plan.finished.items() ^ self.finished.items():
            raise McrunError(
                f"`{key}` gives a worker another table. Keep chance out of its code, and give "
                "every worker the same data and libraries."
            )
        plan.source.why_in_python = self.why_in_python
        _latest.clear()
        _latest[self.key] = plan
        return plan


_latest: dict[str, Plan] = {}  # a worker's next assignment is usually more of the same


def make_plan(config: Config, inputs: Inputs, progress: Progress) -> Plan:
    """Builds the problem, chooses the method, and prepares the source of episodes."""
    problem = problem_of(config, inputs) if config.env else None
    source: Source
    # Each source is imported only when it is wanted, which shortens the start.
    if config.log or not problem:
        from mcrun.logs.source import LogSource

        choice = choose(config, inputs, LogSource.lacks(config, problem))
        source = LogSource(choice.config, choice.method, inputs, problem, progress)
    else:
        played = _played_source(problem)
        choice = choose(config, inputs, played.lacks(config, problem), played.suits(problem))
        source = played(choice.config, choice.method, inputs, problem)
    _check_columns(config, inputs)
    texts = [*source.problem.notes, *source.reader.notes, *choice.notes]
    plan = Plan(source.config, inputs, choice, source, notes(texts))
    if (rows := config.runs * plan.rows_per_seed) > MAX_TABLE_ROWS:
        config.refuse(
            "runs",
            f"{config.runs:,} runs would write {rows:,} rows, and the limit is {MAX_TABLE_ROWS:,}. "
            f"Use at most {MAX_TABLE_ROWS // plan.rows_per_seed:,} runs.",
        )
    return plan


def _check_columns(config: Config, inputs: Inputs) -> None:
    """Refuses a name under `columns` that no file has.

    One file may lack it, and then the usual column serves there.
    """
    headers = set(map(normalise_name, inputs.headers))
    read = set()
    if "file" in config.env:
        read |= set(MODEL_COLUMNS)
    if config.log:
        read |= set(LOG_COLUMNS)
    for key, names in config.columns.items():
        if headers and key in read:
            for name in labels(names):
                if normalise_name(name) not in headers:
                    advice = suggest(name, sorted(inputs.headers))
                    config.refuse("columns", f"no file has a column {shown(name)}. {advice}")


def _played_source(problem: Problem) -> type[PlayedSource]:
    if not problem.simulator:
        from mcrun.sources.model import ModelSource

        return ModelSource
    from mcrun.sources.simulator import SimulatorSource

    return SimulatorSource


def _log_spaced(episodes: int, count: int) -> list[int]:
    """Spaces up to `count` episode numbers evenly on a log scale, and returns all but the last."""
    points = [0]
    for left in range(min(count, episodes), 0, -1):
        ratio = (episodes / points[-1]) ** (1 / left) if points[-1] else 1
        points.append(min(max(points[-1] + 1, round(points[-1] * ratio)), episodes - left + 1))
    return points[1:-1]
