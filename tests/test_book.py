"""The commands of docs/book.md, checked against the exact answers that the page gives."""

import re
import shutil
from itertools import pairwise
from random import Random

import polars as pl
import pytest
from helpers import CONFIGS, ROOT, start, summary_of, write_policy

import mcrun

pytestmark = pytest.mark.slow
PAGE = (ROOT / "docs" / "book.md").read_text("utf-8")
COMMANDS = {
    match[2]: match[1].split()
    for match in re.finditer(r"^mcrun (.*book/(.*)\.yaml.*)", PAGE, re.MULTILINE)
}


def run(name, *figures):
    shutil.copytree(CONFIGS, "configs")
    result = mcrun.load(summary_of(*COMMANDS[name])["out"])
    for figure in figures:
        assert (result.folder / f"{figure}.png").exists()
    return result


def test_the_page_has_every_config_and_its_images():
    assert set(COMMANDS) == {path.stem for path in (CONFIGS / "book").glob("*.yaml")}
    assert len(COMMANDS) == PAGE.count("```sh") == 9
    for image in re.findall(r"\((images/.*)\)", PAGE):
        assert (ROOT / "docs" / image).exists()


def test_figure_5_1():
    result = run("figure-5-1", "values-1", "values-2")
    values = mcrun.load(result.folder / result.sweep["folder"][1]).values
    hard_20 = values.filter(player=20, dealer=10, usable_ace=0).row(0, named=True)
    assert abs(hard_20["value"] - 0.4349577537) < 4 * hard_20["stderr"]
    # The error falls with the square root of the episodes, by about 7.
    assert 5 < result.sweep["rmse"][0] / result.sweep["rmse"][1] < 10


def test_figure_5_2():
    result = run("figure-5-2", "policy", "values")
    assert result.policy.drop("seed").equals(mcrun.solve().policy)


def test_figure_5_3():
    curves = run("figure-5-3", "mse").curves
    ordinary, weighted = curves.partition_by("algo")
    # A mean of 100 squared normal errors has a relative standard error of √(2 / 100).
    assert ordinary["mse"][-1] == pytest.approx(10.156 / 10_000, rel=3 * 0.02**0.5)
    assert weighted["mse"][0] < 1 < ordinary["mse"][0]


def test_figure_5_4():
    result = run("figure-5-4", "start-value")
    assert result.runs["episodes"].to_list() == [10**8] * 10
    assert (start(result, "exact"), start(result, "ci_low")) == (pytest.approx(1), None)
    # With a variance of 1, errors would be near 0.0001 by now.
    assert 0.01 < (result.runs["start_value"] - 1).abs().median() < 0.3


def test_exercise_5_12():
    result = run("exercise-5-12", "trajectories")
    assert set(result.trajectories["outcome"]) == {"finish"}
    assert result.summary["regret"] < 0.05 * abs(start(result, "exact"))


def test_first_against_every_visit():
    """An episode's length L is geometric, with variance 2. After one episode first-visit gives L,
    and every-visit (L + 1) / 2, whose bias is -0.5 and variance 0.5."""
    result = run("first-vs-every-visit", "mse", "bias")
    expected = {"first-visit": (2, 0.2), "every-visit": (0.75, 0.228)}
    for algo, folder in result.sweep["algo", "folder"].unique().rows():
        curve = mcrun.load(result.folder / folder).curve
        for episode, mse in zip((1, 10), expected[algo], strict=True):
            errors = (curve.filter(episode=episode)["start_value"] - 2) ** 2
            stated = result.curves.filter(pl.col("algo") == algo, episode=episode)["mse"].item()
            assert abs(stated - mse) < 4 * errors.std() / len(errors) ** 0.5
    assert result.ranking["verdict"].to_list() == ["best", "worse"]


def test_example_6_2():
    """Against the same walk in plain Python. The book's curves end near 0.035 and 0.08."""

    def error(td, step, seed):
        random, V = Random(seed), [0, 0.5, 0.5, 0.5, 0.5, 0.5, 0]
        for _ in range(100):
            walk = [3]
            while 0 < walk[-1] < 6:
                walk.append(walk[-1] + random.choice((-1, 1)))
            for here, there in list(pairwise(walk))[:: 1 if td else -1]:
                V[here] += step * (((there == 6) + V[there] if td else walk[-1] == 6) - V[here])
        return (sum((V[k] - k / 6) ** 2 for k in range(1, 6)) / 5) ** 0.5

    result = run("example-6-2", "rmse")
    assert result.ranking["verdict"].to_list() == ["best"] + ["worse"] * 6
    for row, td, step in ((0, True, 0.05), (4, False, 0.02)):
        plain = pl.Series([error(td, step, seed) for seed in range(100)])
        assert abs(result.ranking["mean"][row] - plain.mean()) < 4 * plain.std() * (2 / 100) ** 0.5


def test_figure_7_2():
    """Against n-step TD as the book's box has it, in plain Python."""

    def error(seed, n=4, alpha=0.4):
        random, V, errors = Random(seed), [0.0] * 21, []
        for _ in range(10):
            walk = [10]
            while 0 < walk[-1] < 20:
                walk.append(walk[-1] + random.choice((-1, 1)))
            for t, state in enumerate(walk[:-1]):
                G = V[walk[t + n]] if t + n < len(walk) - 1 else walk[-1] / 10 - 1
                V[state] += alpha * (G - V[state])
            errors.append((sum((V[k] - (k / 10 - 1)) ** 2 for k in range(1, 20)) / 19) ** 0.5)
        return sum(errors) / 10

    best = run("figure-7-2", "study").ranking.filter(verdict="best").row(0, named=True)
    assert (best["algo.n"], best["algo.alpha"]) == (4, 0.4)
    plain = pl.Series(list(map(error, range(1000))))
    assert abs(best["mean"] - plain.mean()) < 4 * plain.std() * (1 / 100 + 1 / 1000) ** 0.5


def test_example_6_6():
    result = run("example-6-6", "mean-return")
    sarsa, q_learning = (
        mcrun.load(result.folder / name)
        for name in result.sweep["folder"].unique(maintain_order=True)
    )
    assert q_learning.runs["policy_value"].to_list() == pytest.approx([-13] * 100)
    assert sarsa.runs["policy_value"].median() == pytest.approx(-17)
    # While it learns, Q-learning collects what the optimal path with random actions is worth.
    path = {
        cell: 0 if cell == 36 else 1 if 24 <= cell < 35 else 2 for cell in range(37)
    }  # up, right, down
    policy = {"base": write_policy(path), "epsilon": 0.1}
    soft = start(mcrun.solve(env="gym:CliffWalking-v1", policy=policy), "exact")
    late = [member.curve.filter(episode=500)["mean_return"] for member in (sarsa, q_learning)]
    assert abs(late[1].mean() - soft) < 4 * late[1].std() / 10
    assert late[0].mean() > soft + 15
