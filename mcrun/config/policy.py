"""A policy as a config gives it, before any problem is known. This is called its *spec*.

`policies/reader.py` then makes a `Policy` of it for some problem.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcrun import parsers
from mcrun.config.algo import Algo, is_function, parse_algo
from mcrun.config.values import parse_fraction, parse_table
from mcrun.errors import InputError
from mcrun.parsers import Parsed, Parser, fields, label, typed, whole_number
from mcrun.user_code.objects import UserObject

ALWAYS = "always:"
COLUMN = "column:"
LOGGED = "logged"  # the name of the policy that wrote a log
ROLLOUTS = {"rollouts": whole_number(1, 1_000_000), "depth": whole_number(1, 1_000_000)}


class PolicySpec(Parsed):
    """There is a subclass for each form that docs/config.md lists."""

    @property
    @abstractmethod
    def name(self) -> str:
        """What results and messages call it."""

    @property
    def core(self) -> "PolicySpec":
        """The policy without any `epsilon`, `otherwise` or `label` around it."""
        return self

    @property
    def parts(self) -> list["PolicySpec"]:
        """All the policies that may act in it. An epsilon counts as `uniform`."""
        return [self]

    @property
    def parameters(self) -> dict[str, Any]:
        """The parameters that were given for it, with any epsilon among them."""
        return {}


@dataclass(frozen=True)
class Named(PolicySpec):
    """A policy that mcrun or the problem knows by a word."""

    word: str

    @property
    def name(self) -> str:
        return self.word

    def stated(self) -> Any:
        return self.word


UNIFORM = Named("uniform")
OPTIMAL = Named("optimal")
ESTIMATED = Named("estimate")  # as a `behavior`: the frequencies of a log's actions


@dataclass(frozen=True)
class OneAction(PolicySpec):
    """The policy `always:ACTION`."""

    action: str

    @property
    def name(self) -> str:
        return ALWAYS + self.action

    def stated(self) -> Any:
        return self.name


@dataclass(frozen=True)
class InColumn(PolicySpec):
    """A policy whose probabilities are a column of the log."""

    column: str

    @property
    def name(self) -> str:
        return self.column

    def stated(self) -> Any:
        return COLUMN + self.column


@dataclass(frozen=True)
class Written(PolicySpec):
    """A policy that the user has written: a file, an object in Python, or a function."""

    source: Path | UserObject | Algo
    seed: int | None = None  # to pick from a table that has several

    @property
    def function(self) -> Algo | None:
        """The function with its parameters, if it is one."""
        if isinstance(self.source, Algo):
            return self.source
        if isinstance(self.source, UserObject) and callable(self.source.value):
            return Algo(self.source, {})
        return None

    @property
    def name(self) -> str:
        source = self.source
        if not isinstance(source, Algo):
            return source.stem if self.seed is None else f"{source.stem}-seed-{self.seed}"
        name = str(source).rpartition(":")[2]
        given = ", ".join(f"{key}={_brief(value)}" for key, value in source.parameters.items())
        return f"{name}({given})" if given else name

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(typed(self.source.parameters)) if isinstance(self.source, Algo) else {}

    def stated(self) -> Any:
        return self.source if self.seed is None else {"file": self.source, "seed": self.seed}


def _brief(value: Any) -> Any:
    return float(f"{value:.6g}") if isinstance(value, float) else value


@dataclass(frozen=True)
class Adjusted(PolicySpec):
    """Another policy, with something added to it."""

    base: PolicySpec
    otherwise: PolicySpec | None = None  # acts where the base has no action
    label: str | None = None
    epsilon: float | None = None  # how often it acts at random

    @property
    def name(self) -> str:
        if self.label:
            return self.label
        if self.epsilon is None:
            return self.base.name
        return f"{self.base.name}-epsilon-{self.epsilon:g}"

    @property
    def core(self) -> PolicySpec:
        return self.base.core

    @property
    def parts(self) -> list[PolicySpec]:
        parts = self.base.parts
        if self.otherwise:
            parts += self.otherwise.parts
        if self.epsilon is not None:
            parts.append(UNIFORM)
        return parts

    @property
    def parameters(self) -> dict[str, Any]:
        own = {} if self.epsilon is None else {"epsilon": self.epsilon}
        return self.base.parameters | own

    def stated(self) -> Any:
        return {key: value for key, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class ByRollouts(PolicySpec):
    """A policy that decides in each state by trying the actions, each followed by its `base`."""

    base: PolicySpec
    rollouts: int  # the tries for one decision
    depth: int | None = None  # the most steps of a try

    @property
    def name(self) -> str:
        depth = f" of {self.depth} steps" if self.depth else ""
        return f"{self.base.name} with {self.rollouts} rollouts{depth}"

    @property
    def parts(self) -> list[PolicySpec]:
        return [self, *self.base.parts]

    def stated(self) -> Any:
        return {key: value for key, value in vars(self).items() if value is not None}


def parse_policy(value: Any) -> PolicySpec:
    """Parses a policy in any of its forms."""
    if isinstance(value, UserObject):
        return Written(value)
    if isinstance(value, Mapping):
        return _from_mapping({key: item for key, item in value.items() if item is not None})
    if parsers.function_in(value, "rule"):
        return Written(parse_algo(value))
    if str(value).lower().startswith(COLUMN):
        return InColumn(label(value)[len(COLUMN) :].strip())
    if str(value).lower().startswith(ALWAYS):
        return OneAction(label(value)[len(ALWAYS) :].strip())
    if parsers.looks_like_path(value):
        return Written(parsers.path(value))
    return Named(label(value).lower())


def _from_mapping(given: dict[str, Any]) -> PolicySpec:
    additions: dict[str, Parser] = {"otherwise": parse_policy, "label": label}
    if "name" not in given:  # otherwise `epsilon` may be a parameter of the function
        additions["epsilon"] = parse_fraction
    added = fields({key: given.pop(key) for key in additions if key in given}, additions)

    # The keys that were taken out are known below too, so that a misspelled one gets advice.
    base: PolicySpec
    if "rollouts" in given and "name" not in given:
        base = _by_rollouts(given)
    elif "name" in given:  # then `base` too may be a parameter
        base = _with_parameters(given)
    elif len(given) > 1 and is_function(given.get("base")):
        base = _with_parameters({"name": given.pop("base"), **given})
    elif "base" in given:
        base = fields(given, {"base": parse_policy} | additions | ROLLOUTS)["base"]
        if "depth" in given:
            raise InputError("`depth` goes with `rollouts`. Add that key.")
    else:
        own = {"file": parse_table, "seed": whole_number(0, 2**63 - 1), "base": parse_policy}
        table = fields(given, additions | own, required=["file"])
        base = Written(table["file"], table.get("seed"))
    return Adjusted(base, **added) if added else base


def _by_rollouts(given: dict[str, Any]) -> PolicySpec:
    """Any other key belongs to the base, as a function's parameter does."""
    own = fields({key: given.pop(key) for key in ROLLOUTS if key in given}, ROLLOUTS)
    return ByRollouts(parse_policy(given) if given else UNIFORM, **own)


def _with_parameters(given: dict[str, Any]) -> PolicySpec:
    if is_function(given["name"]):
        return Written(parse_algo(given))
    base = parse_policy(given.pop("name"))
    added = fields(given, {"epsilon": parse_fraction})
    return Adjusted(base, **added) if added else base


def policy_names(specs: Sequence[PolicySpec]) -> list[str]:
    """Returns a name for each candidate of `evaluate` or `compare`, telling equal ones apart."""
    counts = Counter([LOGGED, *(spec.name for spec in specs)])
    names = [
        _in_full(spec, number) if counts[spec.name] > 1 else spec.name
        for number, spec in enumerate(specs, 1)
    ]
    counts = Counter(names)
    return [f"{name} {n}" if counts[name] > 1 else name for n, name in enumerate(names, 1)]


def _in_full(spec: PolicySpec, number: int) -> str:
    """Returns a longer name for a policy whose short one is shared."""
    if isinstance(spec, Adjusted) and spec.label and spec.parameters:
        given = ", ".join(f"{key}={value}" for key, value in spec.parameters.items())
        return f"{spec.name}({given})"
    if not isinstance(spec.core, Written):
        return spec.name
    if isinstance(spec.core.source, Path):  # the policies of two runs are both called policy.csv
        return f"{spec.core.source.parent.name}/{spec.name}"
    return f"{spec.name} {number}"
