"""What makes two experiments the same, and how a config is saved."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mcrun.envs.registry import Function, env_title
from mcrun.experiment.config import Config
from mcrun.files.inputs import Inputs
from mcrun.files.values import Text
from mcrun.files.yaml_io import to_yaml

RESULTS = Path("results")


def with_paths(value: Any, spell: Callable[[Path], str]) -> Any:
    """Settings as plain data, with each path spelled out."""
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


def files_of(value: Any) -> list[Path]:
    if isinstance(value, Mapping | list | tuple):
        parts = value.values() if isinstance(value, Mapping) else value
        return [path for part in parts for path in files_of(part)]
    return [value] if isinstance(value, Path) else []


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

    def relative(path: Path) -> str:
        try:
            return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
        except ValueError:  # on another drive
            return str(path)

    named = {"command": command} if command not in ("sample", "evaluate") else {}
    return to_yaml(named | with_paths(settings, relative))


def slug(text: str) -> str:
    return re.sub(r"[^\w.=]+", "-", text).strip("-.")[:60]


def default_name(config: Config) -> str:
    source = config["log"].name if config["log"] else env_title(config["env"])
    return config.request.name or f"{Path(source).stem}-{config['algo'] or config.command}"


def default_folder(name: str, experiment: str) -> Path:
    """Equal experiments share a folder, even under different names."""
    suffix = f"-{experiment[:8]}"
    return min(RESULTS.glob(f"*{suffix}"), default=RESULTS / (slug(name) + suffix))
