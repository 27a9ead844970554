"""The rules of docs/design.md that a program can check."""

import ast

from helpers import ROOT

from mcrun.compiling.cache import KERNEL_PACKAGES
from mcrun.estimators import ESTIMATORS
from mcrun.methods import METHODS

LAYERS = [
    "cli",
    "api",
    "reports",
    "sweeps",
    "commands",
    "sources",
    "config",
    "results",
    "envs",
    "estimators",
]
LAYERS += [
    "assessment",
    "methods",
    "learning",
    "episodes",
    "mdp",
    "compiling",
    "parallel",
    "user_code",
    "files",
]


def imports():
    """Each source file's top-level name, with every mcrun module that it imports."""
    package = ROOT / "mcrun"
    for path in [*package.glob("*/**/*.py"), package / "api.py"]:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("mcrun."):
                yield path.relative_to(package).parts[0].removesuffix(".py"), node.module


def test_imports_point_down():
    for layer, module in imports():
        assert module.split(".")[1] not in LAYERS[: LAYERS.index(layer)], (layer, module)


def test_learners_know_no_model():
    used = {module for layer, module in imports() if layer in ("methods", "learning")}
    assert {m for m in used if m.startswith(("mcrun.mdp", "mcrun.envs"))} == {"mcrun.mdp.space"}


def test_kernels_live_where_the_cache_looks_for_changes():
    assert {layer for layer, module in imports() if module == "mcrun.jit"} <= set(KERNEL_PACKAGES)
    assert "methods" in KERNEL_PACKAGES  # their rules are inlined


def test_only_the_methods_know_their_names():
    names = {method.name for methods in METHODS.values() for method in methods}
    names -= set(ESTIMATORS)  # one of those has a method's name
    for path in (ROOT / "mcrun").rglob("*.py"):
        if path.parent.name != "methods":
            nodes = ast.walk(ast.parse(path.read_text("utf-8")))
            assert not names & {node.value for node in nodes if isinstance(node, ast.Constant)}, (
                path
            )
