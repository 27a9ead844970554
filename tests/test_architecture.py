"""The rules of docs/design.md that a program can check."""

import ast
import sys

import numba
from helpers import ROOT

import mcrun
from mcrun.algorithms.registry import ALGORITHMS
from mcrun.kernel_cache import KERNEL_PACKAGES

LAYERS = ["cli", "api", "reports", "sweeps", "experiment", "envs", "assessment", "algorithms"]
LAYERS += ["episodes", "mdp", "user_code", "files"]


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
    used = {module for layer, module in imports() if layer == "algorithms"}
    assert {m for m in used if m.startswith(("mcrun.mdp", "mcrun.envs"))} == {"mcrun.mdp.space"}


def test_kernels_live_where_the_cache_looks_for_changes():
    assert {layer for layer, module in imports() if module == "mcrun.jit"} == set(KERNEL_PACKAGES)


def test_each_kernel_has_one_signature():
    mcrun.sample(policy="uniform", episodes=50, out="log")
    for command, algorithms in ALGORITHMS.items():
        for algorithm in algorithms:
            run = getattr(mcrun, command)
            run(algo=algorithm.name, episodes=50, gamma=1)
            run(algo=algorithm.name, episodes=50, env="gridworld", gamma=0.9, visit="every")
            if algorithm.off_policy:
                run(algo=algorithm.name, env="blackjack", log="log/episodes.csv", trace=True)
    mcrun.evaluate("log/episodes.csv", env="blackjack", policy="optimal")
    modules = [module for name, module in sys.modules.items() if name.startswith("mcrun.")]
    signatures = {
        name: len(value.signatures)
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, numba.core.dispatcher.Dispatcher) and value.targetoptions.get("nogil")
    }
    assert signatures == dict.fromkeys(signatures, 1)
    assert len(signatures) > 10
