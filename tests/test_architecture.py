"""The rules of docs/design.md that a program can check."""

import ast
import os
import shutil
import subprocess
import sys
from functools import partial
from graphlib import TopologicalSorter

from helpers import ROOT

from mcrun.logs.verdicts import ESTIMATORS
from mcrun.methods import METHODS
from mcrun.problems.registry import ENVIRONMENTS

LAYERS = [
    *("cli", "api", "reports", "sweeps", "commands", "logs", "sources", "playing", "policies"),
    *("config", "results", "problems", "statistics", "methods", "exploration", "learning"),
    *("worlds", "episodes", "mdp", "compiling", "parallel", "user_code", "files"),
]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in (ROOT / "mcrun").rglob("*.py")
}


def imported_by(tree):
    """Also within functions."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            inner = {f"{node.module}.{alias.name}" for alias in node.names}
            names |= {name if name in SOURCES else node.module for name in inner}
    return names


def imports():
    """Each source file's layer, with every mcrun module that it imports."""
    for name, tree in SOURCES.items():
        if (layer := f"{name}.".split(".")[1]) in LAYERS:
            yield from ((layer, module) for module in imported_by(tree) & SOURCES.keys())


def test_imports_point_down():
    for layer, module in imports():
        assert module.split(".")[1] not in LAYERS[: LAYERS.index(layer)], (layer, module)


def test_no_import_goes_in_a_circle():
    graph = {name: imported_by(tree) & SOURCES.keys() for name, tree in SOURCES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_no_import_hides_behind_a_name():
    """These two load a user's module, and the built-in problems, which the registry names."""
    hiding = {name for name, tree in SOURCES.items() if "import_module" in ast.dump(tree)}
    assert hiding == {"mcrun.problems.gym.build", "mcrun.problems.build"}
    builders = {f"mcrun.problems.{env.builder.partition(':')[0]}" for env in ENVIRONMENTS.values()}
    assert not any("mcrun.problems.build" in imported_by(SOURCES[name]) for name in builders)


def test_only_the_kernels_and_the_compilers_checks_use_numbas_internals():
    users = {n for n, t in SOURCES.items() if any(m.startswith("numba.") for m in imported_by(t))}
    assert users == {"mcrun.compiling.kernels", "mcrun.compiling.like_python"}


def test_learners_know_no_model():
    used = {
        module for layer, module in imports() if layer in ("methods", "exploration", "learning")
    }
    assert {m for m in used if m.startswith(("mcrun.mdp", "mcrun.problems"))} == {"mcrun.mdp.space"}


def test_the_cache_notices_a_change_in_any_source_file():
    shutil.copytree(ROOT / "mcrun", "mcrun", ignore=shutil.ignore_patterns("__pycache__"))
    code = "from mcrun.compiling.cache import cache_folder; print(cache_folder())"
    environment = os.environ | {"NUMBA_CACHE_DIR": "cache"}
    ask = partial(subprocess.check_output, [sys.executable, "-c", code], env=environment)
    before = ask()
    with open("mcrun/parsers.py", "a") as file:  # it has no kernel, but a constant that one uses
        file.write("MAX_REWARD = 1e40\n")
    assert ask() != before


def test_only_the_methods_know_their_names():
    names = {method.name for methods in METHODS.values() for method in methods}
    names -= set(ESTIMATORS)  # one of those has a method's name
    for path in (ROOT / "mcrun").rglob("*.py"):
        if path.parent.name != "methods":
            nodes = ast.walk(ast.parse(path.read_text("utf-8")))
            assert not names & {node.value for node in nodes if isinstance(node, ast.Constant)}, (
                path
            )
