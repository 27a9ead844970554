"""The rules of docs/design.md that a program can check."""

import ast
import os
import shutil
import subprocess
import sys
from functools import partial
from graphlib import TopologicalSorter

import pytest
from helpers import ROOT

from mcrun.compiling.cache import kernel_sources
from mcrun.logs.verdicts import ESTIMATORS
from mcrun.methods import METHODS
from mcrun.problems.registry import ENVIRONMENTS

LAYERS = [
    *(
        "cli",
        "api",
        "reports",
        "sweeps",
        "commands",
        "logs",
        "sampling",
        "sources",
        "playing",
        "policies",
    ),
    *("config", "results", "problems", "statistics", "methods", "exploration", "learning"),
    *("worlds", "episodes", "mdp", "compiling", "parallel", "user_code", "files"),
]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "mcrun").rglob("*.py")
}
SOURCES = {name: ast.parse(path.read_text("utf-8")) for name, path in FILES.items()}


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
    assert {name.split(".")[2] for name in users} == {"kernels", "users"}
    assert {name.split(".")[1] for name in users} == {"compiling"}


def test_learners_know_no_model():
    used = {
        module for layer, module in imports() if layer in ("methods", "exploration", "learning")
    }
    assert {m for m in used if m.startswith(("mcrun.mdp", "mcrun.problems"))} == {"mcrun.mdp.space"}


def test_sampling_knows_no_problem():
    """It makes a model of its own, but gets nothing for that except a world's steps."""
    used = {module for layer, module in imports() if layer == "sampling"}
    assert not {m for m in used if m.startswith(("mcrun.problems", "mcrun.sources"))}
    assert {m for m in used if m.startswith("mcrun.worlds")} == {
        "mcrun.worlds.states",
        "mcrun.worlds.world",
    }


@pytest.mark.slow
def test_the_cache_notices_the_edits_that_may_change_a_kernel_and_no_others():
    shutil.copytree(ROOT / "mcrun", "mcrun", ignore=shutil.ignore_patterns("__pycache__"))
    code = "from mcrun.compiling.cache import cache_folder; print(cache_folder())"
    environment = os.environ | {"NUMBA_CACHE_DIR": "cache"}
    ask = partial(subprocess.check_output, [sys.executable, "-c", code], env=environment)

    def is_noticed(*names):
        before = ask()
        for name in names:
            with open(f"mcrun/{name}.py", "a") as file:
                file.write("EDITED = True\n")
        return ask() != before

    assert is_noticed("parsers")  # it has no kernel, but a constant that one uses
    assert is_noticed("methods/td0")
    assert not is_noticed("config/keys", "cli/main", "reports/curves", "commands/control")


def test_a_kernels_constants_are_made_of_nothing_that_the_cache_overlooks():
    """The cache follows imports for one step only."""
    files = kernel_sources()
    watched = {name for name, file in FILES.items() if file in files}
    with_kernels = [tree for tree in SOURCES.values() if "mcrun.jit" in imported_by(tree)]
    wanted = {pair for tree in with_kernels for pair in imported_names(tree)}
    for module, name in wanted:
        tree = SOURCES[module]
        overlooked = {own for place, own in imported_names(tree) if place not in watched}
        assert name not in overlooked, (module, name)
        for statement in tree.body:
            if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == name:
                used = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
                assert not used & overlooked, (module, name)


def imported_names(tree):
    """What a file imports from mcrun, as pairs of a module and a name that isn't a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module in SOURCES:
            for alias in node.names:
                if f"{node.module}.{alias.name}" not in SOURCES:
                    yield node.module, alias.name


def test_only_the_methods_know_their_names():
    names = {method.name for methods in METHODS.values() for method in methods}
    names -= set(ESTIMATORS)  # one of those has a method's name
    for path in (ROOT / "mcrun").rglob("*.py"):
        if path.parent.name != "methods":
            nodes = ast.walk(ast.parse(path.read_text("utf-8")))
            assert not names & {node.value for node in nodes if isinstance(node, ast.Constant)}, (
                path
            )
