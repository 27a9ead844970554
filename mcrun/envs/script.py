"""Loading a user's simulator from its Python file."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from mcrun.envs.gym import stepped
from mcrun.envs.problem import Problem
from mcrun.envs.registry import Function
from mcrun.episodes.simulator import ONE_AT_A_TIME, users_code
from mcrun.errors import InputError, suggest
from mcrun.files.inputs import Inputs, name_of


def scripted(function: Function, parameters: Mapping[str, Any], inputs: Inputs) -> Problem:
    name, neighbours = name_of(function.file), _Neighbours(function.file.parent, inputs)
    inputs.read(function.file)
    module = module_from_spec(neighbours.spec("mcrun_simulator", function.file))
    sys.modules[module.__name__] = module  # dataclasses look their module up
    with users_code(name), neighbours.importable():
        neighbours.exec_module(module)
    factory = getattr(module, function.name, None)
    if not callable(factory):
        own = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{name} has no function {function.name!r}. {suggest(function.name, own)}")
    try:
        inspect.signature(factory).bind(**parameters)
    except TypeError as error:
        raise InputError(
            f"{name}: {function.name}() {error}. Check the keys under `env`."
        ) from None

    def make() -> Any:
        with neighbours.importable():
            return factory(**parameters)

    problem = stepped(make, name)
    sources = sorted(Path(str(module.__file__)) for module in neighbours.modules.values())
    return replace(problem, sources=tuple(sources))


class _Neighbours(MetaPathFinder, Loader):
    """Imports the modules beside a script through `Inputs`, so they are hashed and travel too."""

    def __init__(self, folder: Path, inputs: Inputs) -> None:
        self.folder, self.inputs = folder, inputs
        self.modules: dict[str, ModuleType] = {}

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Another experiment may have other modules of the same names, so these don't stay."""
        with ONE_AT_A_TIME:
            sys.modules.update(self.modules)
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                for name in self.modules:
                    sys.modules.pop(name, None)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if "." in name and name.partition(".")[0] not in self.modules:
            return None
        stem = self.folder.joinpath(*name.split("."))
        for file in (stem.with_suffix(".py"), stem / "__init__.py"):
            if file in self.inputs.contents or file.is_file():
                return self.spec(name, file)
        return None

    def spec(self, name: str, file: Path) -> ModuleSpec:
        package = [str(file.parent)] if file.name == "__init__.py" else None
        spec = spec_from_file_location(name, file, loader=self, submodule_search_locations=package)
        assert spec
        return spec

    def exec_module(self, module: ModuleType) -> None:
        file = Path(str(module.__file__))
        if module.__name__ != "mcrun_simulator":
            self.modules[module.__name__] = module
        exec(compile(self.inputs.read(file), file, "exec"), vars(module))
