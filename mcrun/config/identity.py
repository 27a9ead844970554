"""What makes two experiments the same, and how a config is saved."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping, Set
from functools import partial
from pathlib import Path
from typing import Any

from mcrun.config.algo import Algo
from mcrun.config.commands import SWEPT
from mcrun.config.request import Request
from mcrun.config.settings import Config
from mcrun.config.yaml_io import to_yaml
from mcrun.errors import listed
from mcrun.files.inputs import Inputs, name_of
from mcrun.messages import Message
from mcrun.parsers import Function, Parsed, Text
from mcrun.problems.registry import env_title
from mcrun.results.folder import read_manifest
from mcrun.user_code.objects import UserObject

RESULTS = Path("results")


def with_paths(
    value: Any, spell: Callable[[Path], str], order: Callable[[Any], Any] = lambda stated: stated
) -> Any:
    """Returns settings as plain data, with each path replaced by what `spell` makes of it.

    `order` may rearrange the name and the parameters of an algorithm or of a policy's function.
    """
    plain = partial(with_paths, spell=spell, order=order)
    if isinstance(value, Algo):
        return plain(order(value.stated()))
    if isinstance(value, Parsed):
        return plain(value.stated())
    if callable(value):
        return repr(UserObject.of(value))
    if isinstance(value, Function):
        return f"{spell(value.file)}:{value.name}"
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, Set):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, Path):
        return spell(value)
    value = value.item() if hasattr(value, "item") else value  # NumPy's numbers
    return value if isinstance(value, int | float | Text | None) else str(value)


def fingerprint(value: Any, inputs: Inputs) -> str:
    """Returns a hash in which a file counts by its contents, wherever it lies."""
    plain = with_paths(value, inputs.digest, order=in_one_order)
    return hashlib.sha256(json.dumps(plain).encode()).hexdigest()


def in_one_order(setting: Any) -> Any:
    """Returns a setting with its parameters sorted by name, so that their order doesn't count."""
    if not isinstance(setting, Mapping):
        return setting
    return {key: setting[key] for key in sorted(setting, key=lambda key: (key != "name", str(key)))}


def config_text(command: str, settings: Mapping[str, Any], folder: Path) -> str:
    """Returns the YAML of a config that gives the same tables when run from `folder`."""
    named = {"command": command} if command in SWEPT else {}
    return to_yaml(named | with_paths(settings, partial(_relative, folder)))


def _relative(folder: Path, path: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return str(path)


def recorded(digests: Mapping[Path | str, str], folder: Path) -> dict[str, str]:
    """Returns the inputs' hashes as a manifest keeps them."""
    return {
        _relative(folder, name) if isinstance(name, Path) else name: digest[:16]
        for name, digest in digests.items()
    }


def changed_inputs(
    request: Request, digests: Mapping[Path | str, str], experiment: str
) -> list[Message]:
    """Returns a warning if the request is a saved config whose inputs have since changed."""
    if not request.saved_in or not (manifest := read_manifest(request.saved_in)):
        return []
    here = name_of(request.saved_in)
    now = recorded(digests, request.saved_in)
    if "inputs" in manifest:
        changed = [name for name, old in manifest["inputs"].items() if now.get(name, old) != old]
        what = listed(Path(name).name for name in changed)
    else:  # it has only the hash of the whole experiment
        differs = manifest["experiment"] != experiment and not request.overrides
        reads_files = any(isinstance(name, Path) for name in digests)
        what = "A setting or an input" if differs and reads_files else ""
    text = f"{what} has changed since {here} was written, so the results may differ."
    return [Message("input", text)] if what else []


def slug(text: str) -> str:
    """Returns text in a form that is safe in the name of a folder."""
    return re.sub(r"[^\w.=]+", "-", text).strip("-.")[:60]


def default_name(config: Config) -> str:
    """Returns the config file's name, or else one made of the problem and the algorithm."""
    source = config.log.name if config.log else env_title(config.env)
    return config.request.name or f"{Path(source).stem}-{config.algo or config.command}"


def default_folder(name: str, experiment: str) -> Path:
    """Returns a folder under results/. Equal experiments share one, even under other names."""
    suffix = f"-{experiment[:8]}"
    return min(RESULTS.glob(f"*{suffix}"), default=RESULTS / (slug(name) + suffix))
