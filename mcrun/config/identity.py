"""What makes two experiments the same, and how a config is saved."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from mcrun.caveats import Caveat
from mcrun.config.algo import Algo
from mcrun.config.keys import COMMANDS
from mcrun.config.request import Request
from mcrun.config.settings import Config
from mcrun.config.yaml_io import to_yaml
from mcrun.errors import listed
from mcrun.files.inputs import Inputs, name_of
from mcrun.parsers import Function, Text
from mcrun.problems.registry import env_title
from mcrun.results.folder import read_manifest
from mcrun.user_code.objects import UserObject

RESULTS = Path("results")


def with_paths(value: Any, spell: Callable[[Path], str]) -> Any:
    """Settings as plain data, with each path spelled out."""
    if isinstance(value, Algo):
        return with_paths(value.stated(), spell)
    if callable(value):
        return repr(UserObject.of(value))
    if isinstance(value, Function):
        return f"{spell(value.file)}:{value.name}"
    if isinstance(value, Mapping):
        return {with_paths(key, spell): with_paths(item, spell) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_paths(item, spell) for item in value]
    if isinstance(value, Path):
        return spell(value)
    value = value.item() if hasattr(value, "item") else value  # NumPy's numbers
    return value if isinstance(value, int | float | Text | None) else str(value)


def fingerprint(value: Any, inputs: Inputs) -> str:
    """A hash in which a file counts by its contents, wherever it lies."""
    plain = with_paths(value, inputs.digest)
    return hashlib.sha256(json.dumps(_ordered(plain)).encode()).hexdigest()


def _ordered(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _ordered(value[key]) for key in sorted(value, key=str)}
    return value


def config_text(command: str, settings: Mapping[str, Any], folder: Path) -> str:
    """A config that gives the same tables when run from `folder`."""
    named = {"command": command} if command in COMMANDS else {}
    return to_yaml(named | with_paths(settings, partial(_relative, folder)))


def _relative(folder: Path, path: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return str(path)


def recorded(digests: Mapping[Path | str, str], folder: Path) -> dict[str, str]:
    """The inputs' hashes as a manifest keeps them."""
    return {
        _relative(folder, name) if isinstance(name, Path) else name: digest[:16]
        for name, digest in digests.items()
    }


def changed_inputs(
    request: Request, digests: Mapping[Path | str, str], experiment: str
) -> list[Caveat]:
    """A warning, if the request is a saved config whose inputs are no longer what they were."""
    if not request.saved_in or not (manifest := read_manifest(request.saved_in)):
        return []
    here, now = name_of(request.saved_in), recorded(digests, request.saved_in)
    if "inputs" in manifest:
        changed = [name for name, old in manifest["inputs"].items() if now.get(name, old) != old]
        what = listed(Path(name).name for name in changed)
    else:  # it has only the hash of the whole experiment
        differs = manifest["experiment"] != experiment and not request.overrides
        what = (
            "A setting or an input" if differs and any(isinstance(n, Path) for n in digests) else ""
        )
    text = f"{what} has changed since {here} was written, so the results may differ."
    return [Caveat("input", text)] if what else []


def slug(text: str) -> str:
    return re.sub(r"[^\w.=]+", "-", text).strip("-.")[:60]


def default_name(config: Config) -> str:
    source = config.log.name if config.log else env_title(config.env)
    return config.request.name or f"{Path(source).stem}-{config.algo or config.command}"


def default_folder(name: str, experiment: str) -> Path:
    """Equal experiments share a folder, even under different names."""
    suffix = f"-{experiment[:8]}"
    return min(RESULTS.glob(f"*{suffix}"), default=RESULTS / (slug(name) + suffix))
