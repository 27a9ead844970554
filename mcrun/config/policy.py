"""What the parsed key `policy` says, before any problem is known: its name and its parts."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mcrun.config.algo import Algo
from mcrun.config.values import ALWAYS, COLUMN
from mcrun.files.frames import File
from mcrun.parsers import typed
from mcrun.user_code.objects import UserObject

LOGGED = "logged"  # the name of the policy that wrote a log


def policy_name(spec: Any) -> str:
    """Returns a policy's label, its file's stem, its function with parameters, or its name."""
    if isinstance(spec, Mapping) and "base" in spec:
        epsilon = f"-epsilon-{spec['epsilon']:g}" if "epsilon" in spec else ""
        return str(spec.get("label") or policy_name(spec["base"]) + epsilon)
    if isinstance(spec, Mapping):
        return f"{spec['file'].stem}-seed-{spec['seed']}"
    if isinstance(spec, Algo):
        given = ", ".join(f"{name}={_brief(value)}" for name, value in spec.parameters.items())
        name = str(spec).rpartition(":")[2]
        return f"{name}({given})" if given else name
    return spec.stem if isinstance(spec, Path | UserObject) else str(spec).removeprefix(COLUMN)


def _brief(value: Any) -> Any:
    return float(f"{value:.6g}") if isinstance(value, float) else value


def base_of(spec: Any) -> Any:
    """Returns the policy without any `epsilon`, `otherwise` or `label` around it."""
    return base_of(spec["base"]) if isinstance(spec, Mapping) and "base" in spec else spec


def bases_of(spec: Any) -> list[Any]:
    """Returns all the policies within one. An epsilon counts as `uniform`."""
    if not (isinstance(spec, Mapping) and "base" in spec):
        return [spec]
    bases = bases_of(spec["base"])
    if "otherwise" in spec:
        bases += bases_of(spec["otherwise"])
    if "epsilon" in spec:
        bases.append("uniform")
    return bases


def is_function_spec(spec: Any) -> bool:
    """Says whether a policy is a user's function."""
    return isinstance(spec, Algo) or (isinstance(spec, UserObject) and callable(spec.value))


def varied_in(spec: Any) -> dict[str, Any]:
    """Returns a policy's parameters, with any epsilon among them."""
    if isinstance(spec, Mapping) and "base" in spec:
        return varied_in(spec["base"]) | {key: spec[key] for key in ("epsilon",) if key in spec}
    return dict(typed(spec.parameters)) if isinstance(spec, Algo) else {}


def policy_column(spec: Any) -> str | None:
    """Returns the column of a log that holds a policy's probabilities, if it names one."""
    return spec.removeprefix(COLUMN) if isinstance(spec, str) and spec.startswith(COLUMN) else None


def policy_names(specs: list[Any]) -> list[str]:
    """Returns a name for each candidate of `evaluate` or `compare`, telling equal ones apart."""
    names = [policy_name(spec) for spec in specs]
    # The policies of two runs are both called policy.csv, so their folders tell them apart.
    repeated = {name for name, count in Counter([*names, LOGGED]).items() if count > 1}
    names = [
        _in_full(name, spec, number) if name in repeated else name
        for number, (name, spec) in enumerate(zip(names, specs, strict=True), 1)
    ]
    counts = Counter(names)
    return [f"{name} {n}" if counts[name] > 1 else name for n, name in enumerate(names, 1)]


def _in_full(name: str, spec: Any, number: int) -> str:
    """Returns a longer name for a policy whose short one is shared."""
    file = policy_file(spec)
    if isinstance(spec, Mapping) and "label" in spec and varied_in(spec):
        return f"{name}({', '.join(f'{key}={value}' for key, value in varied_in(spec).items())})"
    if file and isinstance(file[0], Path):
        return f"{file[0].parent.name}/{name}"
    return f"{name} {number}" if file else name


def policy_file(spec: Any) -> tuple[File | Algo, int | None] | None:
    """Returns any file, object or function behind a policy, and the seed to pick from it."""
    if isinstance(spec, Mapping):
        return policy_file(spec["base"]) if "base" in spec else (spec["file"], spec["seed"])
    return (spec, None) if isinstance(spec, Path | UserObject | Algo) else None


def always_action(spec: Any) -> str | None:
    """Returns the action of a policy `always:ACTION`, or None for any other policy."""
    is_always = isinstance(spec, str) and spec.startswith(ALWAYS)
    return spec.removeprefix(ALWAYS) if is_always else None
