"""A workspace runs a user's files as `python file.py` would, but reads them through `Inputs`.

So they count in an experiment's hash, travel to workers, and are never a stale copy.
"""

import ast
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib import invalidate_caches
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from mcrun.errors import InputError, suggest
from mcrun.files.inputs import Inputs, name_of
from mcrun.parsers import Function
from mcrun.user_code.origin import is_installed

ONE_AT_A_TIME = threading.RLock()  # a user's code may use state that the whole process shares
SCRIPT = "mcrun_script"  # the module's name, so that its `if __name__ == "__main__"` doesn't run


class Workspace(MetaPathFinder, Loader):
    """The user's modules in one folder, and in any that they add to `sys.path`."""

    def __init__(self, folder: Path, inputs: Inputs) -> None:
        self.inputs = inputs
        self.roots = [str(folder)]
        self.modules: dict[str, ModuleType] = {}
        self._depth = 0
        self._outside = list(sys.path)
        invalidate_caches()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes the user's modules importable inside a `with`, and takes them away afterward.

        They don't stay, since another experiment may have other modules of the same names.
        """
        with ONE_AT_A_TIME:
            if self._depth:
                yield
                return
            hidden = {name: sys.modules.pop(name) for name in self._namesakes()}
            sys.modules.update(self.modules)
            place = sys.meta_path.index(PathFinder)
            self._depth = 1
            self._outside = sys.path
            # New lists, since another thread may be going through the old ones in an import.
            sys.path = [*self.roots, *sys.path]
            sys.meta_path = [*sys.meta_path[:place], self, *sys.meta_path[place:]]
            try:
                yield
            finally:
                self._depth = 0
                self.roots = self._own_roots()
                sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
                sys.path = self._outside
                for name in self.modules:
                    sys.modules.pop(name, None)
                sys.modules.update(hidden)

    def function(self, function: Function, kinds: tuple[type, ...] = ()) -> Any:
        """Runs the file, unless it has just run, and returns what it defines under that name.

        That must be a function, or an object of one of these `kinds`.
        """
        self.inputs.read(function.file)
        module = self.modules.get(SCRIPT)
        if not module or module.__file__ != str(function.file):
            module = module_from_spec(self._spec(SCRIPT, function.file))
            with self.active():
                sys.modules[SCRIPT] = module  # dataclasses look their module up
                self.exec_module(module)
        own = [n for n, value in vars(module).items() if callable(value) or type(value) in kinds]
        if function.name not in own:
            advice = suggest(function.name, own) if own else "Define it there."
            raise InputError(
                f"{name_of(function.file)} has no function {function.name!r}. {advice}"
            )
        return vars(module)[function.name]

    def sources(self) -> tuple[Path, ...]:
        """Returns the files that were imported, and those that they may import later."""
        files = {name: Path(m.__file__) for name, m in self.modules.items() if m.__file__}
        found = set(files.values())
        waiting = list(files.values())
        while waiting:
            new = set(self._imported_by(waiting.pop())) - found
            found |= new
            waiting += new
        return tuple(sorted(found - {files.get(SCRIPT)}))

    def _imported_by(self, file: Path) -> Iterator[Path]:
        """Yields the user's files that the `import` statements of a file name."""
        for level, parts in _imports_in(self.inputs.read(file)):
            if level > len(file.parents):  # the import itself will say so
                continue
            roots = [str(file.parents[level - 1])] if level else self.roots
            for size in range(1, len(parts) + 1):
                yield from filter(None, [self._file(parts[:size], roots)])

    def _file(self, parts: Sequence[str], folders: Sequence[str]) -> Path | None:
        """Returns the user's file for the parts of a module's name, if a folder has one."""
        for stem in (Path(os.path.abspath(folder), *parts) for folder in folders):
            for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
                if (file in self.inputs.contents or file.is_file()) and not is_installed(str(file)):
                    return file
        return None

    def _own_roots(self) -> list[str]:
        """Returns the workspace's folder, and those that the user's code added to `sys.path`."""
        added = [os.path.abspath(entry) for entry in sys.path if entry not in self._outside]
        return list(dict.fromkeys([self.roots[0], *added]))

    def _namesakes(self) -> list[str]:
        """Returns the modules that the caller has imported, and that the files here replace."""
        loaded = sys.modules.copy()  # another thread may be importing
        tops = {name for name in loaded if "." not in name} - {"__main__"}
        theirs = {name for name in tops if not is_installed(_file_of(loaded[name]))}
        theirs = {name for name in theirs if name in self.modules or self._file([name], self.roots)}
        if not theirs:
            return []
        return [name for name in loaded if name.partition(".")[0] in theirs]

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """Tells Python's import system where a module is, if it is one of the user's."""
        top = name.partition(".")[0]
        last = name.rpartition(".")[2]
        if path is not None and top not in self.modules:
            return None
        folders = self._own_roots() if path is None else list(path)
        if file := self._file([last], folders):
            return self._spec(name, file)
        # A folder with no __init__.py is a package too, unless a real one has its name.
        places = [Path(folder, last) for folder in folders]
        places = [
            p for p in places if p.is_dir() or any(p in f.parents for f in self.inputs.contents)
        ]
        if not places or getattr(PathFinder.find_spec(name, path), "origin", None):
            return None
        spec = ModuleSpec(name, self, is_package=True)
        spec.submodule_search_locations = list(map(str, places))
        return spec

    def _spec(self, name: str, file: Path) -> ModuleSpec:
        package = [str(file.parent)] if file.name == "__init__.py" else None
        spec = spec_from_file_location(name, file, loader=self, submodule_search_locations=package)
        assert spec
        return spec

    def exec_module(self, module: ModuleType) -> None:
        """Runs a module's file as `Inputs` has read it. Python's import system calls this."""
        self.modules[module.__name__] = module
        if not vars(module).setdefault("__file__", None):
            return
        try:
            file = Path(str(module.__file__))
            exec(_compiled(self.inputs.read(file), file), vars(module))
        except BaseException:
            del self.modules[module.__name__]
            raise


@lru_cache(64)  # a sweep runs the same files for each combination
def _compiled(source: bytes, file: Path) -> CodeType:
    return compile(source, file, "exec", dont_inherit=True)


@lru_cache(64)
def _imports_in(source: bytes) -> list[tuple[int, list[str]]]:
    """Returns each name that a file imports, as its number of leading dots and its parts."""
    found = []
    with suppress(SyntaxError, ValueError):  # the import itself will say so
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level = getattr(node, "level", 0)
                module = getattr(node, "module", None) or ""
                for alias in node.names:
                    found.append((level, f"{module}.{alias.name}".strip(".").split(".")))
    return found


def _file_of(module: Any) -> str | None:
    return getattr(module, "__dict__", {}).get("__file__")
